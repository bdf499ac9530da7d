//! From C's options to Rust's.

use kvern::{GenerateOptions, Grammar, ToolChoice};

use super::*;
use crate::conversation::read_tools;
use crate::pointers::{array, optional_text, texts};
use crate::status::{Failure, Result};

/// `options` and the pointers in it must be null or valid.
pub unsafe fn read_options(options: *const kvern_generate_options) -> Result<GenerateOptions> {
    // SAFETY: the contract is the same.
    unsafe {
        let given = sized::read(options, "options")?;
        let mut options = GenerateOptions::new().prompt_logprobs(given.prompt_logprobs != 0);
        options = with(options, whole("max_tokens", given.max_tokens)?, GenerateOptions::max_tokens);
        options = with(options, whole("logprobs", given.logprobs.into())?, GenerateOptions::logprobs);
        options = with(options, optional_text(given.cache_salt, "cache_salt")?, GenerateOptions::cache_salt);
        let grammar = optional_text(given.grammar, "grammar")?.map(|text| grammar(given.grammar_kind, text));
        options = with(options, grammar.transpose()?, GenerateOptions::grammar);
        options =
            texts(given.stops, given.stops_len, "stops")?.into_iter().fold(options, GenerateOptions::stop);
        options =
            options.adapter_scales(array(given.adapter_scales, given.adapter_scales_len, "adapter_scales")?);
        with_chat(with_sampling(options, &given)?, &given)
    }
}

/// The pointers in `given` must be null or valid.
unsafe fn with_sampling(
    mut options: GenerateOptions,
    given: &kvern_generate_options,
) -> Result<GenerateOptions> {
    type Set<T> = fn(GenerateOptions, T) -> GenerateOptions;
    let reals: [(f32, Set<f32>); 16] = [
        (given.temperature, GenerateOptions::temperature),
        (given.typical_p, GenerateOptions::typical_p),
        (given.top_p, GenerateOptions::top_p),
        (given.min_p, GenerateOptions::min_p),
        (given.xtc_probability, GenerateOptions::xtc_probability),
        (given.xtc_threshold, GenerateOptions::xtc_threshold),
        (given.repeat_penalty, GenerateOptions::repeat_penalty),
        (given.dry_multiplier, GenerateOptions::dry_multiplier),
        (given.dry_base, GenerateOptions::dry_base),
        (given.top_n_sigma, GenerateOptions::top_n_sigma),
        (given.dynatemp_range, GenerateOptions::dynatemp_range),
        (given.dynatemp_exponent, GenerateOptions::dynatemp_exponent),
        (given.adaptive_target, GenerateOptions::adaptive_target),
        (given.adaptive_decay, GenerateOptions::adaptive_decay),
        (given.mirostat_tau, GenerateOptions::mirostat_tau),
        (given.mirostat_eta, GenerateOptions::mirostat_eta),
    ];
    for (value, set) in reals {
        options = with(options, (value != -1.0).then_some(value), set);
    }
    let counts: [(&str, i64, Set<usize>); 5] = [
        ("mirostat", given.mirostat.into(), GenerateOptions::mirostat),
        ("top_k", given.top_k.into(), GenerateOptions::top_k),
        ("repeat_last_n", given.repeat_last_n.into(), GenerateOptions::repeat_last_n),
        ("dry_allowed_length", given.dry_allowed_length.into(), GenerateOptions::dry_allowed_length),
        ("dry_penalty_last_n", given.dry_penalty_last_n, GenerateOptions::dry_penalty_last_n),
    ];
    for (name, value, set) in counts {
        options = with(options, whole(name, value)?, set);
    }
    options = with(options, (given.seed != -1).then_some(given.seed as u64), GenerateOptions::seed);
    options = options.presence_penalty(given.presence_penalty).frequency_penalty(given.frequency_penalty);
    // SAFETY: the contract is the same.
    unsafe {
        for bias in array(given.logit_biases, given.logit_biases_len, "logit_biases")? {
            options = options.logit_bias(bias.token, bias.bias);
        }
        if !given.samplers.is_null() {
            options = options.samplers(texts(given.samplers, given.samplers_len, "samplers")?);
        }
        if !given.dry_sequence_breakers.is_null() {
            let (breakers, len) = (given.dry_sequence_breakers, given.dry_sequence_breakers_len);
            options = options.dry_sequence_breakers(texts(breakers, len, "dry_sequence_breakers")?);
        }
    }
    Ok(options.ignore_eos(given.ignore_eos != 0))
}

/// The pointers in `given` must be null or valid.
unsafe fn with_chat(mut options: GenerateOptions, given: &kvern_generate_options) -> Result<GenerateOptions> {
    options = with(options, switch("thinking", given.thinking)?, GenerateOptions::thinking);
    let budget = whole("reasoning_budget", given.reasoning_budget)?;
    options = with(options, budget, GenerateOptions::reasoning_budget);
    // SAFETY: the contract is the same.
    unsafe {
        let effort = optional_text(given.reasoning_effort, "reasoning_effort")?;
        options = with(options, effort, GenerateOptions::reasoning_effort);
        let variables = optional_text(given.template_variables, "template_variables")?;
        options = with(options, variables, GenerateOptions::template_variables);
        options = read_tools(given.tools, given.tools_len)?.into_iter().fold(options, GenerateOptions::tool);
        options = options
            .tool_choice(tool_choice(given.tool_choice, optional_text(given.tool_name, "tool_name")?)?);
    }
    options = options.parallel_tool_calls(given.parallel_tool_calls != 0);
    Ok(options.continue_last_message(given.continue_last_message != 0))
}

fn grammar(kind: kvern_grammar_kind, text: &str) -> Result<Grammar> {
    match kind {
        KVERN_GRAMMAR_JSON_SCHEMA => Ok(Grammar::JsonSchema(text.into())),
        KVERN_GRAMMAR_GBNF => Ok(Grammar::Gbnf(text.into())),
        KVERN_GRAMMAR_REGEX => Ok(Grammar::Regex(text.into())),
        _ => Err(Failure::unknown(kind, "kvern_grammar_kind")),
    }
}

fn tool_choice(choice: kvern_tool_choice, name: Option<&str>) -> Result<ToolChoice> {
    match (choice, name) {
        (KVERN_TOOL_CHOICE_REQUIRED, Some(name)) => Ok(ToolChoice::Named(name.into())),
        (_, Some(_)) => Err(Failure::argument("tool_name needs KVERN_TOOL_CHOICE_REQUIRED")),
        (KVERN_TOOL_CHOICE_REQUIRED, None) => Ok(ToolChoice::Required),
        (KVERN_TOOL_CHOICE_AUTO, None) => Ok(ToolChoice::Auto),
        (KVERN_TOOL_CHOICE_NONE, None) => Ok(ToolChoice::None),
        _ => Err(Failure::unknown(choice, "kvern_tool_choice")),
    }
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
