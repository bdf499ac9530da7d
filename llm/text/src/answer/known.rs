//! The formats that models are trained on. A template is matched to these by what it renders.

use super::{ArgumentStyle, CallFormat, ReasoningFormat, Tags};

impl ReasoningFormat {
    /// Qwen, GLM, DeepSeek and most others.
    pub const THINK: Self = Self { open: "<think>", close: "</think>", content: &[] };
    /// Mistral's reasoning models.
    pub const MISTRAL: Self = Self { open: "[THINK]", close: "[/THINK]", content: &[] };
    /// Gemma 4.
    pub const GEMMA: Self = Self { open: "<|channel>thought", close: "<channel|>", content: &[] };
    /// gpt-oss, whose answer is a row of messages, each on a channel.
    pub const HARMONY: Self = Self {
        open: "<|channel|>analysis<|message|>",
        close: "<|end|><|start|>assistant",
        content: &[
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>*<|message|>",
            "<|channel|>commentary<|message|>",
        ],
    };
    /// Every format of reasoning.
    pub const ALL: [Self; 4] = [Self::HARMONY, Self::GEMMA, Self::MISTRAL, Self::THINK];
}

impl CallFormat {
    const BARE: Self = Self {
        name: "",
        first: &[],
        next: &[],
        after_name: &[],
        arguments: ArgumentStyle::Json,
        after_arguments: &[],
        close: &[],
        remark: ["", ""],
    };

    /// Qwen 2.5, Qwen 3 and Hermes. It is also the generic format, for templates with none of their own.
    pub const HERMES: Self = Self {
        name: "Hermes",
        first: &["<tool_call>\n{\"name\": \""],
        next: &["\n<tool_call>\n{\"name\": \""],
        after_name: &["\", \"arguments\": ", "\", \"parameters\": "],
        after_arguments: &["}\n</tool_call>", "</tool_call>", "}"],
        ..Self::BARE
    };
    /// Qwen3-Coder and Qwen 3.5.
    pub const QWEN_XML: Self = Self {
        name: "Qwen XML",
        first: &["<tool_call>\n<function=", "<function="],
        next: &["\n<tool_call>\n<function="],
        after_name: &[">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<parameter=",
            before_value: ">\n",
            after_value: "\n</parameter>\n",
            closing: "\n</function>\n</tool_call>",
        }),
        after_arguments: &["</function>\n</tool_call>", "</function>", "</tool_call>"],
        ..Self::BARE
    };
    /// Seed-OSS, whose values have no lines of their own.
    pub const SEED: Self = Self {
        name: "Seed-OSS",
        first: &["<seed:tool_call>\n<function="],
        next: &["\n<seed:tool_call>\n<function="],
        after_name: &[">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<parameter=",
            before_value: ">",
            after_value: "</parameter>\n",
            closing: "</function>\n</seed:tool_call>",
        }),
        after_arguments: &["</function>\n</seed:tool_call>", "</function>", "</seed:tool_call>"],
        ..Self::BARE
    };
    /// GLM.
    pub const GLM: Self = Self {
        name: "GLM",
        first: &["<tool_call>"],
        next: &["<tool_call>"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<arg_key>",
            before_value: "</arg_key><arg_value>",
            after_value: "</arg_value>",
            closing: "</tool_call>",
        }),
        after_arguments: &["</tool_call>"],
        ..Self::BARE
    };
    /// DeepSeek R1.
    pub const DEEPSEEK: Self = Self {
        name: "DeepSeek R1",
        first: &["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
        next: &["\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
        after_name: &["\n```json\n"],
        after_arguments: &["\n```<｜tool▁call▁end｜>"],
        close: &["<｜tool▁calls▁end｜>"],
        ..Self::BARE
    };
    /// Mistral Nemo, and Mistral 7B, which writes a space after the marker.
    pub const NEMO: Self = Self {
        name: "Mistral Nemo",
        first: &["[TOOL_CALLS][{\"name\": \"", "[TOOL_CALLS] [{\"name\": \""],
        next: &[", {\"name\": \""],
        after_name: &["\", \"arguments\": "],
        after_arguments: &["}", ", \"id\": \"*\"}"],
        close: &["]"],
        ..Self::BARE
    };
    /// Ministral 3 and other recent models of Mistral's.
    pub const MISTRAL: Self = Self {
        name: "Mistral",
        first: &["[TOOL_CALLS]"],
        next: &["[TOOL_CALLS]"],
        after_name: &["[ARGS]", "[CALL_ID]*[ARGS]"],
        ..Self::BARE
    };
    /// Gemma 4.
    pub const GEMMA: Self = Self {
        name: "Gemma 4",
        first: &["<|tool_call>call:"],
        next: &["<|tool_call>call:"],
        arguments: ArgumentStyle::Quoted("<|\"|>"),
        after_arguments: &["<tool_call|>"],
        ..Self::BARE
    };
    /// gpt-oss. The token after the arguments ends its turn.
    pub const HARMONY: Self = Self {
        name: "Harmony",
        first: &[
            "<|channel|>commentary to=functions.",
            "<|channel|>analysis to=functions.",
            " to=functions.",
        ],
        after_name: &[
            " <|constrain|>json<|message|>",
            "<|channel|>commentary <|constrain|>json<|message|>",
            "<|channel|>commentary json<|message|>",
            "<|channel|>commentary<|message|>",
            " json<|message|>",
            " code<|message|>",
            "<|message|>",
        ],
        remark: ["<|channel|>commentary<|message|>", ReasoningFormat::HARMONY.close],
        ..Self::BARE
    };
    /// Llama 3.1 and later, whose calls have no marker.
    pub const LLAMA: Self = Self {
        name: "Llama 3",
        first: &["{\"name\": \"", "{\"type\": \"function\", \"name\": \""],
        next: &["; {\"name\": \""],
        after_name: &["\", \"parameters\": "],
        after_arguments: &["}"],
        remark: ["", "\n\n"],
        ..Self::BARE
    };
    /// What a model writes when it forgets its tags.
    pub(super) const UNTAGGED: Self = Self {
        name: "untagged",
        first: &["{\"name\": \""],
        next: &["{\"name\": \""],
        after_name: Self::HERMES.after_name,
        after_arguments: &["}"],
        ..Self::BARE
    };
    /// Every format of calls.
    pub const ALL: [Self; 10] = [
        Self::HERMES,
        Self::SEED,
        Self::QWEN_XML,
        Self::GLM,
        Self::DEEPSEEK,
        Self::NEMO,
        Self::MISTRAL,
        Self::GEMMA,
        Self::HARMONY,
        Self::LLAMA,
    ];
}
