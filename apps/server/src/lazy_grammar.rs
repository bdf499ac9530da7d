//! llama.cpp's fields for a grammar that applies only once the answer has triggered it.

use kvern_runtime::{EncodeOptions, Trigger};

use crate::fields::Fields;
use crate::sampling::strings;
use crate::service::Service;
use crate::{Result, prompts};

/// None, unless the grammar is lazy.
pub fn triggers(fields: &mut Fields, service: &Service) -> Result<Vec<Trigger>> {
    if !fields.get_or_default::<bool>("grammar_lazy")? {
        fields.skip(&["grammar_triggers"]);
        return Ok(Vec::new());
    }
    let mut triggers = Vec::new();
    for mut trigger in fields.objects("grammar_triggers")? {
        triggers.push(match trigger.need("type")?.integer(0..=3)? {
            0 => Trigger::Token(prompts::token(&trigger.need("token")?, service)?),
            1 => Trigger::Word(trigger.require("value")?),
            2 => Trigger::Pattern(trigger.require("value")?),
            _ => Trigger::WholePattern(trigger.require("value")?),
        });
    }
    if triggers.is_empty() {
        return Err(fields.invalid("grammar_triggers", "given, as grammar_lazy is true"));
    }
    Ok(triggers)
}

/// The control tokens that are to stay in the text. A string that is not one token has no effect.
pub fn preserved_tokens(fields: &mut Fields, service: &Service) -> Result<Vec<u32>> {
    let mut preserved = Vec::new();
    for text in fields.take("preserved_tokens").map(strings).transpose()?.unwrap_or_default() {
        let tokens =
            service.runtime().tokenize(&text, EncodeOptions { add_bos: false, parse_special: true })?;
        preserved.extend(tokens.first().filter(|_| tokens.len() == 1));
    }
    Ok(preserved)
}
