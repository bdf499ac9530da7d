//! Conversions and quantisations that are killed or run out of disk. Downloads are with the hub's tests.

use std::os::unix::process::ExitStatusExt;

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
