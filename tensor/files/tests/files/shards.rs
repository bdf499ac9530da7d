//! GGUF files in sets.

use std::fs;
use std::path::PathBuf;

use kvern_files::{Gguf, GgufWriter, Metadata, TensorSource};
use kvern_quant::DType;

use crate::{Folder, assert_refused};

/// A shard that holds its own index in each of its tensors.
fn shard(index: u16, count: u16, tensors: &[&str]) -> Vec<u8> {
    let mut metadata = Metadata::default();
    metadata.insert("split.no", index);
    metadata.insert("split.count", count);
    metadata.insert("split.tensors.count", 3_i32);
    let table = tensors.iter().map(|&name| (name, DType::F32, &[1][..]));
    let mut writer = GgufWriter::new(Vec::new(), &metadata, table).unwrap();
    tensors.iter().for_each(|_| writer.write_tensor(&f32::from(index).to_le_bytes()).unwrap());
    writer.finish().unwrap()
}

const NAMES: [&str; 3] = ["m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"];

fn set(folder: &Folder) -> [PathBuf; 3] {
    let tensors: [&[&str]; 3] = [&[], &["a", "b"], &["c"]];
    [0, 1, 2].map(|index| folder.write(NAMES[index], shard(index as u16, 3, tensors[index])))
}

#[test]
fn any_shard_opens_the_whole_set() {
    let folder = Folder::new();
    for path in set(&folder) {
        let gguf = Gguf::open(path).unwrap();
        assert_eq!(gguf.metadata().require::<u32>("split.no").unwrap(), 0);
        assert!(gguf.tensors().map(|entry| &entry.name).eq(["a", "b", "c"]));
        assert_eq!(*gguf.tensor("c").unwrap().data, 2_f32.to_le_bytes());
    }
}

#[test]
fn a_merged_set_stands_alone_under_any_name() {
    let gguf = Gguf::open(Folder::new().write(NAMES[0], shard(0, 0, &["a", "b", "c"]))).unwrap();
    assert_eq!(gguf.tensors().len(), 3);
}

#[test]
fn a_missing_shard_is_named_before_any_other_is_read() {
    let folder = Folder::new();
    let [first, _, third] = set(&folder);
    folder.write(NAMES[1], "damaged");
    fs::remove_file(third).unwrap();
    assert_refused(Gguf::open(first), "m-00003-of-00003.gguf: shard 3 of 3 is missing");
}

#[test]
fn a_renamed_shard_is_told_its_name() {
    let renamed = Folder::new();
    assert_refused(Gguf::open(renamed.write("m.gguf", shard(1, 3, &[]))), "end in -00002-of-00003.gguf");
}

#[test]
fn a_wrong_shard_is_named() {
    for (third, expected) in [
        (shard(1, 3, &["c"]), "m-00003-of-00003.gguf: this is shard 2 of 3, but it is misnamed"),
        (shard(2, 3, &["a"]), "m-00003-of-00003.gguf: tensor a is also in an earlier shard"),
        (shard(2, 3, &["c"])[..30].to_vec(), "m-00003-of-00003.gguf: the file is truncated"),
        (shard(2, 3, &["c", "d"]), "the shards hold 4 tensors, not 3"),
    ] {
        let folder = Folder::new();
        let [first, ..] = set(&folder);
        folder.write(NAMES[2], third);
        assert_refused(Gguf::open(first), expected);
    }
}

#[test]
fn shards_are_looked_for_only_beside_the_one_that_is_given() {
    let folder = Folder::new();
    set(&folder);
    let inner = folder.0.path().join("inner");
    fs::create_dir(&inner).unwrap();
    fs::copy(folder.0.path().join(NAMES[0]), inner.join(NAMES[0])).unwrap();
    let expected = format!("{}: shard 2 of 3 is missing", inner.join(NAMES[1]).display());
    assert_refused(Gguf::open(inner.join(NAMES[0])), &expected);
}
