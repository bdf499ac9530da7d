//! Builds C programs against the shared library, and runs them. Each checks itself, and must print nothing.

#![cfg(unix)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use kvern_models::testing::TinyModel;

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && printed.is_empty(),
        "{command:?} ended with {}:\n{printed}",
        output.status
    );
}

fn compiler(language: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.args(language).args(["-pedantic", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-Itests/c"]);
    command
}

/// Runs a program in a folder of its own, which holds `tiny.gguf`.
fn run(source: impl AsRef<Path>) {
    let folder = tempfile::tempdir().unwrap();
    TinyModel::default().write_in(folder.path());
    let program = folder.path().join("program");
    let name = format!("libkvern_c{}", env::consts::DLL_SUFFIX);
    let library = env::current_exe().unwrap().with_file_name(name);
    succeed(
        compiler(&["-xc", "-std=c99"])
            .arg(source.as_ref())
            .arg("-xnone")
            .arg(library)
            .arg("-pthread")
            .arg("-o")
            .arg(&program),
    );
    succeed(Command::new(program).current_dir(&folder));
}

#[test]
fn tensors() {
    run("tests/c/tensors.c");
}

#[test]
fn ops_and_training() {
    run("tests/c/ops.c");
}

#[test]
fn language_models() {
    run("tests/c/language.c");
}

#[test]
fn events_and_embeddings() {
    run("tests/c/events.c");
}

/// The calls are made from the header, so that no new function can be forgotten.
#[test]
fn every_function_takes_null_for_every_argument() {
    let header = fs::read_to_string("include/kvern.h").unwrap();
    let code: String = header.lines().filter(|line| !line.trim_start().starts_with(['/', '#'])).collect();
    let declarations = code.split([';', '{']).filter(|declaration| !declaration.contains("typedef"));
    let calls: Vec<String> = declarations.filter_map(call_with_zeros).collect();
    assert!(calls.len() > 30, "{calls:?}");

    let source = tempfile::NamedTempFile::new().unwrap();
    fs::write(&source, format!("#include \"check.h\"\nint main(void) {{\n{}}}\n", calls.concat())).unwrap();
    run(source.path());
}

fn call_with_zeros(declaration: &str) -> Option<String> {
    let type_and_name = |text: &str| {
        let (kind, name) = text.split_at(text.rfind([' ', '*'])? + 1);
        Some((kind.trim().to_owned(), name.to_owned()))
    };
    let (head, parameters) = declaration.strip_suffix(')')?.split_once('(')?;
    let (result, name) = type_and_name(head)?;
    let zeros = parameters.split(',').filter_map(type_and_name).map(|(kind, _)| format!("({kind}){{0}}"));
    let call = format!("{name}({})", zeros.collect::<Vec<_>>().join(", "));
    Some(match result.as_str() {
        "void" => format!("{call};\n"),
        "const char *" => format!("CHECK({call} != NULL);\n"),
        "kvern_tensor" | "kvern_dim" => format!("CHECK({call} == 0);\n"),
        _ => format!("REFUSED({call}, KVERN_ERROR_ARGUMENT, \"is NULL\");\n"),
    })
}
