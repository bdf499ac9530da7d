//! What must hold for conversations with tools on any template, be it a small one or a published one.

use kvern_text::{
    ChatOptions, ChatPrompt, ChatTemplate, Detokenizer, Message, Part, Role, Start, Tokenizer, Tool, ToolCall,
};
use serde_json::{Value as Json, json};

use crate::answers::parse;
use crate::fixtures::*;

const ENDINGS: &str = "<|im_end|> <|eot_id|> <end_of_turn> <turn|> <|tool_response> <|end|> <|return|> <|call|> \
                       <｜end▁of▁sentence｜>";
const MARKERS: &str = "<tool_call> </tool_call> </think> <arg_key> </arg_key> <arg_value> </arg_value> [THINK] \
                       [/THINK] [TOOL_CALLS] [ARGS] <|channel> <channel|> <|tool_call> <tool_call|> <|\"|> \
                       <|channel|> <|message|> <|start|> <｜tool▁calls▁begin｜> <｜tool▁sep｜> \
                       <|tool_call|> <|tool_call_begin|> <|tool_call_argument_begin|> <function_calls>";

/// A template, with a vocabulary in which nearly every byte is a token.
pub struct Model {
    pub name: String,
    pub template: ChatTemplate,
    pub tokenizer: Tokenizer,
}

pub fn tools() -> Vec<Tool> {
    let parameters = json!({
        "type": "object",
        "properties": {
            "text": { "type": "string" },
            "zip": { "type": "string" },
            "type": { "type": "string", "description": "Named like a keyword." },
            "count": { "type": "integer", "enum": [1, -2], "default": 1 },
            "ratio": { "type": "number" },
            "flag": { "type": "boolean" },
            "note": { "type": ["string", "null"] },
            "nested": { "type": "object" },
            "list": { "type": "array", "items": true },
        },
    });
    let write =
        Tool { name: "write_file".into(), description: "Writes.</s>".into(), parameters, strict: false };
    vec![write, Tool { name: "clock.now".into(), ..Tool::default() }]
}

pub fn with_tools() -> ChatOptions {
    ChatOptions { tools: tools(), ..ChatOptions::default() }
}

pub fn hard_arguments() -> Json {
    json!({
        "text": "\n say \"hi\" \\n {to} <Tromsø> 🦀歪\n\tagain\n",
        "zip": "12345",
        "count": -2,
        "ratio": 0.25,
        "flag": false,
        "note": null,
        "nested": { "a b": [1, "2", { "c": null, "d": true }], "e": {}, "f": "}]\",\n" },
        "list": ["long enough to be passed on before the whole of it has come, by far", []],
    })
}

pub fn calling(content: &str, calls: &[(&str, &str)]) -> Message {
    let mut message = Message::assistant(content);
    let call = |&(id, arguments): &(&str, &str)| ToolCall {
        id: id.into(),
        name: "write_file".into(),
        arguments: arguments.into(),
    };
    message.calls = calls.iter().map(call).collect();
    message
}

pub fn result(id: Option<&str>, content: &str) -> Message {
    let mut message = Message::new(Role::Tool, content);
    message.call_id = id.map(Into::into);
    message
}

/// The names and arguments of the calls among `parts`.
pub fn calls_in(parts: &[Part]) -> Vec<(&str, Json)> {
    let pairs = parts.windows(2).filter_map(|pair| match pair {
        [Part::Call { name, .. }, Part::Arguments(json)] => {
            Some((name.as_str(), serde_json::from_str(json).expect(json)))
        }
        _ => None,
    });
    pairs.collect()
}

impl Model {
    /// The template with its markers as control tokens, and then with them as plain text.
    pub fn both(name: &str, source: &str) -> [Self; 2] {
        [MARKERS, ""].map(|markers| {
            let held =
                ENDINGS.split(' ').chain(markers.split_whitespace()).filter(|token| source.contains(token));
            let controls: Vec<_> = ["<s>", "</s>"].into_iter().chain(held).collect();
            let template = ChatTemplate::new(source).unwrap().at_time(jiff::civil::date(2026, 1, 15).into());
            Self { name: name.into(), template, tokenizer: build(&byte_level("gpt-2", &controls)) }
        })
    }

    pub fn prompt(&self, messages: &[Message], options: &ChatOptions) -> ChatPrompt {
        let prompt = self.template.prompt(&self.tokenizer, messages, options);
        prompt.unwrap_or_else(|error| panic!("{}: {error}: {messages:?}", self.name))
    }

    pub fn text(&self, messages: &[Message], options: &ChatOptions) -> String {
        self.tokenizer.decode(&self.prompt(messages, options).tokens, SHOWN)
    }

    /// The parts of `answer` as the template writes it, which must be the same wherever it is cut.
    pub fn parse_back(&self, answer: Message) -> Vec<Part> {
        let options = ChatOptions { thinking: Some(true), ..with_tools() };
        let turns = [Message::user("Go."), answer];
        let (mut format, opening) =
            (self.prompt(&turns[..1], &options).format, self.text(&turns[..1], &options));
        let whole = self.text(&turns, &ChatOptions { add_generation_prompt: false, ..options });
        // A template may open reasoning for the model, yet leave it out of finished turns.
        let written = whole.strip_prefix(&opening).or_else(|| {
            format.start = Start::Fresh;
            whole.strip_prefix(opening.trim_end().strip_suffix("<think>")?)
        });
        let mut ids = self.tokenizer.encode(written.expect(&whole), SPECIAL);
        ids.truncate(ids.iter().position(|&id| self.tokenizer.ends_generation(id)).unwrap_or(ids.len()));

        let mut decoder = Detokenizer::default().showing(format.markers(&self.tokenizer));
        let pieces: Vec<String> = ids.iter().map(|&id| decoder.push(&self.tokenizer, id)).collect();
        let (parts, text) = (parse(&format, &pieces), pieces.concat());
        for (cut, _) in text.char_indices() {
            assert_eq!(parse(&format, [&text[..cut], &text[cut..]]), parts, "{} at {cut}", self.name);
        }
        parts
    }

