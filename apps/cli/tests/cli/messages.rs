//! Which messages are shown, and where.

use crate::call::Folder;
use crate::models::saying;

/// A call that has something to say at every level but the errors'.
const TALKATIVE: &str = "run M -p hi --mlock";

#[test]
fn flags_choose_the_level() {
    let folder = Folder::with(&saying("Yes."));
    for (flags, levels) in [
        ("-q", 0),
        ("-v -q", 0),
        ("--log-level error", 0),
        ("--log-level warn", 1),
        ("", 2),
        ("-q --log-level INFO", 2),
        ("-v", 3),
        ("--log-level debug", 3),
    ] {
        let printed = folder.kvern(&format!("{TALKATIVE} {flags}")).succeeds();
        let shown = ["warning: ", "[prompt: ", "debug: the engine"].map(|text| printed.err.contains(text));
        assert_eq!(shown, [levels > 0, levels > 1, levels > 2], "{flags}: {}", printed.err);
        assert_eq!(printed.out, "Yes.\n");
    }
    folder.kvern("devices --log-level loud").fails_as_misuse("error, warn, info or debug");
}

#[test]
fn the_log_file_gains_what_the_terminal_shows() {
    let folder = Folder::with(&saying("Yes."));
    let printed = folder.write("log", "old\n").kvern(&format!("--log-file log {TALKATIVE} -v")).succeeds();
    assert_eq!(String::from_utf8(folder.read("log")).unwrap(), format!("old\n{}", printed.err));

    folder.kvern("inspect ./absent --log-file new").fails(&["absent"]);
    assert!(folder.read("new").starts_with(b"error: "));
    folder.kvern("devices --log-file absent/log").fails(&["cannot open absent/log"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_once_and_the_work_goes_on() {
    let printed = Folder::with(&saying("Yes.")).kvern("run M -p hi -v --log-file /dev/full").succeeds();
    assert_eq!((printed.out.as_str(), printed.lines_with("error: cannot write").len()), ("Yes.\n", 1));
}

#[test]
fn a_message_cannot_command_the_terminal() {
    Folder::empty().kvern("inspect ./\u{1b}[2J").fails(&[r"\u{1b}[2J"]);
}
