//! One client neither sees what another has sent, nor waits for its work.

use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::models::{endless, random};

#[test]
fn each_key_and_salt_has_a_prefix_cache_of_its_own() {
    let server = Served::new(&random(), "--api-key a,b");
    let cached = |headers: &[&str], salt: Value| {
        let body = json!({ "prompt": "7".repeat(70), "n_predict": 1, "cache_salt": salt }).to_string();
        server.send("POST /completion", headers, body.as_bytes()).finish().json(200)["tokens_cached"].take()
    };
    assert_eq!(cached(&["X-Api-Key: a"], Value::Null), 0);
    assert_eq!(cached(&["Authorization: Bearer a"], Value::Null), 64);
    assert_eq!(cached(&["Authorization: Bearer wrong", "X-Api-Key: b"], Value::Null), 0);
    assert_eq!(cached(&["X-Api-Key: a"], json!("salt")), 0);
    assert_eq!(cached(&["X-Api-Key: b"], json!("salt")), 0);
    assert_eq!(cached(&["X-Api-Key: a"], json!("salt")), 64);
}

#[test]
fn a_small_request_does_not_wait_for_heavy_ones() {
    let breakers = Vec::from_iter((0..256).map(|index| format!("{index}{}", "x".repeat(1000))));
    for heavy in [
        json!({ "prompt": "x".repeat(200), "dry_multiplier": 0.01, "dry_base": 1, "dry_sequence_breakers": breakers }),
        json!({ "prompt": "a", "grammar": "root ::= root root | [ab]", "top_k": 0 }),
    ] {
        let server = Served::new(&endless(), "-np 4");
        let mut heavy = asking(NATIVE, "", heavy);
        (heavy["n"], heavy["ignore_eos"], heavy["stream"]) = (128.into(), true.into(), true.into());
        let mut stream = server.start(NATIVE, &heavy);
        (0..100).for_each(|_| _ = stream.next_event());
        let started = Instant::now();
        server.whole(NATIVE, &json!({ "prompt": "a", "n_predict": 8 }));
        // The bound is loose, as tests share the machine. What matters is that the heavy request is far from done.
        assert!(started.elapsed() < Duration::from_secs(10) && server.metric("requests_deferred") > 64.0);
    }
}