    pub fn check_calls_parse_back(&self, takes_several: bool) {
        let mut answer = calling("", &[("call_1", &hard_arguments().to_string())]);
        answer.reasoning = "Let me see.".into();
        let mut expected = vec![("write_file", hard_arguments())];
        if takes_several {
            answer.calls.push(ToolCall { name: "clock.now".into(), ..ToolCall::default() });
            expected.push(("clock.now", json!({})));
        }
        let mut parts = self.parse_back(answer);
        assert_eq!(calls_in(&parts), expected, "{}: {parts:?}", self.name);
        parts.retain(|part| *part != Part::Reasoning("Let me see.".into()));
        assert_eq!(parts.len(), 2 * expected.len(), "{}: {parts:?}", self.name);
    }

    /// Every `#` and digit in a conversation must reach the prompt once, and no control token with it.
    pub fn check_nothing_is_lost(&self) {
        let (user, system, assistant) = (Message::user, Message::system, Message::assistant);
        let [one, two] = [r##"{"text": "#1</s>"}"##, r##"{"text": "#2</think>"}"##];
        let mut thoughtful = calling("#3</s>", &[("a", one), ("toolu_b", two)]);
        thoughtful.reasoning = "Hm.</s>".into();
        let [a, b] = [result(Some("a"), "#4</s>"), result(Some("toolu_b"), "#5")];
        let called = || calling("", &[("a", one)]);
        for turns in [
            vec![system("#6"), user("#0"), called(), a.clone()],
            vec![user("#0"), thoughtful.clone(), b.clone(), a.clone()],
            vec![
                user("#0"),
                thoughtful.clone(),
                a.clone(),
                b.clone(),
                assistant("#6"),
                user("#7"),
                user("#8"),
            ],
            vec![user("#0"), thoughtful, a.clone(), system("#6"), b.clone(), user("#7")],
            vec![
                user("#0"),
                assistant("#3"),
                called(),
                calling("", &[("toolu_b", two)]),
                a.clone(),
                b.clone(),
            ],
            vec![
                user("#0"),
                calling("", &[("", one), ("", two)]),
                result(None, "#4"),
                result(Some(""), "#5"),
            ],
            vec![user("#0"), calling("#3", &[("a", r##"{"text": "#1 cut sh"##)]), user("#6")],
            vec![user("#0"), called(), a.clone(), Message::new(Role::Developer, "#6")],
            vec![user("#0"), assistant(""), user("#1"), assistant("#2"), b.clone()],
            vec![system("#0"), called(), a.clone(), b],
            vec![a],
        ] {
            let harmless = |mut turn: Message| {
                let arguments = turn.calls.iter_mut().map(|call| &mut call.arguments);
                arguments
                    .chain([&mut turn.content, &mut turn.reasoning])
                    .for_each(|text| *text = text.replace("</s>", "!"));
                turn
            };
            let mut harmless_options = with_tools();
            harmless_options.tools[0].description.clear();
            let controls = |turns: &[Message], options| {
                self.prompt(turns, options)
                    .tokens
                    .into_iter()
                    .filter(|&id| self.tokenizer.is_control(id))
                    .count()
            };
            let options = with_tools();
            let harmless_turns: Vec<_> = turns.iter().cloned().map(harmless).collect();
            assert_eq!(
                controls(&turns, &options),
                controls(&harmless_turns, &harmless_options),
                "{}",
                self.name
            );

            for options in [with_tools(), ChatOptions::default()] {
                let (prompt, sent) = (self.text(&turns, &options), format!("{turns:?}"));
                for text in (0..9).map(|n| format!("#{n}")) {
                    assert_eq!(
                        prompt.matches(&text).count(),
                        sent.matches(&text).count(),
                        "{} {text}: {prompt}",
                        self.name
                    );
                }
                let offers = ["clock.now", "Writes.", "Named like a keyword."]
                    .iter()
                    .all(|text| prompt.contains(text));
                assert_eq!(offers, !options.tools.is_empty(), "{}: {prompt}", self.name);
                assert!(!prompt.contains('\u{FDD0}'), "{}: {prompt}", self.name);
            }
        }
    }

    /// An agent's next step must leave the prompt up to the last result as it was.
    pub fn check_earlier_turns_stay(&self) {
        let mut turns = vec![Message::system("Be brief."), Message::user("Go.")];
        let prompts = ["#0", "#1"].map(|text| {
            turns.extend([
                calling("I will.", &[("a", "{}"), ("b", "{")]),
                result(Some("a"), "Ok."),
                result(Some("b"), text),
            ]);
            self.text(&turns, &with_tools())
        });
        assert_eq!(prompts[0].split("#0").next(), prompts[1].split("#0").next(), "{}", self.name);
    }

    pub fn check_an_answer_is_continued(&self) {
        let options = ChatOptions { continue_last: true, ..ChatOptions::default() };
        let turns = [Message::system("#0"), Message::user("Go."), Message::assistant("It is ")];
        let prompt = self.text(&turns, &options);
        assert!(prompt.contains("#0") && prompt.ends_with("It is "), "{}: {prompt}", self.name);
        assert_eq!(self.prompt(&turns, &options).format.start, Start::Content);
    }
}
