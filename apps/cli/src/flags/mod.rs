//! The flags that commands share, and llama.cpp's ways of writing them.

mod adapters;
mod cache;
mod compute;
mod dialect;
mod disk;
mod foreign;
mod grammar;
mod messages;
mod model;
mod overrides;
mod pooling;
mod preset;
mod profile;
mod sampling;
mod served;
mod speculative;
#[cfg(test)]
mod surface;
mod template;
mod text;
mod threads;
pub mod values;
mod variable_table;
mod variables;
mod vision;

pub use adapters::AdapterFlags;
pub use cache::{CacheTypeFlags, ContextFlag};
pub use compute::{ComputeFlags, DeviceFlags};
pub use dialect::{Translation, translate};
pub use disk::DiskFlags;
pub use grammar::GrammarFlags;
pub use messages::{Log, MessageFlags};
pub use model::{ModelFlags, download_bars};
pub use overrides::OverrideFlag;
pub use pooling::PoolingFlags;
pub use preset::preset_flag;
pub use profile::ProfileFlag;
pub use sampling::SamplingFlags;
pub use served::{ServedFlags, Surroundings};
pub use speculative::SpeculativeFlags;
pub use template::TemplateFlags;
pub use text::TextFlags;
pub use threads::ThreadsFlag;
pub use variables::switch;
pub use vision::VisionFlags;
