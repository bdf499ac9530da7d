//! Finding and downloading models, against a mock of the hub.

mod cache;
mod download;
mod listing;
mod mock;
mod preflight;
mod refusals;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use kvern_models::Runnable;
use kvern_store::{Hub, LocateError, Source};
use mock::{Mock, REPOSITORY, Request};
use tempfile::TempDir;

/// The file that the repository's name alone chooses.
const MODEL: &str = "m-Q4_K_M.gguf";
const FILE_LEN: usize = 10_000;

/// A mock, and a client of it with an empty cache.
struct Setup {
    mock: Mock,
    hub: Hub,
    cache: TempDir,
}

impl Setup {
    /// Each file holds random bytes.
    fn new(files: &[&str]) -> Self {
        let (mock, cache) = (Mock::start(), tempfile::tempdir().unwrap());
        let mut random = fastrand::Rng::with_seed(0);
        for &file in files {
            mock.state().files.insert(file.into(), (0..FILE_LEN).map(|_| random.u8(..)).collect());
        }
        let hub = Hub {
            endpoint: format!("{}/", mock.endpoint),
            cache: Some(cache.path().into()),
            ollama: vec![cache.path().join("ollama")],
            token: None,
            offline: false,
            retry_delay: Duration::ZERO,
        };
        Self { mock, hub, cache }
    }

    fn locate(&self, name: &str) -> Result<PathBuf, LocateError> {
        self.hub.locate(&Source::PathOrName(name.into()), Some(&Runnable), &mut |_| {})
    }

    /// Checks that the repository's name gives the bytes that the mock now has for [`MODEL`].
    #[track_caller]
    fn assert_gets_model(&self) -> PathBuf {
        let path = self.locate(REPOSITORY).unwrap();
        assert!(fs::read(&path).unwrap() == self.mock.state().files[MODEL], "{path:?} has other bytes");
        path
    }

    #[track_caller]
    fn assert_fails(&self, name: &str, expected: &str) {
        let message = self.locate(name).expect_err(expected).to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.mock.state().requests)
    }

    /// Each large file that was asked for since the last call, as `NAME@OFFSET`.
    fn downloads(&self) -> Vec<String> {
        let describe = |request: &Request| {
            Some(format!("{}@{}", request.stored_file()?, request.range_start.unwrap_or(0)))
        };
        self.requests().iter().filter_map(describe).collect()
    }

    fn blob(&self, file: &str) -> PathBuf {
        let digest = mock::sha256(&self.mock.state().files[file]);
        self.cache.path().join("models--owner--name/blobs").join(digest)
    }
}
