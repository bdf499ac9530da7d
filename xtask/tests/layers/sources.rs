//! Reads the paths that a crate's source names. It relies on rustfmt's layout, and so needs no parser.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The parts of a path such as `crate::http::Shared`.
pub type Name = Vec<String>;

/// The code of each module, without comments and unit tests. The crate's root has an empty name.
pub type Modules = BTreeMap<Name, String>;

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// The modules of the crate in this folder of the workspace.
pub fn modules(package: &str) -> Modules {
    let mut modules = Modules::new();
    read_folder(&workspace().join(package).join("src"), &[], &mut modules);
    assert!(modules.contains_key(&Name::new()), "{package} has no root");
    modules
}

fn read_folder(folder: &Path, parent: &[String], modules: &mut Modules) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let name = [parent, &[stem.into()]].concat();
        if path.is_dir() {
            read_folder(&path, &name, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = if ["lib", "main", "mod"].contains(&stem) { parent.into() } else { name };
            modules.insert(name, code(&fs::read_to_string(&path).unwrap()));
        }
    }
}

pub fn code(source: &str) -> String {
    let before_tests = source.replace("\r\n", "\n");
    let before_tests = before_tests.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = before_tests.lines().filter(|line| !line.trim_start().starts_with("//"));
    Vec::from_iter(lines).join("\n")
}

/// Every path of several parts in `code`, with the braces of imports multiplied out.
pub fn paths(code: &str) -> Vec<Name> {
    let (mut found, mut path) = (Vec::new(), Name::new());
    // For each open brace, the path before it if it is an import's.
    let mut prefixes: Vec<Name> = Vec::new();
    let mut rest = code;
    while let Some(character) = rest.chars().next() {
        let word_len = rest.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(rest.len());
        if word_len > 0 {
            if path.is_empty() {
                path = prefixes.last().cloned().unwrap_or_default();
            }
            path.push(rest[..word_len].into());
            rest = &rest[word_len..];
        } else if let Some(after) = rest.strip_prefix("::{") {
            prefixes.push(std::mem::take(&mut path));
            rest = after;
        } else if let Some(after) = rest.strip_prefix("::") {
            rest = after;
        } else {
            found.push(std::mem::take(&mut path));
            if character == '}' {
                prefixes.pop();
            }
            rest = &rest[character.len_utf8()..];
        }
    }
    found.push(path);
    found.retain(|path| path.len() > 1);
    found
}

#[test]
fn nested_imports_and_inline_paths_are_found() {
    let source = "use crate::{a::{B, c}, D};\n// crate::no\nfn f() { super::g::h(x) }\n#[cfg(test)]\nmod tests { a::b }";
    let found = Vec::from_iter(paths(&code(source)).iter().map(|path| path.join("::")));
    assert_eq!(found, ["crate::a::B", "crate::a::c", "crate::D", "super::g::h"]);
}
