//! What is fetched, where it is kept, and when the hub is not needed.

use std::path::Path;
use std::{fs, thread};

use kvern_models::Runnable;
use kvern_store::Source;
use serde_json::json;

use crate::mock::{REPOSITORY, Response};
use crate::{MODEL, Setup};

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_model_is_fetched_once_into_the_layout_of_huggingface_hub() {
    let setup = Setup::new(&["README.md", "a-Q8_0.gguf", "b-F16.gguf", MODEL, "mmproj-Q4_K_M.gguf"]);
    let (path, commit) = (setup.assert_gets_model(), setup.mock.state().commit());
    let repository = setup.cache.path().join("models--owner--name");
    assert_eq!(path, repository.join("snapshots").join(&commit).join(MODEL));
    assert_eq!(fs::read(setup.blob(MODEL)).unwrap(), fs::read(&path).unwrap());
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), commit);

    assert_eq!(setup.assert_gets_model(), path);
    assert_eq!(setup.downloads(), ["m-Q4_K_M.gguf@0"]);
}

#[test]
fn a_tag_or_a_file_brings_every_shard() {
    let shards = ["Q8_0/a #1-00001-of-00002.gguf", "Q8_0/a #1-00002-of-00002.gguf"];
    for (name, file) in [("owner/name:q8_0", None), (REPOSITORY, Some(shards[1].into()))] {
        let setup = Setup::new(&[MODEL, shards[0], shards[1]]);
        let path =
            setup.hub.locate(&Source::Hub { name: name.into(), file }, Some(&Runnable), &mut |_| {}).unwrap();
        assert!(path.ends_with(shards[0]));
        let second = fs::read(path.with_file_name("a #1-00002-of-00002.gguf")).unwrap();
        assert_eq!(second, setup.mock.state().files[shards[1]]);
        assert_eq!(setup.downloads().len(), 2);
    }
}

#[test]
fn safetensors_bring_only_what_the_model_reads() {
    let (one, two) = ("one.safetensors", "two.safetensors");
    let mut setup = Setup::safetensors(json!({}));
    setup.mock.state().files.remove("model.safetensors");
    ["consolidated.safetensors", one, two, "x.bin"].iter().for_each(|name| setup.publish(name, *name));
    let index = json!({ "weight_map": { "a": one, "b": two, "c": one } });
    setup.mock.state().files.insert("model.safetensors.index.json".into(), index.to_string().into());
    let folder = setup.locate(REPOSITORY).unwrap();
    assert_eq!(
        names_in(&folder),
        ["config.json", "model.safetensors.index.json", one, "tokenizer.json", two]
    );

    setup.hub.offline = true;
    assert_eq!(setup.locate(REPOSITORY).unwrap(), folder);
    fs::remove_file(folder.join(two)).unwrap();
    setup.assert_fails(REPOSITORY, "not all of it");
}

#[test]
fn offline_uses_the_cache_alone() {
    let mut setup = Setup::new(&[MODEL, "m-Q8_0.gguf"]);
    setup.hub.offline = true;
    setup.assert_fails(REPOSITORY, "only the cache was searched");
    assert!(setup.requests().is_empty());

    setup.hub.offline = false;
    setup.assert_gets_model();
    setup.requests();
    setup.hub.offline = true;
    setup.assert_gets_model();
    setup.assert_fails("owner/name:Q8_0", "m-Q8_0.gguf is missing");
    assert!(setup.requests().is_empty());
}

#[test]
fn the_cache_stands_in_for_a_failing_hub_without_retries() {
    let setup = Setup::new(&[MODEL]);
    setup.assert_gets_model();
    setup.requests();
    setup.mock.tamper(|_, response| *response = Response::new(503, ""));
    setup.assert_gets_model();
    assert_eq!(setup.requests().len(), 1);
}

#[test]
fn a_new_commit_fetches_only_what_changed_and_keeps_the_rest_usable() {
    let mut setup = Setup::new(&[MODEL, "m-Q8_0.gguf"]);
    setup.locate("owner/name:Q8_0").unwrap();
    setup.assert_gets_model();
    setup.requests();

    setup.mock.state().files.get_mut(MODEL).unwrap()[0] ^= 1;
    setup.assert_gets_model();
    setup.mock.state().files.insert("README.md".into(), "New".into());
    setup.assert_gets_model();
    assert_eq!(setup.downloads(), ["m-Q4_K_M.gguf@0"]);

    setup.hub.offline = true;
    assert!(setup.locate("owner/name:Q8_0").unwrap().is_file());
}

#[test]
fn a_cached_file_that_was_cut_or_deleted_is_fetched_again() {
    let setup = Setup::new(&[MODEL]);
    setup.assert_gets_model();
    fs::write(setup.blob(MODEL), "cut").unwrap();
    let path = setup.assert_gets_model();
    fs::remove_file(path.canonicalize().unwrap()).unwrap();
    setup.assert_gets_model();
}

#[test]
fn callers_that_race_share_one_download() {
    let setup = Setup::new(&[MODEL]);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| setup.assert_gets_model());
        }
    });
    assert_eq!(setup.downloads().len(), 1);
}

#[test]
fn a_path_never_reaches_the_hub() {
    let setup = Setup::new(&[MODEL]);
    assert_eq!(setup.locate("tests/hub").unwrap(), Path::new("tests/hub"));
    for path in ["absent.gguf", "./owner/name", "owner/name.gguf"] {
        assert_eq!(setup.locate(path).unwrap_err().to_string(), format!("{path}: no such file or folder"));
    }
    setup.assert_fails("llama3.2:1b", "no such file or folder. A hub name is owner/name");
    assert!(setup.requests().is_empty());
}

#[test]
fn a_host_and_the_tag_latest_change_nothing() {
    let mut setup = Setup::new(&["m-mxfp4.gguf", "mmproj-F16.gguf"]);
    for offline in [false, true] {
        setup.hub.offline = offline;
        for name in ["hf.co/owner/name:latest", "https://huggingface.co/owner/name", "hf.co/owner/name:MXFP4"]
        {
            assert!(setup.locate(name).unwrap().ends_with("m-mxfp4.gguf"), "{name}");
        }
    }
    assert_eq!(setup.downloads().len(), 1);
}

#[test]
fn offline_never_takes_another_file_for_the_default() {
    let mut setup = Setup::new(&[MODEL, "m-Q8_0.gguf"]);
    setup.locate("owner/name:Q8_0").unwrap();
    setup.hub.offline = true;
    setup.assert_fails(REPOSITORY, "m-Q4_K_M.gguf is missing");
    fs::remove_dir_all(setup.cache.path().join("models--owner--name/trees")).unwrap();
    setup.assert_fails(REPOSITORY, "choose one of m-Q8_0.gguf");
    setup.locate("owner/name:Q8_0").unwrap();
}

#[test]
fn a_file_that_the_repository_has_and_the_cache_lacks_is_named() {
    for name in ["modules.json", "generation_config.json", "tokenizer_config.json"] {
        let mut setup = Setup::safetensors(json!({}));
        setup.publish(name, "{}");
        fs::remove_file(setup.locate(REPOSITORY).unwrap().join(name)).unwrap();
        setup.hub.offline = true;
        setup.assert_fails(REPOSITORY, &format!("{name} is missing"));

        setup.hub.offline = false;
        assert!(setup.locate(REPOSITORY).unwrap().join(name).exists());
    }
}
