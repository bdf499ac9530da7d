//! `kvern run` as a part of a pipeline.

use std::io::{Read, Write};

use crate::call::Folder;
use crate::models::{chatml, endless, saying};

#[test]
fn piped_text_gets_one_answer_and_only_that_is_output() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"hi\n").unwrap();
    drop(writer);
    let folder = Folder::with(&saying("Yes."));
    let mut call = folder.kvern("run M -v");
    call.0.stdin(reader);
    let printed = call.succeeds();
    assert_eq!(printed.out, "Yes.\n");
    assert_eq!(printed.prompts(), [chatml(&[("user", "hi")])]);
    assert_eq!(folder.kvern("run M -q -p hi").succeeds().err, "");
}

#[test]
fn a_prompt_a_file_and_piped_text_combine() {
    let folder = Folder::with(&saying("Yes."));
    folder.write("file", "two\n");
    let call = || folder.kvern("run M -v -p Summarise: -f file").input("three\n");
    assert_eq!(call().succeeds().prompts(), [chatml(&[("user", "Summarise:\n\ntwo\n\nthree")])]);
    assert_eq!(call().arg("--no-stdin").succeeds().prompts(), [chatml(&[("user", "Summarise:\n\ntwo")])]);
}

#[test]
fn an_empty_pipe_is_no_prompt() {
    Folder::with(&saying("Yes.")).kvern("run M").fails_as_misuse("the prompt is empty");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::with(&endless());
    let (reader, writer) = std::io::pipe().unwrap();
    let head = std::thread::spawn(|| std::io::read_to_string(reader.take(4)).unwrap());
    let mut call = folder.kvern("run M -p hi");
    call.0.stdout(writer);
    assert_eq!(call.succeeds().err, "");
    assert_eq!(head.join().unwrap(), "abab");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_a_failure() {
    let folder = Folder::with(&saying("Yes."));
    let mut call = folder.kvern("run M -p hi");
    call.0.stdout(std::fs::File::options().write(true).open("/dev/full").unwrap());
    call.fails(&["cannot write to standard output"]);
}
