//! The prompts of passages that are embedded or ranked.

use kvern_engine::Prompt;
use kvern_models::EmbeddingPrompt;
use kvern_text::EncodeOptions;

use super::prompts::Prompter;
use super::{Plan, Prepared};
use crate::limits::{MAX_PAIR_BYTES, MAX_PASSAGES, check_count, max_bytes};
use crate::output::Output;
use crate::{Error, Norm, Passage, Pool, Pooler, Truncation};

const FRAMED: EncodeOptions = EncodeOptions { add_bos: true, parse_special: true };

pub(super) fn prepare(prompter: &Prompter, pool: &Pool, mut pooler: Pooler) -> Result<Prepared, Error> {
    let Pool { passages, truncation, prompt_name, dimensions, norm } = pool;
    check_count("passages", passages.len(), MAX_PASSAGES)?;
    if passages.len() > 1 && passages.iter().map(pair_bytes).sum::<usize>() > MAX_PAIR_BYTES {
        return Err(Error::PairsTooLong(MAX_PAIR_BYTES));
    }
    let (most, dimensions) = (pooler.dimensions(), dimensions.unwrap_or(pooler.dimensions()));
    if !(1..=most).contains(&dimensions) {
        return Err(Error::Invalid(format!("dimensions is {dimensions}, but must be from 1 to {most}")));
    }
    let opening =
        EmbeddingPrompt::find(prompter.model.metadata(), prompt_name.as_deref()).map_err(Error::Invalid)?;
    if passages.iter().any(|passage| !matches!(passage, Passage::Text(_))) {
        if prompt_name.as_ref().is_some_and(|name| !name.is_empty()) {
            return Err(Error::Invalid(
                "a prompt can go only before a text, and not before tokens or a pair".into(),
            ));
        }
    } else if !opening.is_pooled && !opening.text.is_empty() {
        pooler = pooler.skipping(opening_len(prompter, opening.text)?);
    }
    let mut prompts = Vec::with_capacity(passages.len());
    for (index, passage) in passages.iter().enumerate() {
        let numbered = |cause| Error::Passage { index, cause: Box::new(cause) };
        let prompt = match truncation {
            Some(truncation) => Ok(truncated(prompter, opening.text, passage, truncation)),
            None => whole(prompter, opening.text, passage),
        };
        prompts.push(
            prompt.and_then(|prompt| prompter.check(&prompt.tokens).map(|()| prompt)).map_err(numbered)?,
        );
    }
    let output = Output::Vector { dimensions, norm: if pooler.ranks() { Norm::None } else { *norm } };
    Ok(Prepared { prompts, choices: 1, first_turn: 0, plan: Plan::Pool(pooler), output })
}

/// The tokens that a prompt takes at the start of a text, as sentence-transformers counts them.
fn opening_len(prompter: &Prompter, opening: &str) -> Result<usize, Error> {
    let tokens = prompter.string(opening, FRAMED)?;
    let has_end = tokens.last().is_some_and(|&last| prompter.model.tokenizer().is_control(last));
    Ok(tokens.len() - usize::from(has_end))
}

fn whole(prompter: &Prompter, opening: &str, passage: &Passage) -> Result<Prompt, Error> {
    let tokenizer = prompter.model.tokenizer();
    Ok(match passage {
        Passage::Text(text) => {
            let tokens = prompter.string(&[opening, text].concat(), FRAMED)?;
            Prompt::from(tokenizer.with_eos(tokens))
        }
        Passage::Tokens(tokens) => Prompt::from(tokens.clone()),
        Passage::Pair { query, document } => {
            prompter.check_length(pair_bytes(passage))?;
            let (tokens, second) = tokenizer.encode_pair(query, document);
            Prompt { tokens, second_segment: Some(second), ..Prompt::default() }
        }
    })
}

fn truncated(prompter: &Prompter, opening: &str, passage: &Passage, truncation: &Truncation) -> Prompt {
    let tokenizer = prompter.model.tokenizer();
    let most = truncation.tokens.unwrap_or(usize::MAX).min(prompter.context);
    match passage {
        Passage::Text(text) => {
            let mut tokens =
                tokenizer.with_eos(tokenizer.encode(&[opening, start_of(text, most)].concat(), FRAMED));
            if tokens.len() > most {
                tokens.truncate(most - tokenizer.with_eos(Vec::new()).len().min(most));
            }
            tokenizer.with_eos(tokens).into()
        }
        Passage::Tokens(tokens) => tokens[..most.min(tokens.len())].to_vec().into(),
        Passage::Pair { query, document } => {
            let of_document = truncation.document_tokens.unwrap_or(usize::MAX);
            let (tokens, second) = tokenizer.encode_pair_within(
                start_of(query, most),
                start_of(document, most),
                of_document,
                most,
            );
            Prompt { tokens, second_segment: Some(second), ..Prompt::default() }
        }
    }
}

/// As much of a text as is worth tokenizing for so many tokens.
fn start_of(text: &str, tokens: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes(tokens))]
}

fn pair_bytes(passage: &Passage) -> usize {
    if let Passage::Pair { query, document } = passage { query.len() + document.len() } else { 0 }
}
