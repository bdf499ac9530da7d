//! `kvern batch`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::call::Folder;
use crate::models::{encoder, saying};

const BATCH: &str = "batch M -f in -o out";

fn request(id: &str, body: Value) -> String {
    json!({ "custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body }).to_string()
        + "\n"
}

fn question(id: &str) -> String {
    request(id, json!({ "model": "any", "messages": [{ "role": "user", "content": id }], "stream": true }))
}

/// By `custom_id`, or else by the error's message.
fn results(text: &[u8]) -> BTreeMap<String, Value> {
    let results =
        Vec::from_iter(str::from_utf8(text).unwrap().lines().map(|line| line.parse::<Value>().unwrap()));
    let key = |result: &Value| {
        result["error"]["message"]
            .as_str()
            .filter(|_| result["response"].is_null())
            .or(result["custom_id"].as_str())
            .unwrap()
            .to_owned()
    };
    let by_key = BTreeMap::from_iter(results.iter().map(|result| (key(result), result.clone())));
    assert_eq!(by_key.len(), results.len());
    by_key
}

#[test]
fn each_line_gets_its_own_answer_or_error() {
    let folder = Folder::with(&saying("rye"));
    let many = String::from_iter((0..100).map(|number| question(&format!("q{number}"))));
    let other = |url, method| {
        json!({ "custom_id": url, "method": method, "url": url, "body": {} }).to_string() + "\n"
    };
    let bad = [
        "{\n\n[]\n".into(),
        question("q0"),
        other("/api/delete", "POST"),
        other("/v1/completions", "GET"),
        request("empty", json!({})),
    ];
    let printed = folder
        .write("in", format!("\u{feff}{many}{}", bad.concat()).replace('\n', "\r\n"))
        .kvern(BATCH)
        .succeeds();
    assert_eq!(printed.lines_with("100 of 106 requests are answered").len(), 1, "{}", printed.err);

    let results = results(&folder.read("out"));
    let answers = results
        .values()
        .filter(|result| result["response"]["body"]["choices"][0]["message"]["content"] == "rye");
    assert!(answers.clone().count() == 100 && answers.into_iter().all(|result| result["error"].is_null()));
    assert_eq!(
        (&results["empty"]["response"]["status_code"], &results["empty"]["error"]["message"]),
        (&json!(400), &json!("messages is required"))
    );
    let faults = Vec::from_iter(results.keys().filter(|key| key.starts_with("line")).map(|key| &key[..22]));
    assert_eq!(
        faults,
        [
            "line 101: it is not JS",
            "line 103: it must be a",
            "line 104: its custom_i",
            "line 105: its url must",
            "line 106: its method m"
        ]
    );
}

#[test]
fn a_second_run_keeps_the_answers_and_does_the_rest() {
    let folder = Folder::with(&saying("rye"));
    folder
        .write("in", [question("a"), question("b"), request("c", json!({})), "{\n".into()].concat())
        .kvern(BATCH)
        .succeeds();
    let first = results(&folder.read("out"));
    // As after a kill in the middle of a line.
    folder.write("out", format!("{}\n{}\n{}", first["c"], first["a"], &first["b"].to_string()[..50]));
    let printed = folder.write("in", ["a", "b", "c", "d"].map(question).concat()).kvern(BATCH).succeeds();
    assert!(
        printed.err.contains("4 of 4 requests are answered, 1 of them in an earlier run"),
        "{}",
        printed.err
    );
    let (text, second) = (folder.read("out"), results(&folder.read("out")));
    assert!(
        second.len() == 4
            && second["a"] == first["a"]
            && second.values().all(|result| result["error"].is_null())
    );
    folder.kvern(BATCH).succeeds();
    assert_eq!(folder.read("out"), text);
}

#[test]
fn an_output_that_holds_anything_else_is_left_alone() {
    let folder = Folder::with(&saying("rye"));
    folder.write("in", question("a")).kvern(BATCH).succeeds();
    let answered = folder.read("out");
    folder
        .write("N", folder.read("M"))
        .kvern("batch N -f in -o out")
        .fails(&[r#"answer for "a""#, "another model"]);
    folder.write("in", request("a", json!({}))).kvern(BATCH).fails(&["another request"]);
    assert_eq!(folder.read("out"), answered);
    folder.write("out", "my notes").kvern(BATCH).fails(&["line 1 is no result"]);
    assert_eq!(folder.read("out"), b"my notes");
    folder.kvern("batch M -f in -o in").fails_as_misuse("is an input");
    folder.write("in", "\n").kvern(BATCH).fails(&["holds no requests"]);
}

#[test]
fn embeddings_go_from_a_pipe_to_a_pipe() {
    let line =
        json!({ "custom_id": "a", "url": "/v1/embeddings", "body": { "input": "rye", "dimensions": 3 } });
    let out =
        Folder::with(&encoder()).kvern("batch M --pooling mean -f -").input(line.to_string()).succeeds().out;
    assert_eq!(
        results(out.as_bytes())["a"]["response"]["body"]["data"][0]["embedding"].as_array().unwrap().len(),
        3
    );
}
