//! Refuses a text that is far too long for a context, before it takes gigabytes to count its tokens.

use crate::Error;

/// No prompt that people write has more bytes than this to a token.
const BYTES_A_TOKEN: usize = 32;
/// Any text up to this long is tokenized, so that its refusal can give a count.
const LEAST_LIMIT: usize = 1 << 20;

/// Checks that a text of this many bytes is worth tokenizing for a context of this many tokens.
pub fn check_length(bytes: usize, context: usize) -> Result<(), Error> {
    let limit = context.saturating_mul(BYTES_A_TOKEN).max(LEAST_LIMIT);
    if bytes <= limit { Ok(()) } else { Err(Error::TextTooLong { bytes, context, limit }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_grows_with_the_context_from_a_mebibyte() {
        for (context, limit) in [(8, 1 << 20), (1 << 20, 32 << 20)] {
            assert!(check_length(limit, context).is_ok());
            let refusal = check_length(limit + 1, context).unwrap_err().to_string();
            assert!(refusal.ends_with(&format!("a context of {context} tokens takes {limit} at most")));
        }
    }
}
