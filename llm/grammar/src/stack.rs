//! A stack for code that recurses as deep as a grammar nests.

use crate::Refusable;

/// llguidance and the validator recurse along each chain of rules. This holds the longest that the limits allow.
pub(crate) const DEEP_STACK: usize = 256 << 20;

pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Refusable<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("no thread could be started for it: {error}"))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
