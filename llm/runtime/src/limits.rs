//! The bounds on a request, which are the same whichever front end it comes from.

use crate::{Error, Request};

/// The most answers to one prompt.
pub const MAX_CHOICES: usize = 128;
/// The most answers to one request: its prompts times its choices.
pub const MAX_ANSWERS: usize = 1024;
/// The most tokens whose logprobs come with each token.
pub const MAX_TOP_LOGPROBS: usize = 100;
/// The most logit biases.
pub const MAX_BIASES: usize = 1 << 14;
/// The most stop strings, and the most of DRY's breakers.
pub const MAX_STRINGS: usize = 256;
/// The most bytes in one of those.
pub const MAX_STRING_BYTES: usize = 1024;
/// The most tools.
pub const MAX_TOOLS: usize = 1000;
/// The most bytes in a tool's name, which a grammar repeats throughout.
pub const MAX_NAME_BYTES: usize = 1024;
/// The most pictures in a conversation.
pub const MAX_IMAGES: usize = 1000;
/// The most passages.
pub const MAX_PASSAGES: usize = 8192;
/// The most text in several pairs together, each of which repeats its query.
pub const MAX_PAIR_BYTES: usize = 32 << 20;

/// No prompt that people write has more bytes than this to a token.
const BYTES_A_TOKEN: usize = 32;
/// Any text up to this long is tokenized, so that its refusal can give a count.
const LEAST_TEXT_LIMIT: usize = 1 << 20;

/// The longest text that is tokenized for a context.
pub(crate) fn max_bytes(context: usize) -> usize {
    context.saturating_mul(BYTES_A_TOKEN).max(LEAST_TEXT_LIMIT)
}

/// Refuses a text that is far too long for a context, before its tokens are counted.
pub(crate) fn check_length(bytes: usize, context: usize) -> Result<(), Error> {
    let limit = max_bytes(context);
    if bytes <= limit { Ok(()) } else { Err(Error::TextTooLong { bytes, context, limit }) }
}

/// Refuses `count` of `what` if that is over `most`.
pub(crate) fn check_count(what: &str, count: usize, most: usize) -> Result<(), Error> {
    if count <= most {
        return Ok(());
    }
    Err(Error::Invalid(format!("the request has {count} {what}, and {most} is the most")))
}

/// Checks the sizes of all but the input.
pub(crate) fn check_settings(request: &Request) -> Result<(), Error> {
    if request.choices == 0 {
        return Err(Error::Invalid("the request asks for no choices".into()));
    }
    check_count("choices", request.choices, MAX_CHOICES)?;
    check_count("top logprobs", request.logprobs.unwrap_or(0), MAX_TOP_LOGPROBS)?;
    check_count("logit biases", request.sampling.logit_bias.len(), MAX_BIASES)?;
    check_count("stop strings", request.stop.len(), MAX_STRINGS)?;
    check_count("bytes in a stop string", longest(&request.stop), MAX_STRING_BYTES)?;
    let breakers = &request.sampling.dry.breakers;
    check_count("sequence breakers", breakers.len(), MAX_STRINGS)?;
    check_count("bytes in a sequence breaker", longest(breakers), MAX_STRING_BYTES)
}

fn longest(strings: &[String]) -> usize {
    strings.iter().map(String::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_text_grows_with_the_context_from_a_mebibyte() {
        for (context, limit) in [(8, 1 << 20), (1 << 20, 32 << 20)] {
            assert!(check_length(limit, context).is_ok());
            let refusal = check_length(limit + 1, context).unwrap_err().to_string();
            assert!(refusal.ends_with(&format!("a context of {context} tokens takes {limit} at most")));
        }
    }
}
