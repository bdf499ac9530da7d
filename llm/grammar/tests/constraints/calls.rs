//! Calls in every format, read back by the parser.

use kvern_grammar::Constraint;
use kvern_text::{
    AnswerFormat, ArgumentStyle, CallFormat, ChatOptions, ChatTemplate, DecodeOptions, Detokenizer, Message,
    Part, ReasoningFormat, Role, Tool, ToolCall, ToolChoice,
};
use serde_json::{Value, json};

use crate::{CONTROL, Fixture, USER_DEFINED};

/// What is in brackets among the formats' markers and the turns of their templates.
pub const MARKERS: &[&str] = &[
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<seed:tool_call>",
    "</seed:tool_call>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "</parameter>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁sep｜>",
    "<｜tool▁call▁end｜>",
    "<｜tool▁calls▁end｜>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[THINK]",
    "[/THINK]",
    "<|tool_call>",
    "<tool_call|>",
    "<|\"|>",
    "<|channel>",
    "<channel|>",
    "<|channel|>",
    "<|message|>",
    "<|constrain|>",
    "<|start|>",
    "<|end|>",
    "<|call|>",
    "<|return|>",
    "<|python_tag|>",
    "<|eom|>",
    "<minimax:tool_call>",
    "</minimax:tool_call>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    "<|tool_calls_section_end|>",
    "<|tool_call_start|>",
    "<|tool_call|>",
    "<function_calls>",
    "</function_calls>",
];

/// The markers as control tokens, as user-defined ones and as plain text.
pub fn fixtures() -> [Fixture; 3] {
    [Fixture::with(MARKERS, CONTROL), Fixture::with(MARKERS, USER_DEFINED), Fixture::new()]
}

pub fn tool(name: &str, parameters: Value) -> Tool {
    Tool { name: name.into(), parameters, ..Tool::default() }
}

pub fn constraint(fixture: &Fixture, format: &AnswerFormat, options: &ChatOptions) -> Constraint {
    fixture.compiler().for_answer(format, options, None).unwrap().unwrap()
}

/// A random model never spells out a marker, so where that alone can end a string, strings have a limit.
fn tools(strict: bool, has_free_strings: bool) -> Vec<Tool> {
    let text =
        if has_free_strings { json!({"type": "string"}) } else { json!({"type": "string", "maxLength": 6}) };
    let trip = json!({
        "type": "object",
        "properties": {
            "note": text,
            "zip": {"type": "string", "pattern": r"^\d{5}$"},
            "days": {"type": "integer", "minimum": 1, "maximum": 30},
            "paid": {"type": ["boolean", "null"]},
            "unit": {"anyOf": [{"enum": ["km", "km/h", 7]}, {"type": "null"}]},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "minItems": 1, "maxItems": 2},
        },
        "required": ["zip", "days", "unit"],
        "additionalProperties": false,
        "$defs": {"stop": {
            "type": "object",
            "properties": {"at": text, "late": {"type": "boolean"}},
            "required": ["late"],
            "additionalProperties": false,
        }},
    });
    [tool("plan", trip), tool("plan_nothing", Value::Null)].map(|tool| Tool { strict, ..tool }).into()
}

fn is_valid(name: &str, arguments: &Value) -> bool {
    let has_only = |value: &Value, keys: &[&str]| {
        value.as_object().is_some_and(|object| object.keys().all(|key| keys.contains(&&**key)))
    };
    let is_stop = |stop: &Value| {
        has_only(stop, &["at", "late"])
            && stop["late"].is_boolean()
            && stop.get("at").is_none_or(Value::is_string)
    };
    let are_stops = |stops: &Vec<Value>| (1..=2).contains(&stops.len()) && stops.iter().all(is_stop);
    match name {
        "plan_nothing" => has_only(arguments, &[]),
        "plan" => {
            has_only(arguments, &["note", "zip", "days", "paid", "unit", "stops"])
                && (arguments["paid"].is_boolean() || arguments["paid"].is_null())
                && arguments.get("note").is_none_or(Value::is_string)
                && arguments["zip"].as_str().is_some_and(|zip| zip.len() == 5 && zip.parse::<u32>().is_ok())
                && arguments["days"].as_u64().is_some_and(|days| (1..=30).contains(&days))
                && arguments
                    .get("unit")
                    .is_some_and(|unit| [json!("km"), json!("km/h"), json!(7), json!(null)].contains(unit))
                && arguments.get("stops").is_none_or(|stops| stops.as_array().is_some_and(are_stops))
        }
        _ => false,
    }
}

/// The content and the calls that the parser finds.
pub fn parse(fixture: &Fixture, format: &AnswerFormat, tokens: &[u32]) -> (String, Vec<(String, String)>) {
    let decoder =
        Detokenizer::new(DecodeOptions::default()).showing(format.markers(fixture.model.tokenizer()));
    let mut parser = format.parser();
    let (mut content, mut calls) = (String::new(), Vec::<(String, String)>::new());
    for part in [parser.push(&fixture.decode(decoder, tokens)), parser.finish()].concat() {
        match part {
            Part::Text(text) => content += &text,
            Part::Reasoning(_) => {}
            Part::Call { name, .. } => calls.push((name, String::new())),
            Part::Arguments(json) => calls.last_mut().unwrap().1 += &json,
        }
    }
    (content, calls)
}

