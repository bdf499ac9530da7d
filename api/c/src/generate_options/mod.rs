//! How an answer is written, and where it stops.

mod read;

use std::ffi::c_char;
use std::ptr;

use crate::conversation::kvern_tool;
use crate::generate::kvern_text_callback;
use crate::sized::{self, Growing};
use crate::status::{guard, kvern_status};
pub use read::read_options;

/// Whether the model has to call a tool.
pub type kvern_tool_choice = u32;

/// It decides.
pub const KVERN_TOOL_CHOICE_AUTO: kvern_tool_choice = 0;
/// It sees the tools, but answers with text.
pub const KVERN_TOOL_CHOICE_NONE: kvern_tool_choice = 1;
/// It must call one, or the one that `tool_name` names.
pub const KVERN_TOOL_CHOICE_REQUIRED: kvern_tool_choice = 2;

/// The notation of a grammar.
pub type kvern_grammar_kind = u32;

/// A JSON Schema. `{"type": "object"}` allows any object.
pub const KVERN_GRAMMAR_JSON_SCHEMA: kvern_grammar_kind = 0;
/// llama.cpp's GBNF.
pub const KVERN_GRAMMAR_GBNF: kvern_grammar_kind = 1;
/// A regular expression that must match the whole text.
pub const KVERN_GRAMMAR_REGEX: kvern_grammar_kind = 2;

/// An amount added to a token's logit. Minus infinity rules the token out.
#[repr(C)]
pub struct kvern_logit_bias {
    pub token: u32,
    pub bias: f32,
}

/// How an answer is written, and where it stops. Start from kvern_generate_options_init.
///
/// Fields mean what they do for `kvern run`. A number that starts as -1 then takes the value that the
/// model's file recommends, or else the default given here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_generate_options {
    pub size: usize,
    /// The most tokens in the answer. By default only the context limits it.
    pub max_tokens: i64,
    /// Makes the choices repeatable. By default they are random.
    pub seed: i64,
    /// 0 or 1 for the chat template's `enable_thinking` switch. By default it is not set.
    pub thinking: i32,
    /// Keeps this many of the likeliest tokens; 0 keeps all. The default is 40.
    pub top_k: i32,
    /// Keeps this much probability, from the likeliest tokens. The default is 0.95.
    pub top_p: f32,
    /// Keeps tokens with at least this share of the likeliest one's probability. The default is 0.05.
    pub min_p: f32,
    /// Divides the logits; 0 takes the likeliest token. The default is 0.8.
    pub temperature: f32,
    /// Divides the positive logits of recent tokens, and multiplies their negative ones. The default is 1.
    pub repeat_penalty: f32,
    /// Subtracted from the logits of recent tokens.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each recent use.
    pub frequency_penalty: f32,
    pub logit_biases: *const kvern_logit_bias,
    pub logit_biases_len: usize,
    /// Texts that end the answer and are left out of it. They are not sought in reasoning.
    pub stops: *const *const c_char,
    pub stops_len: usize,
    /// Takes the pieces of a chat's reasoning, which the answer's callback never gets, and the same `user_data`.
    /// It may be NULL.
    pub reasoning_callback: kvern_text_callback,
    /// Closes the model's reasoning after this many tokens. It starts as -1, which sets no limit.
    pub reasoning_budget: i64,
    /// How much to reason, such as "low", "high" or "none", or NULL.
    pub reasoning_effort: *const c_char,
    /// A JSON object of variables for the chat template, or NULL.
    pub template_variables: *const c_char,
    /// The tools on offer in a chat. Their calls are events of kvern_model_submit.
    pub tools: *const kvern_tool,
    pub tools_len: usize,
    /// With KVERN_TOOL_CHOICE_REQUIRED, the tool that must be called, or NULL for any.
    pub tool_name: *const c_char,
    pub tool_choice: kvern_tool_choice,
    /// 0 allows only one call in an answer.
    pub parallel_tool_calls: i32,
    /// What the answer's text must look like, or NULL. The model does not see it.
    pub grammar: *const c_char,
    pub grammar_kind: kvern_grammar_kind,
    /// Unless this is 0, the answer goes on from the last turn if that is the model's.
    pub continue_last_message: i32,
    /// Unless this is -1, each token has an event with its logprob, and those of this many of the likeliest.
    pub logprobs: i32,
    /// Unless this is 0, so has each token of the prompt.
    pub prompt_logprobs: i32,
    /// Only answers with the same salt share a cache. It may be NULL.
    pub cache_salt: *const c_char,
    /// Unless this is 0, no token may end the answer.
    pub ignore_eos: i32,
    /// How many tokens count as recent for the penalties. The default is 64.
    pub repeat_last_n: i32,
    /// Keeps this much probability, from the tokens of the most typical surprise. The default is 1.
    pub typical_p: f32,
    /// The chance, for each token, that XTC excludes the top choices. The default is 0.
    pub xtc_probability: f32,
    /// The probability that makes a token a top choice. The default is 0.1.
    pub xtc_threshold: f32,
    /// DRY's penalty on a token that would extend a repeated run of tokens. The default is 0.
    pub dry_multiplier: f32,
    /// That penalty's growth with each further token. The default is 1.75.
    pub dry_base: f32,
    /// The longest run that may be repeated freely. The default is 2.
    pub dry_allowed_length: i32,
    /// How many recent tokens DRY searches. By default it searches all.
    pub dry_penalty_last_n: i64,
    /// Unless this is NULL, the texts that no run reaches across, in place of a line end, `:`, `"` and `*`.
    pub dry_sequence_breakers: *const *const c_char,
    pub dry_sequence_breakers_len: usize,
    /// Keeps the logits within this many standard deviations of the highest. By default it is off.
    pub top_n_sigma: f32,
    /// How far the temperature may fall where the model is sure, and rise where it is not. The default is 0.
    pub dynatemp_range: f32,
    /// The power of the relative entropy that places the temperature within that range. The default is 1.
    pub dynatemp_exponent: f32,
    /// Has adaptive-p prefer tokens of about this probability. By default it is off.
    pub adaptive_target: f32,
    /// How much of its memory of earlier tokens adaptive-p keeps at each. The default is 0.9.
    pub adaptive_decay: f32,
    /// The surprise that Mirostat aims for. The default is 5.
    pub mirostat_tau: f32,
    /// Mirostat's learning rate. The default is 0.1.
    pub mirostat_eta: f32,
    /// Mirostat 1 or 2, in place of every sampler but a fixed temperature. The default is 0, which is off.
    pub mirostat: i32,
    /// Unless this is NULL, the names of the samplers that apply, in order.
    pub samplers: *const *const c_char,
    pub samplers_len: usize,
    /// Unless there are none, how much of each of the model's adapters applies.
    pub adapter_scales: *const f32,
    pub adapter_scales_len: usize,
}

