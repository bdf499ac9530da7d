//! Answers with reasoning and tool calls. Two bytes choose a format, and the rest must parse alike however it is cut.

use kvern_text::{AnswerFormat, ArgumentStyle, CallFormat, Part, ReasoningFormat, Start, Tool};
use serde_json::json;

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, answer)) = input.split_first_chunk() else { return false };
    let (format, answer) = (format(choice), String::from_utf8_lossy(answer));
    let whole = parse(&format, [&*answer]);
    assert_eq!(whole, parse(&format, answer.split_inclusive(|_| true)));
    whole.iter().any(|part| matches!(part, Part::Call { .. }))
}

/// The formats of reasoning, and none.
const REASONINGS: usize = ReasoningFormat::ALL.len() + 1;

fn format(choice: [u8; 2]) -> AnswerFormat {
    let [calls, rest] = choice.map(usize::from);
    let parameters = json!({
        "properties": { "text": { "type": "string" }, "list": { "$ref": "#/$defs/list" } },
        "$defs": { "list": { "anyOf": [{ "type": "array" }, { "type": "null" }] } },
    });
    AnswerFormat {
        reasoning: ReasoningFormat::ALL.get(rest % REASONINGS).copied(),
        calls: vec![CallFormat::ALL[calls % CallFormat::ALL.len()]],
        tools: vec![Tool { name: "look".into(), parameters, ..Tool::default() }],
        start: [Start::Fresh, Start::Reasoning, Start::AfterReasoning, Start::Content][rest / REASONINGS % 4],
    }
}

/// The parts, with those of one kind in a row joined.
fn parse<'a>(format: &AnswerFormat, pieces: impl IntoIterator<Item = &'a str>) -> Vec<Part> {
    let mut parser = format.parser();
    let mut parts: Vec<Part> = pieces.into_iter().flat_map(|piece| parser.push(piece)).collect();
    parts.extend(parser.finish());
    parts.dedup_by(|next, last| match (last, next) {
        (Part::Text(text), Part::Text(more))
        | (Part::Reasoning(text), Part::Reasoning(more))
        | (Part::Arguments(text), Part::Arguments(more)) => {
            text.push_str(more);
            true
        }
        _ => false,
    });
    parts
}

/// Each format of calls, after each format of reasoning and after none.
pub fn seeds() -> Vec<Vec<u8>> {
    let choices = (0..CallFormat::ALL.len() as u8)
        .flat_map(|calls| (0..REASONINGS as u8).map(move |rest| [calls, rest]));
    choices.map(|choice| [&choice, sample(&format(choice)).as_bytes()].concat()).collect()
}

fn sample(format: &AnswerFormat) -> String {
    let (calls, first) =
        (format.calls[0], |spellings: &[&'static str]| spellings.first().copied().unwrap_or_default());
    let arguments = match calls.arguments {
        ArgumentStyle::Json => r#"{"text": "a\"é", "list": [1.5, {"b": null}]}"#.into(),
        ArgumentStyle::Tagged(tags) => [("text", "a\"é"), ("list", "[1.5, {\"b\": null}]")]
            .map(|(key, value)| [tags.before_key, key, tags.before_value, value, tags.after_value].concat())
            .concat(),
        ArgumentStyle::Keywords => r#"(text='a"é', list=[1.5, {"b": None}])"#.into(),
        ArgumentStyle::Quoted(quote) => format!("{{text:{quote}a\"é{quote},list:[1.5,{{b:null}}]}}"),
    };
    let call = ["look", first(calls.after_name), &arguments, first(calls.after_arguments)].concat();
    let reasoning =
        format.reasoning.map(|marks| format!("{} Hm.\n{}", marks.open, marks.close)).unwrap_or_default();
    [&reasoning, first(calls.first), &call, first(calls.next), &call, first(calls.close), " Done."].concat()
}
