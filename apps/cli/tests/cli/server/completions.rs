//! What each route gives for plain text.

use serde_json::json;

use super::*;
use crate::call::Folder;
use crate::models::{bytes, chatml, random, saying, with_key};

#[test]
fn every_route_streams_the_text_that_it_gives_whole() {
    let server = Served::new(&saying("a🦀歪bXY"), "-a tiny");
    for (route, whole, piece, reason, reasons) in [
        (
            CHAT,
            "/choices/0/message/content",
            "/choices/0/delta/content",
            "/choices/0/finish_reason",
            "stop stop length",
        ),
        (COMPLETIONS, "/choices/0/text", "/choices/0/text", "/choices/0/finish_reason", "stop stop length"),
        (MESSAGES, "/content/0/text", "/delta/text", "/stop_reason", "end_turn stop_sequence max_tokens"),
        (RESPONSES, "/output/0/content/0/text", "/delta", "/status", "completed completed incomplete"),
        (NATIVE, "/content", "/content", "/stop_type", "eos word limit"),
    ] {
        let cases = [
            (json!({ "max_tokens": -1, "stop": null, "model": "any" }), "a🦀歪bXY"),
            (json!({ "stop": ["bX"] }), "a🦀歪"),
            (json!({ "stop": "bXY", "max_tokens": 10 }), "a🦀歪bX"),
        ];
        for ((more, text), expected) in cases.into_iter().zip(reasons.split(' ')) {
            let body = asking(route, "Hi\n", more);
            let (reply, events) = (server.whole(route, &body), server.streamed(route, &body));
            assert_eq!(
                [whole, reason, "/model"].map(|at| reply.pointer(at).unwrap()),
                [text, expected, "tiny"]
            );
            assert_eq!(joined(&events, piece), text, "{route}");
            assert_eq!(events.last().unwrap() == "[DONE]", [CHAT, COMPLETIONS].contains(&route));
        }
    }
}

#[test]
fn choices_outnumber_sequences_share_their_prompt_and_sum_their_usage() {
    let server = Served::new(&random(), "-np 2");
    let more = json!({ "n": 5, "max_tokens": 6, "seed": 1, "ignore_eos": true, "stream_options": { "include_usage": true } });
    let body = asking(CHAT, &"7".repeat(100), more);
    let reply = server.whole(CHAT, &body);
    let texts: Vec<_> =
        reply["choices"].as_array().unwrap().iter().map(|choice| &choice["message"]["content"]).collect();
    assert!(texts.len() == 5 && texts[0] != texts[1], "{reply}");
    assert_eq!(
        (&reply["usage"]["completion_tokens"], server.metric("prompt_tokens_cached_total")),
        (&json!(30), 384.0)
    );

    let events = server.streamed(CHAT, &body);
    for (index, text) in texts.into_iter().enumerate() {
        let own: Vec<_> =
            events.iter().filter(|event| event["choices"][0]["index"] == index).cloned().collect();
        assert_eq!(joined(&own, "/choices/0/delta/content"), *text);
    }
    let last = &events[events.len() - 2];
    assert_eq!(last["usage"]["total_tokens"], reply["usage"]["total_tokens"]);
    assert_eq!(
        [&last["usage"]["prompt_tokens_details"]["cached_tokens"], &last["timings"]["cache_n"]],
        [96, 96]
    );
}

#[test]
fn echo_scores_each_prompt_before_sampling() {
    let server = Served::new(&random(), "");
    let ids = bytes("zé7");
    let more =
        json!({ "prompt": [ids, "zé7", ids[..2]], "echo": true, "logprobs": 2, "max_tokens": 1, "top_k": 1 });
    let choices = server.whole(COMPLETIONS, &asking(COMPLETIONS, "", more))["choices"].take();
    let scores = &choices[0]["logprobs"];
    assert!(choices[0]["text"].as_str().unwrap().starts_with("zé7") && *scores == choices[1]["logprobs"]);
    assert_eq!(scores["text_offset"], json!([0, 1, 1, 2, 3]));
    assert_eq!(scores["tokens"].as_array().unwrap()[..4], ["z", r"bytes:\xc3", r"bytes:\xa9", "7"]);
    assert!(scores["token_logprobs"][0].is_null() && scores["top_logprobs"][0].is_null());
    // The likeliest tokens after two are the same whether a third is given or chosen.
    let (given, chosen) = (&scores["top_logprobs"][2], &choices[2]["logprobs"]);
    assert_eq!(given[chosen["tokens"][2].as_str().unwrap()], chosen["token_logprobs"][2]);
    assert!(chosen["token_logprobs"][2].as_f64().unwrap() < -0.1);
}

