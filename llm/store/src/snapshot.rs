//! What the hub's cache records about the repository behind a snapshot, which may hold only some of its files.
//!
//! ```text
//! models--OWNER--NAME/trees/COMMIT.json          every file, as `huggingface_hub` lists them
//! models--OWNER--NAME/trees/COMMIT.kvern.json    their names, as kvern does
//! models--OWNER--NAME/.no_exist/COMMIT/PATH      a file that `huggingface_hub` asked for in vain
//! ```

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// A folder `models--OWNER--NAME/snapshots/COMMIT`.
pub struct Snapshot<'a> {
    repository: &'a Path,
    commit: &'a OsStr,
}

impl<'a> Snapshot<'a> {
    /// `None` for a folder outside the cache.
    pub fn of(folder: &'a Path) -> Option<Self> {
        let repository = folder.parent().filter(|parent| parent.ends_with("snapshots"))?.parent()?;
        let is_cached = repository.file_name()?.to_str()?.starts_with("models--");
        is_cached.then_some(Self { repository, commit: folder.file_name()? })
    }

    /// Every file of the repository, if they were recorded.
    pub(crate) fn listing(&self) -> Option<Vec<String>> {
        #[derive(Deserialize)]
        struct Tree {
            files: BTreeMap<String, IgnoredAny>,
        }

        read_json(&self.tree("kvern.json"))
            .or_else(|| read_json(&self.tree("json")).map(|Tree { files }| files.into_keys().collect()))
    }

    /// Records every file of the repository. A cache that cannot be written to still serves.
    pub(crate) fn record_listing(&self, files: &[String]) {
        let path = self.tree("kvern.json");
        if !path.exists() && fs::create_dir_all(self.repository.join("trees")).is_ok() {
            _ = kvern_files::replace_file(&path, |out| Ok(serde_json::to_writer(out, files)?));
        }
    }

    /// Whether the repository has a file, as far as the cache knows.
    pub fn repository_has(&self, name: &str) -> Option<bool> {
        match self.listing() {
            Some(files) => Some(files.iter().any(|file| file == name)),
            None => self.repository.join(".no_exist").join(self.commit).join(name).exists().then_some(false),
        }
    }

    fn tree(&self, extension: &str) -> PathBuf {
        self.repository.join("trees").join(self.commit).with_extension(extension)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&kvern_files::read_text(path).ok()?).ok()
}
