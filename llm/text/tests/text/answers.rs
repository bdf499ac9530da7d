//! Answers taken apart, in every format and however they are cut.

use kvern_text::{AnswerFormat, ArgumentStyle, CallFormat, Part, ReasoningFormat, Start, Tool};
use serde_json::json;

use crate::fixtures::random_text;

/// The parts of an answer that comes in these pieces, with those of one kind in a row joined.
pub fn parse(format: &AnswerFormat, pieces: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Part> {
    let mut parser = format.parser();
    let parts: Vec<Part> = pieces.into_iter().flat_map(|piece| parser.push(piece.as_ref())).collect();
    joined([parts, parser.finish()].concat())
}

fn joined(parts: Vec<Part>) -> Vec<Part> {
    let mut joined = Vec::new();
    for part in parts {
        match (joined.last_mut(), part) {
            (Some(Part::Text(text)), Part::Text(more))
            | (Some(Part::Reasoning(text)), Part::Reasoning(more))
            | (Some(Part::Arguments(text)), Part::Arguments(more)) => *text += &more,
            (_, part) => joined.push(part),
        }
    }
    joined
}

pub fn format(reasoning: Option<ReasoningFormat>, calls: CallFormat) -> AnswerFormat {
    let parameters = json!({
        "properties": {
            "s": { "type": "string" },
            "n": { "type": "integer" },
            "list": { "type": "array" },
            "maybe": { "anyOf": [{ "$ref": "#/$defs/word" }, { "type": "null" }] },
            "cycle": { "$ref": "#/properties/cycle" },
        },
        "$defs": { "word": { "enum": ["1", "a"] } },
    });
    let tools = vec![Tool { name: "f".into(), parameters, ..Tool::default() }];
    AnswerFormat { reasoning, calls: vec![calls], tools, start: Start::Fresh }
}

/// The parts in short, once it is clear that they are the same when the answer comes a character at a time.
fn outline(format: &AnswerFormat, answer: &str) -> String {
    let parts = parse(format, [answer]);
    assert_eq!(parts, parse(format, answer.chars().map(String::from)), "{answer}");
    outline_of(parts)
}

pub fn outline_of(parts: Vec<Part>) -> String {
    let outline = |part| match part {
        Part::Text(text) => format!("«{text}»"),
        Part::Reasoning(text) => format!("({text})"),
        Part::Call { name } => format!(" {name}"),
        Part::Arguments(json) => json,
    };
    joined(parts).into_iter().map(outline).collect()
}

pub fn check(format: &AnswerFormat, cases: &[(&str, &str)]) {
    for (answer, expected) in cases {
        assert_eq!(outline(format, answer), *expected);
    }
}

#[test]
fn text_with_no_markers_passes_at_once() {
    let thinking = AnswerFormat { reasoning: Some(ReasoningFormat::THINK), ..Default::default() };
    for (format, pieces) in
        [(AnswerFormat::default(), [" ", "<think>", "\n"]), (thinking, [" a ", "<", "\n"])]
    {
        let mut parser = format.parser();
        for piece in pieces {
            assert_eq!(parser.push(piece), [Part::Text(piece.into())]);
        }
    }
}

#[test]
fn reasoning_opens_only_ahead_of_the_content() {
    let format = format(Some(ReasoningFormat::THINK), CallFormat::HERMES);
    check(
        &format,
        &[
            ("\n<think>\na\n\nb\n</think>\n\nc ", "(a\n\nb)«c »"),
            ("<think>\n\n</think>\n\nc", "«c»"),
            ("a <think>b</think>", "«a <think>b</think>»"),
            ("<think>a </thi", "(a </thi)"),
            (r#"<think><tool_call>{"name": "f"}"#, r#"(<tool_call>{"name": "f"})"#),
        ],
    );
    for (start, expected) in [
        (Start::Reasoning, "( a)«b»"),
        (Start::AfterReasoning, "«a</think>b»"),
        (Start::Content, "« a</think>b»"),
    ] {
        check(&AnswerFormat { start, ..format.clone() }, &[(" a</think>b", expected)]);
    }
}

#[test]
fn json_calls_may_be_sloppy_and_broken_ones_lose_nothing() {
    check(
        &format(None, CallFormat::HERMES),
        &[
            (
                r#"a <tool_call>{ "name":"g","arguments":{"s":"}\"</tool_call>"}}</tool_call> b"#,
                r#"«a» g{"s":"}\"</tool_call>"}« b»"#,
            ),
            (
                "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"\n\"}\n</tool_call>\n",
                r#" f{"s": "\n"}"#,
            ),
            (r#"<tool_call>{"name": "f"}</tool_call><tool_call>{"name": "g"}"#, " f{} g{}"),
            (r#"<tool_call>{"name": "f", "arguments": {"a": [1}</tool_call>"#, r#" f{"a": [1}"#),
            (r#"<tool_call>{"name": "f", "arguments": {"s": "cut"#, r#" f{"s": "cut"#),
            (r#"<tool_call>{"name": "f", "arguments": 3}"#, r#"«<tool_call>{"name": "f", "arguments": 3}»"#),
            ("a\n<tool_call>f()</tool_call>", "«a\n<tool_call>f()</tool_call>»"),
        ],
    );
    check(
        &format(None, CallFormat::MISTRAL),
        &[("[TOOL_CALLS]f[CALL_ID]a1[ARGS]{}[TOOL_CALLS]g[ARGS]{}", " f{} g{}")],
    );
}

#[test]
fn a_call_with_no_marker_comes_first_and_names_a_tool() {
    let call = r#"{"name": "f", "parameters": {}}"#;
    let format = format(None, CallFormat::LLAMA);
    check(&format, &[(&format!(" {call}; {call}"), " f{} f{}")]);
    for text in [format!("Like so: {call}"), call.replace('f', "g"), r#"{"name": "f"}"#.into()] {
        check(&format, &[(&text, &format!("«{text}»"))]);
    }
}

#[test]
fn a_schema_types_the_values_between_tags() {
    let long = "1,".repeat(50) + "1";
    for (key, value, expected) in [
        ("s", " 12\n", r#"" 12\n""#),
        ("s", "a</parameter>b", r#""a</parameter>b""#),
        ("s", "", r#""""#),
        ("n", " 12 ", "12"),
        ("n", "a dozen", r#""a dozen""#),
        ("maybe", "1", r#""1""#),
        ("maybe", "None", "null"),
        ("cycle", "True", "true"),
        ("unknown", r#""a""#, r#""\"a\"""#),
        ("list", &format!("[{long}]"), &format!("[{long}]")),
        ("unknown", &format!("[{long}]"), &format!("[{long}]")),
        ("unknown", &format!("[{long}"), &format!("\"[{long}\"")),
    ] {
        let answer =
            format!("<tool_call>\n<function=f>\n<parameter={key}>\n{value}\n</parameter>\n</function>");
        assert_eq!(
            outline(&format(None, CallFormat::QWEN_XML), &answer),
            format!(" f{{\"{key}\":{expected}}}")
        );
    }
    check(
        &format(None, CallFormat::GLM),
        &[
            ("<tool_call>f</tool_call>", " f{}"),
            ("<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>1</arg_value>\n</tool_call>", r#" f{"n":1}"#),
            ("<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value>", r#" f{"n":1"#),
            ("<tool_call>f<arg_key>n</arg_key><arg_value>1", r#" f{"n":"1"#),
        ],
    );
}

#[test]
fn keywords_are_python_or_json() {
    let lfm = |calls: &str| format!("<|tool_call_start|>[{calls}]<|tool_call_end|>");
    check(
        &format(None, CallFormat::LFM),
        &[
            (&lfm(r#"f(s='a, b)<"', n=1e3,), g.h()"#), r#" f{"s":"a, b)<\"","n":1e3} g.h{}"#),
            (
                &lfm(r#"f(list=(True, {'k': null}), s="it's")"#),
                r#" f{"list":[true, {"k": null}],"s":"it's"}"#,
            ),
            (&lfm("f('a')"), " f{«'a')]<|tool_call_end|>»"),
            (&lfm("1, 2"), "«<|tool_call_start|>[1, 2]<|tool_call_end|>»"),
            ("<|tool_call_start|>[f(n=Tr", r#" f{"n":Tr"#),
        ],
    );
    check(
        &format(None, CallFormat::OLMO),
        &[("a<function_calls>f(n=1)\nf()</function_calls>", r#"«a» f{"n":1} f{}"#)],
    );
}

#[test]
fn a_number_after_a_name_is_no_part_of_it() {
    let call = |id: &str| {
        format!("<|tool_call_begin|>functions.{id}<|tool_call_argument_begin|>{{}}<|tool_call_end|>")
    };
    let answer =
        ["<|tool_calls_section_begin|>", &call("f:0"), &call("mcp:g:12"), "<|tool_calls_section_end|>"];
    check(&format(None, CallFormat::KIMI), &[(&answer.concat(), " f{} mcp:g{}")]);
}

#[test]
fn a_tag_may_tell_a_values_type_but_not_against_the_schema() {
    for (key, is_string, expected) in
        [("any", true, "\"1\""), ("any", false, "1"), ("n", true, "1"), ("s", false, "\"1\"")]
    {
        let argument =
            format!("<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">1</｜DSML｜parameter>");
        let answer =
            [CallFormat::DSML.first[0], "f\">", &argument, "</｜DSML｜invoke></｜DSML｜function_calls>"];
        check(&format(None, CallFormat::DSML), &[(&answer.concat(), &format!(" f{{\"{key}\":{expected}}}"))]);
    }
}

#[test]
fn recipients_part_reasoning_content_and_calls() {
    let next = ReasoningFormat::MUSE.close;
    let call = " to=f<|message|><atem:function_calls>\n<atem:invoke name=\"f\">\n</atem:invoke>\n</atem:function_calls>";
    let answer = format!(" to=self<|message|>a{next} to=user<|message|>b to=f{next}{call}{next}{call}");
    check(&format(Some(ReasoningFormat::MUSE), CallFormat::MUSE), &[(&answer, "(a)«b to=f» f{} f{}")]);
}

#[test]
fn arguments_stream_before_they_end() {
    let list = format!("[{}", "1,".repeat(50));
    for (calls, start, expected) in [
        (CallFormat::QWEN_XML, "<function=f><parameter=s>\n\"a", r#"{"s":"\"a"#),
        (CallFormat::QWEN_XML, &format!("<function=f><parameter=list>{list}"), &format!("{{\"list\":{list}")),
        (CallFormat::GEMMA, "<|tool_call>call:f{n:[1,None],s:<|\"|>\"a", r#"{"n":[1,null],"s":"\"a"#),
    ] {
        assert_eq!(format(None, calls).parser().push(start)[1..], [Part::Arguments(expected.into())]);
    }
}

#[test]
fn channels_part_reasoning_content_and_calls() {
    let thought = "<|channel|>analysis<|message|>a<|end|><|start|>assistant";
    let call = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}";
    check(
        &format(Some(ReasoningFormat::HARMONY), CallFormat::HARMONY),
        &[
            (&format!("{thought}<|channel|>final<|message|> b to=functions.f"), "(a)« b to=functions.f»"),
            (
                &format!("{thought}<|channel|>commentary<|message|>b<|end|><|start|>assistant{call}"),
                "(a)«b» f{}",
            ),
            ("<|channel|>final <|constrain|>json<|message|>{}", "«{}»"),
        ],
    );
}

#[test]
fn any_text_gives_the_same_parts_however_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(5);
    let long = " ".repeat(600);
    for calls in CallFormat::ALL {
        let mut found = 0;
        for reasoning in ReasoningFormat::ALL {
            let heading =
                format!("{}f{}", calls.first[0], calls.after_name.first().unwrap_or(&"")).replace('@', "f");
            let mut words = vec![&*heading, &heading, &long, reasoning.open, reasoning.close];
            words.extend([
                "f", "s", "list", "{", "{", "}", "[", "]", "\"", "\\", ":", ",", "<", "\n", " ", "1", "🦀",
            ]);
            words.extend(
                [reasoning.content, calls.first, calls.next, calls.after_arguments, calls.close].concat(),
            );
            let (start, own) = match calls.arguments {
                ArgumentStyle::Json => ("{", vec![]),
                ArgumentStyle::Tagged(tags) => {
                    (tags.before_key, [tags.before_key, tags.before_value, tags.after_value].repeat(4))
                }
                ArgumentStyle::Quoted(quote) => ("{", vec![quote]),
                ArgumentStyle::Keywords => ("(", vec!["(", ")", "s=", "s=", "'"]),
            };
            words.extend(own);
            let format = format(Some(reasoning), calls);
            for _ in 0..200 {
                let opening = [heading.clone() + start, heading.clone(), String::new()];
                let text = opening[random.usize(..3)].clone() + &random_text(&mut random, &words, 20);
                let parts = parse(&format, [&text]);
                let one_in = random.u8(1..30);
                let pieces = text.split_inclusive(|_| random.u8(..one_in) == 0);
                assert_eq!(parse(&format, pieces), parts, "{text:?}");
                assert_eq!(
                    format!("{parts:?}").matches('🦀').count(),
                    text.matches('🦀').count(),
                    "{text:?}"
                );
                found += parts.iter().filter(|part| matches!(part, Part::Call { .. })).count();
            }
        }
        assert!(found > 20, "{calls:?}");
    }
}

#[test]
fn long_runs_of_near_markers_take_linear_time() {
    let start = std::time::Instant::now();
    for opening in ["", "<think>", "<function=f><parameter=s>", "<function=f><parameter=unknown>["] {
        for run in [" ", "<", "\n", "<function=", "</parameter>"] {
            let pieces = [opening].into_iter().chain(std::iter::repeat_n(run, 100_000));
            let parts =
                parse(&format(Some(ReasoningFormat::THINK), CallFormat::QWEN_XML), pieces.chain(["end"]));
            assert!(format!("{parts:?}").contains("end"));
        }
    }
    assert!(start.elapsed().as_secs() < 120);
}
