//! Bad requests get a quick 4xx that names the cause.

use serde_json::json;

use super::*;
use crate::models::{random, saying, scale};

#[test]
fn a_body_that_is_no_request_is_refused() {
    let server = Served::new(&random(), "--max-body 12");
    let deep = format!(r#"{{"prompt": {}}}"#, "[".repeat(100_000));
    let wide = format!(r#"{{"prompt": [{}0]}}"#, "0,".repeat(3 << 20));
    let long = |len| format!(r#"{{"prompt": "{}"}}"#, "A".repeat(len));
    for (body, status, cause) in [
        (&b"{"[..], 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "object"),
        (b"{\"prompt\": \"\xff\"}", 400, "UTF-8"),
        (br#"{"prompt": "\ud800"}"#, 400, "not valid JSON"),
        (br#"{"prompt": [1, 267]}"#, 400, "prompt[1]"),
        (br#"{"prompt": [-1]}"#, 400, "prompt[0]"),
        (br#"{"prompt": ""}"#, 400, "empty"),
        (deep.as_bytes(), 400, "nests"),
        (wide.as_bytes(), 413, "values"),
        (long(10_000_000).as_bytes(), 413, "prompt is too long"),
        (long(13 << 20).as_bytes(), 413, "--max-body"),
    ] {
        let error = server.send("POST /v1/completions", &[], body).finish().error(status, cause);
        assert_eq!((&error["code"], &error["type"]), (&json!(status), &json!("invalid_request_error")));
    }
    server.whole(COMPLETIONS, &json!({ "prompt": "[\\\"[".repeat(150), "max_tokens": 1 }));
    let turns = vec![json!({ "role": "user", "content": "" }); 100_000];
    server.post(CHAT, &json!({ "messages": turns })).error(413, "prompt is too long");
    server.get("/page/%ff").error(404, "no such file");
    server.post("/detokenize", &json!({ "tokens": [4_294_967_298_u64] })).error(400, "tokens[0]");
}

#[test]
fn a_wrong_field_is_named() {
    let server = Served::new(&random(), "");
    let tools = json!([{ "type": "function", "function": { "name": "f" } }]);
    for (more, cause) in [
        (json!({ "temperature": "hot" }), "temperature"),
        (json!({ "top_p": 7 }), "top_p"),
        (json!({ "messages": [] }), "messages"),
        (json!({ "messages": null }), "messages"),
        (json!({ "messages": [{ "role": "wizard", "content": "Hi" }] }), "messages[0].role"),
        (json!({ "messages": [{ "role": "user", "content": 5 }] }), "messages[0].content"),
        (json!({ "max_tokens": -5 }), "max_tokens"),
        (json!({ "max_completion_tokens": 1.5 }), "max_completion_tokens"),
        (json!({ "n": 0 }), "n must"),
        (json!({ "stream": "yes" }), "stream"),
        (json!({ "stop": [1] }), "stop"),
        (json!({ "logit_bias": { "267": 1 } }), "logit_bias"),
        (json!({ "top_logprobs": 2 }), "logprobs"),
        (json!({ "mirostat": 3 }), "mirostat"),
        (json!({ "reasoning_effort": "lots" }), "reasoning_effort"),
        (json!({ "response_format": { "type": "yaml" } }), "response_format.type"),
        (json!({ "json_schema": { "items": { "type": "wizard" } } }), "#/items"),
        (json!({ "grammar": "root ::= (" }), "expected )"),
        (json!({ "grammar": "root ::= \"a\"", "json_schema": {} }), "only one"),
        (json!({ "tool_choice": "required" }), "tool_choice"),
        (
            json!({ "tools": tools, "tool_choice": { "type": "function", "function": { "name": "g" } } }),
            "tool_choice",
        ),
    ] {
        server.post(CHAT, &asking(CHAT, "Hi", more)).error(400, cause);
    }
    server
        .post(RESPONSES, &asking(RESPONSES, "Hi", json!({ "previous_response_id": "r" })))
        .error(400, "stores nothing");
    assert_eq!(server.post(MESSAGES, &json!({})).json(400)["type"], "error");
    assert_eq!(server.get("/v2/chat").error(404, "/v2/chat")["type"], "not_found_error");
    server.get(CHAT).error(405, "GET");
}

#[test]
fn an_overflow_has_both_counts_and_the_words_that_agents_look_for() {
    let server = Served::new(&saying("Yes."), "-c 64");
    let refusal = |route| server.post(route, &asking(route, &"7".repeat(70), json!({}))).error(400, "> 64");
    let plain = refusal(COMPLETIONS);
    assert_eq!(
        json!([plain["type"], plain["n_prompt_tokens"], plain["n_ctx"]]),
        json!(["exceed_context_size_error", 70, 64])
    );
    assert!(refusal(MESSAGES)["message"].as_str().unwrap().starts_with("prompt is too long"));
    assert_eq!(refusal(RESPONSES)["code"], "context_length_exceeded");
    let events = server.streamed(RESPONSES, &asking(RESPONSES, &"7".repeat(70), json!({})));
    assert_eq!(joined(&events, "/response/error/code"), "context_length_exceeded");

    let huge = json!({ "max_tokens": (1_u64 << 32) + 2, "ignore_eos": true });
    assert_eq!(
        server.whole(COMPLETIONS, &asking(COMPLETIONS, "7777", huge))["usage"]["completion_tokens"],
        60
    );
}

#[test]
fn a_nan_is_an_error_that_says_where_it_arose() {
    let mut model = random();
    scale(&mut model, "blk.1.attn_k.weight", f32::NAN);
    let server = Served::new(&model, "");
    for route in ROUTES {
        let body = asking(route, "Hi", json!({}));
        server.post(route, &body).error(500, "blk.1.attn_k");
        assert!(joined(&server.streamed(route, &body), "/error/message").contains("blk.1.attn_k"), "{route}");
    }
}
