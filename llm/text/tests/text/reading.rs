//! Answers read from their tokens: stop strings, limits, and the slips that models make.

use kvern_text::{AnswerFormat, AnswerReader, CallFormat, Detokenizer, Part, ReasoningFormat, StopFilter};

use crate::answers::{check, format, outline_of, parse};
use crate::fixtures::*;

const CALL: &str =
    "<tool_call>\n<function=f>\n<parameter=s>\na END\n\nb\n</parameter>\n</function>\n</tool_call>";

/// The answer in short, and the stop string that ended it.
fn read(format: &AnswerFormat, stop: &str, answer: &str) -> (String, bool) {
    let tokenizer = build(&byte_level("gpt-2", &["<|turn|>", "</think>"]));
    let mut reader = AnswerReader::new(
        format,
        format.markers(&tokenizer),
        Detokenizer::default(),
        StopFilter::new([stop]),
    );
    let mut parts = Vec::new();
    for token in tokenizer.encode(answer, SPECIAL) {
        parts.extend(reader.push(&tokenizer, token));
        if reader.stopped().is_some() {
            return (outline_of(parts), true);
        }
    }
    parts.extend(reader.finish(|_, _| true));
    (outline_of(parts), reader.stopped().is_some())
}

#[test]
fn stop_strings_cut_only_the_content() {
    let format = format(Some(ReasoningFormat::THINK), CallFormat::QWEN_XML);
    for (stop, answer, expected, stops) in [
        ("\n\n", "<think>a\n\nb</think>\n\nc\n\nd", "(a\n\nb)«c»", true),
        ("END", &format!("E{CALL}"), r#"«E» f{"s":"a END\n\nb"}"#, false),
        ("\n", CALL, r#" f{"s":"a END\n\nb"}"#, false),
        ("END", &format!("a END {CALL}"), "«a »", true),
        ("</think>", "<think>a</think>b", "(a)«b»", false),
    ] {
        assert_eq!(read(&format, stop, answer), (expected.into(), stops));
    }
}

#[test]
fn a_stop_string_sees_control_tokens_and_shows_none() {
    for (stop, answer, expected, stops) in [
        ("<|turn|>", "a<<|turn|>b", "«a<»", true),
        ("<|turn|>user", "a<|turn|>us<|turn|>user b", "«aus»", true),
        ("\n<|turn|>", "a\nb<|turn|>\n<|turn|>c", "«a\nb»", true),
        ("<|turn|>user", "a<|turn|>", "«a»", false),
    ] {
        assert_eq!(read(&AnswerFormat::default(), stop, answer), (expected.into(), stops));
    }
    let thinking = AnswerFormat { reasoning: Some(ReasoningFormat::THINK), ..Default::default() };
    assert_eq!(read(&thinking, "<|turn|>", "<think>a<|turn|>b"), ("(a)".into(), true));
}

/// Two calls to `f` with no arguments.
fn two_calls(calls: CallFormat) -> String {
    let first = |spellings: &[&'static str]| spellings.first().copied().unwrap_or_default();
    let arguments = match calls.arguments {
        kvern_text::ArgumentStyle::Tagged(_) => "",
        kvern_text::ArgumentStyle::Keywords => "()",
        _ => "{}",
    };
    let call = ["f", first(calls.after_name), arguments, first(calls.after_arguments)].concat();
    let second = calls.next.first().map(|next| format!("{next}{call}")).unwrap_or_default();
    [first(calls.first), &call, &second, first(calls.close)].concat()
}

#[test]
fn a_limit_leaks_no_part_of_a_marker() {
    for calls in CallFormat::ALL.into_iter().filter(|calls| CallFormat::is_marked(calls.first[0])) {
        for reasoning in ReasoningFormat::ALL {
            let remark =
                reasoning.content.first().map_or("b".into(), |open| format!("{open}b{}", reasoning.close));
            let answer =
                [reasoning.open.trim_start(), "a", reasoning.close, &remark, &two_calls(calls)].concat();
            for (cut, _) in answer.char_indices() {
                let mut parser = format(Some(reasoning), calls).parser();
                for part in [parser.push(&answer[..cut]), parser.cut_short()].concat() {
                    match part {
                        Part::Text(text) => assert_eq!(text, "b", "{}", &answer[..cut]),
                        Part::Reasoning(text) => assert_eq!(text, "a", "{}", &answer[..cut]),
                        _ => {}
                    }
                }
            }
        }
    }
    check(
        &format(None, CallFormat::HERMES),
        &[(r#"<tool_call>{"name": "f", "arguments": {}}</tool"#, " f{}")],
    );
}

#[test]
fn a_whole_call_may_end_reasoning_that_was_never_closed() {
    for calls in CallFormat::ALL.into_iter().filter(|calls| CallFormat::is_marked(calls.first[0])) {
        let (format, written) = (format(Some(ReasoningFormat::THINK), calls), two_calls(calls));
        let expected = if calls.next.is_empty() { "(a) f{}" } else { "(a) f{} f{}" };
        check(&format, &[(&format!("<think>a\n{written}\n"), expected)]);
        check(&format, &[(&format!("<think>a {written}</think>b"), &format!("(a {written})«b»"))]);
        let (unoffered, cut) = (written.replace("f", "g"), written[..written.len() - 1].to_owned());
        for quoted in [format!("{written} or not"), unoffered, cut] {
            assert_eq!(parse(&format, [format!("<think>{quoted}")]), [Part::Reasoning(quoted)]);
        }
    }
}

#[test]
fn an_answer_that_is_only_a_call_needs_no_tags() {
    let call = r#"{"name": "f", "arguments": {"n": 1}}"#;
    for calls in CallFormat::ALL {
        let format = format(Some(ReasoningFormat::THINK), calls);
        check(&format, &[(&format!("<think>a</think>\n{call}\n{call}\n"), r#"(a) f{"n": 1} f{"n": 1}"#)]);
        for text in
            [format!("{call} is one."), format!("Say {call}"), call.replace('f', "g"), call.replace('1', "x")]
        {
            check(&format, &[(&text, &format!("«{text}»"))]);
        }
    }
    check(&AnswerFormat::default(), &[(call, &format!("«{call}»"))]);
}

#[test]
fn a_value_ends_at_its_whole_delimiter_or_with_its_call() {
    let opened = |rest: &str| format!("<tool_call>\n<function=f>\n<parameter=s>\n{rest}");
    let xml = format(None, CallFormat::QWEN_XML);
    for value in [
        "tag = \"</parameter></function></tool_call>\"",
        "<a>\n  </parameter>\n<parameter=other>",
        "a\n</function>\n</tool_call>\nends one",
    ] {
        let expected = format!(" f{}", serde_json::json!({ "s": value }));
        check(&xml, &[(&opened(&format!("{value}\n</parameter>\n</function>\n</tool_call>")), &expected)]);
    }
    let forgetful = opened("a\n</function>\n</tool_call>");
    check(
        &xml,
        &[
            (&forgetful, r#" f{"s":"a"}"#),
            (&format!("{forgetful}\n{forgetful}\n"), r#" f{"s":"a"} f{"s":"a"}"#),
            (
                &opened("a</parameter><parameter=n>1</parameter></function></tool_call>"),
                r#" f{"s":"a","n":1}"#,
            ),
            (&opened("a</parameter></function></tool_call>"), r#" f{"s":"a"}"#),
        ],
    );
    let glm = "<tool_call>f<arg_key>s</arg_key><arg_value>a</tool_call>b</tool_call>";
    check(&format(None, CallFormat::GLM), &[(glm, r#" f{"s":"a</tool_call>b"}"#)]);
}
