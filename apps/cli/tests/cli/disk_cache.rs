//! The prefix cache on disk, across processes.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::SystemTime;

use kvern_models::testing::TinyModel;
use serde_json::json;

use crate::call::{FULL_DISK, Folder, files_under};
use crate::models::{random, with_key};
use crate::server::client::Served;

/// Its prompt has several pages.
fn run(flags: &str) -> String {
    format!("run M -p {} -n 12 --temp 0 --ignore-eos {flags}", "quern".repeat(36))
}

fn bytes_in(folder: &Folder, name: &str) -> u64 {
    files_under(&folder.path(name)).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn a_second_run_reads_its_prompt_from_files_that_only_their_owner_can() {
    let folder = Folder::with(&random());
    let cold = folder.kvern(&run("")).succeeds().out;
    assert_eq!(folder.files(), ["M"]);
    folder.write("old.bin", "llama.cpp's");
    for flag in ["--cache-disk a/b", "--slot-save-path c", "--prompt-cache old.bin"] {
        let runs = [(); 2].map(|()| folder.kvern(&run(flag)).succeeds());
        assert_eq!(
            runs.map(|run| (run.out == cold, run.err.contains(" cached,"))),
            [(true, false), (true, true)]
        );
    }
    let private = files_under(&folder.path("a"))
        .into_iter()
        .chain([folder.path("a"), folder.path("a/b/kvern-prefixes")]);
    assert!(private.map(|path| path.metadata().unwrap().permissions().mode()).all(|mode| mode & 0o77 == 0));
    assert_eq!(folder.read("old.bin"), b"llama.cpp's");
}

#[test]
fn other_kernels_or_settings_start_cold() {
    let folder = Folder::with(&random());
    let is_cached = |flags: &str, kernels| {
        let call = folder.kvern(&run(&format!("--cache-disk D {flags}"))).env("KVERN_CPU_ISA", kernels);
        call.succeeds().err.contains(" cached")
    };
    assert_eq!([is_cached("", ""), is_cached("-t 1 -ub 9", "")], [false, true]);
    assert!(
        !is_cached("", "portable") && !is_cached("--rope-freq-base 99", "") && !is_cached("-ctk f32", "")
    );
}

#[test]
fn another_draft_head_with_the_same_path_size_and_time_starts_cold() {
    let tiny = |seed| TinyModel {
        architecture: "qwen35",
        seed,
        layers: 8,
        width: 64,
        ffn_width: 64,
        head_dim: 16,
        ..TinyModel::default()
    };
    let folder = Folder::with(&tiny(0).predictable());
    for seed in [0, 1] {
        let mut head = tiny(seed).with_draft_head();
        head.tensors.retain(|name, _| !name.starts_with("blk.") || name.starts_with("blk.8."));
        head.write(&folder.path("head"));
        let file = File::options().write(true).open(folder.path("head")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let runs =
            [(); 2].map(|()| folder.kvern(&run("--cache-disk D --spec-type draft -md head")).succeeds());
        assert_eq!(runs.map(|run| run.err.contains(" cached")), [false, true], "{seed}");
    }
}

#[test]
fn processes_that_share_a_folder_keep_to_its_size() {
    let folder = Folder::with(&random());
    folder.kvern(&run("--cache-disk whole")).succeeds();
    let limit = bytes_in(&folder, "whole");
    let start = |seed| {
        let flags = format!("--cache-disk D --cache-disk-size {}K -sys {seed}", limit >> 10);
        folder.kvern(&run(&flags)).0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for child in [1, 2, 3].map(start) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("warning"));
    }
    assert!((limit / 3..=limit).contains(&bytes_in(&folder, "D")));
}

#[test]
fn a_full_disk_or_a_folder_that_cannot_be_made_costs_only_a_warning() {
    let wide = TinyModel { layers: 16, ..TinyModel::default() }.contents();
    let folder = Folder::with(&wide);
    let cold = folder.kvern(&run("-ctk f32 -ctv f32")).succeeds().out;
    let full = folder.kvern_under(FULL_DISK, &run("-ctk f32 -ctv f32 --cache-disk D")).succeeds();
    assert_eq!((full.lines_with("warning: cannot write to the cache").len(), &full.out), (1, &cold));
    assert_eq!(folder.files(), ["D/kvern-prefixes/usage", "M"]);
    let blocked = folder.kvern(&run("-ctk f32 -ctv f32 --cache-disk M/D")).succeeds();
    assert_eq!((blocked.lines_with("warning: going on without the cache").len(), blocked.out), (1, cold));
}

#[test]
fn a_server_that_is_killed_while_it_writes_gives_the_same_answers_afterwards() {
    let hybrid = TinyModel { architecture: "qwen35", ..TinyModel::default() }.contents();
    let (model, disk) = (Folder::with(&with_key(hybrid, "qwen35.context_length", 4096_u32)), Folder::empty());
    let flags = format!("-m {} --cache-disk {}", model.path("M").display(), disk.path("").display());
    let body = json!({ "prompt": "quern".repeat(400), "n_predict": 3, "n_probs": 3, "temperature": 0 });
    let cold = Served::many(Folder::empty(), &format!("-m {}", model.path("M").display()), &[])
        .whole("/completion", &body);

    let server = Served::many(Folder::empty(), &flags, &[]);
    let _request = server.start("/completion", &body);
    crate::call::eventually(|| (disk.files().len() > 3).then_some(()));
    drop(server);
    disk.write("kvern-prefixes/incoming", "half of an entry");
    for may_be_cold in [true, false] {
        let mut server = Served::many(Folder::empty(), &flags, &[]);
        let answer = server.whole("/completion", &body);
        assert_eq!(answer["completion_probabilities"], cold["completion_probabilities"]);
        assert!(may_be_cold || answer["tokens_cached"] == 1568, "{answer}");
        server.signal();
        assert!(server.process.wait().unwrap().success());
    }
    assert!(!disk.path("kvern-prefixes/incoming").exists());
}
