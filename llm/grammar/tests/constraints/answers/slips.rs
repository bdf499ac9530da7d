//! What large models really write: markers in prose, tags in values, forgotten tags and Python's constants.

use kvern_text::{ArgumentStyle, CallFormat, ReasoningFormat};
use serde_json::{Value, json};

use super::Chat;
use crate::Fixture;
use crate::calls::{fixtures, parse, tool};

/// Checks that the grammar lets a model write `answer`, and returns the content and the arguments of its calls.
#[track_caller]
fn recite(fixture: &Fixture, chat: &Chat, answer: &str) -> (String, Vec<Value>) {
    let options = kvern_text::EncodeOptions { add_bos: false, parse_special: true };
    let tokens = fixture.model.tokenizer().encode(answer, options);
    assert!(fixture.accepts_tokens(&chat.compile(fixture).unwrap().unwrap(), &tokens), "rejected: {answer}");
    let (content, calls) = parse(fixture, &chat.format, &tokens);
    (content, calls.iter().map(|(_, arguments)| serde_json::from_str(arguments).expect(answer)).collect())
}

fn offering(call: CallFormat, value: Value) -> Chat {
    Chat::offering(call, vec![tool("f", json!({ "properties": { "v": value }, "required": ["v"] }))])
}

/// A call to `f` whose one value is written as `value`.
fn call(format: CallFormat, value: &str) -> String {
    let first = |spellings: &[&'static str]| spellings.first().copied().unwrap_or_default();
    let arguments = match format.arguments {
        ArgumentStyle::Json => format!("{{\"v\": {value}}}"),
        ArgumentStyle::Tagged(tags) => {
            let opening = if value.parse::<f64>().is_ok() { tags.before_json } else { tags.before_value };
            [tags.before_key, "v", opening, value, tags.after_value].concat()
        }
        ArgumentStyle::Quoted(_) => format!("{{v:{value}}}"),
        ArgumentStyle::Keywords => format!("(v={value})"),
    };
    let [opening, after_name, ending, close] =
        [format.first, format.after_name, format.after_arguments, format.close].map(first);
    [opening, "f", after_name, &arguments, ending, close].concat()
}

fn marked_formats() -> impl Iterator<Item = CallFormat> {
    CallFormat::ALL.into_iter().filter(|format| format.first.iter().all(|first| CallFormat::is_marked(first)))
}

#[test]
fn a_marker_in_a_sentence_is_text_and_a_call_may_follow() {
    for (fixture, format) in
        fixtures().iter().flat_map(|fixture| marked_formats().map(move |it| (fixture, it)))
    {
        let chat = offering(format, json!({ "type": "integer" }));
        let marker = format.first[0].split_inclusive(['>', ']']).next().unwrap();
        for prose in [format!("Write `{marker}` first."), format!("{marker} opens one, as does {marker}")] {
            assert_eq!(recite(fixture, &chat, &prose), (prose.clone(), Vec::new()));
            let then_call = format!("{prose}!{}", call(format, "1"));
            assert_eq!(recite(fixture, &chat, &then_call), (format!("{prose}!"), vec![json!({ "v": 1 })]));
            assert!(!fixture.accepts(&chat.compile(fixture).unwrap().unwrap(), &then_call.replace('1', "x")));
        }
    }
}

#[test]
fn a_call_may_end_open_reasoning() {
    for (fixture, format) in
        fixtures().iter().flat_map(|fixture| marked_formats().map(move |it| (fixture, it)))
    {
        let (chat, answer) =
            (offering(format, json!({ "type": "integer" })), format!("<think>Hm.{}", call(format, "1")));
        assert_eq!(recite(fixture, &chat, &answer), (String::new(), vec![json!({ "v": 1 })]));
    }
}

#[test]
fn a_value_may_hold_its_closing_tag() {
    let fixture = Fixture::new();
    for schema in [json!({ "type": "string" }), json!({ "type": "string", "minLength": 1 }), json!({})] {
        let chat = offering(CallFormat::QWEN_XML, schema);
        for value in [
            "t = \"</parameter>\"\nf(t)",
            "<parameter>a</parameter>\n<b>",
            "a\n  </parameter>\n</function>\nb",
        ] {
            assert_eq!(
                recite(&fixture, &chat, &call(CallFormat::QWEN_XML, value)).1,
                [json!({ "v": value })]
            );
        }
    }
    let (chat, empty) =
        (offering(CallFormat::QWEN_XML, json!({ "type": "string" })), call(CallFormat::QWEN_XML, ""));
    for answer in [empty.replace("\n\n", "\n"), empty] {
        assert_eq!(recite(&fixture, &chat, &answer).1, [json!({ "v": "" })]);
    }
}

#[test]
fn a_call_whose_outer_tags_close_is_read() {
    let optional = json!({ "anyOf": [{ "type": "string", "maxLength": 99 }, { "type": "null" }] });
    for fixture in fixtures() {
        for (format, forgotten) in
            [(CallFormat::QWEN_XML, "</parameter>\n"), (CallFormat::GLM, "</arg_value>\n")]
        {
            let answer = call(format, "hi").replace(forgotten, "");
            for schema in [json!({ "type": "string" }), optional.clone()] {
                assert_eq!(recite(&fixture, &offering(format, schema), &answer).1, [json!({ "v": "hi" })]);
            }
            let needs_more = json!({ "properties": { "v": { "type": "string" } }, "required": ["v", "w"] });
            let constraint = Chat::offering(format, vec![tool("f", needs_more)]).compile(&fixture);
            assert!(!fixture.accepts(&constraint.unwrap().unwrap(), &answer));
        }
    }
}

#[test]
fn constants_may_be_written_as_python_prints_them() {
    let [fixture, ..] = fixtures();
    for format in [CallFormat::QWEN_XML, CallFormat::GLM, CallFormat::GEMMA, CallFormat::LFM] {
        for (kind, written, value) in [
            ("boolean", "True", json!(true)),
            ("boolean", "False", json!(false)),
            ("null", "None", json!(null)),
        ] {
            for schema in
                [json!({ "type": kind }), json!({ "type": ["integer", kind] }), json!({ "const": value })]
            {
                let chat = offering(format, schema);
                for written in [written, &value.to_string()] {
                    assert_eq!(recite(&fixture, &chat, &call(format, written)).1, [json!({ "v": value })]);
                }
            }
        }
    }
}

#[test]
fn lists_and_objects_may_be_written_as_python_prints_them() {
    let long = "a".repeat(99);
    let strings = json!({ "type": "array", "items": { "type": "string" } });
    let stop = json!({ "properties": { "at": { "enum": ["x", "y"] }, "late": { "type": "boolean" } }, "required": ["at"] });
    let zips = json!({ "type": "array", "items": { "type": "string", "pattern": r"^\d{2}$" } });
    for (fixture, format) in fixtures().iter().zip([CallFormat::SEED, CallFormat::GLM, CallFormat::QWEN_XML])
    {
        for (schema, written, value) in [
            (&strings, r#"['a', "it's", '"\'\n']"#, json!(["a", "it's", "\"'\n"])),
            (&strings, &format!("['{long}', 'b']"), json!([long, "b"])),
            (&stop, "{'late': True, 'at': 'y'}", json!({ "late": true, "at": "y" })),
            (&zips, "['12']", json!(["12"])),
            (&json!({ "type": "object" }), "{'k': [None, {'b': 1.5}]}", json!({ "k": [null, { "b": 1.5 }] })),
        ] {
            let chat = offering(format, schema.clone());
            for written in [written, &value.to_string()] {
                assert_eq!(recite(fixture, &chat, &call(format, written)).1, [json!({ "v": value })]);
            }
        }
        for (schema, wrong) in
            [(&zips, "['1']"), (&stop, "{'at': 'z'}"), (&stop, r#"{'at': 'x', "at": "x"}"#)]
        {
            let constraint = offering(format, schema.clone()).compile(fixture).unwrap().unwrap();
            assert!(!fixture.accepts(&constraint, &call(format, wrong)), "{wrong}");
        }
    }
    let json_only = offering(CallFormat::HERMES, strings).compile(&Fixture::new()).unwrap().unwrap();
    assert!(!Fixture::new().accepts(&json_only, &call(CallFormat::HERMES, "['a']")));
}

#[test]
fn glm_writes_its_tags_with_or_without_line_ends() {
    for fixture in fixtures() {
        let (chat, answer) =
            (offering(CallFormat::GLM, json!({ "type": "integer" })), call(CallFormat::GLM, "1"));
        for answer in [format!("{answer}\n{answer}"), answer.repeat(2).replace('\n', "")] {
            assert_eq!(recite(&fixture, &chat, &answer).1, vec![json!({ "v": 1 }); 2]);
        }
    }
}

#[test]
fn a_tool_may_start_like_another_recipient_and_is_named_twice() {
    let next = ReasoningFormat::MUSE.close;
    let to = |name: &str, again: &str| {
        let invoke = format!("<atem:invoke name=\"{again}\">\n</atem:invoke>");
        format!(" to={name}<|message|><atem:function_calls>\n{invoke}\n</atem:function_calls>")
    };
    let mut chat =
        Chat::offering(CallFormat::MUSE, ["search", "use.it"].map(|name| tool(name, Value::Null)).into());
    chat.format.reasoning = Some(ReasoningFormat::MUSE);
    for fixture in fixtures() {
        let calls = [to("search", "search"), to("use.it", "use.it")].join(next);
        let answer = format!(" to=self<|message|>Hm.{next} to=user<|message|>So.{next}{calls}");
        assert_eq!(recite(&fixture, &chat, &answer), ("So.".into(), vec![json!({}); 2]));
        assert!(!fixture.accepts(&chat.compile(&fixture).unwrap().unwrap(), &to("search", "use.it")));
    }
}
