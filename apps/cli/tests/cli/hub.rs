//! Hub names and `-hf`, against a hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kvern_models::testing::Contents;
use serde_json::{Value, json};

use crate::call::{Call, Folder};
use crate::models::saying;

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
}

impl MockHub {
    pub fn serving(models: &[(&str, &Contents)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            repository: Arc::default(),
        };
        hub.publish(models);
        let repository = Arc::clone(&hub.repository);
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|s| repository.lock().unwrap().answer(&s))
        });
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
}

impl Repository {
    fn answer(&mut self, mut stream: &TcpStream) {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = request[0].split(' ').nth(1).unwrap();
        let range = request.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
        let offset = range.map_or(0, |offset| offset.parse().unwrap());
        let mut send = |head: &str, body: &[u8], sent: usize| {
            write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
                .and_then(|()| stream.write_all(&body[..sent]))
                .unwrap();
        };
        if let Some(question) = path.strip_prefix("/api/models/owner/name/") {
            let body = self.describe(question).to_string();
            return send("200 OK", body.as_bytes(), body.len());
        }
        match self.files.iter().find(|(name, _)| path.ends_with(name)) {
            None => send("404 Not Found", b"", 0),
            Some(_) if self.is_failing && offset > 0 => send("403 Forbidden", b"", 0),
            Some((_, file)) => {
                self.downloads.push(offset);
                let (len, rest) = (file.len(), &file[offset..]);
                let head = format!("206 Partial Content\r\ncontent-range: bytes {offset}-{}/{len}", len - 1);
                send(&head, rest, if self.is_failing { len / 2 } else { rest.len() });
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
    assert_eq!(hub.repository.lock().unwrap().downloads, [0, 0]);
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
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("old"))]), Folder::empty());
    hub.run(&folder, "owner/name").succeeds();

    hub.publish(&[("m-Q4_K_M.gguf", &saying("new"))]);
    hub.repository.lock().unwrap().is_failing = true;
    hub.run(&folder, "owner/name").fails(&["m-Q4_K_M.gguf", "403"]);
    assert_eq!(hub.run(&folder, "--offline owner/name").succeeds().out, "old\n");

    hub.repository.lock().unwrap().is_failing = false;
    assert_eq!(hub.run(&folder, "owner/name").succeeds().out, "new\n");
    let repository = hub.repository.lock().unwrap();
    assert_eq!(repository.downloads, [0, 0, repository.files[0].1.len() / 2]);
}
