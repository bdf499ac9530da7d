//! Hub names and `-hf`, against a hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use kvern_models::testing::Contents;
use serde_json::{Value, json};

use crate::call::{Call, Folder, eventually};
use crate::models::{bytes, saying, with_key};

/// The one repository, `owner/name`.
#[derive(Default)]
struct Repository {
    /// Rises when the files change.
    revision: usize,
    files: Vec<(String, Vec<u8>)>,
    /// Sends the first half of a file, and refuses the rest.
    is_failing: bool,
    /// The offset of each request for a file.
    downloads: Vec<usize>,
}

pub struct MockHub {
    endpoint: String,
    repository: Arc<Mutex<Repository>>,
    /// While a test holds this, each download stalls half-way.
    brake: Arc<RwLock<()>>,
}

/// An answer's bytes, and how many of them come before any stall.
type Reply = (Vec<u8>, usize);

impl MockHub {
    pub fn serving(models: &[(&str, &Contents)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            repository: Arc::default(),
            brake: Arc::default(),
        };
        hub.publish(models);
        let shared = (Arc::clone(&hub.repository), Arc::clone(&hub.brake));
        thread::spawn(move || {
            for (mut stream, (repository, brake)) in
                listener.incoming().flatten().zip(std::iter::repeat(shared))
            {
                thread::spawn(move || {
                    let (reply, stall) = repository.lock().unwrap().answer(&stream);
                    stream.write_all(&reply[..stall])?;
                    if stall < reply.len() {
                        drop(brake.read());
                    }
                    stream.write_all(&reply[stall..])
                });
            }
        });
        hub
    }

    pub fn with_files(files: &[(&str, Vec<u8>)]) -> Self {
        let hub = Self::serving(&[]);
        hub.repository.lock().unwrap().files =
            files.iter().map(|(name, bytes)| (name.to_string(), bytes.clone())).collect();
        hub
    }

    pub fn variables(&self) -> [(&str, &str); 2] {
        [("HF_ENDPOINT", &self.endpoint), ("HF_HUB_OFFLINE", "0")]
    }

    fn publish(&self, models: &[(&str, &Contents)]) {
        let mut repository = self.repository.lock().unwrap();
        repository.files =
            models.iter().map(|(name, model)| (name.to_string(), Folder::with(model).read("M"))).collect();
        repository.revision += 1;
    }

    fn run(&self, folder: &Folder, flags: &str) -> Call {
        let mut call = folder.kvern(&format!("run -q -p hi {flags}"));
        call.0.envs(self.variables());
        call
    }

    /// Starts a run, and waits until half of the one file is on the disk. The brake must be on.
    fn run_half_way(&self, folder: &Folder) -> Child {
        let child = self.run(folder, "owner/name").0.stdout(Stdio::piped()).spawn().unwrap();
        let half = self.half();
        eventually(|| partial_files(folder).iter().any(|name| folder.read(name).len() == half).then_some(()));
        child
    }

    fn half(&self) -> usize {
        self.repository.lock().unwrap().files[0].1.len() / 2
    }

    fn downloads(&self) -> Vec<usize> {
        self.repository.lock().unwrap().downloads.clone()
    }
}

fn partial_files(folder: &Folder) -> Vec<String> {
    folder.files().into_iter().filter(|name| name.ends_with(".incomplete")).collect()
}

/// A hub whose model says "new", and a cache that holds its earlier revision, which says "old".
fn after_an_update() -> (MockHub, Folder) {
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("old"))]), Folder::empty());
    hub.run(&folder, "owner/name").succeeds();
    hub.publish(&[("m-Q4_K_M.gguf", &saying("new"))]);
    (hub, folder)
}

impl Repository {
    fn answer(&mut self, stream: &TcpStream) -> Reply {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = request[0].split(' ').nth(1).unwrap();
        let range = request.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
        let offset = range.map_or(0, |offset| offset.parse().unwrap());
        let reply = |head: &str, body: &[u8], first: usize| {
            let head =
                format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            ([head.as_bytes(), body].concat(), head.len() + first)
        };
        if let Some(question) = path.strip_prefix("/api/models/owner/name/") {
            let body = self.describe(question).to_string();
            return reply("200 OK", body.as_bytes(), body.len());
        }
        match self.files.iter().find(|(name, _)| path.ends_with(name)) {
            None => reply("404 Not Found", b"", 0),
            Some(_) if self.is_failing && offset > 0 => reply("403 Forbidden", b"", 0),
            Some((_, file)) => {
                self.downloads.push(offset);
                let (len, rest) = (file.len(), &file[offset..]);
                let head = format!("206 Partial Content\r\ncontent-range: bytes {offset}-{}/{len}", len - 1);
                let (mut bytes, stall) = reply(&head, rest, rest.len() / 2);
                if self.is_failing {
                    bytes.truncate(stall);
                }
                (bytes, stall)
            }
        }
    }

    fn describe(&self, question: &str) -> Value {
        let digest = |index: usize| format!("{:020}{index:020}", self.revision);
        if question == "revision/main" {
            return json!({ "sha": digest(0) });
        }
        let entry = |((name, file), index): (&(String, Vec<u8>), _)| json!({ "type": "file", "path": name, "size": file.len(), "oid": digest(index) });
        self.files.iter().zip(1..).map(entry).collect()
    }
}

