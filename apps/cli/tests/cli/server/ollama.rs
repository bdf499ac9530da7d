//! Ollama's protocol.

use super::agents::{calling, chat_tools, schema};
use super::*;
use crate::call::Folder;
use crate::hub::MockHub;
use crate::models::{chatml, encoder, saying, with_key};

const TALK: &str = "/api/chat";
const GENERATE: &str = "/api/generate";

fn chat(more: Value) -> Value {
    asking(CHAT, "Hi", more)
}

#[test]
fn a_stream_has_thinking_text_and_whole_calls_and_ends_with_its_counts() {
    let server = Served::new(&calling("grind"), "");
    let mut body = chat(
        json!({ "model": "m:latest", "tools": chat_tools(schema(), false), "options": { "num_ctx": 8 } }),
    );
    let lines = server.post(TALK, &body).lines();
    assert_eq!([joined(&lines, "/message/thinking"), joined(&lines, "/message/content")], ["Hm.", "Wait."]);
    let calls =
        Vec::from_iter(lines.iter().filter_map(|line| line.pointer("/message/tool_calls/0/function")));
    let call = |index| json!({ "index": index, "name": "grind", "arguments": { "input": "rye" } });
    assert_eq!(calls, [&call(0), &call(1)]);
    let (last, earlier) = lines.split_last().unwrap();
    assert!(earlier.iter().all(|line| line["done"] == false && line["model"] == "m:latest"));
    assert_eq!(
        (&last["done"], &last["done_reason"], &last["eval_count"]),
        (&json!(true), &json!("stop"), &json!(8))
    );
    let [total, eval] = ["total_duration", "eval_duration"].map(|name| last[name].as_u64().unwrap());
    assert!(total > 1000 && eval > 1000 && last["prompt_eval_count"].as_u64() > Some(10));

    (body["stream"], body["options"]["num_predict"]) = (false.into(), 6.into());
    let cut = server.whole(TALK, &body);
    assert_eq!(
        (&cut["done_reason"], cut["message"]["tool_calls"].as_array().unwrap().len()),
        (&json!("length"), 1)
    );
    assert!(!server.log().contains("ignoring"), "{}", server.log());
}

#[test]
fn results_without_ids_find_their_calls_by_name() {
    let server = Served::new(&saying("ok"), "-v");
    let call = |name| json!({ "function": { "name": name, "arguments": {} } });
    let messages = json!([
        { "role": "user", "content": "Hi" },
        { "role": "assistant", "tool_calls": [call("first"), call("second")] },
        { "role": "tool", "tool_name": "second", "content": "TWO" },
        { "role": "tool", "tool_name": "first", "content": "ONE" },
    ]);
    server.post(TALK, &json!({ "messages": messages })).lines();
    let prompt = server.prompt();
    assert!(
        prompt.find("ONE").unwrap() < prompt.find("TWO").unwrap() && !prompt.contains("no result"),
        "{prompt}"
    );
}

#[test]
fn generate_takes_a_system_prompt_a_raw_one_or_an_earlier_context() {
    let server = Served::new(&saying("ok"), "-v");
    let generate = |more| server.whole(GENERATE, &asking(NATIVE, "Hi\n", more));
    let first = generate(json!({ "stream": false, "system": "S" }));
    let opening = chatml(&[("system", "S"), ("user", "Hi\n")]);
    assert!(first["response"] == "ok" && server.prompt().ends_with(&opening), "{}", server.prompt());
    generate(json!({ "stream": false, "context": first["context"] }));
    assert!(
        server.prompt().ends_with(&format!("{opening}ok<|im_end|>{}", chatml(&[("user", "Hi\n")]))),
        "{}",
        server.prompt()
    );
    generate(json!({ "stream": false, "raw": true }));
    assert!(!server.prompt().contains("user"));
    for (more, status, cause) in [
        (json!({ "template": "{{ .Prompt }}" }), 400, "template"),
        (json!({ "images": ["AAAA"] }), 400, "cannot be given an image"),
        (json!({ "format": "yaml" }), 400, "format must be"),
        (json!({ "options": { "temperature": "warm" } }), 400, "options.temperature"),
        (json!({ "keep_alive": "soon" }), 400, "keep_alive"),
        (json!({ "suffix": "x" }), 501, "filling in the middle"),
    ] {
        let error = server.post(GENERATE, &asking(NATIVE, "Hi", more)).json(status)["error"].take();
        assert!(error.as_str().unwrap().contains(cause), "{error}");
    }
}

#[test]
fn a_long_conversation_loses_its_oldest_turns_unless_it_asks_not_to() {
    let server = Served::new(&saying("ok"), "-v -c 128");
    let turn = |role, text: &str| json!({ "role": role, "content": text.repeat(10) });
    let turns = ["1", "2", "3"].into_iter().flat_map(|text| [turn("user", text), turn("assistant", "a")]);
    let messages = Vec::from_iter([turn("system", "s")].into_iter().chain(turns).chain([turn("user", "4")]));
    server.post(TALK, &json!({ "messages": messages })).lines();
    let kept = [
        ("system", "ssssssssss"),
        ("user", "3333333333"),
        ("assistant", "aaaaaaaaaa"),
        ("user", "4444444444"),
    ];
    assert!(
        server.prompt().ends_with(&chatml(&kept)) && server.log().contains("oldest turns"),
        "{}",
        server.prompt()
    );
    assert_eq!(server.post(TALK, &json!({ "messages": messages, "truncate": false })).status, 400);
    assert_eq!(server.post(CHAT, &json!({ "messages": messages })).status, 400);
}

