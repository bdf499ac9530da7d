//! Answers as events, from any number of threads at once.

use std::ffi::{c_char, c_void};
use std::ptr;

use kvern::{Event, Logprobs, Prompt};

use crate::conversation::{kvern_turn, read_turns};
use crate::generate::{kvern_outcome, outcome_of};
use crate::generate_options::{kvern_generate_options, read_options};
use crate::handle::read;
use crate::model::kvern_model;
use crate::pointers::{array, given, optional_text};
use crate::sized::{self, Growing};
use crate::status::{Failure, kvern_status};

/// What a model is to continue: `kvern_prompt prompt = {.size = sizeof prompt, .text = "Once"};`
///
/// Give one of `turns`, `text` and `tokens`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_prompt {
    pub size: usize,
    /// A conversation, which goes through the chat template.
    pub turns: *const kvern_turn,
    pub turns_len: usize,
    /// A text, in which a spelling such as `<|im_end|>` is that control token.
    pub text: *const c_char,
    /// With `text`, asks a code model to fill the gap between the two.
    pub suffix: *const c_char,
    pub tokens: *const u32,
    pub tokens_len: usize,
}

// SAFETY: it has only pointers and sizes.
unsafe impl Growing for kvern_prompt {
    const DEFAULT: Self = Self {
        size: 0,
        turns: ptr::null(),
        turns_len: 0,
        text: ptr::null(),
        suffix: ptr::null(),
        tokens: ptr::null(),
        tokens_len: 0,
    };
}

/// What an event says. Later versions may add kinds, so ignore any that you do not know.
pub type kvern_event_kind = u32;

/// A step of a long prompt's prefill is done.
pub const KVERN_EVENT_PREFILL: kvern_event_kind = 1;
/// `token` is next. What it adds to the text, the reasoning or a call follows, once that is certain.
pub const KVERN_EVENT_TOKEN: kvern_event_kind = 2;
/// That `token` has `logprob`, and `top` were the likeliest in its place.
pub const KVERN_EVENT_LOGPROBS: kvern_event_kind = 3;
/// The same for the prompt's next token. Nothing predicts its first.
pub const KVERN_EVENT_PROMPT_LOGPROBS: kvern_event_kind = 4;
/// `text` is more of the answer's text.
pub const KVERN_EVENT_TEXT: kvern_event_kind = 5;
/// `text` is more of the model's reasoning.
pub const KVERN_EVENT_REASONING: kvern_event_kind = 6;
/// A call with `tool_call_id` starts, of the tool whose name is `text`.
pub const KVERN_EVENT_TOOL_CALL: kvern_event_kind = 7;
/// `text` is more of the latest call's JSON object.
pub const KVERN_EVENT_TOOL_ARGUMENTS: kvern_event_kind = 8;

/// A token, and the natural logarithm of its probability.
#[repr(C)]
pub struct kvern_logprob {
    pub token: u32,
    pub logprob: f32,
}

/// Something new in an answer. It and all that it points to last for the callback, and later versions may add fields.
#[repr(C)]
pub struct kvern_event {
    pub kind: kvern_event_kind,
    /// `len` bytes and a NUL. Like `tool_call_id`, it is "" where the kind has none.
    pub text: *const c_char,
    pub len: usize,
    pub tool_call_id: *const c_char,
    pub token: u32,
    pub logprob: f32,
    pub top: *const kvern_logprob,
    pub top_len: usize,
}

/// Takes an event, on the thread that submitted the prompt. Returning false cancels the rest of the answer.
pub type kvern_event_callback =
    Option<unsafe extern "C" fn(event: *const kvern_event, user_data: *mut c_void) -> bool>;

/// Gives each event of an answer to `callback`, and returns at its end. `options` and `outcome` may be NULL.
///
/// Any number of threads may call it at once. Their answers are batched, and their prompts share a prefix cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_submit(
    model: Option<&kvern_model>,
    prompt: *const kvern_prompt,
    options: *const kvern_generate_options,
    callback: kvern_event_callback,
    user_data: *mut c_void,
    outcome: *mut kvern_outcome,
) -> kvern_status {
    // SAFETY: by the header's rules, and each event outlives its call.
    read(model, |model| unsafe {
        let callback = given(callback, "callback")?;
        let size = (!outcome.is_null()).then(|| sized::size_in(outcome, "outcome")).transpose()?;
        let given = sized::read(prompt, "prompt")?;
        let messages = read_turns(given.turns, given.turns_len)?;
        let tokens = array(given.tokens, given.tokens_len, "tokens")?;
        let (text, suffix) = (optional_text(given.text, "text")?, optional_text(given.suffix, "suffix")?);
        let prompt = match (&messages[..], text, suffix, tokens) {
            ([_, ..], None, None, []) => Prompt::Chat(&messages),
            ([], Some(text), None, []) => Prompt::Text(text),
            ([], Some(prefix), Some(suffix), []) => Prompt::Infill { prefix, suffix },
            ([], None, None, [_, ..]) => Prompt::Tokens(tokens),
            _ => return Err(Failure::argument("a prompt must have exactly one of turns, text and tokens")),
        };
        let mut answer = model.submit(prompt, &read_options(options)?)?;
        for event in answer.events() {
            if Parts::of(event?).is_some_and(|parts| !callback(&parts.event(), user_data)) {
                break;
            }
        }
        size.map_or(Ok(()), |size| sized::write(outcome_of(&answer), outcome, size, "outcome"))
    })
}

/// What a `kvern_event` points to.
struct Parts {
    kind: kvern_event_kind,
    /// Both end in a NUL.
    text: String,
    tool_call_id: String,
    token: u32,
    logprob: f32,
    top: Vec<kvern_logprob>,
}

impl Parts {
    /// The end is no event in C, where the call returns.
    fn of(event: Event) -> Option<Self> {
        let text = |kind, text: String| Self {
            kind,
            text: text + "\0",
            tool_call_id: "\0".into(),
            token: 0,
            logprob: 0.0,
            top: Vec::new(),
        };
        let scored = |kind, Logprobs { token, logprob, top, .. }| {
            let top = top.into_iter().map(|(token, logprob)| kvern_logprob { token, logprob }).collect();
            Self { token, logprob, top, ..text(kind, String::new()) }
        };
        Some(match event {
            Event::Prefill(_) => text(KVERN_EVENT_PREFILL, String::new()),
            Event::Token(token) => Self { token, ..text(KVERN_EVENT_TOKEN, String::new()) },
            Event::Logprobs(logprobs) => scored(KVERN_EVENT_LOGPROBS, logprobs),
            Event::PromptLogprobs(logprobs) => scored(KVERN_EVENT_PROMPT_LOGPROBS, logprobs),
            Event::Text(piece) => text(KVERN_EVENT_TEXT, piece),
            Event::Reasoning(piece) => text(KVERN_EVENT_REASONING, piece),
            Event::ToolCall { id, name, .. } => {
                Self { tool_call_id: id + "\0", ..text(KVERN_EVENT_TOOL_CALL, name) }
            }
            Event::ToolArguments(piece) => text(KVERN_EVENT_TOOL_ARGUMENTS, piece),
            _ => return None,
        })
    }

    fn event(&self) -> kvern_event {
        kvern_event {
            kind: self.kind,
            text: self.text.as_ptr().cast(),
            len: self.text.len() - 1,
            tool_call_id: self.tool_call_id.as_ptr().cast(),
            token: self.token,
            logprob: self.logprob,
            top: self.top.as_ptr(),
            top_len: self.top.len(),
        }
    }
}
