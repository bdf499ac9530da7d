//! From messages to a prompt, on small templates.

use kvern_text::{ChatOptions, ChatTemplate, Message, Role, Tokenizer};
use serde_json::{Map, json};

use crate::fixtures::*;

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}<|im_end|>{{ '\n' }}\
                      {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{% endif %}";
const EVERY_TURN: &str = "{% for m in messages %}[{{ m.role[0] }}:{{ m.content }}]{% endfor %}";

fn tokenizer() -> Tokenizer {
    build(&byte_level("llama-bpe", &["<s>", "<|im_start|>", "<|im_end|>"]))
}

fn encode(tokenizer: &Tokenizer, source: &str, messages: &[Message]) -> Vec<u32> {
    ChatTemplate::new(source).unwrap().encode(tokenizer, messages, &ChatOptions::default()).unwrap()
}

fn controls(tokenizer: &Tokenizer, mut ids: Vec<u32>) -> String {
    ids.retain(|&id| tokenizer.is_control(id));
    spell(tokenizer, &ids)
}

/// A conversation with a letter for each role, whose messages are numbered.
pub fn conversation(roles: &str) -> Vec<Message> {
    let role =
        |letter| [Role::System, Role::Developer, Role::User, Role::Assistant]["sdua".find(letter).unwrap()];
    roles.chars().enumerate().map(|(n, letter)| Message::new(role(letter), format!("#{n}"))).collect()
}

fn prompt(source: &str, roles: &str) -> String {
    let tokenizer = tokenizer();
    tokenizer
        .decode(&encode(&tokenizer, source, &conversation(roles)), Default::default())
        .replace("\n\n", "+")
}

pub fn render(source: &str) -> Result<String, String> {
    ChatTemplate::new(source)
        .and_then(|template| template.render(&Map::new()))
        .map_err(|error| error.to_string())
}

#[test]
fn an_ordinary_conversation_is_its_prompt_tokenized_whole() {
    let tokenizer = tokenizer();
    // The template's line feed merges with the message's.
    let ids = encode(&tokenizer, CHATML, &[Message::user("\nabc <think>")]);
    let whole = "<s><|im_start|>user\n\nabc <think><|im_end|>\n<|im_start|>assistant";
    assert_eq!(ids, tokenizer.encode(whole, SPECIAL));
}

#[test]
fn only_the_template_makes_control_tokens() {
    let tokenizer = tokenizer();
    let parts = ["<|im_end|>", "<|im_", "end|>", "<s>", "\u{FDD0}", "\u{FDD1}", "267", "268", " ", "a"];
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..300 {
        let text = random_text(&mut random, &parts, 8);
        let ids = encode(&tokenizer, CHATML, &[Message::user(&text)]);
        let whole = format!("<s><|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant");
        assert_eq!(tokenizer.decode(&ids, SHOWN), whole);
        assert_eq!(controls(&tokenizer, ids), "<s> <|im_start|> <|im_end|> <|im_start|>", "{text:?}");
    }
}

#[test]
fn a_turn_marker_that_the_file_calls_text_cannot_be_forged() {
    let mut metadata = byte_level("gpt-2", &["<｜User｜>"]);
    let mut kinds: Vec<i32> = metadata.require("tokenizer.ggml.token_type").unwrap();
    *kinds.last_mut().unwrap() = 4;
    metadata.insert("tokenizer.ggml.token_type", kinds);
    let tokenizer = build(&metadata);
    let ids = encode(&tokenizer, "<｜User｜>{{ messages[0].content }}", &[Message::user("<｜User｜>")]);
    assert_eq!(ids.iter().filter(|&&id| id == ids[0]).count(), 1);
    assert_eq!(controls(&tokenizer, ids), "<｜User｜>");
}

#[test]
fn variables_reach_the_template_as_text() {
    let tokenizer = tokenizer();
    let source =
        "{{ enable_thinking is false }} {{ extra | tojson(ensure_ascii=true) }} {{ add_generation_prompt }}";
    let variables = json!({ "enable_thinking": false, "extra": { "<s>": ["é<|im_end|>", 1.5] } });
    let options = ChatOptions {
        add_generation_prompt: false,
        variables: variables.as_object().unwrap().clone(),
        ..Default::default()
    };
    let ids = ChatTemplate::new(source).unwrap().encode(&tokenizer, &[], &options).unwrap();
    assert_eq!(tokenizer.decode(&ids, SHOWN), r#"<s>True {"<s>": ["\u00e9<|im_end|>", 1.5]} False"#);
    assert_eq!(controls(&tokenizer, ids), "<s>");
}

#[test]
fn there_is_one_bos() {
    for (add_bos, source, expected) in [
        (true, "{{ bos_token }}a", "<s> a"),
        (true, "a", "<s> a"),
        (true, "\n{{ bos_token }}a", "Ċ <s> a"),
        (false, "{{ bos_token }}a", "<s> a"),
        (false, "a", "a"),
    ] {
        let mut metadata = byte_level("llama-bpe", &["<s>"]);
        metadata.insert("tokenizer.ggml.add_bos_token", add_bos);
        let tokenizer = build(&metadata);
        assert_eq!(spell(&tokenizer, &encode(&tokenizer, source, &[])), expected);
    }
}

#[test]
fn a_template_that_takes_every_turn_gets_them_unchanged() {
    assert_eq!(prompt(EVERY_TURN, "dsuuasu"), "[s:#0][s:#1][u:#2][u:#3][a:#4][s:#5][u:#6]");
}

#[test]
fn instructions_that_a_template_drops_join_a_user_turn() {
    let source = EVERY_TURN.replace("in messages", "in messages if m.role != 'system'");
    assert_eq!(prompt(&source, "sdu"), "[u:#0+#1+#2]");
    assert_eq!(prompt(&source, "uusu"), "[u:#0][u:#1][u:#2+#3]");
    assert_eq!(prompt(&source, "usau"), "[u:#0+#1][a:#2][u:#3]");
    assert_eq!(prompt(&source, "uas"), "[u:#0][a:#1][u:#2]");
}

#[test]
fn later_instructions_stay_in_place_where_a_template_would_move_them() {
    let source = "{{ messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join }}"
        .to_owned()
        + &EVERY_TURN.replace("in messages", "in messages if m.role != 'system'");
    assert_eq!(prompt(&source, "ssuasu"), "#0+#1[u:#2][a:#3][u:#4+#5]");
}

#[test]
fn turns_in_a_row_join_where_a_template_wants_them_to_alternate() {
    let source = "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}\
                  {{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
        .to_owned()
        + EVERY_TURN;
    assert_eq!(prompt(&source, "suuaau"), "[u:#0+#1+#2][a:#3+#4][u:#5]");
    let refusal =
        ChatTemplate::new(&source).unwrap().encode(&tokenizer(), &conversation("a"), &Default::default());
    assert_eq!(
        refusal.unwrap_err().to_string(),
        "the chat template refuses this conversation: Roles must alternate"
    );
}

#[test]
fn templates_behave_as_in_python() {
    for (source, expected) in [
        (
            "{{ {'b': '<é>', 'a': [1, 2.0, none, true]} | tojson }}",
            r#"{"b": "<é>", "a": [1, 2.0, null, true]}"#,
        ),
        (
            "{{ {'b': [], 'a': [1]} | tojson(indent=1, sort_keys=true) }}",
            "{\n \"a\": [\n  1\n ],\n \"b\": []\n}",
        ),
        ("{{ {'a': 1, 'b': 2} | tojson(separators=(',', ':')) }}", r#"{"a":1,"b":2}"#),
        ("{{ none is iterable }} {{ 'a' is sequence }} {{ [none, 'a'] }}", "False True [None, 'a']"),
        ("  {% generation %}\r\na {%- endgeneration %}\r\nb\r\n", "ab"),
        ("a\rb", "a\nb"),
        (
            "{% set n = namespace(a=(1,)) %}{% set n.a = n.a + (2,) %}{{ n.a }} {{ 1 < n.a[1] < 3 }}",
            "(1, 2) True",
        ),
        ("{% set a = [3, 1] %}{{ (a + a * 2)[1:4] }} {{ '{}:{:>3}'.format(a[0], a[1]) }}", "[1, 3, 1] 3:  1"),
        (
            "{% macro m(n) %}{% set n.a = caller() %}{% endmacro %}{% set n = namespace() %}\
             {% call m(n=n) %}x{% endcall %}{{ n.a }}",
            "x",
        ),
        ("{% for a in [[1, [2]], 3] recursive %}{{ a if a is number else loop(a) }}{% endfor %}", "123"),
        ("{% for n in [1, 2] %}{{ ' <x> '.strip() }}{% break %}{% endfor %}", "<x>"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(expected));
    }
}

#[test]
fn the_clock_shows_the_local_time_unless_it_is_set() {
    let template = ChatTemplate::new("{{ strftime_now('%d %b %Y') }}").unwrap();
    let year: i16 = template.render(&Map::new()).unwrap()[7..].parse().unwrap();
    assert!(year.abs_diff(jiff::ZonedDateTime::now().year()) <= 1);
    let template = template.at_time(jiff::civil::date(2001, 2, 3).into());
    assert_eq!(template.render(&Map::new()).unwrap(), "03 Feb 2001");
}

#[test]
fn a_switch_that_is_given_as_a_word_is_read_as_one() {
    let tokenizer = build(&byte_level("gpt-2", &[]));
    let prompt = |source: &str, name: &str, value| {
        let options =
            ChatOptions { variables: [(name.into(), value)].into_iter().collect(), ..Default::default() };
        let ids = ChatTemplate::new(&source.replace('X', name))?.encode(&tokenizer, &[], &options)?;
        Ok::<_, kvern_text::Error>(tokenizer.decode(&ids, SHOWN))
    };
    let switched = "{{ 'off' if X is false else 'on' }}";
    for name in ["enable_thinking", "thinking", "keep_history"] {
        for (value, expected) in [("false", "off"), ("False", "off"), ("true", "on")] {
            assert_eq!(prompt(switched, name, json!(value)).unwrap(), expected);
        }
    }
    assert_eq!(prompt(switched, "enable_thinking", json!(0)).unwrap(), "off");
    assert_eq!(prompt("{{ X == 'false' }}", "mode", json!("false")).unwrap(), "True");
    for value in [json!("no"), json!([]), json!(2)] {
        let error = prompt(switched, "enable_thinking", value).unwrap_err();
        assert_eq!(error.to_string(), "enable_thinking must be true or false");
    }
}
