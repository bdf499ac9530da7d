//! Compares a part of the public surface with its file in `tests/snapshots`.

use std::path::Path;
use std::{env, fs};

use similar::TextDiff;

const UPDATE: &str = "KVERN_UPDATE_SNAPSHOTS";

#[track_caller]
pub fn check(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name);
    if kvern_base::is_switched_on(UPDATE) {
        return fs::write(path, actual).unwrap();
    }
    // Git may have changed the line ends.
    let expected = fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    assert!(
        actual == expected,
        "the public surface differs from {}:\n{}\n\
         What has been released must keep working. If the change is meant, run the tests with {UPDATE}=1.",
        path.display(),
        TextDiff::from_lines(expected.as_str(), actual).unified_diff(),
    );
}
