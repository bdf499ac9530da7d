//! The bookkeeping of the KV cache. The numbers themselves lie on the back end, in the pages and slots counted here.

mod checkpoints;
mod hidden;
mod history;
mod pages;
mod sizes;
mod state;

pub(crate) use checkpoints::Checkpoints;
pub(crate) use hidden::HiddenStates;
pub use history::PAGE_LEN;
pub(crate) use history::{History, last_boundary};
pub use pages::PageCounts;
pub(crate) use pages::{PagePool, PageTable};
pub(crate) use sizes::{CacheTypes, StateSizes};
pub(crate) use state::{State, StatePool};
