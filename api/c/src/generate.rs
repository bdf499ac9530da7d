//! Streaming the text of one answer at a time.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use kvern::{Answer, Finish, GenerateOptions, Model};

use crate::conversation::{kvern_message, read_messages};
use crate::generate_options::{kvern_generate_options, read_options};
use crate::handle::{change, read};
use crate::model::kvern_model;
use crate::pointers::{self, Buffer, array, given};
use crate::sized::{self, Growing};
use crate::status::{Failure, Result, kvern_status};

/// Why an answer ended. Later versions may add reasons.
pub type kvern_finish = u32;

/// The model ended it.
pub const KVERN_FINISH_END_TOKEN: kvern_finish = 1;
/// It reached one of the stops.
pub const KVERN_FINISH_STOP_STRING: kvern_finish = 2;
/// It reached `max_tokens`.
pub const KVERN_FINISH_TOKEN_LIMIT: kvern_finish = 3;
/// It filled the context.
pub const KVERN_FINISH_CONTEXT_FULL: kvern_finish = 4;
/// The callback returned false.
pub const KVERN_FINISH_CANCELLED: kvern_finish = 5;

/// How an answer went. Set its size first: `kvern_outcome outcome = {.size = sizeof outcome};`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_outcome {
    pub size: usize,
    pub finish: kvern_finish,
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens the model already held.
    pub cached_tokens: usize,
    /// The tokens of the answer, any end token included.
    pub generated_tokens: usize,
}

// SAFETY: it has only integers, from its size to a `usize`.
unsafe impl Growing for kvern_outcome {
    const DEFAULT: Self =
        Self { size: 0, finish: 0, prompt_tokens: 0, cached_tokens: 0, generated_tokens: 0 };
}

/// Takes a piece of an answer: `len` bytes and a NUL, which last for the call. Returning false cancels the rest.
///
/// It is called on the caller's thread after each step of the model. A piece is empty during prefill,
/// while the model reasons, and while a character or a possible stop is incomplete.
pub type kvern_text_callback =
    Option<unsafe extern "C" fn(text: *const c_char, len: usize, user_data: *mut c_void) -> bool>;

/// Streams the model's next turn in a conversation. `options` and `outcome` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_chat(
    model: *mut kvern_model,
    messages: *const kvern_message,
    messages_len: usize,
    options: *const kvern_generate_options,
    callback: kvern_text_callback,
    user_data: *mut c_void,
    outcome: *mut kvern_outcome,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        stream(model, options, callback, user_data, outcome, |model, options| {
            Ok(model.chat(&read_messages(messages, messages_len)?, options)?)
        })
    }
}

/// Streams what follows a text, with no chat template. `options` and `outcome` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_complete(
    model: *mut kvern_model,
    text: *const c_char,
    options: *const kvern_generate_options,
    callback: kvern_text_callback,
    user_data: *mut c_void,
    outcome: *mut kvern_outcome,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        stream(model, options, callback, user_data, outcome, |model, options| {
            Ok(model.complete(pointers::text(text, "text")?, options)?)
        })
    }
}

/// Streams what follows exactly these tokens. `options` and `outcome` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_generate(
    model: *mut kvern_model,
    tokens: *const u32,
    tokens_len: usize,
    options: *const kvern_generate_options,
    callback: kvern_text_callback,
    user_data: *mut c_void,
    outcome: *mut kvern_outcome,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        stream(model, options, callback, user_data, outcome, |model, options| {
            Ok(model.generate(array(tokens, tokens_len, "tokens")?, options)?)
        })
    }
}

/// Gives the tokens that kvern_model_chat starts from. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_model_tokenize_chat(
    model: Option<&kvern_model>,
    messages: *const kvern_message,
    messages_len: usize,
    options: *const kvern_generate_options,
    tokens: *mut u32,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    read(model, |model| unsafe {
        let prompt = model.tokenize_chat(&read_messages(messages, messages_len)?, &read_options(options)?)?;
        Buffer::new(tokens, capacity, len)?.fill(&prompt)
    })
}

/// Every pointer must be null or valid.
unsafe fn stream(
    model: *mut kvern_model,
    options: *const kvern_generate_options,
    callback: kvern_text_callback,
    user_data: *mut c_void,
    outcome: *mut kvern_outcome,
    start: impl for<'m> FnOnce(&'m mut Model, &GenerateOptions) -> Result<Answer<'m>>,
) -> kvern_status {
    // SAFETY: the contract is the same, and each piece outlives its call.
    unsafe {
        change(model, |model| {
            let callback = given(callback, "callback")?;
            let size = (!outcome.is_null()).then(|| sized::size_in(outcome, "outcome")).transpose()?;
            let kvern_generate_options { reasoning_callback, tools_len, logprobs, prompt_logprobs, .. } =
                sized::read(options, "options")?;
            if tools_len > 0 || logprobs != -1 || prompt_logprobs != 0 {
                return Err(Failure::argument(
                    "calls and logprobs are events, which only kvern_model_submit gives",
                ));
            }
            let mut answer = start(model, &read_options(options)?)?;
            let send = |callback: unsafe extern "C" fn(_, _, _) -> bool, piece: &str| {
                callback([piece, "\0"].concat().as_ptr().cast(), piece.len(), user_data)
            };
            let mut sent = 0;
            while let Some(piece) = answer.next().transpose()? {
                let thought = &answer.reasoning()[sent..];
                sent += thought.len();
                let listener = reasoning_callback.filter(|_| !thought.is_empty());
                if !(listener.is_none_or(|listener| send(listener, thought)) && send(callback, &piece)) {
                    break;
                }
            }
            size.map_or(Ok(()), |size| sized::write(outcome_of(&answer), outcome, size, "outcome"))
        })
    }
}

pub fn outcome_of(answer: &Answer) -> kvern_outcome {
    kvern_outcome {
        finish: match answer.finish() {
            Some(Finish::StopString) => KVERN_FINISH_STOP_STRING,
            Some(Finish::TokenLimit) => KVERN_FINISH_TOKEN_LIMIT,
            Some(Finish::ContextFull) => KVERN_FINISH_CONTEXT_FULL,
            Some(_) => KVERN_FINISH_END_TOKEN,
            None => KVERN_FINISH_CANCELLED,
        },
        prompt_tokens: answer.prompt_tokens(),
        cached_tokens: answer.cached_tokens(),
        generated_tokens: answer.generated_tokens(),
        ..Growing::DEFAULT
    }
}
