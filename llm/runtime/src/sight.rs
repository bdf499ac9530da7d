//! Which projector a model sees with.

use std::path::PathBuf;

use kvern_base::log;
use kvern_models::{Model, Projector, ProjectorFiles};

use crate::Error;

/// Where a projector is to be found.
#[derive(Clone, Debug, Default)]
pub enum ProjectorSource {
    /// In the model's own files, if at all.
    #[default]
    Inside,
    /// In a file that came with the model.
    Beside(PathBuf),
    /// In a file that the user named.
    Named(PathBuf),
    /// Nowhere: the model reads only text.
    None,
}

impl ProjectorSource {
    /// Whether there is one, which has not been checked.
    pub(crate) fn exists(&self, model: &Model) -> bool {
        match self {
            Self::Inside => ProjectorFiles::inside(model).is_ok_and(|files| files.is_some()),
            Self::Beside(_) | Self::Named(_) => true,
            Self::None => false,
        }
    }

    /// A projector that was named must fit. Any other is left aside with a warning if it does not.
    pub(crate) fn open(&self, model: &Model, rows: [Option<usize>; 2]) -> Result<Option<Projector>, Error> {
        let files = match self {
            Self::Inside => ProjectorFiles::inside(model).transpose(),
            Self::Beside(path) | Self::Named(path) => Some(ProjectorFiles::open(path)),
            Self::None => None,
        };
        let Some(files) = files else { return Ok(None) };
        let projector = files.and_then(|files| Projector::new(files, rows));
        match projector.and_then(|projector| projector.check_fit(model).map(|()| projector)) {
            Ok(projector) => Ok(Some(projector)),
            Err(error) if matches!(self, Self::Named(_)) => Err(Error::Model(error.to_string())),
            Err(error) => {
                log::warn!("going on without pictures: {error}");
                Ok(None)
            }
        }
    }
}
