//! A log that nobody reads holds up nothing.

use std::io::BufRead;

use serde_json::json;

use super::*;
use crate::call::Folder;
use crate::models::random;

const REQUESTS: usize = 40;

/// Each logs a line of 50 KB, which is in all more than a pipe and the backlog hold.
fn flood(server: &Served) {
    for _ in 0..REQUESTS {
        let body = json!({ "prompt": "a", "grammar": format!("root ::= {}", "x".repeat(50_000)) });
        server.post(COMPLETIONS, &body).error(400, "xxx");
    }
}

#[test]
fn lost_lines_are_counted_once_the_log_is_read_again() {
    let (server, log) = Served::unread(Folder::with(&random()), "-v");
    flood(&server);
    let mut read = 0;
    let lost = log.lines().map(Result::unwrap).find_map(|line| {
        read += usize::from(line.contains("xxx") || line.starts_with("POST"));
        line.strip_prefix("warning: ")?.split_once(" lines of the log were lost")?.0.parse::<usize>().ok()
    });
    assert_eq!(read + lost.unwrap(), 2 * REQUESTS);
}

#[cfg(unix)]
#[test]
fn sigterm_ends_a_server_whose_log_is_full() {
    let (mut server, _log) = Served::unread(Folder::with(&random()), "-v");
    flood(&server);
    server.whole(COMPLETIONS, &json!({ "prompt": "a", "max_tokens": 1 }));
    let kill = format!("kill {}", server.process.id());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert!(crate::call::eventually(|| server.process.try_wait().unwrap()).success());
}