#[test]
fn a_random_model_that_must_call_writes_valid_calls() {
    let mut most_calls = 0;
    for (fixture, has_tokens) in fixtures().iter().zip([true, true, false]) {
        for (call, strict) in CallFormat::ALL.into_iter().flat_map(|call| [(call, false), (call, true)]) {
            let has_free_strings = match call.arguments {
                ArgumentStyle::Json | ArgumentStyle::Keywords => true,
                ArgumentStyle::Tagged(tags) => has_tokens && MARKERS.contains(&tags.after_value.trim()),
                ArgumentStyle::Quoted(_) => has_tokens,
            };
            let tools = tools(strict, has_free_strings);
            let reasoning = match call {
                CallFormat::HARMONY => ReasoningFormat::HARMONY,
                CallFormat::MUSE => ReasoningFormat::MUSE,
                _ => ReasoningFormat::THINK,
            };
            let reasoning = Some(reasoning).filter(|_| has_tokens);
            let format = AnswerFormat {
                reasoning,
                calls: vec![call],
                tools: tools.clone(),
                ..AnswerFormat::default()
            };
            for (tool_choice, parallel_calls) in [
                (ToolChoice::Required, true),
                (ToolChoice::Required, false),
                (ToolChoice::Named("plan".into()), true),
            ] {
                let is_named = tool_choice != ToolChoice::Required;
                let options = ChatOptions {
                    tools: tools.clone(),
                    tool_choice,
                    parallel_calls,
                    ..ChatOptions::default()
                };
                let constraint = constraint(fixture, &format, &options);
                for seed in 0..3 {
                    let tokens = fixture.random_tokens(&constraint, seed);
                    let (content, calls) = parse(fixture, &format, &tokens);
                    let text = fixture.text(&tokens);
                    assert!(content.is_empty() && !calls.is_empty(), "{content:?} in {text}");
                    assert!(calls.len() == 1 || (parallel_calls && !is_named), "{text}");
                    most_calls = most_calls.max(calls.len());
                    for (name, arguments) in calls {
                        let arguments = serde_json::from_str(&arguments).expect(&text);
                        assert!(
                            is_valid(&name, &arguments) && (name == "plan" || !is_named),
                            "{arguments} in {text}"
                        );
                    }
                }
            }
        }
    }
    assert!(most_calls > 1);
}

#[test]
#[ignore = "needs KVERN_TEST_DATA"]
fn each_templates_own_call_is_accepted() {
    let folder =
        std::path::Path::new(&std::env::var_os("KVERN_TEST_DATA").expect("KVERN_TEST_DATA is not set"))
            .join("templates");
    let arguments = json!({"zip": "90210", "note": "a \"b\"\n<c>", "stops": [{"late": true, "at": "Tromsø"}], "unit": null, "paid": true, "days": 2});
    let mut calling = Message::new(Role::Assistant, "");
    calling.calls =
        vec![ToolCall { id: "call00001".into(), name: "plan".into(), arguments: arguments.to_string() }];
    let mut result = Message::new(Role::Tool, "Done");
    result.call_id = Some("call00001".into());
    let conversation = [Message::user("Go"), calling, result];

    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "jinja")).collect();
    assert!(paths.len() >= 13);
    for (path, fixture) in paths.iter().flat_map(|path| fixtures().map(|fixture| (path, fixture))) {
        let template = ChatTemplate::new(&std::fs::read_to_string(path).unwrap()).unwrap();
        for tool_choice in [ToolChoice::Auto, ToolChoice::Required] {
            let options = ChatOptions { tools: tools(false, true), tool_choice, ..ChatOptions::default() };
            let prompt =
                |turns| template.prompt(fixture.model.tokenizer(), &conversation[..turns], &options).unwrap();
            let format = AnswerFormat { start: Default::default(), ..prompt(1).format };
            let (call, text) = (format.calls[0], fixture.text(&prompt(3).tokens));

            // The call runs from the last opening before its arguments to the first ending after them.
            let inside = text.rfind("Tromsø").unwrap();
            let start = call
                .first
                .iter()
                .filter_map(|first| text[..inside].rfind(first).map(|at| (at + first.len(), first.len())));
            let start = start.max().map(|(end, len)| end - len).unwrap();
            let ends = (inside..=text.len().min(inside + 300)).filter(|&end| text.is_char_boundary(end));
            let last = [call.close, call.after_arguments].concat().first().copied().unwrap_or("}");
            let mut written = ends.map(|end| &text[start..end]).filter(|written| written.ends_with(last));
            let constraint = constraint(&fixture, &format, &options);
            assert!(
                written.any(|written| fixture.accepts(&constraint, written)),
                "{path:?}: {}",
                &text[start..]
            );
        }
    }
}
