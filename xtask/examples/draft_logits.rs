//! `draft_logits MODEL HEAD STRIDE TOKENS` prints a draft head's logits as JSON, for `test_mtp.py`.
//!
//! After each STRIDE of the tokens, which are a JSON list, the head takes the next two in turn, and gives a row for each.

use std::error::Error;

use kvern_engine::{DraftEntry, Engine, Options};
use kvern_models::{DraftHead, DraftVocabulary, Model};
use kvern_quant::DType;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let (model, holder) = (Model::open(&arguments[1])?, Model::open(&arguments[2])?);
    let (stride, tokens): (usize, Vec<u32>) = (arguments[3].parse()?, serde_json::from_str(&arguments[4])?);
    let head = DraftHead::new(&model, &holder)?.ok_or("the file has no draft head")?;
    let options = Options { key_type: DType::F32, value_type: DType::F32, ..Options::default() };
    let mut engine = Engine::with_head(&model, Some(&head), &kvern_plan::Reference, &options)?;

    let (sequence, mut rows) = (engine.open()?, Vec::new());
    for end in (stride..tokens.len() - 1).step_by(stride) {
        engine.feed(sequence, &tokens[end - stride..end])?;
        for len in 1..=2 {
            engine
                .draft([DraftEntry { sequence, tokens: &tokens[end..end + len] }], DraftVocabulary::Whole)?;
            let mut logits = engine.draft_logits(sequence).ok_or("the head gave no logits")?;
            rows.push(logits.next_row().ok_or("the head gave no row")?.whole()?.to_vec());
        }
    }
    println!("{}", serde_json::to_string(&rows)?);
    Ok(())
}
