//! Language models, on the engine that the `kvern` command drives.

mod answer;
mod generate_options;
mod message;
mod model;

pub use answer::Answer;
pub use generate_options::GenerateOptions;
pub use kvern_engine::Finish;
pub use message::{Message, Role};
pub use model::{Model, ModelOptions};

use crate::{Error, ErrorKind};

fn engine_error(error: kvern_engine::Error) -> Error {
    use kvern_engine::Error::*;
    let kind = match error {
        CacheFull | DeviceFull { .. } => ErrorKind::Memory,
        Backend(error) => return Error::running(error),
        Graph(_) => ErrorKind::Graph,
        ContextExceeded { .. } | TextTooLong { .. } => ErrorKind::ContextExceeded,
        NotFinite { .. } => ErrorKind::NotFinite,
        NotGenerative(_) | NoRankingHead => ErrorKind::File,
        Batch(_) => ErrorKind::Internal,
        EmptyPrompt
        | UnknownToken { .. }
        | NothingToSample
        | Grammar(_)
        | OutOfRange { .. }
        | DraftVocabulary(_)
        | CacheType(_) => ErrorKind::Argument,
    };
    Error::new(kind, error)
}
