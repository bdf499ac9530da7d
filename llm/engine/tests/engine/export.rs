//! A sequence's cache, taken out of one engine and put into another.

use kvern_engine::{Engine, Error, ExportedSequence, Options, Prompt};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::{CACHES, all_logits, on_cpu, open, random_tokens, small};

fn exported(engine: &mut Engine, tokens: &[u32]) -> ExportedSequence {
    let sequence = engine.open().unwrap();
    engine.feed(sequence, tokens).unwrap();
    let exported = engine.export(sequence).unwrap();
    engine.close(sequence);
    exported
}

#[test]
fn an_imported_sequence_goes_on_with_the_same_bits() {
    for architecture in CACHES {
        let (model, folder) = open(&small(architecture));
        let (prompt, vocabulary) = (Prompt::from(random_tokens(&model, 1, 150)), model.config().vocabulary);
        let mut first = on_cpu(&model, 1, &Options { outputs: 150, ..Options::default() });
        let sequence = first.open().unwrap();
        let expected = all_logits(&mut first, sequence, &prompt.tokens, 150);
        first.close(sequence);

        let reopened = Model::open(folder.path().join("tiny.gguf")).unwrap();
        for len in [5, 96, 140] {
            let options = Options { context: Some(200), outputs: 150, sequences: 2, ..Options::default() };
            let mut second = on_cpu(&reopened, 2, &options);
            // With this one open, the pages and slots have other numbers.
            let neighbour = second.open().unwrap();
            second.feed(neighbour, &[7; 40]).unwrap();
            let sequence = second.import(&prompt, &exported(&mut first, &prompt.tokens[..len])).unwrap();
            assert_eq!(second.tokens(sequence), &prompt.tokens[..len]);

            // It can also go back to its last page boundary.
            for start in [len, 128] {
                second.truncate(sequence, start);
                let found = all_logits(&mut second, sequence, &prompt.tokens[start..], 150);
                assert!(found == expected[start * vocabulary..], "{architecture}: {len}, {start}");
            }
        }
    }
}

#[test]
fn an_imported_sequence_brings_the_state_of_its_last_page_boundary() {
    let (model, _folder) = open(&small("qwen35"));
    let (mut engine, prompt) =
        (on_cpu(&model, 1, &Options::default()), Prompt::from(random_tokens(&model, 1, 50)));
    let sequence = engine.open().unwrap();
    let expected = engine.feed(sequence, &prompt.tokens).unwrap().to_vec();

    let mut fresh = on_cpu(&model, 1, &Options::default());
    let sequence = fresh.import(&prompt, &engine.export(sequence).unwrap()).unwrap();
    fresh.truncate(sequence, 40);
    assert_eq!(fresh.feed(sequence, &prompt.tokens[32..]).unwrap(), expected);
}

#[test]
fn a_foreign_or_damaged_cache_is_refused_and_leaves_nothing_behind() {
    let (model, _folder) = open(&small("qwen35"));
    let (prompt, options) = (Prompt::from(random_tokens(&model, 1, 70)), Options::default());
    let sound = exported(&mut on_cpu(&model, 1, &options), &prompt.tokens);
    let refusal = |model: &Model, options: &Options, prompt: &Prompt, exported: &ExportedSequence| {
        let mut engine = on_cpu(model, 1, options);
        let error = engine.import(prompt, exported).unwrap_err();
        assert!(engine.pages().used == 0 && engine.state_bytes() == 0 && engine.open().is_ok());
        error
    };

    let (retrained, _other_folder) = open(&TinyModel { seed: 1, ..small("qwen35") });
    let wider = Options { key_type: DType::F32, ..options.clone() };
    let mut other_end = prompt.clone();
    other_end.tokens[69] ^= 1;
    let mut incomplete = sound.clone();
    incomplete.arrays.pop();
    for error in [
        refusal(&retrained, &options, &prompt, &sound),
        refusal(&model, &wider, &prompt, &sound),
        refusal(&model, &options, &other_end, &sound),
        refusal(&model, &options, &prompt.tokens[..69].to_vec().into(), &sound),
        refusal(&model, &options, &Prompt { salt: [1; 32], ..prompt.clone() }, &sound),
    ] {
        assert!(error.to_string().contains("of another model, cache type or prompt"), "{error}");
    }
    assert!(refusal(&model, &options, &prompt, &incomplete).to_string().contains("is incomplete"));
    let mut cut_short = sound.clone();
    cut_short.arrays[1].1.bytes.pop();
    assert!(matches!(refusal(&model, &options, &prompt, &cut_short), Error::Backend(_)));
}
