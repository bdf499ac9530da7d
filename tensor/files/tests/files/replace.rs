//! Writes that fail, are killed or meet, over a file that exists.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use kvern_files::replace_file;

use crate::{Folder, assert_refused};

/// What the file holds, and how many files its folder has.
fn found(path: &Path) -> (String, usize) {
    (fs::read_to_string(path).unwrap(), fs::read_dir(path.parent().unwrap()).unwrap().count())
}

#[test]
fn a_write_that_fails_or_panics_leaves_only_the_old_file() {
    let folder = Folder::new();
    let path = folder.write("model", "old");
    let full =
        replace_file(&path, |out| out.write_all(&[0; 100_000]).and(Err(io::ErrorKind::StorageFull.into())));
    assert_refused(full, "model: cannot write it: no storage space");
    assert!(kvern_base::failure::catch(|| replace_file(&path, |_| panic!("half-way"))).is_err());
    assert_eq!(found(&path), ("old".into(), 1));

    replace_file(&path, |out| out.write_all(b"new")).unwrap();
    assert_eq!(found(&path), ("new".into(), 1));
}

#[test]
fn killed_writers_leave_the_old_file_and_the_next_removes_what_they_wrote() {
    const TARGET: &str = "KILLED_WRITER_TARGET";
    if let Some(path) = env::var_os(TARGET) {
        let stall = replace_file(path.as_ref(), |out| {
            out.write_all(&[0; 100_000])?;
            eprintln!("writing");
            io::stdin().read_line(&mut String::new())?;
            Err(io::Error::other("the test has ended"))
        });
        panic!("this process was not killed: {stall:?}");
    }

    let folder = Folder::new();
    let path = folder.write("model", "old");
    for _ in 0..3 {
        let mut writer = Command::new(env::current_exe().unwrap());
        writer.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(TARGET, &path);
        let mut writer =
            writer.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(
            BufReader::new(writer.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap(),
            "writing"
        );
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert_eq!(found(&path), ("old".into(), 2));
    }
    replace_file(&path, |out| out.write_all(b"new")).unwrap();
    assert_eq!(found(&path), ("new".into(), 1));
}

#[test]
fn a_writer_that_is_at_work_and_other_partial_files_are_left_alone() {
    let folder = Folder::new();
    let (path, _) = (folder.write("model", "old"), folder.write("download.partial", "half"));
    let outer = replace_file(&path, |out| {
        replace_file(&path, |out| out.write_all(b"inner")).unwrap();
        assert_eq!(found(&path), ("inner".into(), 3));
        out.write_all(b"outer")
    });
    outer.unwrap();
    assert_eq!(found(&path), ("outer".into(), 2));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    use std::os::unix::fs::FileTypeExt;

    let folder = Folder::new();
    let pipe = folder.0.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = thread::spawn({
        let pipe = pipe.clone();
        || fs::read(pipe)
    });
    replace_file(&pipe, |out| out.write_all(b"text")).unwrap();
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap().unwrap(), b"text");
}
