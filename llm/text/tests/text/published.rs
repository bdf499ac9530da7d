//! Published vocabularies and templates, from the folder that `KVERN_TEST_DATA` names.

use std::fs;
use std::path::PathBuf;

use kvern_files::Gguf;
use kvern_text::{ChatOptions, ChatTemplate, DecodeOptions, Error, Tokenizer};
use serde_json::Value as Json;

use crate::chat::conversation;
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
    for name in ["gpt-2", "deepseek-coder", "llama-spm", "phi-3"] {
        let tokenizer = vocabulary(name);
        let [texts, lists] =
            ["inp", "out"].map(|suffix| read(&format!("vocab/ggml-vocab-{name}.gguf.{suffix}")));
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert!(!texts.is_empty() && texts.len() == lists.lines().count());
        for (text, list) in texts.into_iter().zip(lists.lines()) {
            let ids: Vec<u32> = list.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text, PLAIN), ids, "{name}: {text:?}");
            assert_eq!(tokenizer.decode(&ids, DecodeOptions { starts_text: true, ..SHOWN }), text, "{name}");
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
