//! A hub on loopback with one repository. Like the real one, it lists files in pages and redirects requests
//! for large files to another host.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const REPOSITORY: &str = "owner/name";
const PAGE_LEN: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub path: String,
    pub range_start: Option<usize>,
    pub authorization: Option<String>,
}

impl Request {
    /// The large file that the second host is asked for.
    pub fn stored_file(&self) -> Option<&str> {
        self.path.strip_prefix("/store/")
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// How much of the body is sent before the connection drops.
    pub cut_at: usize,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), cut_at: usize::MAX }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

type Tamper = Box<dyn FnMut(&Request, &mut Response) + Send>;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub requests: Vec<Request>,
    tamper: Option<Tamper>,
    store: String,
}

pub struct Mock {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let [endpoint, store] = ["127.0.0.1", "localhost"].map(|host| {
            let (listener, state) = (TcpListener::bind((host, 0)).unwrap(), state.clone());
            let address = format!("http://{host}:{}", listener.local_addr().unwrap().port());
            // A client may hang up on an answer that it does not want.
            thread::spawn(move || listener.incoming().flatten().for_each(|peer| drop(serve(&peer, &state))));
            address
        });
        state.lock().unwrap().store = store;
        Self { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Lets `tamper` change each answer from now on.
    pub fn tamper(&self, tamper: impl FnMut(&Request, &mut Response) + Send + 'static) {
        self.state().tamper = Some(Box::new(tamper));
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_large(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

impl State {
    pub fn commit(&self) -> String {
        sha256(Value::from(self.rows()).to_string())[..40].into()
    }

    fn rows(&self) -> Vec<Value> {
        let row = |(path, bytes): (&String, &Vec<u8>)| {
            let lfs = is_large(path).then(|| json!({ "oid": sha256(bytes) }));
            json!({ "type": "file", "path": path, "size": bytes.len(), "oid": sha256(bytes)[..40], "lfs": lfs })
        };
        let folder = json!({ "type": "directory", "path": "folder.gguf", "oid": "0".repeat(40) });
        self.files.iter().map(row).chain([folder]).collect()
    }

    fn answer(&self, request: &Request) -> Response {
        let (api, commit) = (format!("/api/models/{REPOSITORY}"), self.commit());
        let after = |prefix: String| request.path.strip_prefix(&prefix);
        if request.path == format!("{api}/revision/main") {
            Response::new(200, json!({ "sha": commit }).to_string())
        } else if let Some(query) = after(format!("{api}/tree/{commit}?recursive=true")) {
            self.page(query.strip_prefix("&cursor=").map_or(0, |page| page.parse().unwrap()))
        } else if let Some(path) = after(format!("/{REPOSITORY}/resolve/{commit}/")) {
            match is_large(path) {
                true => Response::new(302, "").with("location", format!("{}/store/{path}", self.store)),
                false => self.file(path, request.range_start),
            }
        } else if let Some(path) = request.stored_file() {
            self.file(path, request.range_start)
        } else {
            Response::new(if request.authorization.is_some() { 404 } else { 401 }, "")
        }
    }

    /// Its link names the other host, as a mirror's does, and so must not be followed as it stands.
    fn page(&self, index: usize) -> Response {
        let rows = self.rows();
        let mut pages = rows.chunks(PAGE_LEN).skip(index);
        let response = Response::new(200, json!(pages.next()).to_string());
        let link = format!("<{}/elsewhere?recursive=true&cursor={}>; rel=\"next\"", self.store, index + 1);
        if pages.next().is_some() { response.with("link", link) } else { response }
    }

    fn file(&self, path: &str, start: Option<usize>) -> Response {
        let bytes = &self.files[&*percent_decode_str(path).decode_utf8_lossy()];
        let Some(start) = start else { return Response::new(200, &**bytes) };
        let range = format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
        Response::new(206, &bytes[start..]).with("content-range", range)
    }
}

fn serve(mut peer: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(peer);
    if !reader.fill_buf()?.starts_with(b"G") {
        state.lock().unwrap().requests.push(Request::default());
        return peer.write_all(b"HTTP/1.1 400 Not HTTP\r\n\r\n");
    }
    let lines: Vec<String> =
        reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
    let request = Request {
        path: lines[0].split(' ').nth(1).unwrap().into(),
        range_start: header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap()),
        authorization: header("authorization: ").map(String::from),
    };

    let mut state = state.lock().unwrap();
    let mut response = state.answer(&request);
    state.tamper.iter_mut().for_each(|tamper| tamper(&request, &mut response));
    state.requests.push(request);
    let Response { status, headers, body, cut_at } = response;
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    write!(
        peer,
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    )?;
    peer.write_all(&body[..cut_at.min(body.len())])
}
