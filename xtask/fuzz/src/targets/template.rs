//! Chat templates: kvern's rewriting of their text and instructions, and what it learns from their output.

use kvern_text::{ChatOptions, ChatTemplate, Message, Tool};

use super::MODEL;

const WITH_STATE: &str = r#"{%- set state = namespace(turns=0) -%}
{% if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}{% set state.turns = state.turns + 1 %}
<|im_start|>{{ state.turns }} {{ message.role.upper() }}: {{ message.content | trim }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|><think>{% endif %}"#;

pub fn run(input: &[u8]) -> bool {
    let Ok(template) = ChatTemplate::new(&String::from_utf8_lossy(input)) else { return false };
    let messages = [Message::system("a"), Message::user("é"), Message::assistant("b"), Message::user("c")];
    let tools = vec![Tool { name: "look".into(), ..Tool::default() }];
    let options = ChatOptions { tools, ..ChatOptions::default() };
    let Ok(prompt) = template.prompt(MODEL.tokenizer(), &messages, &options) else { return false };
    assert!(prompt.settled <= prompt.tokens.len());
    assert!(prompt.tokens.iter().all(|&id| (id as usize) < MODEL.tokenizer().len()));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![ChatTemplate::CHATML.into(), WITH_STATE.into()]
}
