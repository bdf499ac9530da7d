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
    /// Muse, whose answer is a row of messages, each with a recipient.
    pub const MUSE: Self = Self {
        open: " to=self<|message|>",
        close: "<|eom|><|start|>assistant",
        content: &[" to=user<|message|>", "<|message|>"],
    };
    /// Every format of reasoning.
    pub const ALL: [Self; 5] = [Self::HARMONY, Self::MUSE, Self::GEMMA, Self::MISTRAL, Self::THINK];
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

    /// Qwen 2.5, Qwen 3, Granite 4 and Hermes. It is also the generic format, for templates with none of their own.
    pub const HERMES: Self = Self {
        name: "Hermes",
        first: &["<tool_call>\n{\"name\": \""],
        next: &["\n<tool_call>\n{\"name\": \""],
        after_name: &["\", \"arguments\": ", "\", \"parameters\": "],
        after_arguments: &["}\n</tool_call>", "</tool_call>", "}"],
        ..Self::BARE
    };
    /// Qwen3-Coder, Qwen 3.5, Nemotron 3 and LFM3.
    pub const QWEN_XML: Self = Self {
        name: "Qwen XML",
        first: &["<tool_call>\n<function=", "<function="],
        next: &["\n<tool_call>\n<function="],
        after_name: &[">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<parameter=",
            before_value: ">\n",
            before_json: ">\n",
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
            before_json: ">",
            after_value: "</parameter>\n",
            closing: "</function>\n</seed:tool_call>",
        }),
        after_arguments: &["</function>\n</seed:tool_call>", "</function>", "</seed:tool_call>"],
        ..Self::BARE
    };
    /// GLM. Since 4.7 it leaves the line ends out.
    pub const GLM: Self = Self {
        name: "GLM",
        first: &["<tool_call>"],
        next: &["\n<tool_call>"],
        after_name: &["\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<arg_key>",
            before_value: "</arg_key>\n<arg_value>",
            before_json: "</arg_key>\n<arg_value>",
            after_value: "</arg_value>\n",
            closing: "</tool_call>",
        }),
        after_arguments: &["</tool_call>"],
        ..Self::BARE
    };
    /// MiniMax M2.
    pub const MINIMAX: Self = Self {
        name: "MiniMax",
        first: &["<minimax:tool_call>\n<invoke name=\""],
        next: &["\n<invoke name=\""],
        after_name: &["\">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<parameter name=\"",
            before_value: "\">",
            before_json: "\">",
            after_value: "</parameter>\n",
            closing: "</invoke>",
        }),
        after_arguments: &["</invoke>"],
        close: &["\n</minimax:tool_call>"],
        ..Self::BARE
    };
    /// DeepSeek V3.2.
    pub const DSML: Self = Self {
        name: "DeepSeek V3.2",
        first: &["<｜DSML｜function_calls>\n<｜DSML｜invoke name=\""],
        next: &["\n<｜DSML｜invoke name=\""],
        after_name: &["\">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<｜DSML｜parameter name=\"",
            before_value: "\" string=\"true\">",
            before_json: "\" string=\"false\">",
            after_value: "</｜DSML｜parameter>\n",
            closing: "</｜DSML｜invoke>",
        }),
        after_arguments: &["</｜DSML｜invoke>"],
        close: &["\n</｜DSML｜function_calls>"],
        ..Self::BARE
    };
    /// DeepSeek V3.1.
    pub const DEEPSEEK_V3_1: Self = Self {
        name: "DeepSeek V3.1",
        first: &["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"],
        next: &["<｜tool▁call▁begin｜>"],
        after_name: &["<｜tool▁sep｜>"],
        after_arguments: &["<｜tool▁call▁end｜>"],
        ..Self::DEEPSEEK
    };
    /// DeepSeek V3 and R1.
    pub const DEEPSEEK: Self = Self {
        name: "DeepSeek R1",
        first: &["<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
        next: &["\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
        after_name: &["\n```json\n"],
        after_arguments: &["\n```<｜tool▁call▁end｜>"],
        close: &["<｜tool▁calls▁end｜>"],
        ..Self::BARE
    };
    /// Kimi K2.
    pub const KIMI: Self = Self {
        name: "Kimi K2",
        first: &["<|tool_calls_section_begin|><|tool_call_begin|>functions."],
        next: &["<|tool_call_begin|>functions."],
        after_name: &[":0<|tool_call_argument_begin|>", ":*<|tool_call_argument_begin|>"],
        after_arguments: &["<|tool_call_end|>"],
        close: &["<|tool_calls_section_end|>"],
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
    /// Nemotron Nano 2.
    pub const NEMOTRON: Self = Self {
        name: "Nemotron",
        first: &["<TOOLCALL>[{\"name\": \""],
        after_arguments: &["}"],
        close: &["]</TOOLCALL>"],
        ..Self::NEMO
    };
    /// Granite 3.
    pub const GRANITE: Self = Self {
        name: "Granite 3",
        first: &["<|tool_call|>[{\"name\": \""],
        after_arguments: &["}"],
        ..Self::NEMO
    };
    /// LFM2 and 2.5.
    pub const LFM: Self = Self {
        name: "LFM2",
        first: &["<|tool_call_start|>["],
        next: &[", "],
        arguments: ArgumentStyle::Keywords,
        close: &["]<|tool_call_end|>"],
        ..Self::BARE
    };
    /// OLMo 3.
    pub const OLMO: Self = Self {
        name: "OLMo 3",
        first: &["<function_calls>"],
        next: &["\n"],
        arguments: ArgumentStyle::Keywords,
        close: &["</function_calls>"],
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
    /// Muse. Each call is a message to its tool.
    pub const MUSE: Self = Self {
        name: "Muse",
        first: &[" to="],
        next: &["<|eom|><|start|>assistant to="],
        after_name: &["<|message|><atem:function_calls>\n<atem:invoke name=\"@\">\n"],
        arguments: ArgumentStyle::Tagged(Tags {
            before_key: "<atem:parameter name=\"",
            before_value: "\">",
            before_json: "\">",
            after_value: "</atem:parameter>\n",
            closing: "</atem:invoke>\n</atem:function_calls>",
        }),
        after_arguments: &["</atem:invoke>\n</atem:function_calls>"],
        remark: [" to=user<|message|>", ReasoningFormat::MUSE.close],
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
    /// Templates that list tools but write no calls: a text that tells each, and its model's format.
    pub(crate) const IMPLIED: [(&str, Self); 2] =
        [("List of tools: ", Self::LFM), ("<|tool_call|>", Self::GRANITE)];
    /// Every format of calls.
    pub const ALL: [Self; 19] = [
        Self::HERMES,
        Self::SEED,
        Self::QWEN_XML,
        Self::GLM,
        Self::MINIMAX,
        Self::DSML,
        Self::DEEPSEEK,
        Self::DEEPSEEK_V3_1,
        Self::KIMI,
        Self::NEMO,
        Self::NEMOTRON,
        Self::GRANITE,
        Self::LFM,
        Self::OLMO,
        Self::MISTRAL,
        Self::GEMMA,
        Self::HARMONY,
        Self::MUSE,
        Self::LLAMA,
    ];
}
