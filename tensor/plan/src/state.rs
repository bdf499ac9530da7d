//! Moving a program's state out and in, and sharing its pages with another program.

use std::any::Any;
use std::sync::Arc;

use kvern_graph::{Value, ValueId};

use crate::Error;

/// Some pages or slots of one state, as their device holds them.
///
/// Importing checks the layout, which is all that makes the bytes mean the same numbers. For a run to go on with the
/// same bits, the reader must also know that they came from the same weights, and the same kernels and processor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportedState {
    /// The type and shape of a page or slot. For pages, also the back end's order within one, and kvern's version.
    pub layout: String,
    /// A part of equal size for each. A page is whole, with whatever its unused slots held.
    pub bytes: Vec<u8>,
}

/// How a back end holds one page.
#[derive(Clone, Copy, Debug)]
pub struct PageLayout {
    /// Names the order of its elements, which is private to the back end.
    pub order: &'static str,
    /// Its size.
    pub bytes: usize,
}

/// A back end's own handle on the pages of one state.
pub type SharedPages = Arc<dyn Any + Send + Sync>;

/// The state of a program. Each call waits for its latest run. The [`Session`](crate::Session) has checked the indices,
/// which count along the first axis, and the sizes. A slot of a variable is row-major `F32` on every back end.
pub trait DeviceState {
    /// How these pages are held.
    fn page_layout(&self, pages: ValueId) -> PageLayout;

    /// Copies pages or slots to `bytes`, which are zeros.
    fn export(&mut self, state: ValueId, indices: &[usize], bytes: &mut [u8]) -> Result<(), Error>;

    /// Replaces pages or slots.
    fn import(&mut self, state: ValueId, indices: &[usize], bytes: &[u8]) -> Result<(), Error>;

    /// A handle for [`bind_pages`](Self::bind_pages). From then on, a run of either program ends before `submit`
    /// returns or else before the other's next begins.
    fn share_pages(&mut self, pages: ValueId) -> Result<SharedPages, Error>;

    /// Drops its own pages for another program's of the same shape and layout, if those are on its device.
    fn bind_pages(&mut self, pages: ValueId, shared: SharedPages) -> Result<bool, Error>;
}

/// The size of one page or slot of some state, if it is held in its own type with no padding.
pub fn unit_bytes(state: &Value) -> usize {
    state.max_bytes() / state.shape[0].max()
}
