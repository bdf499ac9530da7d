//! The environment variables that any layer of the binary reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::call::files_under;
use crate::snapshot;

const PREFIXES: [&str; 6] = ["KVERN_", "GGML_", "LLAMA_", "MTMD_", "HF_", "HUGGINGFACE_"];

fn is_variable(text: &str) -> bool {
    PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        && !text.ends_with('_')
        && !text.starts_with("KVERN_TEST_")
}

#[test]
fn the_variables_are_as_they_were() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let crates =
        ["tensor", "llm", "apps"].into_iter().flat_map(|layer| fs::read_dir(workspace.join(layer)).unwrap());
    let sources = crates.map(|entry| entry.unwrap().path().join("src")).filter(|folder| folder.is_dir());
    let mut lines = BTreeSet::new();
    for file in sources.flat_map(|folder| files_under(&folder)) {
        let source = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        lines.extend(source.split('"').filter(|text| is_variable(text)).map(|name| format!("{name}\n")));
    }
    snapshot::check("variables.txt", &String::from_iter(lines));
}
