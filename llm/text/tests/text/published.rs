//! Published vocabularies and templates, from the folder that `KVERN_TEST_DATA` names.

use std::fs;
use std::path::PathBuf;

use kvern_files::Gguf;
use kvern_text::{
    CallFormat, ChatOptions, ChatTemplate, DecodeOptions, Error, Message, Part, Tokenizer, Tool,
};
use serde_json::{Value as Json, json};

use crate::answers::parse;
use crate::chat::conversation;
use crate::conversations::*;
use crate::fixtures::*;

fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("KVERN_TEST_DATA").expect("KVERN_TEST_DATA is not set")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(data(path)).expect(path)
}

fn vocabulary(name: &str) -> Tokenizer {
    build(Gguf::open(data(&format!("vocab/ggml-vocab-{name}.gguf"))).unwrap().metadata())
}

fn template_cases() -> Vec<Json> {
    let cases: Vec<Json> =
        read("templates/expected.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

fn template(case: &Json) -> ChatTemplate {
    let source = read(&format!("templates/{}", case["template"].as_str().unwrap()));
    ChatTemplate::new(&source).unwrap().at_time(jiff::civil::date(2026, 1, 15).into())
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn vocabularies_give_the_published_ids() {
    for name in ["gpt-2", "deepseek-coder", "llama-spm", "phi-3", "bert-bge"] {
        let tokenizer = vocabulary(name);
        let [texts, lists] =
            ["inp", "out"].map(|suffix| read(&format!("vocab/ggml-vocab-{name}.gguf.{suffix}")));
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert!(!texts.is_empty() && texts.len() == lists.lines().count());
        for (text, list) in texts.into_iter().zip(lists.lines()) {
            let ids: Vec<u32> = list.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, PLAIN), ids, "{name}: {text:?}");
            // WordPiece loses case and spacing.
            if name != "bert-bge" {
                assert_eq!(tokenizer.decode(&ids, DecodeOptions::WHOLE), text, "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn phi_3_stops_at_the_end_of_its_turn() {
    let tokenizer = vocabulary("phi-3");
    let ids = tokenizer.encode("<|assistant|>\n<|end|>\n<|endoftext|>", SPECIAL);
    assert_eq!(ids.iter().map(|&id| tokenizer.ends_generation(id)).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn templates_render_as_in_transformers() {
    for case in template_cases() {
        let result = template(&case).render(case["context"].as_object().unwrap());
        let name = format!("{} {}", case["template"], case["case"]);
        match result {
            Ok(prompt) => assert_eq!(prompt, case["prompt"], "{name}"),
            Err(Error::Refused(message)) => assert_eq!(message, case["error"], "{name}"),
            Err(error) => panic!("{name}: {error}"),
        }
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn every_message_reaches_the_prompt_of_every_template() {
    let tokenizer = build(&byte_level("gpt-2", &["<s>", "</s>"]));
    for case in template_cases().iter().filter(|case| case["case"] == "one_turn") {
        let template = template(case);
        let prompt = |roles: &str| {
            let ids = template.encode(&tokenizer, &conversation(roles), &ChatOptions::default());
            tokenizer
                .decode(&ids.unwrap_or_else(|error| panic!("{} {roles}: {error}", case["template"])), SHOWN)
        };
        for roles in
            ["su", "du", "sdu", "us", "uu", "suu", "usu", "usau", "uasu", "uaus", "uas", "suadu", "uaauu"]
        {
            let prompt = prompt(roles);
            for message in conversation(roles) {
                assert_eq!(
                    prompt.matches(&message.content).count(),
                    1,
                    "{} {roles}: {prompt}",
                    case["template"]
                );
            }
        }
        // Instructions in the last turn leave the prompt up to the last answer as it was.
        for (before, after) in [("uau", "uasu"), ("suau", "suadu")] {
            let answer = format!("#{}", before.len() - 2);
            let [before, after] = [before, after].map(&prompt);
            assert_eq!(before.split(&answer).next(), after.split(&answer).next(), "{}", case["template"]);
        }
    }
}

/// Each template with the format that it is asked for, and whether it takes several calls in a turn.
const FORMATS: [(&str, CallFormat, bool); 13] = [
    ("GLM-4.7-Flash", CallFormat::GLM, true),
    ("Qwen-Qwen2.5-7B-Instruct", CallFormat::HERMES, true),
    ("Qwen-Qwen3-0.6B", CallFormat::HERMES, true),
    ("Qwen3-Coder", CallFormat::QWEN_XML, true),
    ("Qwen3.5-4B", CallFormat::QWEN_XML, true),
    (R1, CallFormat::HERMES, true),
    ("google-gemma-2-2b-it", CallFormat::HERMES, true),
    ("google-gemma-4-31B-it", CallFormat::GEMMA, true),
    ("meta-llama-Llama-3.1-8B-Instruct", CallFormat::LLAMA, false),
    ("microsoft-Phi-3.5-mini-instruct", CallFormat::HERMES, true),
    ("mistralai-Ministral-3-14B-Reasoning-2512", CallFormat::MISTRAL, true),
    ("mistralai-Mistral-Nemo-Instruct-2407", CallFormat::NEMO, true),
    ("openai-gpt-oss-120b", CallFormat::HARMONY, false),
];
const R1: &str = "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B";

fn models(name: &str) -> [Model; 2] {
    Model::both(name, &read(&format!("templates/{name}.jinja")))
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn calls_that_a_template_renders_parse_back_however_they_are_cut() {
    for (name, format, takes_several) in FORMATS {
        for model in models(name) {
            assert_eq!(
                model.prompt(&[Message::user("Go.")], &with_tools()).format.calls[0],
                format,
                "{name}"
            );
            model.check_calls_parse_back(takes_several);
        }
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn reasoning_and_text_ahead_of_a_call_parse_back() {
    let reasoners = ["GLM", "Qwen3-0.6B", "Qwen3.5", "gemma-4", "Ministral", "gpt-oss"];
    // To Llama, a call is the whole of an answer.
    for (name, ..) in FORMATS.into_iter().filter(|(_, format, _)| *format != CallFormat::LLAMA) {
        let mut answer = calling("One moment.", &[("a", "{}")]);
        answer.reasoning = "Let me\n\nsee.".into();
        let reasons = reasoners.iter().any(|reasoner| name.contains(reasoner));
        let mut expected = Vec::from_iter(reasons.then(|| Part::Reasoning(answer.reasoning.clone())));
        expected.push(Part::Text(answer.content.clone()));
        expected.extend([Part::Call { name: "write_file".into() }, Part::Arguments("{}".into())]);
        for model in models(name) {
            assert_eq!(model.parse_back(answer.clone()), expected, "{name}");
        }
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn deepseek_r1_may_answer_in_its_own_format() {
    let [model, _] = models(R1);
    let call =
        json!({ "type": "function", "function": { "name": "write_file", "arguments": hard_arguments() } });
    let variables =
        json!({ "messages": [{ "role": "assistant", "content": null, "tool_calls": [call, call] }] });
    let turn = model.template.render(variables.as_object().unwrap()).unwrap();
    let answer = turn.replace("<｜Assistant｜>", "").replace("<｜end▁of▁sentence｜>", "");
    let format = model.prompt(&[Message::user("Go.")], &with_tools()).format;
    let parts = parse(&format, answer.chars().map(String::from));
    assert_eq!((parts.len(), calls_in(&parts)), (4, vec![("write_file", hard_arguments()); 2]));
    for (cut, _) in answer.char_indices() {
        assert_eq!(parse(&format, [&answer[..cut], &answer[cut..]]), parts);
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn every_template_takes_any_conversation_with_tools() {
    for model in FORMATS.iter().flat_map(|(name, ..)| models(name)) {
        model.check_nothing_is_lost();
        model.check_earlier_turns_stay();
        model.check_an_answer_is_continued();
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn a_conversation_that_needs_no_reshaping_gives_the_published_prompt() {
    for case in template_cases().iter().filter(|case| case["case"] == "tool_result") {
        let (context, name) = (&case["context"], case["template"].as_str().unwrap());
        let [model, _] = models(name.trim_end_matches(".jinja"));
        let text = |pointer| context.pointer(pointer).unwrap().as_str().unwrap();
        let function = &context["tools"][0]["function"];
        let tool = Tool {
            name: text("/tools/0/function/name").into(),
            description: text("/tools/0/function/description").into(),
            parameters: function["parameters"].clone(),
            strict: false,
        };
        let arguments = context["messages"][1]["tool_calls"][0]["function"]["arguments"].to_string();
        let id = text("/messages/2/tool_call_id");
        let mut turns = [
            Message::user(text("/messages/0/content")),
            calling("", &[(id, &arguments)]),
            result(Some(id), text("/messages/2/content")),
        ];
        turns[1].calls[0].name = tool.name.clone();
        let prompt = model.text(&turns, &ChatOptions { tools: vec![tool], ..Default::default() });
        let is_generic = [R1, "gemma-2", "Phi-3.5"].iter().any(|generic| name.contains(generic));
        assert_eq!(prompt != case["prompt"], is_generic, "{name}: {prompt}");
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn every_template_takes_a_long_conversation() {
    let mut turns = vec![Message::user("Go.")];
    for _ in 0..1000 {
        turns.extend([calling("I will.", &[("a", r#"{"text": "a"}"#)]), result(Some("a"), "Done.")]);
    }
    turns.extend([Message::assistant("All done. ".repeat(20_000)), Message::user("Thanks.")]);
    for (name, ..) in FORMATS {
        let [model, _] = models(name);
        assert_eq!(model.text(&turns, &with_tools()).matches("Done.").count(), 1000, "{name}");
    }
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn no_template_lets_a_request_forge_a_control_token() {
    for (name, ..) in FORMATS {
        crate::forgery::check_nothing_is_forged(&read(&format!("templates/{name}.jinja")), 40);
    }
}
