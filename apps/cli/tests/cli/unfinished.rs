//! Conversions and quantisations that are stopped, killed or run out of disk. Downloads are with the hub's tests.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use crate::call::{FULL_DISK, Folder};
use crate::models::{greedy_answer, random};

const CALLS: [&str; 2] = ["convert M out --type f16", "quantize M out Q8_0"];

/// The system ends the process at a known byte of its output, and as with SIGKILL, nothing is cleaned up.
const KILLED_PART_WAY: &str = "ulimit -c 0; ulimit -f 100";

fn folder() -> Folder {
    let folder = Folder::with(&random());
    folder.write("out", "old");
    folder
}

#[test]
fn a_kill_leaves_the_old_file_and_the_next_try_clears_up_and_works() {
    for line in CALLS {
        let folder = folder();
        for _ in 0..3 {
            let status = folder.kvern_under(KILLED_PART_WAY, line).0.output().unwrap().status;
            assert!(status.signal().is_some(), "{line}: {status}");
            assert_eq!(folder.read("out"), b"old");
            assert_eq!(folder.files().len(), 3, "one partial file is among {:?}", folder.files());
        }
        folder.kvern(line).succeeds();
        assert_eq!(folder.files(), ["M", "out"]);
        assert_ne!(greedy_answer(&folder, "out"), "");
    }
}

#[test]
fn a_full_disk_is_named_and_leaves_the_old_file_and_nothing_else() {
    for line in CALLS {
        let folder = folder();
        folder.kvern_under(FULL_DISK, line).fails(&["out", "too large"]);
        assert_eq!((folder.read("out"), folder.files()), (b"old".into(), vec!["M".into(), "out".into()]));
        folder.kvern(line).succeeds();
        assert_ne!(greedy_answer(&folder, "out"), "");
    }
}

/// Does `meanwhile` to a call that a full pipe holds up, and returns its message once it has failed.
fn failure_after(line: &str, meanwhile: impl FnOnce(&Folder, &Child)) -> String {
    let folder = Folder::with(&random());
    File::options().write(true).open(folder.path("M")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(Command::new("mkfifo").arg(folder.path("out")).status().unwrap().success());
    let child = folder.kvern(line).0.stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = File::open(folder.path("out")).unwrap();
    meanwhile(&folder, &child);
    io::copy(&mut pipe, &mut io::sink()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{line}: {}", output.status);
    String::from_utf8(output.stderr).unwrap()
}

pub fn terminate(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
}

#[test]
fn sigterm_stops_the_work_in_good_order() {
    for line in CALLS {
        let message = failure_after(line, |_, child| terminate(child));
        assert!(message.contains("interrupted"), "{message}");
    }
}

#[test]
fn a_model_that_is_overwritten_meanwhile_is_named() {
    for line in CALLS {
        let message = failure_after(line, |folder, _| {
            File::options().write(true).open(folder.path("M")).unwrap().write_all(&[0; 100_000]).unwrap();
        });
        assert!(message.contains("M: the file was overwritten"), "{message}");
    }
}

/// A container's first process is never killed by a signal that it does not handle, so it has to exit by itself.
#[test]
fn sigterm_during_loading_ends_any_command_with_an_exit() {
    for command in ["serve M --port 0", "run M -p hi"] {
        let folder = Folder::with(&random());
        assert!(Command::new("mkfifo").arg(folder.path("template")).status().unwrap().success());
        let mut child = folder.kvern(&format!("{command} --chat-template-file template")).0.spawn().unwrap();
        // This waits until the command reads its template, which never comes.
        let _pipe = File::options().write(true).open(folder.path("template")).unwrap();
        terminate(&child);
        assert_eq!(child.wait().unwrap().code(), Some(143), "{command}");
    }
}
