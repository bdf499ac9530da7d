//! Conversations that are saved and resumed, and those with a running server.

use serde_json::Value;

use crate::call::{Folder, Printed};
use crate::models::{chatml, random, saying};
use crate::server::client::Served;

const ANSWER: (&str, &str) = ("assistant", "Yes.");
const FILE: &str = "data/kvern/conversations/rye.json";

fn chat(folder: &Folder, flags: &str, lines: &str) -> Printed {
    folder.kvern(&format!("run M -i -v --temp 0 {flags}")).input(lines).succeeds()
}

#[test]
fn a_saved_conversation_stays_up_to_date_and_is_resumed() {
    let folder = Folder::with(&saying("Yes."));
    chat(&folder, "-sys Rhyme.", "one\n/save rye\ntwo\nthree\n/undo\n/clear\nWhat is spelt?\n/save\n");
    let listed = chat(&folder, "", "/list\n").out;
    assert_eq!(Vec::from_iter(listed.lines().map(|line| &line[18..])), ["what-is-spelt", "rye"]);

    let turns = [("system", "Rhyme."), ("user", "one"), ANSWER, ("user", "two"), ANSWER, ("user", "four")];
    assert_eq!(chat(&folder, "", "/resume rye\nfour\n/undo\n").prompts(), [chatml(&turns)]);
    assert_eq!(folder.kvern("run M --continue -p four -v --temp 0").succeeds().prompts(), [chatml(&turns)]);
    let record: Value = serde_json::from_slice(&folder.read(FILE)).unwrap();
    assert_eq!((&record["version"], record["messages"].as_array().unwrap().len()), (&1.into(), 7));
}

#[test]
fn nothing_is_lost_to_a_name_that_is_taken_or_to_resuming() {
    let folder = Folder::with(&saying("Yes."));
    chat(&folder, "", "one\n/save rye\n");
    let first = folder.read(FILE);
    let printed = chat(&folder, "", "two\n/resume rye\n/save ../rye\n/save rye\n");
    assert_eq!(folder.read(FILE), first);
    assert_eq!(printed.lines_with("Saved as "), ["rye-2, which stays up to date."]);
    let errors = printed.lines_with("error: ");
    assert!(errors[0].contains("would be lost") && errors[1].contains("a conversation's name"), "{errors:?}");
}

#[test]
fn a_file_that_cannot_be_resumed_is_named_and_kept() {
    let folder = Folder::with(&saying("Yes."));
    folder.kvern("run M --continue").fails(&["no conversation has been saved"]);
    folder.kvern("run M --resume oat").fails(&["saved as oat"]);
    for (text, cause) in [
        ("{\"version\": 1, \"mess", "EOF"),
        ("{\"version\": 2}", "a later kvern"),
        ("[]", "length"),
        ("", "is empty\n"),
    ] {
        folder.write(FILE, text).kvern("run M --resume rye").fails(&["rye.json", cause]);
        assert_eq!(folder.read(FILE), text.as_bytes());
    }
}

#[test]
fn a_server_gives_the_answers_that_the_model_gives_here() {
    let server = Served::new(&random(), "-c 200 --api-key k");
    let flags = "-i -n 12 --ignore-eos -s 3 --temp 1.5 --samplers kt -sys Hi.";
    let lines = "1\n/regen\n/set mirostat 2\n2\n3\n4\n5\n";
    let here = server.folder.kvern(&format!("run M -c 200 {flags}")).input(lines).succeeds();
    let remote = format!("run --server {} {flags}", server.address);
    let there = server
        .folder
        .kvern(&remote)
        .env("LLAMA_API_KEY", "k")
        .env("ALL_PROXY", "http://127.0.0.1:1")
        .input(lines)
        .succeeds();
    assert_eq!(there.out, here.out);
    assert_eq!(there.lines_with("warning: "), here.lines_with("warning: "));
    assert!(there.lines_with("warning: ")[0].contains("no longer sees"));
    assert_eq!(there.lines_with("[prompt: ").len(), 6);

    server
        .folder
        .kvern(&format!("run --server-base http://{}/v1/ -p hi", server.address))
        .fails(&["--api-key"]);
}

#[test]
fn a_chat_outlives_its_server() {
    let mut server = Served::new(&saying("Yes."), "");
    server.process.kill().and_then(|()| server.process.wait()).unwrap();
    let printed =
        server.folder.kvern(&format!("run --server {} -i", server.address)).input("one\ntwo\n").succeeds();
    assert_eq!(printed.lines_with("error: cannot reach").len(), 2);
}
