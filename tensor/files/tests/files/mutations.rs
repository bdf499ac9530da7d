//! Seeded damage: a reader gives a one-line error or consistent tensors, and never panics.

use std::path::PathBuf;

use fastrand::Rng;
use kvern_files::{Error, Gguf, Safetensors, TensorEntry};

use crate::{Folder, gguf, safetensors};

const ROUNDS: u64 = 5_000;
const EDGES: [u64; 8] = [0, 1, 31, 1 << 20, 1 << 26, 1 << 32, 1 << 63, u64::MAX];

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len() - 8);
    match random.u8(..5) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes[at] = random.digit(10) as u8,
        2 => bytes[at] = random.u8(..42),
        3 => bytes[at..at + 8].copy_from_slice(&random.choice(EDGES).unwrap().to_le_bytes()),
        _ => drop(bytes.drain(at..at + random.usize(1..8))),
    }
}

fn survives(sample: &[u8], open: impl Fn(PathBuf) -> Result<Vec<TensorEntry>, Error>) {
    let folder = Folder::new();
    let mut opened = 0;
    for seed in 0..ROUNDS {
        let (mut bytes, mut random) = (sample.to_vec(), Rng::with_seed(seed));
        (0..random.u8(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
        match open(folder.write("mutant", bytes)) {
            Ok(entries) => {
                opened += 1;
                for tensor in entries.iter().filter_map(TensorEntry::stored) {
                    let len = tensor.dtype.decode_to_vec(&tensor.data).len();
                    assert_eq!(len, tensor.shape.iter().product::<usize>(), "seed {seed}");
                }
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control), "seed {seed}: {error:?}"),
        }
    }
    assert!(
        (ROUNDS / 50..ROUNDS / 2).contains(&opened),
        "{opened} opened: the damage tests only one outcome"
    );
}

#[test]
fn gguf_survives() {
    survives(&gguf::sample(), |path| Ok(Gguf::open(path)?.into_parts().1));
}

#[test]
fn safetensors_survives() {
    survives(&safetensors::sample(), |path| Ok(Safetensors::open(path)?.tensors().cloned().collect()));
}
