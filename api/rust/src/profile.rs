//! Where the time goes.

use std::fmt;
use std::path::Path;

use crate::{Error, Result};

/// A record of the steps of the sessions and models that it is given to. Clones share the record.
///
/// It displays as a table of time by op.
///
/// ```
/// use kvern::{Builder, Device, Inputs, Profile, Session, Weights};
///
/// let g = Builder::new();
/// g.output("y", g.constant(&[1.0, 2.0]).softmax());
/// let mut session = Session::new(&Device::new()?, g.finish()?, &Weights::new())?;
///
/// let profile = Profile::new();
/// session.profile(Some(&profile));
/// session.run(&Inputs::new())?;
/// assert!(profile.to_string().contains("softmax"));
/// # Ok::<(), kvern::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Profile(pub(crate) kvern_plan::Profile);

impl Profile {
    /// An empty record.
    pub fn new() -> Self {
        Self::default()
    }

    /// Saves the first 524,288 steps as a JSON trace, which Perfetto opens.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.save(path.as_ref()).map_err(Error::file)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
