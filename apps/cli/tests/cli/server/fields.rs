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
        "min_keep": 5, "n_indent": 4,
        "t_max_predict_ms": 100, "lora": [{ "id": 0, "scale": 1 }], "grammar_lazy": true, "min_tokens": 9,
        "response_fields": ["content"], "post_sampling_probs": true, "stop_token_ids": [5], "bad_words": ["Yes"],
        "allowed_token_ids": [5], "skip_special_tokens": false, "use_beam_search": true, "prompt_logprobs": 0,
        "include_stop_str_in_output": true, "truncate_prompt_tokens": 1, "chat_template": "x", "best_of": 3,
        "structured_outputs": { "structural_tag": "{}" },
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
fn every_sampler_changes_the_answer_and_a_list_turns_the_others_off() {
    let server = Served::new(&random(), "");
    let answer = |more| {
        let mut body = asking(
            NATIVE,
            "a",
            json!({ "n_predict": 40, "seed": 1, "ignore_eos": true, "return_tokens": true }),
        );
        entries(more).for_each(|(name, value)| body[name] = value);
        server.whole(NATIVE, &body)["tokens"].take()
    };
    let usual = answer(json!({}));
    for more in [
        json!({ "mirostat": 1 }),
        json!({ "mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.2 }),
        json!({ "dynatemp_range": 0.7, "dynatemp_exponent": 2 }),
        json!({ "top_n_sigma": 0.5 }),
        json!({ "adaptive_target": 0.3, "adaptive_decay": 0.5 }),
    ] {
        assert_ne!(answer(more.clone()), usual, "{more}");
    }
    let without_filters = answer(json!({ "top_k": 0, "min_p": 0 }));
    assert_ne!(without_filters, usual);
    for samplers in [json!(["top-p", "tfs_z", "temperature"]), json!("pt")] {
        assert_eq!(answer(json!({ "samplers": samplers })), without_filters);
    }
}

#[test]
fn a_lazy_grammar_holds_from_its_trigger_on() {
    let server = Served::new(&writing(&["So ", "a<c", "all>", "no"]), "");
    let answer = |route, trigger: Value| {
        let lazy = json!({ "grammar": r#"root ::= "<"? "c"? "all>yes""#, "grammar_lazy": true, "grammar_triggers": [trigger], "temperature": 0 });
        let reply = server.whole(route, &asking(route, "Hi\n", lazy));
        reply.pointer("/choices/0/message/content").unwrap_or(&reply["content"]).clone()
    };
    let third = CONTROL_TOKENS.len() + 2;
    for route in [CHAT, NATIVE] {
        assert_eq!(answer(route, json!({ "type": 0, "value": "all>", "token": third })), "So a<call>yes");
        assert_eq!(answer(route, json!({ "type": 1, "value": "<call>" })), "So a<call>yes");
        assert_eq!(answer(route, json!({ "type": 2, "value": "o a(<.)" })), "So a<call>yes");
        assert_eq!(answer(route, json!({ "type": 3, "value": "So.*(<c)" })), "So a<call>yes");
        assert_eq!(answer(route, json!({ "type": 3, "value": "<c" })), "So a<call>no");
        // Only the end token is spelled with this.
        assert_eq!(answer(route, json!({ "type": 1, "value": "<|" })), "So a<call>no");
    }
    for (trigger, cause) in [
        (json!({ "type": 2, "value": "(" }), "unclosed group"),
        (json!({ "type": 1, "value": "So" }), "triggered it"),
    ] {
        let lazy = json!({ "grammar": "root ::= \"x\"", "grammar_lazy": true, "grammar_triggers": [trigger], "temperature": 0 });
        server.post(CHAT, &asking(CHAT, "Hi", lazy)).error(400, cause);
    }
}

#[test]
fn a_preserved_control_token_stays_in_the_text() {
    let start = CONTROL_TOKENS.iter().position(|&token| token == "<|im_start|>").unwrap();
    let server = Served::new(&reciting(&[start as u32, TURN_END]), "");
    let answer = |more| server.whole(NATIVE, &asking(NATIVE, "\n", more))["content"].take();
    assert_eq!(answer(json!({ "temperature": 0 })), "");
    assert_eq!(
        answer(json!({ "temperature": 0, "preserved_tokens": ["<|im_start|>", "a b"] })),
        "<|im_start|>"
    );
}

#[test]
fn a_stream_reports_its_prefill_and_its_rate_on_request() {
    let server = Served::new(&saying("Yes."), "-ub 16 -b 16");
    for route in [CHAT, COMPLETIONS, NATIVE] {
        let text = route.repeat(5) + "\n";
        let more = json!({ "return_progress": true, "timings_per_token": true, "temperature": 0 });
        let events = server.streamed(route, &asking(route, &text, more));
        let counts =
            |pointer| Vec::from_iter(events.iter().filter_map(|event| event.pointer(pointer)?.as_u64()));
        let (done, total) = (counts("/prompt_progress/processed"), counts("/prompt_progress/total")[0]);
        assert!(done.len() > 2 && done.is_sorted() && done.iter().all(|&done| done <= total), "{done:?}");
        assert_eq!(counts("/timings/predicted_n")[..3], [1, 2, 3]);
        let plain = server.streamed(route, &asking(route, &format!("?{text}"), json!({ "temperature": 0 })));
        assert!(
            plain.len() < events.len() && plain.iter().all(|event| event.get("prompt_progress").is_none())
        );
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
