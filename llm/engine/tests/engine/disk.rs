//! The prefix cache on disk. Each new engine stands for a restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kvern_engine::{
    Decoding, DiskCache, Engine, Job, Options, PAGE_LEN, Prompt, Sampling, Score, SequenceId,
};
use kvern_files::TensorSource;
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::rig::{Rig, decoding};
use crate::{CACHES, all_logits, on_cpu, open, random_tokens, small};

/// Four pages and a part of one.
const LEN: usize = 140;

pub fn keep_on_disk(engine: &mut Engine, model: &Model, folder: &Path) -> DiskCache {
    let disk = DiskCache::open(folder, u64::MAX, &std::env::current_exe().unwrap()).unwrap();
    engine.keep_on_disk(disk.clone(), model.files(), "");
    disk
}

/// A new sequence, which has taken all the full pages of `tokens` from the disk.
pub fn recalled(engine: &mut Engine, tokens: &[u32]) -> SequenceId {
    let sequence = engine.open().unwrap();
    assert_eq!(engine.recall(sequence, tokens, Instant::now() + Duration::from_secs(3600)), None);
    assert_eq!(engine.adopt(sequence, tokens), tokens.len() / PAGE_LEN * PAGE_LEN);
    sequence
}

/// The tokens of the prompt that were not computed, and the scores of the answer.
fn answer(model: &Model, options: &Options, folder: &Path, prompt: impl Into<Prompt>) -> (usize, Vec<Score>) {
    let mut engine = on_cpu(model, 1, options);
    let disk = keep_on_disk(&mut engine, model, folder);
    let sampling = Sampling { temperature: 0.0, ignore_eos: true, ..Sampling::default() };
    let decoding = Decoding { logprobs: Some(3), ..decoding(model, &sampling, Some(4)) };
    let outputs = Rig::new(engine).run(Job::generate(prompt, decoding));
    disk.flush();
    (outputs.stats().cached, outputs.scores())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder.join("kvern-prefixes")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("usage")).collect()
}

#[test]
fn after_a_restart_a_prompt_is_not_computed_again_and_has_the_same_bits() {
    for architecture in CACHES {
        let (model, folder) = open(&small(architecture));
        let prompt = random_tokens(&model, 1, LEN);
        let (cached, cold) = answer(&model, &Options::default(), folder.path(), prompt.clone());
        assert_eq!(cached, 0);
        // Sizes have no effect on the numbers. This pool has no page to spare.
        let other_sizes = Options { chunk: 7, pool: Some(LEN + 4), ..Options::default() };
        assert_eq!(answer(&model, &other_sizes, folder.path(), prompt), (128, cold), "{architecture}");
    }
}

#[test]
fn every_kind_and_type_of_cache_comes_back_to_other_pages_and_slots_with_the_same_bits() {
    let kinds = CACHES.map(|architecture| (small(architecture), DType::F16));
    let types =
        [DType::F32, DType::BF16, DType::Q8_0, DType::Q4_0].map(|cache| (TinyModel::default(), cache));
    for (tiny, cache) in kinds.into_iter().chain(types) {
        let (model, folder) = open(&tiny);
        let prompt = random_tokens(&model, 1, LEN);
        let options =
            Options { key_type: cache, value_type: cache, outputs: LEN, sequences: 2, ..Options::default() };
        let mut plain = on_cpu(&model, 1, &options);
        let sequence = plain.open().unwrap();
        let expected = all_logits(&mut plain, sequence, &prompt, LEN);
        answer(&model, &options, folder.path(), prompt.clone());

        let reopened = Model::open(model.path()).unwrap();
        let mut engine = on_cpu(&reopened, 2, &options);
        keep_on_disk(&mut engine, &reopened, folder.path());
        // With this one open, the pages and slots have other numbers.
        let neighbour = engine.open().unwrap();
        engine.feed(neighbour, &[7; 40]).unwrap();
        let sequence = recalled(&mut engine, &prompt);
        // The second time, it has gone back to the boundary that it came from.
        for _ in 0..2 {
            let found = all_logits(&mut engine, sequence, &prompt[128..], LEN);
            assert!(found == expected[128 * model.config().vocabulary..], "{}, {cache}", tiny.architecture);
            engine.truncate(sequence, 128);
        }
    }
}

