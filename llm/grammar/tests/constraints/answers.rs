//! Reasoning, text and calls in one answer, and what a tool's schema allows.

mod slips;

use std::sync::Mutex;

use kvern_base::log;
use kvern_grammar::{CallChecker, Constraint, Error, Grammar};
use kvern_text::{AnswerFormat, CallFormat, ChatOptions, ReasoningFormat, Start, Tool, ToolChoice};
use serde_json::{Map, Value, json};

use crate::calls::{fixtures, tool};
use crate::schemas::chain;
use crate::{Fixture, gbnf, refusal};

const CALL: &str = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"n\": 1}}\n</tool_call>";

/// A request, by default to a model that may reason, and that may call `add`.
struct Chat {
    format: AnswerFormat,
    options: ChatOptions,
    content: Option<Grammar>,
}

impl Chat {
    fn new(call: CallFormat) -> Self {
        Self::offering(
            call,
            vec![tool("add", json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]}))],
        )
    }

    fn offering(call: CallFormat, tools: Vec<Tool>) -> Self {
        let reasoning =
            Some(if call == CallFormat::HARMONY { ReasoningFormat::HARMONY } else { ReasoningFormat::THINK });
        let format = AnswerFormat { reasoning, calls: vec![call], tools: tools.clone(), start: Start::Fresh };
        Self { format, options: ChatOptions { tools, ..ChatOptions::default() }, content: None }
    }

    fn compile(&self, fixture: &Fixture) -> Result<Option<Constraint>, Error> {
        fixture.compiler().for_answer(&self.format, &self.options, self.content.as_ref())
    }

    #[track_caller]
    fn check(&self, accepted: &[&str], rejected: &[&str]) {
        for fixture in fixtures() {
            fixture.check(&self.compile(&fixture).unwrap().unwrap(), accepted, rejected);
        }
    }
}

#[test]
fn text_is_free_until_a_call_opens() {
    let mut chat = Chat::new(CallFormat::HERMES);
    let (led_up_to, twice) = (format!("<think>a</think>\n\nWait 🦀\n{CALL}\n"), format!("{CALL}\n{CALL}"));
    let wrong = [("add", "sub"), ("1", "\"1\""), ("\"n\": 1", ""), ("</tool_call>", "")]
        .map(|(old, new)| CALL.replace(old, new));
    let accepted = ["", "a <tool {\"name\"", "<think>cut short", CALL, &led_up_to, &twice];
    chat.check(&accepted, &wrong.each_ref().map(|text| &**text));
    let fixture = Fixture::new();
    assert!(
        fixture
            .accepts(&chat.compile(&fixture).unwrap().unwrap(), "\n<think>Use <tool_call> or not</think>No.")
    );

    chat.options.parallel_calls = false;
    chat.check(&[CALL], &[&twice]);
    chat.options.tool_choice = ToolChoice::Required;
    chat.check(&[CALL, &format!("<think>a</think>\n\n{CALL}")], &["", "No.", "<think>cut short", &led_up_to]);
    chat.format.start = Start::Content;
    chat.check(&[&format!(" so far.\n{CALL}")], &[" so far."]);
    chat.options.tool_choice = ToolChoice::None;
    assert!(chat.compile(&fixture).unwrap().is_none());
}

#[test]
fn content_follows_free_reasoning() {
    let mut chat = Chat { content: Some(gbnf("root ::= [0-9]+")), ..Chat::new(CallFormat::HERMES) };
    chat.check(
        &["12", "<think>x</think>\n\n12", CALL],
        &["", " 12", "x", "<think>12", "<think></think>x", &format!("12{CALL}")],
    );
    chat.options.tool_choice = ToolChoice::None;
    chat.format.start = Start::Reasoning;
    chat.check(&["x</think>12"], &["12", &format!("</think>{CALL}")]);
    chat.format.start = Start::AfterReasoning;
    chat.check(&["12"], &["<think></think>12"]);
}

