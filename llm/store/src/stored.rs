//! A model that is on this machine, and finding one among several by its name.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::choose::DEFAULT_TAGS;
use crate::error::{Fault, LocateError};
use crate::modelfile::Modelfile;
use crate::name::without_host;

/// A model that needs no download.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredModel {
    /// What users call it.
    pub name: String,
    /// Where it was found.
    pub origin: Origin,
    /// The file or folder to open.
    pub path: PathBuf,
    /// The image projector that came with it, if that is in a file of its own.
    pub projector: Option<PathBuf>,
    /// The size of its files.
    pub bytes: u64,
    /// When the newest of those was written.
    pub modified: SystemTime,
    /// The defaults that Ollama keeps with it.
    pub modelfile: Modelfile,
}

/// Where models are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The hub's cache.
    Hub,
    /// Ollama's store, which is only ever read.
    Ollama,
    /// A place that the user named.
    Path,
}

impl StoredModel {
    /// The model at a path, whose size is that of the file, or of the files directly in the folder.
    pub fn at(name: String, path: PathBuf) -> Self {
        let inside = path.read_dir().map(|entries| entries.flatten().map(|entry| entry.path()).collect());
        let files = inside.unwrap_or_else(|_| vec![path.clone()]);
        Self::new(name, Origin::Path, path, None, &files)
    }

    /// `files` are all but the projector.
    pub(crate) fn new(
        name: String,
        origin: Origin,
        path: PathBuf,
        projector: Option<PathBuf>,
        files: &[PathBuf],
    ) -> Self {
        let files = files.iter().chain(&projector).map(PathBuf::as_path).flat_map(Path::metadata);
        let files = Vec::from_iter(files.filter(|file| file.is_file()));
        let bytes = files.iter().map(|file| file.len()).sum();
        let modified = files.iter().flat_map(|file| file.modified()).max().unwrap_or(SystemTime::UNIX_EPOCH);
        Self { name, origin, path, projector, bytes, modified, modelfile: Modelfile::default() }
    }

    /// Refuses a model that would run, but not as its maker meant.
    pub fn check(&self) -> Result<(), LocateError> {
        self.modelfile.fault.clone().map_or(Ok(()), |fault| Err(Fault::Modelfile(fault).about(&self.name)))
    }

    /// The model that `name` stands for, in any case and with or without `:latest`. A repository's name alone stands for
    /// its only model, or else for the one with the default tag. The name is only compared, and never used as a path.
    pub fn find<'m>(models: &'m [Self], name: &str) -> Option<&'m Self> {
        match Self::matching(models, name)[..] {
            [only] => Some(only),
            ref several => DEFAULT_TAGS.iter().find_map(|tag| {
                let wanted = format!("{}:{tag}", plain(name));
                several.iter().copied().find(|model| model.name.eq_ignore_ascii_case(&wanted))
            }),
        }
    }

    /// The model with this name, or else all those of the repository with it.
    pub(crate) fn matching<'m>(models: &'m [Self], name: &str) -> Vec<&'m Self> {
        let is_alike = |other: &str| plain(other).eq_ignore_ascii_case(plain(name));
        let exact = models.iter().find(|model| model.name == name);
        if let Some(named) = exact.or_else(|| models.iter().find(|model| is_alike(&model.name))) {
            return vec![named];
        }
        let is_of_repository =
            |model: &&Self| model.name.split_once(':').is_some_and(|(repository, _)| is_alike(repository));
        models.iter().filter(|model| model.origin == Origin::Hub).filter(is_of_repository).collect()
    }
}

fn plain(name: &str) -> &str {
    without_host(name.strip_suffix(":latest").unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_in_the_ways_that_clients_write_it() {
        let of_hub =
            ["a/b:Q8_0", "a/b:q4_k_m", "a/c:F16", "a/d:F16", "a/d:Q6_K"].map(|name| (name, Origin::Hub));
        let others = [
            ("rye:latest", Origin::Ollama),
            ("oat:7b", Origin::Ollama),
            ("M", Origin::Path),
            ("m", Origin::Path),
        ];
        let model =
            |(name, origin): (&str, _)| StoredModel::new(name.into(), origin, PathBuf::new(), None, &[]);
        let models = Vec::from_iter(of_hub.into_iter().chain(others).map(model));
        let find = |name| StoredModel::find(&models, name).map(|model| model.name.as_str());
        for (name, expected) in [
            ("a/b", "a/b:q4_k_m"),
            ("hf.co/A/B:q8_0", "a/b:Q8_0"),
            ("a/c:latest", "a/c:F16"),
            ("Rye", "rye:latest"),
            ("m", "m"),
            ("M:latest", "M"),
        ] {
            assert_eq!(find(name), Some(expected));
        }
        assert_eq!(["a/d", "a/c:Q8_0", "oat", "", "./m", "a/../m"].map(find), [None; 6]);
    }
}
