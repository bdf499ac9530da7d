//! A front end only translates. Preparing a prompt, scheduling it and parsing its answer are the runtime's.

use crate::sources::{self, Name, paths};

/// All that a front end may take from each crate below the runtime.
const ALLOWED: [(&str, &[&str]); 3] = [
    // Benchmarks and perplexity measure an engine, with no request.
    ("kvern_engine", &["Engine", "Offload", "Options"]),
    ("kvern_grammar", &[]),
    // Some commands and protocols show single tokens.
    ("kvern_text", &["DecodeOptions", "Detokenizer", "EncodeOptions", "Tokenizer"]),
];

fn trespasses(code: &str) -> Vec<String> {
    let is_forbidden = |path: &Name| {
        ALLOWED.iter().any(|(package, items)| path[0] == *package && !items.contains(&&*path[1]))
    };
    let mut found = Vec::from_iter(paths(code).into_iter().filter(is_forbidden).map(|path| path.join("::")));
    let globs = ALLOWED.map(|(package, _)| format!("{package}::*"));
    found.extend(globs.into_iter().filter(|glob| code.contains(glob)));
    found
}

#[test]
fn no_front_end_reaches_past_the_runtime() {
    for package in ["api/c", "api/python", "api/rust", "apps/cli", "apps/server"] {
        for (module, code) in sources::modules(package) {
            assert_eq!(trespasses(&code), [""; 0], "{package}: {module:?}");
        }
    }
}

#[test]
fn a_scheduler_a_template_or_a_glob_is_found() {
    let code =
        "use kvern_engine::{Options, Scheduler};\nkvern_text::ChatTemplate::new(a);\nuse kvern_grammar::*;";
    assert_eq!(
        trespasses(code),
        ["kvern_engine::Scheduler", "kvern_text::ChatTemplate::new", "kvern_grammar::*"]
    );
}