#[test]
fn a_call_without_a_marker_is_told_from_json_content() {
    let mut chat = Chat::new(CallFormat::LLAMA);
    let (call, wrong) =
        (r#"{"name": "add", "parameters": {"n": 1}}"#, r#"{"name":"add", "parameters": {"m": 1}}"#);
    let named = r#"{"name": "adder"}"#;
    let pretty = serde_json::to_string_pretty(&serde_json::from_str::<Value>(call).unwrap()).unwrap();
    chat.check(&[call, &pretty, named, &format!("As in {wrong}")], &[wrong, &pretty.replace('1', "x")]);
    let [fixture, ..] = fixtures();
    assert!(fixture.accepts(&chat.compile(&fixture).unwrap().unwrap(), &format!("<|python_tag|>{call}")));

    chat.content = Some(Grammar::JsonSchema(
        json!({"properties": {"name": {}}, "type": "object", "additionalProperties": false}),
    ));
    chat.check(&[call, named, "{}", "{\n  \"name\": \"add\"\n}"], &[wrong, "Hello"]);
}

#[test]
fn a_model_may_fall_back_on_its_own_format_unless_it_must_call() {
    let mut chat = Chat::new(CallFormat::HERMES);
    chat.format.calls.push(CallFormat::MISTRAL);
    let own = r#"[TOOL_CALLS]add[ARGS]{"n":1}"#;
    chat.check(&[CALL, own], &[&own.replace('1', "null")]);
    chat.options.tool_choice = ToolChoice::Required;
    chat.check(&[CALL], &[own]);
}

#[test]
fn an_answer_may_be_a_row_of_messages() {
    let mut chat = Chat::new(CallFormat::HARMONY);
    let [thought, remark] =
        ["analysis", "commentary"].map(|on| format!("<|channel|>{on}<|message|>Hm<|end|><|start|>assistant"));
    let call = "<|channel|>commentary to=functions.add <|constrain|>json<|message|>{\"n\":1}";
    let [text, json] = ["Hi", "{}"].map(|text| format!("{thought}<|channel|>final<|message|>{text}"));
    chat.check(&[&text, &format!("{thought}{remark}{call}")], &["Hi", &call.replace('1', "true")]);
    chat.content = Some(Grammar::JsonObject);
    chat.check(&[&json, &format!("{thought}{call}")], &[&text]);
}

#[test]
fn impossible_requests_are_refused() {
    let fixture = Fixture::new();
    let mut chat = Chat::new(CallFormat::HERMES);
    chat.options.tool_choice = ToolChoice::Named("sub".into());
    assert!(refusal(chat.compile(&fixture)).contains("\"sub\""));
    chat.options = ChatOptions { tool_choice: ToolChoice::Required, ..ChatOptions::default() };
    assert!(refusal(chat.compile(&fixture)).contains("no tools"));

    chat = Chat {
        content: Some(Grammar::JsonSchema(json!({"type": "wizard"}))),
        ..Chat::new(CallFormat::HERMES)
    };
    assert!(refusal(chat.compile(&fixture)).contains("wizard"));
    chat.format.start = Start::Content;
    assert!(refusal(chat.compile(&fixture)).contains("already begun"));
}

/// Checks the JSON arguments of a call to the first of `tools`.
#[track_caller]
fn check_arguments(tools: Vec<Tool>, accepted: &[&str], rejected: &[&str]) {
    let (fixture, name) = (Fixture::new(), tools[0].name.clone());
    let constraint = Chat::offering(CallFormat::MISTRAL, tools).compile(&fixture).unwrap().unwrap();
    for arguments in [accepted, rejected].concat() {
        let is_accepted = fixture.accepts(&constraint, &format!("[TOOL_CALLS]{name}[ARGS]{arguments}"));
        assert_eq!(is_accepted, accepted.contains(&arguments), "{arguments}");
    }
}

#[test]
fn properties_come_in_any_order_unless_the_tool_is_strict() {
    let pair = json!({"properties": {"a": {"type": "null"}, "b": {"$ref": "#"}}, "required": ["a"], "type": "object"});
    let (ordered, reversed) =
        (r#"{"a":null,"b":{"a":null}}"#, r#"{"b": {"b": {"a": null}, "a": null}, "a": null}"#);
    let rejected = [r#"{"a":null,"a":null}"#, r#"{"a":null,"c":1}"#, r#"{"b":{"a":null}}"#, r#"{"a":null,}"#];
    check_arguments(vec![tool("f", pair.clone())], &[ordered, reversed], &rejected);
    check_arguments(vec![Tool { strict: true, ..tool("f", pair) }], &[ordered], &[reversed]);

    let open = json!({"properties": {"a": {"type": "null"}, "m": {"type": "object"}}, "additionalProperties": {"type": "integer"}});
    check_arguments(
        vec![tool("f", open)],
        &[r#"{"x":1,"m":{"y":[{},"z"]},"a":null}"#],
        &[r#"{"a":1}"#, r#"{"x":null}"#],
    );
    let single = json!({"properties": {"a": {"type": "array", "maxItems": 1}}});
    check_arguments(vec![tool("f", single)], &[r#"{"a":[1]}"#, r#"{"a":[]}"#], &[r#"{"a":[1,2]}"#]);
    let wide: Map<_, _> = (0..100).map(|key| (key.to_string(), json!({}))).collect();
    let wide = json!({"properties": wide, "required": ["99"]});
    check_arguments(vec![tool("f", wide)], &[r#"{"98":1,"99":1,"0":1}"#], &[r#"{"98":1}"#]);
}

#[test]
fn a_keyword_that_cannot_be_enforced_is_logged_or_for_a_strict_tool_validated() {
    static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    log::set_callback(|_, message| WARNINGS.lock().unwrap().push(message.into()));
    let odd = tool(
        "odd",
        json!({"properties": {
            "id": {"type": "string", "pattern": "^(?!x).*$", "format": "colour", "maxLength": 2},
            "map": {"type": "object", "propertyNames": {"minLength": 5}, "additionalProperties": {"type": "null"}},
        }}),
    );
    check_arguments(
        vec![odd.clone()],
        &[r#"{"map":{"a":null},"id":"x"}"#],
        &[r#"{"id":"xyz"}"#, r#"{"map":{"a":1}}"#],
    );
    let expected = "calls to the tool \"odd\" are not held to its format, pattern, propertyNames";
    assert!(WARNINGS.lock().unwrap().iter().any(|warning| warning == expected));

    let mut unresolved = Tool { strict: true, ..odd.clone() };
    unresolved.parameters["properties"]["id"] = json!({"$ref": "https://example.org/id"});
    for call in CallFormat::ALL {
        assert!(
            Chat::offering(call, vec![Tool { strict: true, ..odd.clone() }]).compile(&Fixture::new()).is_ok()
        );
        let reason = refusal(Chat::offering(call, vec![unresolved.clone()]).compile(&Fixture::new()));
        assert!(reason.contains("strict tool \"odd\"") && reason.contains("example.org"), "{reason}");
    }
    let checker = CallChecker::new(&[odd]);
    assert!(checker.check("odd", r#"{"id":"y","map":{"abcde":null}}"#).is_ok());
    assert!(refusal(checker.check("odd", r#"{"map":{"a":null}}"#)).contains("propertyNames"));
}

#[test]
fn no_schema_gets_a_tool_refused_unless_it_is_strict() {
    let deep = (0..200).fold(json!({}), |items, _| json!({"items": items}));
    let malformed = json!({"properties": {"a": {"type": 7}, "b": {"enum": []}, "c": 1, "d": {"$ref": "#/no"}}, "required": 3});
    let huge = chain(3000, |next| json!({"properties": {"a": next}}));
    for schema in [deep, malformed, huge, json!("object"), json!({"anyOf": [{"required": ["a"]}]})] {
        check_arguments(vec![tool("f", schema)], &[r#"{"a":{}}"#], &["[]", "{"]);
    }

    let stepped = json!({"properties": {"a": {"type": "integer", "multipleOf": 4294965}}});
    check_arguments(vec![tool("f", stepped)], &[r#"{"a":7}"#], &[r#"{"a":{}}"#]);

    // This is within the limits on a schema, but makes too many rules.
    let list = |key: u32| (key.to_string(), json!({"type": "array", "maxItems": 999_999 - key}));
    let wide = json!({"properties": (0..2000).map(list).collect::<Map<_, _>>()});
    check_arguments(vec![tool("f", wide)], &[r#"{"a":{}}"#], &["[]"]);
}
