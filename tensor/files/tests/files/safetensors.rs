//! Safetensors files and their index.

use kvern_files::{Error, Safetensors, TensorSource};
use kvern_quant::DType;
use serde_json::{Value, json};

use crate::{Folder, LFS_POINTER, assert_refused};

/// Byte `i` of the data is `i`.
fn file(table: Value, data_len: u8) -> Vec<u8> {
    let table = table.to_string().into_bytes();
    (table.len() as u64).to_le_bytes().into_iter().chain(table).chain(0..data_len).collect()
}

fn row(dtype: &str, shape: &[u64], offsets: [u64; 2]) -> Value {
    json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets })
}

pub fn sample() -> Vec<u8> {
    let table = json!({
        "__metadata__": { "format": "pt" },
        "matrix": row("BF16", &[2, 3], [5, 17]),
        "flag": row("BOOL", &[], [0, 1]),
        "number": row("F32", &[1], [1, 5]),
    });
    file(table, 17)
}

fn open(bytes: &[u8]) -> Result<Safetensors, Error> {
    Safetensors::open(Folder::new().write("model.safetensors", bytes))
}

#[test]
fn tensors_come_in_the_order_of_their_unaligned_data() {
    let file = open(&sample()).unwrap();
    assert!(file.tensors().map(|entry| &entry.type_name).eq(["BOOL", "F32", "BF16"]));
    let matrix = file.tensor("matrix").unwrap();
    assert_eq!((matrix.dtype, matrix.shape), (DType::BF16, vec![2, 3]));
    assert_eq!(*matrix.data, Vec::from_iter(5..17));
    assert!(file.tensor("flag").is_none());
}

#[test]
fn a_cut_anywhere_is_called_a_truncation() {
    let whole = sample();
    for len in 1..whole.len() {
        assert_refused(open(&whole[..len]), &format!("it has {len} bytes and needs at least"));
    }
}

#[test]
fn other_things_are_told_apart() {
    assert_refused(open(b""), "empty");
    assert_refused(open(LFS_POINTER), "Git LFS pointer");
    assert_refused(open(b"<html><body>Sign in"), "web page");
    assert_refused(open(&crate::gguf::sample()), "not a safetensors file");
    assert_refused(open(&file(json!([]), 0)), "the tensor table is not valid");
}

#[test]
fn a_damaged_table_names_its_tensor() {
    for (second, expected) in [
        (row("F32", &[2], [4, 8]), "tensor b: 4 bytes do not hold F32 [2]"),
        (row("F32", &[1 << 62, 4], [4, 4]), "tensor b: 0 bytes do not hold"),
        (row("F32", &[1], [2, 6]), "tensor b: its offsets are 2..6"),
        (row("F32", &[1], [8, 12]), "tensor b: its offsets are 8..12"),
        (row("U8", &[1], [4, 3]), "tensor b: its offsets are 4..3"),
        (row("Q8_0", &[32], [4, 38]), "tensor b: Q8_0 is not a safetensors type"),
        (row("F32", &[1; 9], [4, 8]), "tensor b: it has more than 8 dimensions"),
        (json!({ "dtype": "F32" }), "tensor b: missing field `shape`"),
    ] {
        assert_refused(open(&file(json!({ "a": row("F32", &[1], [0, 4]), "b": second }), 64)), expected);
    }
}

#[test]
fn an_index_joins_its_shards_and_names_a_wrong_one() {
    let folder = Folder::new();
    for (shard, tensor) in [("one", "a"), ("two", "b"), ("twin", "a")] {
        folder.write(shard, file(json!({ tensor: row("F32", &[1], [0, 4]) }), 4));
    }
    let open = |shard_of_b: &str| {
        let index = json!({ "weight_map": { "a": "one", "b": shard_of_b } });
        Safetensors::open_index(folder.write("index.json", format!("\u{feff}{index:#}")))
    };
    assert!(open("two").unwrap().tensors().map(|entry| &entry.name).eq(["a", "b"]));
    assert_refused(open("three"), "three: this shard is in the index, but is missing");
    assert_refused(open("one"), "one: tensor b is missing");
    assert_refused(open("twin"), "twin: tensor a is also in an earlier shard");
    assert_refused(open("../two"), "leads outside the folder");
}

#[test]
fn a_tensor_that_is_listed_twice_is_named() {
    let row = row("F32", &[0], [0, 0]);
    let table = format!(r#"{{"a": {row}, "a": {row}}}"#);
    assert_refused(
        open(&[&(table.len() as u64).to_le_bytes(), table.as_bytes()].concat()),
        "tensor a: it is listed twice",
    );
}

#[test]
fn no_name_in_an_index_leads_outside_its_folder() {
    let (folder, shard) = (Folder::new(), file(json!({ "a": row("F32", &[1], [0, 4]) }), 4));
    std::fs::create_dir_all(folder.0.path().join("model/part")).unwrap();
    let (outside, _) = (folder.write("shard", &shard), folder.write("model/part/a..b", &shard));
    let index =
        |name: &str| folder.write("model/index.json", json!({ "weight_map": { "a": name } }).to_string());

    assert_eq!(Safetensors::open_index(index("part/a..b")).unwrap().tensors().len(), 1);
    let names = ["../shard", "part/../../shard", r"..\shard", ".. /shard", "C:shard", "..", "", "a\0", "nul"];
    for name in names.into_iter().chain(outside.to_str()) {
        assert_refused(Safetensors::open_index(index(name)), "leads outside the folder");
        assert_refused(Safetensors::shard_names(index(name)), "leads outside the folder");
    }
}

#[test]
fn what_is_just_past_a_limit_is_refused() {
    assert_refused(open(&100_000_001_u64.to_le_bytes()), "100000001 bytes (the limit");

    let (folder, names) =
        (Folder::new(), String::from_iter((0..1 << 20).map(|name| format!(r#""{name}":"","#))));
    let index = folder.write("index.json", format!(r#"{{"weight_map": {{{names} "last": ""}}}}"#));
    assert_refused(Safetensors::open_index(index), "more than 1048576 tensors");
    assert_refused(
        Safetensors::open_index(folder.write_long("long.json", "{", (128 << 20) + 1)),
        "limit for text",
    );
}