#[test]
fn a_name_and_a_tag_choose_a_file_which_is_downloaded_once() {
    let hub = MockHub::serving(&[("m-Q4_K_M.gguf", &saying("4")), ("m-Q8_0.gguf", &saying("8"))]);
    let folder = Folder::empty();
    for (flags, answer) in [
        ("owner/name", "4\n"),
        ("-hf owner/name", "4\n"),
        ("-m owner/name:q8_0", "8\n"),
        ("-hf owner/name --hf-file m-Q8_0.gguf", "8\n"),
        ("--offline owner/name", "4\n"),
    ] {
        assert_eq!(hub.run(&folder, flags).succeeds().out, answer, "{flags}");
    }
    assert_eq!(hub.run(&folder, "").env("LLAMA_ARG_HF_REPO", "owner/name").succeeds().out, "4\n");
    assert_eq!(hub.downloads(), [0, 0]);
}

#[test]
fn a_name_that_finds_nothing_says_what_there_is() {
    let (hub, folder) = (MockHub::serving(&[("m-Q8_0.gguf", &saying("8"))]), Folder::empty());
    hub.run(&folder, "owner/name:Q2_K").fails(&["Q2_K", "Q8_0"]);
    hub.run(&folder, "owner/other").fails(&["owner/other", "no such repository"]);
    hub.run(&folder, "--offline owner/name").fails(&["cache"]);
    hub.run(&folder, "owner/name --hf-file m-Q8_0.gguf").fails_as_misuse("-hf");
}

#[test]
fn a_failed_download_leaves_the_old_file_and_resumes() {
    let (hub, folder) = after_an_update();
    hub.repository.lock().unwrap().is_failing = true;
    hub.run(&folder, "owner/name").fails(&["m-Q4_K_M.gguf", "403"]);
    assert_eq!(hub.run(&folder, "--offline owner/name").succeeds().out, "old\n");

    hub.repository.lock().unwrap().is_failing = false;
    assert_eq!(hub.run(&folder, "owner/name").succeeds().out, "new\n");
    assert_eq!(hub.downloads(), [0, 0, hub.half()]);
}

#[test]
fn a_killed_download_leaves_the_old_file_and_resumes() {
    let (hub, folder) = after_an_update();
    let brake = hub.brake.write().unwrap();
    let mut victim = hub.run_half_way(&folder);
    victim.kill().and_then(|()| victim.wait()).unwrap();
    drop(brake);
    assert_eq!(hub.run(&folder, "--offline owner/name").succeeds().out, "old\n");
    assert_eq!(hub.run(&folder, "owner/name").succeeds().out, "new\n");
    assert_eq!((hub.downloads(), partial_files(&folder)), (vec![0, 0, hub.half()], vec![]));
}

#[cfg(unix)]
#[test]
fn a_download_that_fills_the_disk_leaves_the_old_file_and_resumes() {
    let (hub, folder) = after_an_update();
    for _ in 0..2 {
        let mut call = folder.kvern_under(crate::call::FULL_DISK, "run -q -p hi owner/name");
        call.0.envs(hub.variables());
        call.fails(&["too large"]);
    }
    let [partial] = &partial_files(&folder)[..] else { panic!("{:?}", folder.files()) };
    let kept = folder.read(partial).len();
    assert_eq!(hub.run(&folder, "--offline owner/name").succeeds().out, "old\n");
    assert_eq!(hub.run(&folder, "owner/name").succeeds().out, "new\n");
    assert_eq!((hub.downloads(), partial_files(&folder)), (vec![0, 0, kept, kept], vec![]));
}

#[test]
fn of_two_downloads_at_once_one_waits_and_both_get_the_model() {
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("4"))]), Folder::empty());
    let brake = hub.brake.write().unwrap();
    let first = hub.run_half_way(&folder);
    let mut second = hub.run(&folder, "owner/name --log-level warn");
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let second = second.0.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    eventually(|| String::from_utf8_lossy(&folder.read("log")).contains("waiting").then_some(()));
    drop(brake);
    for output in [first, second].map(|child| child.wait_with_output().unwrap()) {
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"4\n"[..]));
    }
    assert_eq!((hub.downloads(), partial_files(&folder)), (vec![0], vec![]));
}

#[cfg(unix)]
#[test]
fn sigterm_does_not_wait_for_a_model_to_arrive() {
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("4"))]), Folder::empty());
    let _brake = hub.brake.write().unwrap();
    let mut child = hub.run_half_way(&folder);
    crate::unfinished::terminate(&child);
    assert!(!eventually(|| child.try_wait().unwrap()).success());
}

#[test]
fn a_model_that_cannot_run_is_downloaded_only_to_be_looked_at() {
    let unknown = with_key(saying("4"), "general.architecture", "nonesuch");
    let (hub, folder) = (MockHub::serving(&[("m-mxfp4.gguf", &unknown)]), Folder::empty());
    hub.run(&folder, "owner/name").fails(&["nonesuch", "not downloaded"]);
    let mut tokenize = folder.kvern("tokenize owner/name -p a --ids");
    tokenize.0.envs(hub.variables());
    assert_eq!(tokenize.succeeds().out, format!("{:?}\n", bytes("a")));
}
