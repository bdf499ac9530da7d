//! The chat and the progress bars on a pseudo-terminal.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use pty_process::blocking::{Command, Pty};

use crate::call::{BINARY, Folder, PATIENCE};
use crate::hub::MockHub;
use crate::models::{endless, saying};
use crate::server::client::Served;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP_ARROW: &str = "\x1b[A";

struct Terminal {
    pty: Arc<Pty>,
    child: Child,
    screen: mpsc::Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn start(folder: &Folder, line: &str, adjust: impl FnOnce(Command) -> Command) -> Self {
        let (pty, other_end) = pty_process::blocking::open().unwrap();
        pty.resize(pty_process::Size::new(24, 100)).unwrap();
        let command = Command::new(BINARY).args(line.split(' ')).current_dir(folder.path(""));
        let command = command.env_clear().envs(folder.variables()).env("TERM", "xterm");
        let child = adjust(command).spawn(other_end).unwrap();
        let (pty, (sender, screen)) = (Arc::new(pty), mpsc::channel());
        let reader = Arc::clone(&pty);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = (&*reader).read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        Self { pty, child, screen, unread: String::new() }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        let started = Instant::now();
        while !self.unread.contains(text) {
            let bytes = self.screen.recv_timeout(PATIENCE).ok().filter(|_| started.elapsed() < PATIENCE);
            let Some(bytes) = bytes else { panic!("no {text:?} in {:?}", self.unread) };
            self.unread += &String::from_utf8_lossy(&bytes);
        }
        self.unread.drain(..self.unread.find(text).unwrap() + text.len());
        self
    }

    #[track_caller]
    fn exits(&mut self) {
        let ending = std::iter::repeat_with(|| self.screen.recv_timeout(PATIENCE)).find_map(Result::err);
        assert_eq!(ending, Some(mpsc::RecvTimeoutError::Disconnected), "it is still running");
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It has exited already, unless a test failed.
        let _ = self.child.kill();
    }
}

#[test]
fn a_terminal_gets_a_chat_with_history_and_ctrl_d_quits() {
    let folder = Folder::with(&saying("Yes."));
    let mut terminal = Terminal::start(&folder, "run M", |command| command);
    terminal.shows("> ").press("quern\r").shows("Yes.").shows("> ");
    terminal.press(UP_ARROW).shows("quern").press(CTRL_C).shows("Ctrl-D").shows("> ");
    terminal.press("/help\r").shows("/regen").shows("> ").press(CTRL_D).exits();
}

#[test]
fn ctrl_c_stops_the_answer_and_the_chat_goes_on() {
    let folder = Folder::with(&endless());
    let mut terminal = Terminal::start(&folder, "run M", |command| command);
    terminal.shows("> ").press("one\r").shows("abab").press(CTRL_C).shows("> ");
    terminal.press("two\r").shows("abab").press(CTRL_C).shows("cached").shows("> ");
    terminal.press("/exit\r").exits();
}

#[test]
fn lines_typed_ahead_are_all_read() {
    let folder = Folder::with(&saying("Yes."));
    let mut terminal = Terminal::start(&folder, "run M", |command| command);
    terminal.shows("> ").press("one\rtwo\r/exit\r").shows("Yes.").shows("Yes.").exits();
}

#[test]
fn a_prompt_on_a_terminal_gets_one_answer() {
    let folder = Folder::with(&saying("Yes."));
    Terminal::start(&folder, "run M -p hi", |command| command).shows("Yes.").exits();
}

#[test]
fn a_redirected_chat_writes_only_its_answers() {
    let folder = Folder::with(&saying("Yes."));
    let file = std::fs::File::create(folder.path("answers")).unwrap();
    let mut terminal = Terminal::start(&folder, "run M", |command| command.stdout(file));
    terminal.shows("> ").press("hi\r").shows("[prompt").shows("> ").press(CTRL_D).exits();
    assert_eq!(folder.read("answers"), b"Yes.\n");
}

#[test]
fn long_work_shows_a_progress_bar() {
    let folder = Folder::with(&saying("Yes."));
    folder.write("text", "7".repeat(32));
    Terminal::start(&folder, "perplexity M -f text -c 8", |command| command).shows("0/4 chunks").exits();
    Terminal::start(&folder, "run M -f text -ub 8", |command| command).shows("Reading [").exits();

    let hub = MockHub::serving(&[("m-Q4_K_M.gguf", &saying("Yes."))]);
    let mut terminal =
        Terminal::start(&folder, "run owner/name -p hi", |command| command.envs(hub.variables()));
    terminal.shows("m-Q4_K_M.gguf [").shows("Yes.").exits();
}

#[test]
fn a_terminal_shows_reasoning_dimmed() {
    let folder = Folder::with(&crate::generation::thinking());
    let file = std::fs::File::create(folder.path("answer")).unwrap();
    Terminal::start(&folder, "run M -p hi", |command| command.env("TERM", "xterm").stdout(file))
        .shows("\x1b[2mH\x1b[0m")
        .exits();
    assert_eq!(folder.read("answer"), b"Yes.\n");
}

#[test]
fn what_a_chat_stores_outlives_it_and_is_its_owners_alone() {
    let folder = Folder::with(&saying("Yes."));
    let mut terminal = Terminal::start(&folder, "run M", |command| command);
    terminal
        .shows("> ")
        .press("/save rye\r")
        .shows("Saved as rye")
        .shows("> ")
        .press("quern\r")
        .shows("Yes.");
    terminal.shows("> ").press(" /system secret\r").shows("changed").shows("> ").press(CTRL_D).exits();

    let mut terminal = Terminal::start(&folder, "run M --resume rye", |command| command);
    terminal.shows("with 2 messages").shows("Yes.").shows("> ").press(UP_ARROW).shows("quern").press("\r");
    terminal.shows("Yes.").shows("> ").press("/undo\r").shows("Took back: quern").shows("> ");
    terminal.press("/set temp 0.2\r").shows("temperature 0.2,").shows("> ").press(CTRL_D).exits();
    Terminal::start(&folder, "run M --no-history", |command| command)
        .shows("> ")
        .press("secret\r/exit\r")
        .exits();

    let history = String::from_utf8(folder.read("data/kvern/history")).unwrap();
    assert!(history.starts_with("#V2\n/save rye\nquern\n") && !history.contains("secret"), "{history}");
    for name in ["", "history", "conversations", "conversations/rye.json"] {
        let mode = folder.path("data/kvern").join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}

#[test]
fn ctrl_c_stops_a_servers_answer() {
    let server = Served::new(&endless(), "");
    let mut terminal =
        Terminal::start(&server.folder, &format!("cli --server {}", server.address), |command| command);
    terminal.shows("> ").press("one\r").shows("abab").press(CTRL_C).shows("> ");
    server.await_metric("requests_processing", 0);
    terminal.press(CTRL_D).exits();
}
