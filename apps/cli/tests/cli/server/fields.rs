//! The fields of llama.cpp and vLLM act, or are refused unless they ask for nothing.

use serde_json::json;

use super::*;
use crate::models::{random, saying};

fn entries(fields: Value) -> impl Iterator<Item = (String, Value)> {
    let Value::Object(fields) = fields else { unreachable!() };
    fields.into_iter()
}

#[test]
fn settings_that_are_off_are_accepted_on_every_route() {
    let server = Served::new(&saying("Yes."), "");
    let off = json!({
        "mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "dynatemp_range": 0.0, "dynatemp_exponent": 1,
        "top_n_sigma": 0, "adaptive_target": -0.01, "adaptive_decay": 0.9, "min_keep": 0, "min_tokens": 0,
        "dry_multiplier": 0, "dry_base": 0, "lora": [{ "id": 0, "scale": 0.0 }], "n_indent": 0, "grammar": "",
        "guided_grammar": "", "guided_choice": [], "stop_token_ids": [], "skip_special_tokens": true, "n": 1,
        "t_max_predict_ms": -1, "use_beam_search": false, "structured_outputs": { "json_object": false },
        "samplers": ["dry", "penalties", "top_n_sigma", "top_k", "tfs_z", "top_p", "min_p", "xtc", "temperature"],
    });
    for route in ROUTES {
        server.whole(route, &asking(route, "Hi", off.clone()));
    }
    assert!(!server.log().contains("unknown field"), "{}", server.log());
}

#[test]
fn a_field_that_would_change_the_answer_is_refused_on_every_route() {
    let server = Served::new(&saying("Yes."), "");
    let on = json!({
        "top_n_sigma": 1, "adaptive_target": 0, "dynatemp_range": 0.5, "min_keep": 5, "n_indent": 4,
        "t_max_predict_ms": 100, "lora": [{ "id": 0, "scale": 1 }], "grammar_lazy": true, "min_tokens": 9,
        "response_fields": ["content"], "post_sampling_probs": true, "stop_token_ids": [5], "bad_words": ["Yes"],
        "allowed_token_ids": [5], "skip_special_tokens": false, "use_beam_search": true, "prompt_logprobs": 0,
        "include_stop_str_in_output": true, "truncate_prompt_tokens": 1, "chat_template": "x", "best_of": 3,
        "samplers": ["temperature", "top_k"], "structured_outputs": { "structural_tag": "{}" },
    });
    for (name, value) in entries(on) {
        for route in ROUTES {
            server.post(route, &asking(route, "Hi", json!({ &name: value }))).error(400, &name);
        }
    }
    server.post(MESSAGES, &asking(MESSAGES, "Hi", json!({ "n": 2 }))).error(400, "n is not");
    server.whole("/apply-template", &asking(CHAT, "Hi", json!({ "min_tokens": 9 })));
}

#[test]
fn samplers_that_are_not_listed_are_off() {
    let server = Served::new(&random(), "");
    for samplers in [json!(["top-p", "temperature"]), json!("pt")] {
        let body =
            json!({ "prompt": "a", "n_predict": 1, "top_p": 0.5, "temperature": 2, "samplers": samplers });
        let used = &server.whole(NATIVE, &body)["generation_settings"];
        let used = ["top_k", "min_p", "top_p", "temperature"].map(|name| used[name].as_f64().unwrap());
        assert_eq!(used, [0.0, 0.0, 0.5, 2.0]);
    }
}

#[test]
fn vllms_constraints_act_under_both_names() {
    let server = Served::new(&random(), "");
    for (name, value, answers) in [
        ("choice", json!(["red", "a|\"b\""]), ["red", "a|\"b\""]),
        ("regex", json!(r"^[78]/\.$"), ["7/.", "8/."]),
        ("grammar", json!(r#"root ::= "on" | "off""#), ["on", "off"]),
        ("json", json!({ "type": "boolean" }), ["true", "false"]),
        ("json", json!(r#"{"enum": [1, null]}"#), ["1", "null"]),
    ] {
        for more in
            [json!({ "structured_outputs": { name: value } }), json!({ format!("guided_{name}"): value })]
        {
            let reply = server.whole(CHAT, &asking(CHAT, "Hi", more));
            assert!(
                answers.iter().any(|answer| reply["choices"][0]["message"]["content"] == *answer),
                "{reply}"
            );
        }
    }
    server.post(CHAT, &asking(CHAT, "Hi", json!({ "guided_regex": "(" }))).error(400, "grammar");
    server
        .post(CHAT, &asking(CHAT, "Hi", json!({ "guided_regex": "a", "json_schema": {} })))
        .error(400, "only one");
}

#[test]
fn every_stream_names_its_charset() {
    let server = Served::new(&saying("Yes."), "");
    for route in ROUTES {
        let reply = server.post(route, &asking(route, "Hi", json!({ "stream": true })));
        assert!(reply.headers.contains("text/event-stream; charset=utf-8"), "{reply:?}");
    }
}

#[test]
fn an_answer_that_breaks_its_schema_is_an_error_in_every_protocol() {
    let server = Served::new(&writing(&["[1,", "1]"]), "");
    for route in [CHAT, MESSAGES, RESPONSES] {
        let asking = |schema| asking(route, "Hi", json!({ "json_schema": schema, "temperature": 0 }));
        server.whole(route, &asking(json!({ "contains": { "const": 1 } })));
        let set = asking(json!({ "uniqueItems": true }));
        server.post(route, &set).error(400, "breaks #/uniqueItems");
        assert!(
            server.streamed(route, &set).iter().any(|event| event.to_string().contains("breaks")),
            "{route}"
        );
    }
}
