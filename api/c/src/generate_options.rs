//! How an answer is sampled, and where it stops.

use std::ffi::c_char;
use std::ptr;

use kvern::GenerateOptions;

use crate::generate::kvern_text_callback;
use crate::pointers::{array, text};
use crate::sized::{self, Growing};
use crate::status::{Failure, Result, guard, kvern_status};

/// An amount added to a token's logit. Minus infinity rules the token out.
#[repr(C)]
pub struct kvern_logit_bias {
    pub token: u32,
    pub bias: f32,
}

/// How an answer is sampled, and where it stops. Start from kvern_generate_options_init.
///
/// Fields mean what they do for `kvern run`. Those from `max_tokens` to `repeat_penalty` start as -1, which
/// takes the value that the model's file recommends, or else the default given here.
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
}

// SAFETY: it has only numbers and pointers, from its size to an `i64`.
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

/// `options` and the pointers in it must be null or valid.
pub unsafe fn read_options(options: *const kvern_generate_options) -> Result<GenerateOptions> {
    // SAFETY: the contract is the same.
    let given = unsafe { sized::read(options, "options") }?;
    let real = |value: f32| (value != -1.0).then_some(value);

    let mut options = GenerateOptions::new()
        .presence_penalty(given.presence_penalty)
        .frequency_penalty(given.frequency_penalty);
    options = with(options, whole("max_tokens", given.max_tokens)?, GenerateOptions::max_tokens);
    options = with(options, (given.seed != -1).then_some(given.seed as u64), GenerateOptions::seed);
    options = with(options, switch("thinking", given.thinking)?, GenerateOptions::thinking);
    let budget = whole("reasoning_budget", given.reasoning_budget)?;
    options = with(options, budget, GenerateOptions::reasoning_budget);
    options = with(options, whole("top_k", given.top_k.into())?, GenerateOptions::top_k);
    options = with(options, real(given.top_p), GenerateOptions::top_p);
    options = with(options, real(given.min_p), GenerateOptions::min_p);
    options = with(options, real(given.temperature), GenerateOptions::temperature);
    options = with(options, real(given.repeat_penalty), GenerateOptions::repeat_penalty);
    // SAFETY: the contract is the same.
    unsafe {
        for &kvern_logit_bias { token, bias } in
            array(given.logit_biases, given.logit_biases_len, "logit_biases")?
        {
            options = options.logit_bias(token, bias);
        }
        for &stop in array(given.stops, given.stops_len, "stops")? {
            options = options.stop(text(stop, "a stop")?);
        }
    }
    Ok(options)
}

/// Sets an option if it has a value.
fn with<T>(
    options: GenerateOptions,
    value: Option<T>,
    set: fn(GenerateOptions, T) -> GenerateOptions,
) -> GenerateOptions {
    value.into_iter().fold(options, set)
}

/// On or off, unless it is -1.
fn switch(name: &str, value: i32) -> Result<Option<bool>> {
    Ok(whole::<u8>(name, value.into())?.map(|value| value > 0))
}

/// A whole number, unless it is -1.
fn whole<T: TryFrom<i64>>(name: &str, value: i64) -> Result<Option<T>> {
    let number = (value != -1).then(|| value.try_into()).transpose();
    number.map_err(|_| Failure::argument(format!("{name} cannot be {value}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_refuses_what_is_no_byte() {
        let read = |value| switch("thinking", value).ok();
        assert_eq!([-1, 0, 1].map(read), [Some(None), Some(Some(false)), Some(Some(true))]);
        assert_eq!([-2, 256].map(read), [None, None]);
    }
}
