//! Listing and deleting what is on this machine.

use std::path::Path;

use kvern_store::{Origin, StoredModel, list_folder};
use serde_json::json;

use super::*;

fn names(models: &[StoredModel]) -> String {
    Vec::from_iter(models.iter().map(|model| model.name.replace(REPOSITORY, "R"))).join(" ")
}

fn write(path: PathBuf, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
}

fn blobs(setup: &Setup) -> usize {
    let folder = setup.cache.path().join(format!("models--{}/blobs", REPOSITORY.replace('/', "--")));
    folder.read_dir().map_or(0, Iterator::count)
}

/// Each layer is its kind and its contents.
fn add_to_ollama(store: &Path, manifest: &str, layers: &[(&str, &str)]) {
    let layer = |&(kind, contents): &(&str, &str)| {
        let digest = String::from_iter(std::iter::repeat_with(|| fastrand::digit(16)).take(64));
        write(store.join(format!("blobs/sha256-{digest}")), contents);
        json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{digest}") })
    };
    let layers = Vec::from_iter(layers.iter().map(layer));
    write(store.join("manifests").join(manifest), &json!({ "layers": layers }).to_string());
}

#[test]
fn deleting_a_model_leaves_the_others_and_their_projector() {
    let setup = Setup::new(&[
        MODEL,
        "m-Q8_0-00001-of-00002.gguf",
        "m-Q8_0-00002-of-00002.gguf",
        "m-F16.gguf",
        "mmproj.gguf",
    ]);
    for tag in ["Q4_K_M", "Q8_0"] {
        let source = Source::PathOrName(format!("{REPOSITORY}:{tag}").into());
        let path = setup.hub.locate(&source, None, &mut |_| {}).unwrap();
        setup.hub.locate_projector(&source, &path, &mut |_| {}).unwrap();
    }
    let listed = setup.hub.list();
    assert_eq!(
        (names(&listed), listed[1].bytes, blobs(&setup)),
        ("R:Q4_K_M R:Q8_0".into(), 3 * FILE_LEN as u64, 4)
    );

    for (name, cause) in [
        (REPOSITORY, "several models"),
        ("../..", "no downloaded model"),
        (&format!("{REPOSITORY}:F16"), "no downloaded"),
    ] {
        assert!(setup.hub.remove(name).unwrap_err().to_string().contains(cause), "{name}");
    }
    setup.hub.remove(&format!("{REPOSITORY}:q8_0")).unwrap();
    assert_eq!((setup.hub.list(), blobs(&setup)), (listed[..1].into(), 2));
    setup.hub.remove(REPOSITORY).unwrap();
    assert_eq!((setup.hub.list(), blobs(&setup)), (vec![], 0));
    setup.assert_gets_model();
}

#[test]
fn a_file_that_another_program_fetched_outlives_the_model() {
    let setup = Setup::new(&["config.json", "tokenizer.json", "model.safetensors"]);
    let snapshot = setup.hub.locate(&Source::PathOrName(REPOSITORY.into()), None, &mut |_| {}).unwrap();
    write(snapshot.join("onnx/model.onnx"), "theirs");
    assert_eq!(setup.hub.remove(REPOSITORY).unwrap().bytes, 3 * FILE_LEN as u64);
    assert!(snapshot.join("onnx/model.onnx").exists() && setup.hub.list().is_empty() && blobs(&setup) == 0);
}

#[test]
fn ollamas_models_are_found_by_their_names_and_never_deleted() {
    let setup = Setup::new(&[]);
    let store = &setup.hub.ollama[0];
    let settings =
        [("system", "Be brief."), ("params", r#"{"temperature": 0, "stop": ["x"], "num_ctx": 8}"#)];
    add_to_ollama(
        store,
        "registry.ollama.ai/library/rye/latest",
        &[("model", "R"), ("projector", "P"), settings[0], settings[1]],
    );
    add_to_ollama(store, "registry.ollama.ai/miller/oat/7b", &[("model", "O"), ("adapter", "A")]);
    add_to_ollama(store, "hf.co/a/b/Q8_0", &[("model", "B"), ("params", "{")]);
    add_to_ollama(store, "registry.ollama.ai/library/remote/cloud", &[]);
    let stray = json!({ "layers": [{ "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:/../../secret" }] });
    write(store.join("manifests/registry.ollama.ai/library/stray/latest"), &stray.to_string());
    ["secret", "blobs/sha256-/file"].into_iter().for_each(|file| write(store.join(file), ""));

    let listed = setup.hub.list();
    assert_eq!(names(&listed), "hf.co/a/b:Q8_0 miller/oat:7b rye:latest");
    assert!(listed.iter().all(|model| model.origin == Origin::Ollama));
    let (source, path) = (Source::PathOrName("rye".into()), setup.locate("rye").unwrap());
    let projector = setup.hub.locate_projector(&source, &path, &mut |_| {}).unwrap();
    assert_eq!([path, projector].map(|path| fs::read_to_string(path).unwrap()), ["R", "P"]);
    let modelfile = setup.hub.modelfile(&source);
    assert_eq!(
        (modelfile.system.as_deref(), modelfile.parameters.temperature),
        (Some("Be brief."), Some(0.0))
    );
    let adapter = setup.hub.modelfile(&Source::PathOrName("miller/oat:7b".into())).adapter;
    assert_eq!(fs::read_to_string(adapter.unwrap()).unwrap(), "A");
    setup.assert_fails("a/b:Q8_0", "EOF while parsing");
    assert!(setup.hub.remove("rye").unwrap_err().to_string().contains("Ollama's store"));
    assert_eq!(setup.hub.list(), listed);
}

#[test]
fn a_malformed_digest_in_ollamas_manifest_is_named() {
    let setup = Setup::new(&[]);
    let (store, manifest) = (&setup.hub.ollama[0], "registry.ollama.ai/library/rye/latest");
    for kind in ["projector", "adapter", "system", "template", "messages", "params"] {
        add_to_ollama(store, manifest, &[("model", "R"), (kind, "")]);
        let path = store.join("manifests").join(manifest);
        let mut damaged: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        damaged["layers"][1]["digest"] = json!("sha256:cut");
        write(path, &damaged.to_string());
        setup.assert_fails("rye", &format!("malformed digest for the {kind} layer"));
    }
}

#[test]
fn a_folders_models_are_named_by_their_files_or_their_own_folders() {
    let folder = tempfile::tempdir().unwrap();
    let files = "a.b.GGUF ._a.gguf notes.txt mmproj-a.gguf s-00001-of-00002.gguf s-00002-of-00002.gguf cut-00001-of-00002.gguf \
        sees/m.gguf sees/mmproj-F16.gguf two/m-Q4_0.gguf two/m-Q8_0.gguf hf/config.json hf/model.safetensors other/x.txt";
    files.split(' ').for_each(|file| write(folder.path().join(file), "1"));
    let listed = list_folder(folder.path()).unwrap();
    assert_eq!(names(&listed), "a.b hf s sees two:Q4_0 two:Q8_0");
    assert_eq!(Vec::from_iter(listed.iter().map(|model| model.bytes)), [1, 2, 2, 2, 1, 1]);
    assert_eq!(listed[3].projector, Some(folder.path().join("sees/mmproj-F16.gguf")));
}