#[test]
fn a_recurrent_model_learns_where_prompts_part_across_restarts() {
    let (model, folder) = open(&small("qwen35"));
    let cached = [2, 3, 4].map(|seed| {
        let prompt = [random_tokens(&model, 1, 70), random_tokens(&model, seed, 70)].concat();
        answer(&model, &Options::default(), folder.path(), prompt).0
    });
    assert_eq!(cached, [0, 0, 64]);
}

#[test]
fn an_entry_that_is_lost_cut_or_altered_costs_only_time_and_is_written_anew() {
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let damages: [Damage; 3] = [
        |_| None,
        |bytes| Some(bytes[..bytes.len() / 2].into()),
        |mut bytes| {
            bytes[100] ^= 1;
            Some(bytes)
        },
    ];
    let (model, folder) = open(&small("qwen35"));
    let ask = || answer(&model, &Options::default(), folder.path(), random_tokens(&model, 1, LEN));
    let ((_, cold), paths) = (ask(), entries(folder.path()));
    assert_eq!(paths.len(), 5, "four pages and a checkpoint");
    for (path, damage) in paths.iter().zip(damages.iter().cycle()) {
        damage(fs::read(path).unwrap())
            .map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes))
            .unwrap();
        let (cached, scores) = ask();
        assert!(cached < 128 && scores == cold);
        assert_eq!(ask(), (128, cold.clone()));
    }
}

#[test]
fn entries_of_other_weights_types_or_salts_are_not_used() {
    let (model, folder) = open(&small("llama"));
    let (prompt, usual) = (Prompt::from(random_tokens(&model, 1, LEN)), Options::default());
    let cached = |model: &Model, options: &Options, prompt: &Prompt| {
        answer(model, options, folder.path(), prompt.clone()).0
    };
    assert_eq!([(); 2].map(|()| cached(&model, &usual, &prompt)), [0, 128]);
    assert_eq!(cached(&model, &Options { key_type: DType::BF16, ..usual.clone() }, &prompt), 0);
    assert_eq!(cached(&model, &Options { value_type: DType::BF16, ..usual.clone() }, &prompt), 0);
    assert_eq!(cached(&model, &usual, &Prompt { salt: [1; 32], ..prompt.clone() }), 0);

    // Other weights, with the same path, size and time.
    let (path, fingerprint) = (model.path().to_owned(), model.fingerprint());
    let modified = path.metadata().unwrap().modified().unwrap();
    drop(model);
    TinyModel { seed: 1, ..small("llama") }.write_in(folder.path());
    fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    let retrained = Model::open(path).unwrap();
    assert_eq!((retrained.fingerprint(), cached(&retrained, &usual, &prompt)), (fingerprint, 0));
}

#[test]
fn a_recall_that_runs_out_of_time_goes_on_where_it_stopped() {
    let (model, folder) = open(&small("qwen35"));
    let prompt = random_tokens(&model, 1, LEN);
    answer(&model, &Options::default(), folder.path(), prompt.clone());
    let mut engine = on_cpu(&model, 1, &Options::default());
    keep_on_disk(&mut engine, &model, folder.path());
    let (sequence, past) = (engine.open().unwrap(), Instant::now());
    for pages in 1..=4 {
        assert_eq!(
            (engine.recall(sequence, &prompt, past), engine.pages().cached),
            (Some(4 * PAGE_LEN), pages)
        );
    }
    assert_eq!(
        (engine.recall(sequence, &prompt, past), engine.adopt(sequence, &prompt)),
        (None, 4 * PAGE_LEN)
    );
}
