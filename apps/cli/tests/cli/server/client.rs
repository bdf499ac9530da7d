//! A server on a free port, and a client that sends exactly what it is given.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};

use kvern_models::testing::Contents;
use serde_json::Value;

use crate::call::{Call, Folder, PATIENCE, eventually};

const SERVE: &str = "serve M --port 0 -t 1";
const READY: &str = " at http://";

pub struct Served {
    pub process: Child,
    pub address: String,
    pub folder: Folder,
}

/// A request that has been sent. Dropping it disconnects.
pub struct Exchange(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

impl Served {
    pub fn new(model: &Contents, flags: &str) -> Self {
        Self::in_folder(Folder::with(model), flags)
    }

    pub fn in_folder(folder: Folder, flags: &str) -> Self {
        Self::until(READY, folder, flags)
    }

    /// A server under the limits that a shell's `settings` impose.
    #[cfg(target_os = "linux")]
    pub fn under(settings: &str, folder: Folder) -> Self {
        Self::spawn(folder.kvern_under(settings, SERVE), READY, folder)
    }

    /// Waits for the line of the log that has the address after `label`.
    pub fn until(label: &str, folder: Folder, flags: &str) -> Self {
        Self::spawn(folder.kvern(&format!("{SERVE} {flags}")), label, folder)
    }

    /// A server that is given no model.
    pub fn many(folder: Folder, flags: &str, variables: &[(&str, &str)]) -> Self {
        let mut call = folder.kvern(&format!("serve --port 0 {flags}"));
        call.0.envs(variables.iter().copied());
        Self::spawn(call, READY, folder)
    }

    pub fn with_variable(folder: Folder, name: &str, value: &str) -> Self {
        Self::spawn(folder.kvern(SERVE).env(name, value), READY, folder)
    }

    /// A server whose standard error is a pipe, of which nothing is read once it is ready.
    pub fn unread(folder: Folder, flags: &str) -> (Self, BufReader<ChildStderr>) {
        let mut process = folder.kvern(&format!("{SERVE} {flags}")).0.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap());
        let address = (&mut log).lines().find_map(|line| Some(line.unwrap().split_once(READY)?.1.to_owned()));
        (Self { process, address: address.unwrap(), folder }, log)
    }

    fn spawn(mut call: Call, label: &str, folder: Folder) -> Self {
        let process = call.0.stderr(File::create(folder.path("log")).unwrap()).spawn().unwrap();
        let mut served = Self { process, address: String::new(), folder };
        let port = eventually(|| {
            assert!(served.process.try_wait().unwrap().is_none(), "{}", served.log());
            Some(served.log().split_once(label)?.1.split_once('\n')?.0.rsplit_once(':')?.1.to_owned())
        });
        served.address = format!("127.0.0.1:{}", port.split('/').next().unwrap());
        served
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.folder.read("log")).into()
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> Exchange {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        Exchange(BufReader::new(socket))
    }

    /// HTTP/1.0 has no chunks, so a reply is all that comes until the connection closes.
    pub fn send(&self, request: &str, headers: &[&str], body: &[u8]) -> Exchange {
        let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
        let head = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        self.send_bytes(&[head.as_bytes(), body].concat())
    }

    pub fn start(&self, route: &str, body: &Value) -> Exchange {
        self.send(&format!("POST {route}"), &[], body.to_string().as_bytes())
    }

    pub fn post(&self, route: &str, body: &Value) -> Reply {
        self.start(route, body).finish()
    }

    pub fn get(&self, route: &str) -> Reply {
        self.send(&format!("GET {route}"), &[], b"").finish()
    }

    #[track_caller]
    pub fn whole(&self, route: &str, body: &Value) -> Value {
        self.post(route, body).json(200)
    }

    #[track_caller]
    pub fn streamed(&self, route: &str, body: &Value) -> Vec<Value> {
        let mut body = body.clone();
        body["stream"] = true.into();
        self.post(route, &body).events()
    }

    /// The latest prompt, which `-v` shows.
    pub fn prompt(&self) -> String {
        let log = self.log();
        serde_json::from_str(log.lines().rev().find_map(|line| line.strip_prefix("debug: prompt: ")).unwrap())
            .unwrap()
    }

    /// Sends SIGTERM, and waits until the server is draining.
    #[cfg(unix)]
    pub fn terminate(&self) {
        self.signal();
        eventually(|| (self.get("/health").status == 503).then_some(()));
    }

    /// Sends SIGTERM.
    #[cfg(unix)]
    pub fn signal(&self) {
        let kill =
            std::process::Command::new("sh").args(["-c", &format!("kill {}", self.process.id())]).status();
        assert!(kill.unwrap().success());
    }

    pub fn metric(&self, name: &str) -> f64 {
        let (metrics, start) = (self.get("/metrics").body, format!("kvern_{name} "));
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .map_or(f64::NAN, |value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, value: usize) {
        eventually(|| (self.metric(name) == value as f64).then_some(()));
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Exchange {
    pub fn next_event(&mut self) -> Value {
        let data =
            (&mut self.0).lines().find_map(|line| Some(line.unwrap().strip_prefix("data: ")?.to_owned()));
        serde_json::from_str(&data.unwrap()).unwrap()
    }

    pub fn finish(mut self) -> Reply {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no reply in {text:?}"));
        Reply { status: head[9..12].parse().unwrap(), headers: head.to_lowercase(), body: body.into() }
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert!(self.status == status && self.headers.contains("application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// The error, whose message must hold `cause`.
    #[track_caller]
    pub fn error(&self, status: u16, cause: &str) -> Value {
        let error = self.json(status)["error"].take();
        assert!(error["message"].as_str().unwrap().contains(cause), "{cause} in {error}");
        error
    }

    /// Ollama's stream.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert!(self.status == 200 && self.headers.contains("application/x-ndjson"), "{self:?}");
        self.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The data of each event, with `[DONE]` as that string.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert!(self.status == 200 && self.headers.contains("text/event-stream"), "{self:?}");
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.map(|data| if data == "[DONE]" { data.into() } else { serde_json::from_str(data).unwrap() })
            .collect()
    }
}
