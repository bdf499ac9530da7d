//! The prompts of passages that are embedded or ranked.

use kvern_engine::Prompt;
use kvern_text::EncodeOptions;

use super::prompts::Prompter;
use super::{Plan, Prepared};
use crate::limits::{MAX_PAIR_BYTES, MAX_PASSAGES, check_count};
use crate::output::Output;
use crate::{Error, Norm, Passage, Pool, Pooler};

pub(super) fn prepare(prompter: &Prompter, pool: &Pool, pooler: Pooler) -> Result<Prepared, Error> {
    let Pool { passages, dimensions, norm } = pool;
    check_count("passages", passages.len(), MAX_PASSAGES)?;
    if passages.len() > 1 && passages.iter().map(pair_bytes).sum::<usize>() > MAX_PAIR_BYTES {
        return Err(Error::PairsTooLong(MAX_PAIR_BYTES));
    }
    let (most, dimensions) = (pooler.dimensions(), dimensions.unwrap_or(pooler.dimensions()));
    if !(1..=most).contains(&dimensions) {
        return Err(Error::Invalid(format!("dimensions is {dimensions}, but must be from 1 to {most}")));
    }
    let mut prompts = Vec::with_capacity(passages.len());
    for (index, passage) in passages.iter().enumerate() {
        let numbered = |cause| Error::Passage { index, cause: Box::new(cause) };
        prompts.push(prompt(prompter, passage).map_err(numbered)?);
    }
    let output = Output::Vector { dimensions, norm: if pooler.ranks() { Norm::None } else { *norm } };
    Ok(Prepared { prompts, choices: 1, plan: Plan::Pool(pooler), output })
}

fn prompt(prompter: &Prompter, passage: &Passage) -> Result<Prompt, Error> {
    let tokenizer = prompter.model.tokenizer();
    let prompt = match passage {
        Passage::Text(text) => {
            let tokens = prompter.string(text, EncodeOptions { add_bos: true, parse_special: true })?;
            Prompt::from(tokenizer.with_eos(tokens))
        }
        Passage::Tokens(tokens) => Prompt::from(tokens.clone()),
        Passage::Pair { query, document } => {
            prompter.check_length(pair_bytes(passage))?;
            let (tokens, second) = tokenizer.encode_pair(query, document);
            Prompt { tokens, second_segment: Some(second), ..Prompt::default() }
        }
    };
    prompter.check(&prompt.tokens)?;
    Ok(prompt)
}

fn pair_bytes(passage: &Passage) -> usize {
    if let Passage::Pair { query, document } = passage { query.len() + document.len() } else { 0 }
}