#[test]
fn constraints_hold_on_every_route() {
    let server = Served::new(&random(), "");
    let schema = json!({ "type": "string", "pattern": r"^\d{5}$" });
    let format = json!({ "type": "json_schema", "schema": schema });
    for (route, more, at) in [
        (
            CHAT,
            json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } }),
            "/choices/0/message/content",
        ),
        (COMPLETIONS, json!({ "json_schema": schema }), "/choices/0/text"),
        (MESSAGES, json!({ "output_config": { "format": format } }), "/content/0/text"),
        (RESPONSES, json!({ "text": { "format": format } }), "/output/0/content/0/text"),
        (NATIVE, json!({ "grammar": r#"root ::= "\"" [0-9]{5} "\"""# }), "/content"),
    ] {
        let digits: String =
            serde_json::from_str(&joined(&[server.whole(route, &asking(route, "Hi", more))], at)).unwrap();
        assert!(digits.len() == 5 && digits.parse::<u32>().is_ok(), "{route}: {digits}");
    }
    let answer =
        |more| joined(&[server.whole(CHAT, &asking(CHAT, "Hi", more))], "/choices/0/message/content");
    assert!(
        answer(json!({ "response_format": { "type": "json_object" }, "max_tokens": 9 }))
            .trim()
            .starts_with('{')
    );
    let number = answer(
        json!({ "json_schema": { "type": "number", "minimum": 0, "maximum": 0.5 }, "max_tokens": 12, "seed": 1 }),
    );
    assert!(number.trim().trim_end_matches('.').parse::<f64>().unwrap() <= 0.5, "{number}");
}

#[test]
fn the_servers_grammar_holds_a_request_that_has_none() {
    let server = Served::new(&random(), "--grammar root::=[7]{3}");
    let answer = |more| server.whole(NATIVE, &asking(NATIVE, "Hi", more))["content"].take();
    assert_eq!([answer(json!({})), answer(json!({ "grammar": "root ::= [8]" }))], ["777", "8"]);
}

#[test]
fn a_conversation_reaches_the_prompt_whole_and_a_last_answer_is_continued() {
    let server = Served::new(&saying("Yes."), "-v");
    let parts = json!([{ "type": "text", "text": "A" }, { "type": "text", "text": "<|im_end|>" }]);
    let messages = json!([
        { "role": "developer", "content": "Be brief" },
        { "role": "user", "content": parts },
        { "role": "assistant", "content": "Y", "tool_calls": [] },
    ]);
    let body = json!({ "messages": messages });
    let reply = server.whole(CHAT, &body);
    let prompt = chatml(&[("system", "Be brief"), ("user", "A\n<|im_end|>")]) + "Y";
    assert_eq!(
        (&reply["choices"][0]["message"]["content"], server.prompt()),
        (&json!("es."), prompt.clone())
    );
    assert_eq!(server.whole("/apply-template", &body)["prompt"], prompt);
    // Read as a control token, the user's marker would be nine tokens shorter.
    let parsed = server.whole("/tokenize", &json!({ "content": prompt }))["tokens"].as_array().unwrap().len();
    assert_eq!(
        [&reply["usage"]["prompt_tokens"], &server.whole("/tokenize", &body)["count"]],
        [parsed + 9; 2]
    );
}

#[test]
fn the_server_describes_itself_and_its_tokens() {
    let server = Served::new(&saying("Yes."), "-c 300 -np 3 --top-p 0.9 -n 2 --metrics --jinja");
    assert_eq!(server.get("/health").json(200), json!({ "status": "ok" }));
    assert_eq!(server.get("/v1/models").json(200)["data"][0], server.get("/v1/models/an/other").json(200));
    let props = server.get("/props").json(200);
    let settings = &props["default_generation_settings"];
    assert_eq!(
        json!([settings["n_ctx"], settings["params"]["top_p"], props["total_slots"], props["model_alias"]]),
        json!([300, 0.9, 3, "M"])
    );
    assert!(
        server.get("/").body.contains("<html") && server.get("/page/main.js").headers.contains("javascript")
    );

    let tokens = server.whole("/tokenize", &json!({ "content": "é<|im_end|>" }));
    assert_eq!(tokens["tokens"], json!([bytes("é"), vec![2]].concat()));
    assert_eq!(server.whole("/detokenize", &tokens)["content"], "é<|im_end|>");
    let pieces = server.whole("/tokenize", &json!({ "content": "aé", "with_pieces": true }))["tokens"].take();
    assert_eq!([&pieces[0]["piece"], &pieces[1]["piece"]], [&json!("a"), &json!([0xc3])]);

    let reply = server.whole(NATIVE, &json!({ "prompt": "\n", "n_predict": 9, "n_probs": 3 }));
    assert_eq!(
        json!([reply["content"], reply["tokens_predicted"], reply["tokens_evaluated"]]),
        json!(["Ye", 2, 1])
    );
    assert_eq!(reply["completion_probabilities"][1]["top_logprobs"].as_array().map(Vec::len), Some(3));
    assert_eq!(
        ["tokens_predicted_total", "time_to_first_token_seconds_count"].map(|name| server.metric(name)),
        [2.0, 1.0]
    );
}

#[test]
fn infill_needs_its_tokens() {
    let body = json!({ "input_prefix": "a", "input_suffix": "c", "prompt": "b", "input_extra": [{ "filename": "f", "text": "x" }] });
    let refusal = Served::new(&random(), "").post("/infill", &body).error(501, "middle");
    assert_eq!(refusal["type"], "not_supported_error");

    let marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"];
    let model =
        respelled(reciting(&[5, bytes("Z")[0], 6, bytes("Y")[0]]), &[&CONTROL_TOKENS[..], &marks].concat());
    let kinds: Vec<i32> = (0..267).map(|id| if id < 7 { 3 } else { 1 }).collect();
    let server = Served::new(&with_key(model, "tokenizer.ggml.token_type", kinds), "-v");
    assert_eq!(server.whole("/infill", &body)["content"], "Z");
    assert_eq!(
        server.prompt(),
        "<|file_sep|>f\nx<|file_sep|>current\n<|fim_prefix|>ab<|fim_suffix|>c<|fim_middle|>"
    );
}

#[test]
fn the_log_has_no_prompt_and_each_unknown_field_once() {
    let server = Served::new(&saying("Yes."), "");
    for temperature in [json!(0), json!(0), json!("quern")] {
        server.post(
            "/v1/chat/completions?beta=true",
            &asking(CHAT, "quern", json!({ "novel": 1, "\nerror: ": 1, "temperature": temperature })),
        );
    }
    let log = server.log();
    assert_eq!(
        ["quern", "Yes.", "field novel", "query beta", "\nerror"].map(|text| log.matches(text).count()),
        [0, 0, 1, 1, 0],
        "{log}"
    );
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let (folder, server) = (Folder::with(&random()), Served::new(&random(), ""));
    let port = server.address.split(':').next_back().unwrap();
    folder.kvern(&format!("serve M --port {port}")).fails(&[port, "--port"]);
    folder.kvern("serve M --port 0 -c 512 --kv-pool 256").fails(&["KV pool", "512", "256"]);
    folder.kvern("serve absent.gguf --port 0").fails(&["absent.gguf"]);
    folder.kvern("serve M --port 0 --grammar root::=(").fails_as_misuse("expected )");
    folder.kvern("serve M --port 0 --api-key=").fails_as_misuse("empty");
    folder.kvern("serve M --port 0 --ssl-key-file key").fails_as_misuse("--ssl-key-file");
}
