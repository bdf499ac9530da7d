//! Work that would hold up the thread that speaks HTTP.

use crate::{Kind, Result};

/// Runs `work` on another thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|failure| Err(Kind::Internal.error(format!("an internal failure: {failure}"))))
}
