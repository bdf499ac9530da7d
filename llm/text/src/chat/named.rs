//! The chat formats that llama.cpp knows by name, as Jinja templates.

use serde_json::json;

use super::ChatTemplate;

/// In each turn's text, `{}` stands for its content.
struct Format {
    name: &'static str,
    /// Text that this format has, and none after it in [`FORMATS`].
    mark: Option<&'static str>,
    system: &'static str,
    user: &'static str,
    assistant: &'static str,
    /// What opens the model's turn in a prompt.
    opening: &'static str,
    /// What comes between an answer and the next turn.
    after_answer: &'static str,
    /// Whether instructions go at the start of the next user's turn.
    merges_system: bool,
    /// The roles whose content loses the space at its ends.
    trimmed: &'static [&'static str],
}

const ALL_ROLES: &[&str] = &["system", "user", "assistant"];

const fn format(name: &'static str, [system, user, assistant, opening]: [&'static str; 4]) -> Format {
    Format {
        name,
        mark: None,
        system,
        user,
        assistant,
        opening,
        after_answer: "",
        merges_system: false,
        trimmed: &[],
    }
}

/// A format whose turns differ only in the name of their role.
macro_rules! by_role {
    ($name:literal, $before:literal, $after:literal, $end:literal) => {
        format(
            $name,
            [
                concat!($before, "system", $after, "{}", $end),
                concat!($before, "user", $after, "{}", $end),
                concat!($before, "assistant", $after, "{}", $end),
                concat!($before, "assistant", $after),
            ],
        )
    };
}

const LLAMA_2: [&str; 4] = ["<<SYS>>\n{}\n<</SYS>>\n\n", "[INST] {} [/INST]", "{}</s>", ""];

