//! Reading and writing model files: GGUF and safetensors.
//!
//! Files are mapped, so opening one reads only its header. A reader checks every count, size and offset
//! before it allocates. This crate is internal to kvern and has no stable interface.

mod bytes;
mod copies;
mod error;
mod gguf;
mod limits;
mod metadata;
mod name;
mod replace;
mod safetensors;
mod save;
mod stamp;
mod strings;
mod tensor;
mod text;
mod truncation;
mod value;

pub use bytes::Bytes;
pub use copies::DeviceCopies;
pub use error::Error;
pub use gguf::{Gguf, GgufWriter, ShardName};
pub use metadata::{FromValue, KeyError, Metadata};
pub use name::stays_inside;
pub use replace::replace_file;
pub use safetensors::Safetensors;
pub use save::{save_gguf, save_safetensors};
pub use stamp::{FileStamp, while_unchanged};
pub use strings::Strings;
pub use tensor::{StoredTensor, TensorEntry, TensorSource};
pub use text::read_text;
pub use value::{Array, Value};
