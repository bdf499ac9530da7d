//! One launch of a kernel.

use std::any::Any;
use std::ffi::c_void;

use crate::source::Module;

pub const WARP: usize = 32;
/// The threads in a block of a kernel whose threads share nothing beyond their warps.
const PLAIN_BLOCK: usize = 4 * WARP;

pub struct Launch {
    pub module: Module,
    pub name: String,
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    /// Whether the kernel calls `wait_for_earlier_kernels`, and so may start before they end.
    pub waits_itself: bool,
    arguments: Vec<Box<dyn Any>>,
}

impl Launch {
    /// On at least this many threads.
    pub fn plain(module: Module, name: &str, threads: usize) -> Self {
        let grid = [threads.div_ceil(PLAIN_BLOCK), 1, 1];
        Self { waits_itself: false, ..Self::tuned(module, name, grid, PLAIN_BLOCK / WARP) }
    }

    pub fn tuned(module: Module, name: &str, grid: [usize; 3], warps: usize) -> Self {
        let (name, threads) = (name.into(), warps * WARP);
        Self { module, name, grid, threads, shared_bytes: 0, waits_itself: true, arguments: Vec::new() }
    }

    pub fn sharing(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Adds an argument, which is laid out as the kernel declares it.
    pub fn with(mut self, argument: impl Copy + 'static) -> Self {
        self.arguments.push(Box::new(argument));
        self
    }

    pub fn pointers(&mut self) -> Vec<*mut c_void> {
        self.arguments.iter_mut().map(|argument| (&raw mut **argument).cast()).collect()
    }
}