const FORMATS: &[Format] = &[
    by_role!("phi4", "<|im_start|>", "<|im_sep|>", "<|im_end|>").marked("<|im_sep|>"),
    by_role!("chatml", "<|im_start|>", "\n", "<|im_end|>\n").marked("<|im_start|>"),
    by_role!("llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>")
        .marked("<|start_header_id|>")
        .trimming(ALL_ROLES),
    by_role!("llama4", "<|header_start|>", "<|header_end|>\n\n", "<|eot|>")
        .marked("<|header_start|>")
        .trimming(ALL_ROLES),
    by_role!("granite", "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n")
        .marked("<|start_of_role|>"),
    by_role!("phi3", "<|", "|>\n", "<|end|>\n").marked("<|end|>\n"),
    by_role!("zephyr", "<|", "|>\n", "<|endoftext|>\n"),
    by_role!("falcon3", "<|", "|>\n", "\n"),
    format(
        "gemma",
        [
            "{}\n\n",
            "<start_of_turn>user\n{}<end_of_turn>\n",
            "<start_of_turn>model\n{}<end_of_turn>\n",
            "<start_of_turn>model\n",
        ],
    )
    .marked("<start_of_turn>")
    .merging()
    .trimming(ALL_ROLES),
    format("llama2", ["{}\n", LLAMA_2[1], LLAMA_2[2], ""]).merging(),
    format("llama2-sys", LLAMA_2).merging(),
    format("llama2-sys-strip", LLAMA_2).merging().trimming(ALL_ROLES),
    Format { after_answer: "<s>", ..format("llama2-sys-bos", LLAMA_2).marked("<<SYS>>").merging() },
    format("mistral-v7", ["[SYSTEM_PROMPT] {}[/SYSTEM_PROMPT]", "[INST] {}[/INST]", " {}</s>", ""])
        .marked("[SYSTEM_PROMPT] "),
    format("mistral-v7-tekken", ["[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST]{}[/INST]", "{}</s>", ""])
        .marked("[SYSTEM_PROMPT]"),
    format("mistral-v1", ["{}\n\n", " [INST] {} [/INST]", " {}</s>", ""]).merging(),
    format("mistral-v3", ["{}\n\n", "[INST] {}[/INST]", " {}</s>", ""])
        .marked("[INST] ")
        .merging()
        .trimming(&["assistant"]),
    format("mistral-v3-tekken", ["{}\n\n", "[INST]{}[/INST]", "{}</s>", ""]).marked("[INST]").merging(),
    format("vicuna", ["{}\n\n", "USER: {}\n", "ASSISTANT: {}</s>\n", "ASSISTANT:"]).marked("USER: "),
    format("vicuna-orca", ["SYSTEM: {}\n", "USER: {}\n", "ASSISTANT: {}</s>\n", "ASSISTANT:"]),
    format("deepseek", ["{}", "### Instruction:\n{}\n", "### Response:\n{}\n<|EOT|>\n", "### Response:\n"]),
    format("deepseek2", ["{}\n\n", "User: {}\n\n", "Assistant: {}<｜end▁of▁sentence｜>", "Assistant:"]),
    format(
        "deepseek3",
        ["{}\n\n", "<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>", "<｜Assistant｜>"],
    )
    .marked("<｜User｜>"),
    format(
        "openchat",
        [
            "{}<|end_of_turn|>",
            "GPT4 Correct User: {}<|end_of_turn|>",
            "GPT4 Correct Assistant: {}<|end_of_turn|>",
            "GPT4 Correct Assistant:",
        ],
    )
    .marked("GPT4 Correct "),
    format(
        "command-r",
        [
            "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{}<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{}<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>{}<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        ],
    )
    .marked("<|CHATBOT_TOKEN|>")
    .trimming(ALL_ROLES),
];

/// It renders the `Format` in `format`.
const TEMPLATE: &str = "\
{%- set state = namespace(system='') -%}
{%- for message in messages -%}
    {%- if message.role not in format.turns -%}
        {{- raise_exception('this format has no role ' + message.role) -}}
    {%- endif -%}
    {%- set before, after = format.turns[message.role] -%}
    {%- set content = message.content | trim if message.role in format.trimmed else message.content -%}
    {%- if message.role == 'system' and format.merges_system -%}
        {%- set state.system = state.system + before + content + after -%}
    {%- else -%}
        {{- before + state.system + content + after -}}
        {{- format.after_answer if message.role == 'assistant' and not loop.last else '' -}}
        {%- set state.system = '' -%}
    {%- endif -%}
{%- endfor -%}
{{- format.opening if add_generation_prompt else '' -}}";

impl Format {
    const fn marked(self, mark: &'static str) -> Self {
        Self { mark: Some(mark), ..self }
    }

    const fn merging(self) -> Self {
        Self { merges_system: true, ..self }
    }

    const fn trimming(self, roles: &'static [&'static str]) -> Self {
        Self { trimmed: roles, ..self }
    }

    fn source(&self) -> String {
        if self.name == "chatml" {
            return ChatTemplate::CHATML.into();
        }
        let [system, user, assistant] =
            [self.system, self.user, self.assistant].map(|turn| turn.split_once("{}"));
        let format = json!({
            "turns": { "system": system, "user": user, "assistant": assistant },
            "opening": self.opening,
            "after_answer": self.after_answer,
            "merges_system": self.merges_system,
            "trimmed": self.trimmed,
        });
        format!("{{%- set format = {format:#} -%}}\n{TEMPLATE}")
    }
}

impl ChatTemplate {
    /// The names of the built-in formats.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.name)
    }

    /// The source of the built-in format with this name.
    pub fn named(name: &str) -> Option<String> {
        FORMATS.iter().find(|format| format.name == name).map(Format::source)
    }

    /// The source of the built-in format that a template in another language, such as Ollama's, writes.
    pub fn resembling(foreign: &str) -> Option<String> {
        FORMATS
            .iter()
            .find(|format| format.mark.is_some_and(|mark| foreign.contains(mark)))
            .map(Format::source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_compiles_and_is_told_by_its_own_text() {
        for format in FORMATS {
            assert!(ChatTemplate::new(&format.source()).is_ok(), "{}", format.name);
            let text = [format.system, format.user, format.assistant].concat();
            assert!(
                format.mark.is_none() || ChatTemplate::resembling(&text) == Some(format.source()),
                "{}",
                format.name
            );
        }
        assert_eq!(ChatTemplate::resembling("{{ .Prompt }}"), None);
    }
}
