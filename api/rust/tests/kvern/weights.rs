//! Making, converting, saving and loading named tensors.

use std::fs;

use kvern::ErrorKind::{Argument, File, Memory, NotFinite};
use kvern::{Builder, DType, Device, Session, Weights};

use crate::assert_refused;

/// A tensor of each type, with a scalar, an empty tensor and an odd number of halves among them.
fn every_type(quantised: bool) -> Weights {
    let mut weights = Weights::new();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        if quantised || !dtype.is_quantised() {
            weights.insert_normal(dtype.name(), [1, 3, dtype.block_len()], 1.0, 0).unwrap();
            weights.convert(dtype.name(), dtype).unwrap();
        }
    }
    weights.insert_bytes("indices", DType::I32, [1], &(-7_i32).to_le_bytes()).unwrap();
    weights.insert("scalar \"é\"", [], &[2.5]).unwrap();
    weights.insert("empty", [0, 4], &[]).unwrap();
    weights
}

fn contents(weights: &Weights) -> (String, Vec<Vec<f32>>) {
    (format!("{weights:?}"), weights.names().map(|name| weights.values(name).unwrap()).collect())
}

#[test]
fn saved_tensors_come_back_even_over_their_own_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, quantised) in [("a.gguf", true), ("a.SafeTensors", false)] {
        let (path, weights) = (folder.path().join(name), every_type(quantised));
        weights.save(&path).unwrap();
        let mut loaded = Weights::load(&path).unwrap();
        loaded.insert("a", [1], &[1.0]).unwrap();
        loaded.save(&path).unwrap();
        assert_eq!(contents(&Weights::load(&path).unwrap()), contents(&loaded));
        loaded.remove("a").unwrap();
        assert_eq!(contents(&loaded), contents(&weights));
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let one = |name: &str, shape: &[usize]| {
        let mut weights = Weights::new();
        weights.insert(name, shape, &[1.0]).map(|()| weights).unwrap()
    };
    for (weights, name, kind, expected) in [
        (every_type(true), "a.safetensors", File, "Q6_K, which only GGUF can hold"),
        (one("__metadata__", &[1]), "a.safetensors", File, "reserves the name"),
        (one("deep", &[1; 9]), "a.gguf", File, "deep exceeds 8 axes"),
        (one("a", &[1]), "a.bin", Argument, "must end in .gguf or .safetensors"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, "old").unwrap();
        assert_refused(weights.save(&path), kind, expected);
        assert_eq!(fs::read(path).unwrap(), b"old");
    }
    assert_refused(one("a", &[1]).save(folder.path().join("no/a.gguf")), File, "a.gguf: cannot write it");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[cfg(unix)]
#[test]
fn a_private_file_stays_private() {
    use std::os::unix::fs::PermissionsExt;

    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    every_type(true).save(file.path()).unwrap();
    assert_eq!(file.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_type_that_kvern_lacks_is_an_error_only_when_needed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.safetensors");
    let table = br#"{"wide":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}}"#;
    fs::write(&path, [&table.len().to_le_bytes()[..], table, &[0; 8]].concat()).unwrap();
    let weights = Weights::load(&path).unwrap();
    assert_eq!(weights.shape("wide").unwrap(), [1]);

    let g = Builder::new();
    g.output("y", g.weight("wide", DType::F32, [1]));
    assert_refused(Session::new(&Device::new().unwrap(), g.finish().unwrap(), &weights), File, "wide is F64");
    assert_refused(weights.save(&path), File, "wide is F64");
}

#[test]
fn wrong_tensors_are_refused_by_name() {
    let mut weights = every_type(false);
    weights.insert("nan", [32], &[f32::NAN; 32]).unwrap();
    weights.insert("huge", [32], &[1e30; 32]).unwrap();
    let before = format!("{weights:?}");
    assert_refused(weights.insert("F32", [2, 2], &[0.0; 3]), Argument, "F32 [2, 2] has 4 values, not 3");
    assert_refused(weights.insert_bytes("a", DType::Q8_0, [32], &[0; 32]), Argument, "34 bytes, not 32");
    assert_refused(weights.insert_uniform("a", [1], f32::NAN, 0), Argument, "the spread of a is NaN");
    assert_refused(weights.insert_uniform("a", [usize::MAX, 2], 1.0, 0), Argument, "too large");
    assert_refused(weights.insert_uniform("a", [usize::MAX / 4], 1.0, 0), Memory, "cannot get");
    assert_refused(weights.convert("F32", DType::Q4_K), Argument, "not whole Q4_K blocks of 256");
    assert_refused(weights.convert("F32", DType::I32), Argument, "from F32 to I32");
    assert_refused(weights.convert("nan", DType::Q8_0), NotFinite, "nan holds NaN");
    assert_refused(weights.convert("huge", DType::Q8_0), NotFinite, "too large for Q8_0");
    assert_refused(weights.values("a"), Argument, "there is no tensor a");
    assert_refused(Weights::load("absent.gguf"), File, "absent.gguf: cannot read it");
    assert_eq!(format!("{weights:?}"), before);
}

#[test]
fn random_values_have_their_distribution_and_follow_the_name_and_seed() {
    let draw = |name: &str, seed, normal| {
        let mut weights = Weights::new();
        let insert = if normal { Weights::insert_normal } else { Weights::insert_uniform };
        insert(&mut weights, name, [40_000], 2.0, seed).and_then(|()| weights.values(name)).unwrap()
    };
    for (normal, expected) in [(false, [0.0, 1.0 / 3.0, 0.0, 0.2]), (true, [0.0, 1.0, 0.0, 3.0])] {
        let values = draw("a", 1, normal);
        for (power, expected) in (1..).zip(expected) {
            let moment = values.iter().map(|value| (value / 2.0).powi(power)).sum::<f32>() / 40_000.0;
            assert!((moment - expected).abs() < 0.05 * (1.0 + expected), "moment {power} is {moment}");
        }
        assert!(
            values == draw("a", 1, normal)
                && values != draw("a", 2, normal)
                && values != draw("b", 1, normal)
        );
    }
    // SplitMix64's published first output from the seed 0.
    let fraction = 0xe220_a839_7b1d_cdaf_u64 as f64 / u64::MAX as f64;
    assert_eq!(draw("", 0, false)[0], (4.0 * fraction - 2.0) as f32);
}
