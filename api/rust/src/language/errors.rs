//! The runtime's errors, sorted into kinds.

use crate::{Error, ErrorKind};

pub fn runtime_error(error: kvern_runtime::Error) -> Error {
    use kvern_runtime::Error::*;
    let kind = match error {
        Engine(error) => return engine_error(error),
        Passage { index, cause } => {
            let cause = runtime_error(*cause);
            return Error::new(cause.kind(), format!("input {}: {cause}", index + 1));
        }
        Invalid(_) | Chat(_) | PairsTooLong(_) | Unsupported(_) => ErrorKind::Argument,
        TextTooLong { .. } => ErrorKind::ContextExceeded,
        Model(_) => ErrorKind::File,
        Unloaded | Internal(_) => ErrorKind::Internal,
    };
    Error::new(kind, error)
}

fn engine_error(error: kvern_runtime::EngineError) -> Error {
    use kvern_runtime::EngineError::*;
    let kind = match error {
        CacheFull | DeviceFull { .. } => ErrorKind::Memory,
        Backend(error) => return Error::running(error),
        Graph(_) => ErrorKind::Graph,
        ContextExceeded { .. } => ErrorKind::ContextExceeded,
        NotFinite { .. } | Media(_) => ErrorKind::NotFinite,
        NotGenerative(_) | NoRankingHead | OnlyDrafts | OnlyTranscribes => ErrorKind::File,
        Batch(_) | NoDraftHead => ErrorKind::Internal,
        EmptyPrompt
        | UnknownToken { .. }
        | NothingToSample
        | Sampling(_)
        | Grammar(_)
        | OutOfRange { .. }
        | DraftVocabulary(_)
        | CacheType(_) => ErrorKind::Argument,
    };
    Error::new(kind, error)
}
