//! The prefix cache on disk. Each new engine stands for a restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use kvern_engine::{Decoding, DiskCache, Job, Options, PAGE_LEN, Prompt, Sampling, Score};
use kvern_files::TensorSource;
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::rig::{Rig, decoding};
use crate::{CACHES, on_cpu, open, random_tokens, small};

/// Four pages and a part of one.
const LEN: usize = 140;

/// The tokens of the prompt that were not computed, and the scores of the answer.
fn answer(model: &Model, options: &Options, folder: &Path, prompt: impl Into<Prompt>) -> (usize, Vec<Score>) {
    let (mut engine, disk) = (
        on_cpu(model, 1, options),
        DiskCache::open(folder, u64::MAX, &std::env::current_exe().unwrap()).unwrap(),
    );
    engine.keep_on_disk(disk.clone(), model.files(), "");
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
    engine.keep_on_disk(
        DiskCache::open(folder.path(), u64::MAX, &std::env::current_exe().unwrap()).unwrap(),
        model.files(),
        "",
    );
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