#[test]
fn its_models_are_listed_described_loaded_and_unloaded() {
    let folder = Folder::empty();
    let layers = [("system", "Be brief."), ("params", r#"{"temperature": 0.1, "stop": ["d", "x"]}"#)];
    folder.add_to_ollama("rye", &saying("abcdef"), &layers).add_to_ollama(
        "cut",
        &saying("a"),
        &[("params", "{")],
    );
    let server = Served::many(folder, "-v -t 1 -c 99", &[]);
    let tags = server.get("/api/tags").json(200)["models"].take();
    assert_eq!(
        [&tags[0]["name"], &tags[1]["model"], &tags[1]["details"]["family"]],
        ["cut:latest", "rye:latest", "llama"]
    );
    let shown = server.whole("/api/show", &json!({ "name": "rye" }));
    assert_eq!(shown["parameters"], "num_ctx 99\ntemperature 0.1\nstop \"d\"\nstop \"x\"");
    assert_eq!(
        (&shown["model_info"]["llama.context_length"], &shown["capabilities"]),
        (&json!(99), &json!(["completion", "tools"]))
    );

    let loaded = || server.get("/api/ps").json(200)["models"].take();
    assert_eq!(loaded(), json!([]));
    assert_eq!(
        server.whole(GENERATE, &json!({ "model": "rye", "keep_alive": "-1s" }))["done_reason"],
        "load"
    );
    assert!(loaded()[0]["expires_at"].as_str() > Some("2200") && loaded()[0]["context_length"] == 99);
    assert_eq!(
        server.whole(CHAT, &chat(json!({ "model": "rye" })))["choices"][0]["message"]["content"],
        "abc"
    );
    assert!(server.prompt().ends_with(&chatml(&[("system", "Be brief."), ("user", "Hi")])));
    assert_eq!(
        server.whole(TALK, &json!({ "model": "rye", "messages": [], "keep_alive": 0 }))["done_reason"],
        "unload"
    );
    server.await_metric("models_loaded", 0);
    server.post(TALK, &chat(json!({ "model": "rye", "keep_alive": 0 }))).lines();
    server.await_metric("model_loads_total", 2);
    server.await_metric("models_loaded", 0);
    assert_eq!(server.post(TALK, &chat(json!({ "model": "cut" }))).status, 500);
}

#[test]
fn a_long_input_is_cut_by_default_here_and_on_request_elsewhere() {
    let server = Served::new(&with_key(encoder(), "bert.pooling_type", 1_u32), "");
    let (long, start) = ("a b ".repeat(1 << 19), "a b ".repeat(100));
    let cut = server.whole("/api/embed", &json!({ "input": [long, start] }));
    assert_eq!((&cut["embeddings"][0], &cut["prompt_eval_count"]), (&cut["embeddings"][1], &json!(128)));
    assert_eq!(server.post("/api/embed", &json!({ "input": start, "truncate": false })).status, 400);
    server.post("/v1/embeddings", &json!({ "input": start })).error(400, "set truncate");
    let asked = server.whole("/v1/embeddings", &json!({ "input": start, "truncate": true }));
    assert_eq!(asked["data"][0]["embedding"], cut["embeddings"][0]);
    let shorter = server.whole("/v1/embeddings", &json!({ "input": start, "truncate_prompt_tokens": 9 }));
    assert_eq!(shorter["usage"]["total_tokens"], 9);
    assert!(server.whole("/api/embeddings", &json!({ "prompt": start }))["embedding"][0].is_number());
}

#[test]
fn with_the_operators_leave_hub_models_are_pulled_and_deleted() {
    let (hub, folder) = (MockHub::serving(&[("m-Q4_K_M.gguf", &saying("hub"))]), Folder::empty());
    folder.add_to_ollama("rye", &saying("a"), &[]).write_model("M", &saying("a"));
    let server = Served::many(folder, "-t 1 --allow-model-changes", &hub.variables());
    let delete = |name| {
        server
            .send("DELETE /api/delete", &[], json!({ "model": name }).to_string().as_bytes())
            .finish()
            .status
    };
    assert_eq!(server.post(TALK, &chat(json!({ "model": "owner/name" }))).status, 404);
    let pulled = server.post("/api/pull", &json!({ "model": "hf.co/owner/name" })).lines();
    assert_eq!(pulled.last(), Some(&json!({ "status": "success" })));
    assert_eq!(
        joined(&server.post(TALK, &chat(json!({ "model": "hf.co/owner/name" }))).lines(), "/message/content"),
        "hub"
    );
    for name in ["M", "./M", "rye"] {
        assert_eq!(server.post("/api/pull", &json!({ "model": name, "stream": false })).status, 400);
    }
    assert_eq!(["M", "rye", "owner/name", "owner/name"].map(delete), [404, 400, 200, 404]);
    server.await_metric("models_loaded", 0);
    assert!(server.folder.files().iter().all(|file| !file.starts_with("hub/hub/models")));
}
