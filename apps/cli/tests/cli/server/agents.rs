//! Tools, reasoning, and what coding agents send.

use serde_json::{Value, json};

use super::*;
use crate::models::{random, saying, with_key};

const ARGUMENTS: &str = r#"{"input": "rye"}"#;

/// Reasons, speaks, and calls `name` twice.
pub fn calling(name: &str) -> Contents {
    let start = |more| format!("{more}<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {{\"input\": ");
    let (first, second) = (start("Wait.\n"), start("\n"));
    let model = writing(&[
        "<think>Hm.",
        "</think>",
        &first,
        "\"rye\"}}\n</tool_call>",
        &second,
        "\"rye",
        "\"}}\n</tool_call>",
    ]);
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}\n\
        {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>\n\
        {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    with_key(with_key(model, "tokenizer.chat_template", template), "llama.context_length", 4096_u32)
}

pub fn schema() -> Value {
    json!({ "type": "object", "properties": { "input": { "type": "string" } }, "required": ["input"] })
}

pub fn chat_tools(parameters: Value, strict: bool) -> Value {
    json!([{ "type": "function", "function": { "name": "grind", "parameters": parameters, "strict": strict } }])
}

#[test]
fn a_chat_has_reasoning_text_and_parallel_calls() {
    let server = Served::new(&calling("grind"), "");
    let body = asking(CHAT, "Hi", json!({ "tools": chat_tools(schema(), false) }));
    let choice = server.whole(CHAT, &body)["choices"][0].take();
    let (message, calls) = (&choice["message"], &choice["message"]["tool_calls"]);
    assert_eq!(
        [&message["reasoning_content"], &message["content"], &choice["finish_reason"]],
        ["Hm.", "Wait.", "tool_calls"]
    );
    assert_eq!(
        [&calls[0]["function"], &calls[1]["function"]],
        [&json!({ "name": "grind", "arguments": ARGUMENTS }); 2]
    );
    assert_ne!(calls[0]["id"], calls[1]["id"]);

    let events = server.streamed(CHAT, &body);
    assert_eq!(joined(&events, "/choices/0/delta/reasoning_content"), "Hm.");
    let pieces = events.iter().map(|event| event["choices"][0]["delta"]["tool_calls"][0].clone());
    let second: Vec<_> = pieces.filter(|piece| piece["index"] == 1).collect();
    assert_eq!(["/function/name", "/function/arguments"].map(|at| joined(&second, at)), ["grind", ARGUMENTS]);

    let inline = Served::new(&calling("grind"), "--reasoning-format none").whole(CHAT, &body);
    assert_eq!(inline["choices"][0]["message"]["content"], "<think>Hm.</think>Wait.");
}

#[test]
fn a_call_that_was_cut_off_can_be_sent_back() {
    let server = Served::new(&calling("grind"), "-v");
    let mut body = asking(CHAT, "Hi", json!({ "tools": chat_tools(schema(), false), "max_tokens": 6 }));
    let choice = server.whole(CHAT, &body)["choices"][0].take();
    let cut = &choice["message"]["tool_calls"][1];
    assert_eq!([&choice["finish_reason"], &cut["function"]["arguments"]], ["length", r#"{"input": "rye"#]);
    let result = json!({ "role": "tool", "tool_call_id": cut["id"], "content": "Bad JSON" });
    body["messages"].as_array_mut().unwrap().extend([choice["message"].clone(), result]);
    server.whole(CHAT, &body);
    assert!(["Wait.", "Bad JSON"].iter().all(|text| server.prompt().contains(text)), "{}", server.prompt());
}

#[test]
fn a_call_may_have_null_for_its_content() {
    let server = Served::new(&calling("grind"), "-v");
    let mut body = asking(CHAT, "Hi", json!({ "tools": chat_tools(schema(), false) }));
    let call = json!({ "id": "1", "type": "function", "function": { "name": "grind", "arguments": r#"{"input": "spelt"}"# } });
    body["messages"].as_array_mut().unwrap().extend([
        json!({ "role": "assistant", "content": null, "tool_calls": [call] }),
        json!({ "role": "tool", "tool_call_id": "1", "content": "Flour" }),
    ]);
    server.whole(CHAT, &body);
    let prompt = server.prompt();
    assert!(prompt.contains("spelt") && prompt.contains("Flour") && !prompt.contains("None"), "{prompt}");
}

#[test]
fn anthropics_blocks_go_out_and_come_back() {
    let server = Served::new(&calling("grind"), "-v");
    let tools = json!([{ "name": "grind", "input_schema": schema() }, { "type": "web_search_20250305", "name": "web_search" }]);
    let mut body = asking(MESSAGES, "Hi", json!({ "tools": tools, "thinking": { "type": "adaptive" } }));
    let reply = server.whole(MESSAGES, &body);
    let blocks = reply["content"].as_array().unwrap();
    assert_eq!(joined(blocks, "/type"), "thinkingtexttool_usetool_use");
    assert_eq!(
        (&reply["stop_reason"], &blocks[3]["input"]),
        (&json!("tool_use"), &json!({ "input": "rye" }))
    );
    let events = server.streamed(MESSAGES, &body);
    assert_eq!(joined(&events, "/delta/partial_json"), ARGUMENTS.repeat(2));
    assert_eq!(joined(&events, "/type").matches("content_block_stop").count(), 4);

    let results = json!([
        { "type": "tool_result", "tool_use_id": blocks[2]["id"], "content": "Flour" },
        { "type": "tool_result", "tool_use_id": blocks[3]["id"], "content": [{ "type": "text", "text": "Grit" }], "is_error": true },
        { "type": "text", "text": "Go on" },
    ]);
    let turns =
        [json!({ "role": "assistant", "content": blocks }), json!({ "role": "user", "content": results })];
    body["messages"].as_array_mut().unwrap().extend(turns);
    let usage = server.whole(MESSAGES, &body)["usage"].take();
    let places =
        ["Wait.", "rye", "Flour", "Error: Grit", "Go on"].map(|text| server.prompt().find(text).unwrap());
    assert!(places.is_sorted() && !server.prompt().contains("web_search"));
    let tokens = ["input_tokens", "cache_read_input_tokens"].map(|name| usage[name].as_u64().unwrap());
    assert_eq!(server.whole("/v1/messages/count_tokens", &body)["input_tokens"], tokens[0] + tokens[1]);
}

#[test]
fn custom_and_namespaced_tools_come_back_in_their_own_form() {
    let server = Served::new(&calling("mill__grind"), "-v");
    for (tool, kind, field, text) in [
        (
            json!({ "type": "function", "name": "grind", "parameters": schema() }),
            "function_call",
            "arguments",
            ARGUMENTS,
        ),
        (json!({ "type": "custom", "name": "grind" }), "custom_tool_call", "input", "rye"),
    ] {
        let tools =
            json!([{ "type": "namespace", "name": "mill", "tools": [tool] }, { "type": "web_search" }]);
        let events = server.streamed(RESPONSES, &asking(RESPONSES, "Hi", json!({ "tools": tools })));
        assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
        assert_eq!(joined(&events, "/delta"), format!("Hm.Wait.{text}{text}"));
        let output = events.last().unwrap()["response"]["output"].as_array().unwrap();
        let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
        assert!(done.map(|event| &event["item"]).eq(output));
        assert_eq!(
            ["type", "namespace", "name", field].map(|name| &output[2][name]),
            [kind, "mill", "grind", text]
        );

        let result =
            json!({ "type": format!("{kind}_output"), "call_id": output[2]["call_id"], "output": "Flour" });
        let input = [&[json!({ "role": "user", "content": "Hi" })], &output[..3], &[result]].concat();
        server.whole(RESPONSES, &json!({ "input": input, "tools": tools }));
        let prompt = server.prompt();
        assert!(
            prompt.contains(r#""mill__grind", "arguments": {"input":"rye"}"#) && prompt.contains("Flour"),
            "{prompt}"
        );
    }
    assert_eq!(server.log().matches("hosted tool web_search").count(), 1);
}

#[test]
fn a_chosen_tool_is_called_and_only_a_strict_one_can_be_refused() {
    let server = Served::new(&random(), "");
    let awkward = json!({
        "type": "object",
        "properties": { "fine": { "type": "boolean" } },
        "propertyNames": { "pattern": "^(?!_)" },
        "required": ["fine"],
        "additionalProperties": false,
    });
    let named = json!({ "type": "function", "function": { "name": "grind" } });
    for choice in [json!("required"), named] {
        let more = json!({ "tools": chat_tools(awkward.clone(), false), "tool_choice": choice, "parallel_tool_calls": false });
        let calls =
            server.whole(CHAT, &asking(CHAT, "Hi", more))["choices"][0]["message"]["tool_calls"].take();
        let arguments: Value =
            serde_json::from_str(&joined(calls.as_array().unwrap(), "/function/arguments")).unwrap();
        assert!(calls[0]["function"]["name"] == "grind" && arguments["fine"].is_boolean(), "{calls}");
    }
    assert!(server.log().contains("propertyNames"), "{}", server.log());
    let unresolved = json!({ "properties": { "fine": { "$ref": "#/absent" } } });
    server.whole(
        CHAT,
        &asking(CHAT, "Hi", json!({ "tools": chat_tools(unresolved.clone(), false), "max_tokens": 1 })),
    );
    server
        .post(CHAT, &asking(CHAT, "Hi", json!({ "tools": chat_tools(unresolved, true) })))
        .error(400, "#/absent");
}

#[test]
fn an_unsupported_keyword_is_logged_in_a_lenient_tool_and_validated_in_a_strict_one() {
    let server = Served::new(&calling("grind"), "");
    for (keyword, value, is_met) in [
        ("pattern", json!("^(?!_).*$"), true),
        ("pattern", json!("^(?!r).*$"), false),
        ("format", json!("json-pointer"), false),
        ("propertyNames", json!({ "maxLength": 9 }), true),
        ("propertyNames", json!({ "maxLength": 2 }), false),
    ] {
        let mut schema = schema();
        let place = if value.is_object() { &mut schema } else { &mut schema["properties"]["input"] };
        place[keyword] = value;
        let ask = |more| server.post(CHAT, &asking(CHAT, "Hi", more));
        let reply = ask(json!({ "tools": chat_tools(schema.clone(), false) })).json(200);
        assert_eq!(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"], ARGUMENTS);
        let log = server.log();
        assert!(log.lines().any(|line| line.starts_with("warning: ") && line.contains(keyword)), "{log}");

        let strict = ask(json!({ "tools": chat_tools(schema.clone(), true) }));
        if is_met {
            assert_eq!(strict.json(200)["choices"][0]["finish_reason"], "tool_calls");
        } else {
            strict.error(400, keyword);
        }
    }
}

#[test]
fn a_call_without_its_tags_counts_only_if_it_fits_its_schema() {
    let call = format!(r#"{{"name": "grind", "arguments": {ARGUMENTS}}}"#);
    let server = Served::new(&with_key(writing(&[&call]), "llama.context_length", 4096_u32), "");
    let numeric = json!({ "properties": { "input": { "type": "integer" } } });
    for strict in [false, true] {
        let message = |schema| {
            let body = asking(CHAT, "Hi", json!({ "tools": chat_tools(schema, strict) }));
            server.whole(CHAT, &body)["choices"][0]["message"].take()
        };
        assert_eq!(message(schema())["tool_calls"][0]["function"]["arguments"], ARGUMENTS);
        assert_eq!(message(numeric.clone()), json!({ "role": "assistant", "content": call }));
    }
}

#[test]
fn a_custom_tool_and_a_namespace_are_offered_and_a_hosted_tool_is_not() {
    let server = Served::new(&calling("grind"), "-v");
    let tools = json!([
        { "type": "custom", "name": "grind", "description": "Makes flour" },
        { "type": "namespace", "name": "mill", "tools": [{ "type": "function", "name": "sift" }] },
        { "type": "web_search" },
    ]);
    let reply = server.whole(RESPONSES, &asking(RESPONSES, "Hi", json!({ "tools": tools })));
    assert_eq!(
        ["Makes flour", "mill__sift", "web_search"].map(|text| server.prompt().contains(text)),
        [true, true, false]
    );
    assert_eq!(
        ["type", "name", "input"].map(|name| &reply["output"][2][name]),
        ["custom_tool_call", "grind", "rye"]
    );
    assert_eq!(reply["tools"], tools);
}

#[test]
fn a_billing_header_does_not_spoil_the_cache() {
    let server = Served::new(&saying("Yes."), "");
    let cached = ["1", "2"].map(|nonce| {
        let blocks = [format!("x-anthropic-billing-header: cch={nonce}"), "7".repeat(100)];
        let system = blocks.map(|text| json!({ "type": "text", "text": text }));
        server.whole(MESSAGES, &asking(MESSAGES, "Hi", json!({ "system": system })))["usage"]["cache_read_input_tokens"].take()
    });
    assert_eq!(cached, [0, 128]);
}

#[test]
fn an_image_is_refused_only_in_the_newest_turn() {
    let server = Served::new(&saying("Yes."), "-v");
    let user = |content: &Value| json!({ "role": "user", "content": content });
    for (route, list, kind) in [
        (CHAT, "messages", "image_url"),
        (MESSAGES, "messages", "image"),
        (RESPONSES, "input", "input_image"),
    ] {
        let image = json!([{ "type": kind }]);
        server.post(route, &json!({ list: [user(&image)] })).error(400, "an image");
        let older = [user(&image), json!({ "role": "assistant", "content": "No" }), user(&json!("Why?"))];
        let result = match route {
            CHAT => json!({ "role": "tool", "tool_call_id": "c", "content": image }),
            MESSAGES => user(&json!([{ "type": "tool_result", "tool_use_id": "c", "content": image }])),
            _ => json!({ "type": "function_call_output", "call_id": "c", "output": image }),
        };
        for turns in [&older[..], &[user(&json!("Look")), result]] {
            server.whole(route, &json!({ list: turns }));
            assert!(server.prompt().contains("an image was here, but you cannot see it"), "{route}");
        }
    }
}

#[test]
fn the_log_names_the_formats_at_the_start() {
    let server = Served::new(&calling("grind"), "");
    let line = "tool calls use the generic format, as the template has none; reasoning opens with <think>";
    assert!(server.log().contains(line), "{}", server.log());
}

#[test]
fn a_limit_inside_a_closing_tag_leaves_no_content() {
    let call = "<tool_call>\n{\"name\": \"grind\", \"arguments\": {\"input\": \"rye\"}}";
    let server = Served::new(&writing(&[call, "\n</tool", "_call>"]), "");
    let body = asking(CHAT, "Hi", json!({ "tools": chat_tools(schema(), false), "max_tokens": 2 }));
    let message = server.whole(CHAT, &body)["choices"][0]["message"].take();
    assert_eq!(
        (&message["content"], &message["tool_calls"][0]["function"]["arguments"]),
        (&json!(null), &json!(ARGUMENTS))
    );
}

#[test]
fn a_control_tokens_spelling_stops_on_that_token() {
    let tokens = [crate::models::bytes("ab"), vec![1], crate::models::bytes("cd"), vec![TURN_END]].concat();
    let server = Served::new(&reciting(&tokens), "");
    for (route, text) in [
        (COMPLETIONS, "/choices/0/text"),
        (CHAT, "/choices/0/message/content"),
        (MESSAGES, "/content/0/text"),
    ] {
        let reply = server.whole(route, &asking(route, "Hi\n", json!({ "stop": ["<|im_start|>"] })));
        assert_eq!(reply.pointer(text).unwrap(), "ab");
    }
}

#[test]
fn a_switch_that_is_neither_on_nor_off_is_refused() {
    let body = asking(CHAT, "Hi", json!({ "chat_template_kwargs": { "enable_thinking": "no" } }));
    Served::new(&saying("Yes."), "").post(CHAT, &body).error(400, "enable_thinking must be true or false");
}

#[test]
fn stop_strings_cut_neither_reasoning_nor_calls() {
    let server = Served::new(&calling("grind"), "");
    let tools = chat_tools(schema(), false);
    for (stop, content, calls) in
        [("Hm", "Wait.", 2), ("rye", "Wait.", 2), ("\n", "Wait.", 2), (".", "Wait", 0)]
    {
        let reply = server.whole(CHAT, &asking(CHAT, "Hi", json!({ "tools": tools, "stop": [stop] })));
        let message = &reply["choices"][0]["message"];
        assert_eq!([&message["reasoning_content"], &message["content"]], ["Hm.", content]);
        let made = message["tool_calls"].as_array().cloned().unwrap_or_default();
        assert_eq!(joined(&made, "/function/arguments"), ARGUMENTS.repeat(calls));
    }
}

#[test]
fn a_budget_closes_the_reasoning_and_a_constraint_follows() {
    let model = with_key(crate::models::endless(), "tokenizer.chat_template", "<think>{{ '\\n' }}");
    let server = Served::new(&model, "--reasoning-budget 3");
    for (route, more, reasoning, expected) in [
        (CHAT, json!({}), "/choices/0/message/reasoning_content", "aba"),
        (CHAT, json!({ "thinking_budget_tokens": 5 }), "/choices/0/message/reasoning_content", "ababa"),
        (RESPONSES, json!({ "thinking_token_budget": 1 }), "/output/0/content/0/text", "a"),
        (
            MESSAGES,
            json!({ "thinking": { "type": "enabled", "budget_tokens": 2 } }),
            "/content/0/thinking",
            "ab",
        ),
    ] {
        let mut body = asking(route, "Hi", more);
        body["grammar"] = r#"root ::= "Done""#.into();
        let reply = server.whole(route, &body);
        assert!(
            reply.pointer(reasoning).is_some_and(|text| text == expected)
                && reply.to_string().contains("Done"),
            "{reply}"
        );
    }
}
