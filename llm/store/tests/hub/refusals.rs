//! Names that lead to no model, and answers that cannot be trusted.

use std::fs;

use kvern_models::Runnable;
use kvern_store::Source;

use crate::mock::{self, REPOSITORY, Response};
use crate::{MODEL, Setup};

impl Setup {
    pub fn replace_in_listings(&self, from: String, to: &'static str) {
        self.mock.tamper(move |request, response| {
            if request.path.starts_with("/api/") {
                response.body = String::from_utf8_lossy(&response.body).replace(&from, to).into();
            }
        });
    }
}

#[test]
fn a_missing_repository_may_be_a_mistyped_path() {
    let mut setup = Setup::new(&[MODEL]);
    for token in [None, Some("secret".into())] {
        setup.hub.token = token;
        setup.assert_fails("other/name", "no such file or folder, and the hub has no such repository");
        assert_eq!(setup.requests().len(), 1);
    }
    let malformed =
        setup.hub.locate(&Source::Hub { name: "name".into(), file: None }, Some(&Runnable), &mut |_| {});
    assert_eq!(malformed.unwrap_err().to_string(), "name: a hub name is owner/name or owner/name:TAG");
}

#[test]
fn a_missing_tag_lists_the_choices_and_downloads_nothing() {
    let setup = Setup::new(&["m-F16.gguf", "m-Q6_K.gguf"]);
    setup.assert_fails(REPOSITORY, "choose one of m-F16.gguf, m-Q6_K.gguf");
    assert!(setup.downloads().is_empty());
}

#[test]
fn a_gated_repository_says_where_its_terms_are() {
    let setup = Setup::new(&[MODEL]);
    let expected = format!("gated: accept its terms at {}/owner/name,", setup.mock.endpoint);
    setup.mock.tamper(|request, response| {
        if request.path.contains("/resolve/") {
            *response = Response::new(403, "").with("x-error-code", "GatedRepo");
        }
    });
    setup.assert_fails(REPOSITORY, &expected);

    let digest = mock::sha256(&setup.mock.state().files[MODEL]);
    setup.replace_in_listings(digest, "****");
    setup.assert_fails(REPOSITORY, &expected);
}

#[test]
fn a_bad_token_is_pointed_out() {
    let mut setup = Setup::new(&[MODEL]);
    setup.hub.token = Some("expired".into());
    setup.mock.tamper(|_, response| *response = Response::new(401, ""));
    setup.assert_fails(REPOSITORY, "status 401; check the name and HF_TOKEN");
}

#[test]
fn a_hub_that_cannot_be_reached_is_not_retried() {
    let mut setup = Setup::new(&[MODEL]);
    setup.hub.endpoint = setup.mock.endpoint.replace("http:", "https:");
    setup.assert_fails(REPOSITORY, &format!("cannot reach {}", setup.hub.endpoint));
    assert!(setup.requests().len() <= 1);
}

#[test]
fn a_sign_in_page_is_not_a_listing() {
    let setup = Setup::new(&[MODEL]);
    setup.mock.tamper(|_, response| *response = Response::new(200, "<html>Sign in"));
    setup.assert_fails(REPOSITORY, "the hub's answer is not valid");
}

#[test]
fn names_from_the_server_stay_inside_the_cache() {
    let setup = Setup::new(&[MODEL]);
    let commit = setup.mock.state().commit();
    let digest = mock::sha256(&setup.mock.state().files[MODEL]);
    for (from, to, expected) in [
        (commit.clone(), "..", "is not a commit"),
        (commit, "C:", "is not a commit"),
        (digest.clone(), "../blob", "is not a digest"),
        (digest, r"..\\blob", "is not a digest"),
        (MODEL.into(), "../m-Q4_K_M.gguf", "has no GGUF model"),
        (MODEL.into(), r"..\\m-Q4_K_M.gguf", "has no GGUF model"),
        (MODEL.into(), "C:m-Q4_K_M.gguf", "has no GGUF model"),
        (MODEL.into(), "NUL.Q4_K_M.gguf", "has no GGUF model"),
    ] {
        setup.replace_in_listings(from, to);
        setup.assert_fails(REPOSITORY, expected);
        assert_eq!(setup.cache.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn an_index_cannot_name_a_shard_outside_its_snapshot() {
    for shard in ["../a.safetensors", r"..\a.safetensors", "C:a.safetensors"] {
        let setup = Setup::new(&["config.json", "tokenizer.json", shard]);
        let index = serde_json::json!({ "weight_map": { "a": shard } }).to_string();
        setup.mock.state().files.insert("model.safetensors.index.json".into(), index.into());
        setup.assert_fails(REPOSITORY, "a.safetensors");
        assert!(setup.downloads().is_empty());
    }
}

#[test]
fn a_cached_reference_is_followed_only_if_it_is_a_commit() {
    let mut setup = Setup::new(&[MODEL]);
    setup.assert_gets_model();
    let detour = format!("../snapshots/{}", setup.mock.state().commit());
    fs::write(setup.cache.path().join("models--owner--name/refs/main"), detour).unwrap();
    setup.hub.offline = true;
    setup.assert_fails(REPOSITORY, "the model is not there");
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let mut setup = Setup::new(&[MODEL]);
    let file = setup.cache.path().join("file");
    fs::write(&file, "").unwrap();
    setup.hub.cache = Some(file.clone());
    setup.assert_fails(REPOSITORY, &format!("cannot write {}", file.display()));
}
