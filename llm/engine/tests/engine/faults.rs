//! Where the engine says that NaN logits began.

use kvern_engine::{BatchEntry, Engine, Error, FirstFault, Options, Rows};
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::{CACHES, POISONED, on_cpu, open, poisoned, random_tokens, small};

fn first_fault<T>(outcome: Result<T, Error>) -> FirstFault {
    match outcome.err() {
        Some(Error::NotFinite(Some(fault))) => fault,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_nan_in_any_weight_is_traced_to_its_product() {
    for dtype in [DType::F32, DType::F16, DType::Q8_0, DType::Q4_K] {
        for weight in ["blk.0.attn_q.weight", "blk.0.attn_k.weight", "blk.1.ffn_gate.weight", "output.weight"]
        {
            let (model, _folder) = open(&TinyModel { dtype, nan_in: Some(weight), ..TinyModel::default() });
            let mut engine = on_cpu(&model, 1, &Options::default());
            let sequence = engine.open().unwrap();
            for checks in [false, true] {
                engine.diagnostics().check_numbers = checks;
                let fault = first_fault(engine.feed(sequence, &[5, 6]));
                assert!(
                    fault.number.op == "linear" && fault.to_string().contains(weight),
                    "{dtype}: {fault}"
                );
                assert_eq!((engine.tokens(sequence).len(), engine.diagnostics().check_numbers), (0, checks));
            }
        }
    }
}

#[test]
fn a_nan_that_lay_in_the_cache_is_found_and_harms_no_other_sequence() {
    CACHES.into_iter().for_each(find_nan_in_cache);
}

fn find_nan_in_cache(architecture: &'static str) {
    let (model, _folder) = poisoned(&small(architecture), 37);
    let start = || {
        let mut engine =
            on_cpu(&model, 2, &Options { chunk: 16, sequences: 2, outputs: 2, ..Options::default() });
        engine.diagnostics().check_numbers = false;
        let sound = engine.open().unwrap();
        engine.feed(sound, &[4; 40]).unwrap();
        (engine, sound)
    };

    let (mut engine, sound) = start();
    let (damaged, mut tokens) = (engine.open().unwrap(), [5; 48]);
    tokens[21] = POISONED;
    for tokens in tokens.chunks(16) {
        assert_eq!(
            engine.step(&[BatchEntry { sequence: damaged, tokens, logits: Rows::None }]).unwrap().len(),
            0
        );
    }
    let entries = [sound, damaged].map(|sequence| BatchEntry { sequence, tokens: &[6], logits: Rows::Last });
    let FirstFault { positions, number } = first_fault(engine.step(&entries));
    assert_eq!((positions, number.op, &*number.tensor), (16..32, "gather", "token_embd"));
    assert_eq!(number.index, [5, 37]);

    let next = |(mut engine, sound): (Engine, _)| engine.feed(sound, &[7]).unwrap().to_vec();
    assert_eq!(next((engine, sound)), next(start()));
}

#[test]
fn a_step_that_fails_leaves_its_sequence_as_it_was() {
    for architecture in CACHES {
        let (model, _folder) = poisoned(&small(architecture), 0);
        let tokens: Vec<_> =
            random_tokens(&model, 1, 200).iter().map(|&token| token.max(POISONED + 1)).collect();
        let [after_failure, undisturbed] = [true, false].map(|fails| {
            let mut engine = on_cpu(&model, 1, &Options { checkpoint_bytes: 0, ..Options::default() });
            let sequence = engine.open().unwrap();
            engine.feed(sequence, &tokens[..110]).unwrap();
            engine.checkpoint_at(sequence, 160);
            if fails {
                assert_eq!(first_fault(engine.feed(sequence, &[POISONED; 100])).positions, 110..210);
            }
            let (bytes, logits) =
                (engine.state_bytes(), engine.feed(sequence, &tokens[110..]).unwrap().to_vec());
            engine.truncate(sequence, 160);
            (bytes, logits, engine.feed(sequence, &[5]).unwrap().to_vec())
        });
        assert_eq!(after_failure, undisturbed, "{architecture}");
    }
}

#[test]
fn a_file_that_is_written_over_is_named_and_one_that_is_replaced_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let [path, other] = ["served.gguf", "other.gguf"].map(|name| folder.path().join(name));
    let changes: [(&dyn Fn() -> std::io::Result<()>, bool); 3] = [
        (&|| std::fs::rename(&other, &path), true),
        (&|| std::fs::copy(&other, &path).map(drop), false),
        (&|| std::fs::write(&path, "GGUF"), false),
    ];
    // Windows refuses to change a file that is mapped.
    for (change, goes_on) in changes.into_iter().filter(|_| cfg!(unix)) {
        crate::small("llama").contents().write(&path);
        TinyModel { seed: 1, layers: 3, ..crate::small("llama") }.contents().write(&other);
        let model = kvern_models::Model::open(&path).unwrap();
        let mut engine = crate::on_cpu(&model, 1, &Options::default());
        let sequence = engine.open().unwrap();
        let before = engine.feed(sequence, &[5, 6]).unwrap().to_vec();
        engine.truncate(sequence, 0);
        change().unwrap();
        match engine.feed(sequence, &[5, 6]) {
            Ok(after) => assert!(goes_on && after == before),
            Err(error) => assert!(!goes_on && error.to_string().contains("served.gguf"), "{error}"),
        }
    }
}