// SAFETY: it has only numbers and pointers, from its size to a `usize`.
unsafe impl Growing for kvern_generate_options {
    const DEFAULT: Self = Self {
        size: 0,
        max_tokens: -1,
        seed: -1,
        thinking: -1,
        top_k: -1,
        top_p: -1.0,
        min_p: -1.0,
        temperature: -1.0,
        repeat_penalty: -1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        logit_biases: ptr::null(),
        logit_biases_len: 0,
        stops: ptr::null(),
        stops_len: 0,
        reasoning_callback: None,
        reasoning_budget: -1,
        reasoning_effort: ptr::null(),
        template_variables: ptr::null(),
        tools: ptr::null(),
        tools_len: 0,
        tool_name: ptr::null(),
        tool_choice: KVERN_TOOL_CHOICE_AUTO,
        parallel_tool_calls: 1,
        grammar: ptr::null(),
        grammar_kind: KVERN_GRAMMAR_JSON_SCHEMA,
        continue_last_message: 0,
        logprobs: -1,
        prompt_logprobs: 0,
        cache_salt: ptr::null(),
        ignore_eos: 0,
        repeat_last_n: -1,
        typical_p: -1.0,
        xtc_probability: -1.0,
        xtc_threshold: -1.0,
        dry_multiplier: -1.0,
        dry_base: -1.0,
        dry_allowed_length: -1,
        dry_penalty_last_n: -1,
        dry_sequence_breakers: ptr::null(),
        dry_sequence_breakers_len: 0,
        top_n_sigma: -1.0,
        dynatemp_range: -1.0,
        dynatemp_exponent: -1.0,
        adaptive_target: -1.0,
        adaptive_decay: -1.0,
        mirostat_tau: -1.0,
        mirostat_eta: -1.0,
        mirostat: -1,
        samplers: ptr::null(),
        samplers_len: 0,
        adapter_scales: ptr::null(),
        adapter_scales_len: 0,
    };
}

/// Sets the defaults: `kvern_generate_options_init(&options, sizeof options)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_generate_options_init(
    options: *mut kvern_generate_options,
    size: usize,
) -> kvern_status {
    // SAFETY: by the header's rules.
    guard(|| unsafe { sized::write(Growing::DEFAULT, options, size, "options") })
}
