//! From a message to the prompt's tokens, and from the answer's tokens to text.

use crate::call::Folder;
use crate::models::{BOS, TURN_END, bytes, chatml, reciting, respelled, saying, with_key};

#[test]
fn only_the_template_makes_control_tokens() {
    let folder = Folder::with(&saying("Hi"));
    let turn_ends = |line| {
        let tokens = folder.kvern(line).succeeds().tokens();
        tokens.into_iter().filter(|&token| token == TURN_END).count()
    };
    assert_eq!(turn_ends("run M -v -p a<|im_end|>b"), 1);
    assert_eq!(turn_ends("run M -v -p a -sys <|im_end|>"), 2);
    // With no template, the user writes the turns.
    assert_eq!(turn_ends("run M -v -n 1 --raw -p a<|im_end|>b"), 1);
}

#[test]
fn long_runs_of_one_character_are_tokenized() {
    let folder = Folder::with(&saying("Hi"));
    for letter in ["A", " ", "7"] {
        let text = letter.repeat(100_000);
        assert_eq!(
            folder.kvern("tokenize M --ids").input(&text).succeeds().out,
            format!("{:?}\n", bytes(&text))
        );
    }
}

#[test]
fn a_character_cut_across_tokens_comes_out_whole() {
    let folder = Folder::with(&reciting(&[bytes("🦀歪"), bytes("🦀")[..1].to_vec()].concat()));
    assert_eq!(folder.kvern("run M -p hi -n 11").succeeds().out, "🦀歪🦀\n");
    assert_eq!(folder.kvern("run M -p hi -n 6").succeeds().out, "🦀\u{fffd}\n");
}

#[test]
fn a_stop_string_spans_tokens_and_its_prefix_survives_the_limit() {
    let folder = Folder::with(&saying("abcdef"));
    assert_eq!(folder.kvern("run M -p hi -r cde").succeeds().out, "ab\n");
    assert_eq!(folder.kvern("run M -p hi -r cde -n 4").succeeds().out, "abcd\n");
    assert_eq!(folder.kvern("run M -p hi -r cdx -r efg").succeeds().out, "abcdef\n");
}

#[test]
fn a_prompt_has_one_bos_whoever_adds_it() {
    let folder = Folder::with(&with_key(saying("Hi"), "tokenizer.ggml.add_bos_token", true));
    for start in ["", "{{ bos_token }}"] {
        folder.write("template", [start, "{{ messages[0].content }}"].concat());
        let printed = folder.kvern("run M -v -n 1 -p x --chat-template-file template").succeeds();
        assert_eq!(printed.tokens(), [BOS, bytes("x")[0]]);
    }
}

#[test]
fn instructions_reach_the_prompt_on_any_template() {
    let folder = Folder::with(&saying("Hi"));
    let printed = folder.kvern("run M -v -sys Rhyme. -p x").succeeds();
    assert_eq!(printed.prompts(), [chatml(&[("system", "Rhyme."), ("user", "x")])]);

    for otherwise in ["", "{{ raise_exception('No system role') }}"] {
        let turn = "{% if turn.role != 'system' %}[{{ turn.content }}]{% else %}";
        folder.write(
            "template",
            ["{% for turn in messages %}", turn, otherwise, "{% endif %}{% endfor %}"].concat(),
        );
        let printed = folder.kvern("run M -v -n 1 -sys Rhyme. -p x --chat-template-file template").succeeds();
        assert_eq!(printed.prompts(), ["[Rhyme.\n\nx]"]);
    }
}

#[test]
fn a_templates_switches_can_be_set() {
    let folder = Folder::with(&saying("Hi"));
    folder.write("template", "{{ mood }} {{ enable_thinking }}");
    let line = r#"run M -v -n 1 -p x --chat-template-file template --chat-template-kwargs {"mood":"calm"}"#;
    assert_eq!(folder.kvern(line).arg("--reasoning-budget=0").succeeds().prompts(), ["calm False"]);
    folder.write("template", "{% if %}").kvern(line).arg("-q").fails(&["template: ", "line 1"]);
}

#[test]
fn a_model_with_no_template_continues_the_text_and_says_so() {
    let mut model = saying("abcd");
    assert!(Folder::with(&model).kvern("run M -no-cnv -p b").succeeds().lines_with("warning: ").is_empty());
    model.metadata.remove("tokenizer.chat_template");
    let printed = Folder::with(&model).kvern("run M -p b").succeeds();
    assert_eq!(printed.out, "cd\n");
    assert!(printed.lines_with("warning: ")[0].contains("no chat template"));
}

#[test]
fn an_unmarked_end_token_stops_phi_and_not_gpt_oss() {
    let answer = |controls: &[&str]| {
        let model = reciting(&[bytes("a"), vec![0], bytes("b"), vec![TURN_END]].concat());
        Folder::with(&respelled(model, controls)).kvern("run M -p x").succeeds().out
    };
    assert_eq!(answer(&["<|end|>"]), "a\n");
    assert_eq!(answer(&["<|end|>", "<|call|>", "<|return|>"]), "ab\n");
}
