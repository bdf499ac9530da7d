//! Runs the binary in a folder of its own, cut off from the user's settings and from the network.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use kvern_models::testing::Contents;
use serde_json::json;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_kvern");

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Settings under which a write fails once its file has 100 blocks, as it would on a disk that is full.
#[cfg(unix)]
pub const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 100";

#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Some(outcome) => return outcome,
            None => assert!(started.elapsed() < PATIENCE, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The files in a folder and in the folders within it.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// A working folder, in which the model is `M`.
pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(model: &Contents) -> Self {
        let folder = Self::empty();
        model.write(&folder.path("M"));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
        self
    }

    pub fn write_model(&self, name: &str, model: &Contents) -> &Self {
        model.write(&self.write(name, "").path(name));
        self
    }

    /// Puts a model in Ollama's store as `name:latest`, with other layers that are each a kind and a text.
    pub fn add_to_ollama(&self, name: &str, model: &Contents, others: &[(&str, &str)]) -> &Self {
        let others = others.iter().map(|&(kind, text)| (kind, text.as_bytes().to_vec()));
        let layers = [("model", Self::with(model).read("M"))].into_iter().chain(others).map(|(kind, bytes)| {
            let digest = blake3::hash(&bytes);
            self.write(&format!("ollama/blobs/sha256-{digest}"), bytes);
            json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{digest}") })
        });
        let manifest = json!({ "layers": Vec::from_iter(layers) }).to_string();
        self.write(&format!("ollama/manifests/registry.ollama.ai/library/{name}/latest"), manifest)
    }

    /// The names of all its files, in order.
    pub fn files(&self) -> Vec<String> {
        let name = |path: &PathBuf| path.strip_prefix(self.0.path()).unwrap().display().to_string();
        let mut names = Vec::from_iter(files_under(self.0.path()).iter().map(name));
        names.sort();
        names
    }

    /// The whole environment of a call.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let kept = env::var_os("SYSTEMROOT").map(|windows| ("SYSTEMROOT", windows)).into_iter();
        let hub = [("HF_HOME", self.path("hub").into()), ("HF_HUB_OFFLINE", "1".into())];
        let hub = hub.into_iter().chain([
            ("OLLAMA_MODELS", self.path("ollama").into()),
            ("XDG_DATA_HOME", self.path("data").into()),
        ]);
        // Only the CPU promises the same bits in every batch.
        kept.chain(hub).chain([("LLAMA_ARG_DEVICE", "cpu".into())]).collect()
    }

    /// A call with the words of `line` as its arguments.
    pub fn kvern(&self, line: &str) -> Call {
        self.call(Command::new(BINARY), line)
    }

    /// The same, under the limits that a shell's `settings` impose.
    #[cfg(unix)]
    pub fn kvern_under(&self, settings: &str, line: &str) -> Call {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", &format!(r#"{settings}; exec "$0" "$@""#), BINARY]);
        self.call(shell, line)
    }

    fn call(&self, mut command: Command, line: &str) -> Call {
        command.args(line.split_whitespace()).current_dir(self.path("")).stdin(Stdio::null());
        command.env_clear().envs(self.variables());
        Call(command)
    }
}

pub struct Call(pub Command);

impl Call {
    /// Adds an argument that may hold spaces.
    pub fn arg(mut self, argument: &str) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    /// Redirects standard input from a file that holds `bytes`.
    pub fn input(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.0.stdin(file);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Printed {
        self.exits_with(0)
    }

    /// Expects exit 1, no output, and one message that holds each of `causes`.
    #[track_caller]
    pub fn fails(self, causes: &[&str]) {
        let printed = self.exits_with(1);
        assert_eq!(printed.err.lines().count(), 1, "{}", printed.err);
        printed.names(causes);
    }

    /// The same for a message of several lines.
    #[track_caller]
    pub fn fails_at_length(self, causes: &[&str]) {
        self.exits_with(1).names(causes);
    }

    /// Expects exit 2, no output, and a message that holds `cause`.
    #[track_caller]
    pub fn fails_as_misuse(self, cause: &str) {
        self.exits_with(2).names(&[cause]);
    }

    #[track_caller]
    fn exits_with(mut self, code: i32) -> Printed {
        let output = self.0.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "{:?}\n{err}", self.0.get_args());
        Printed { out, err }
    }
}

/// What a call wrote to standard output and to standard error.
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Printed {
    /// The text of each prompt, which `-v` shows.
    pub fn prompts(&self) -> Vec<String> {
        self.details("debug: prompt: ")
    }

    /// The tokens of the first prompt, which `-v` shows.
    pub fn tokens(&self) -> Vec<u32> {
        self.details("debug: tokens: ").remove(0)
    }

    pub fn lines_with(&self, start: &str) -> Vec<&str> {
        self.err.lines().filter_map(|line| line.strip_prefix(start)).collect()
    }

    pub fn details<T: serde::de::DeserializeOwned>(&self, label: &str) -> Vec<T> {
        self.lines_with(label).iter().map(|detail| serde_json::from_str(detail).unwrap()).collect()
    }

    #[track_caller]
    fn names(&self, causes: &[&str]) {
        assert_eq!(self.out, "");
        assert!(self.err.starts_with("error: "), "{}", self.err);
        assert!(causes.iter().all(|cause| self.err.contains(cause)), "{causes:?} in {}", self.err);
    }
}
