//! The largest sizes that a file may declare. Each is many times what the largest published model needs.

pub(crate) const MAX_LAYERS: usize = 4096;
pub(crate) const MAX_WIDTH: usize = 1 << 20;
pub(crate) const MAX_HEADS: usize = 4096;
pub(crate) const MAX_HEAD_DIM: usize = 4096;
pub(crate) const MAX_EXPERTS: usize = 1 << 16;
pub(crate) const MAX_CONTEXT: usize = i32::MAX as usize;
