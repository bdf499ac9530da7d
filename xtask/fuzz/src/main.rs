//! libFuzzer, on the target that `FUZZ_TARGET` names. With `FUZZ_CORPUS` it only writes each target's seeds there.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use kvern_fuzz::{TARGETS, Target, mutate_json};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use serde_json::Value;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

static DONORS: LazyLock<Value> = LazyLock::new(|| {
    (TARGET.seeds)().iter().flat_map(|seed| serde_json::from_slice::<Value>(seed)).collect()
});

fn write_seeds_if_asked() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for target in TARGETS {
        let folder = Path::new(&corpus).join(target.name);
        fs::create_dir_all(&folder).expect("the corpus can be made");
        for (index, seed) in (target.seeds)().into_iter().enumerate() {
            fs::write(folder.join(format!("seed-{index}")), seed).expect("the corpus can be written");
        }
    }
    process::exit(0);
}

fuzz_target!(init: write_seeds_if_asked(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let edit = |text: &mut Vec<u8>| {
        let len = text.len();
        text.resize(len + 16, 0);
        let len = fuzzer_mutate(text, len, len + 16);
        text.truncate(len);
    };
    let mutant = (random.u8(..8) > 0).then(|| mutate_json(&buffer[..len], &DONORS, &mut random, edit));
    match mutant.flatten().filter(|mutant| mutant.len() <= max_len) {
        Some(mutant) => {
            buffer[..mutant.len()].copy_from_slice(&mutant);
            mutant.len()
        }
        None => fuzzer_mutate(buffer, len, max_len),
    }
});
