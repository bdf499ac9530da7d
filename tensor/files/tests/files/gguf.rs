//! Single GGUF files, laid out byte by byte from the specification so that the writer is judged too.

use kvern_files::{Array, Error, Gguf, GgufWriter, Metadata, Strings, TensorSource, Value};
use kvern_quant::DType;

use crate::{Folder, LFS_POINTER, assert_refused};

fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u64).to_le_bytes(), text.as_ref()].concat()
}

fn key(name: &str, type_id: u32, value: &[u8]) -> Vec<u8> {
    [&*string(name), &type_id.to_le_bytes(), value].concat()
}

fn array(type_id: u32, len: u64, elements: &[u8]) -> Vec<u8> {
    [&type_id.to_le_bytes()[..], &len.to_le_bytes(), elements].concat()
}

fn row(name: &str, dimensions: &[u64], type_id: u32, offset: u64) -> Vec<u8> {
    let mut row = string(name);
    row.extend((dimensions.len() as u32).to_le_bytes());
    row.extend(dimensions.iter().flat_map(|dimension| dimension.to_le_bytes()));
    [&*row, &type_id.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// Byte `i` of the data is `i`.
fn file(keys: &[Vec<u8>], rows: &[Vec<u8>], data_len: u8) -> Vec<u8> {
    let counts = [rows.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &counts, &keys.concat(), &rows.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes.extend(0..data_len);
    bytes
}

pub fn sample() -> Vec<u8> {
    let keys = [
        key("count", 4, &7_u32.to_le_bytes()),
        key("name", 8, &string("naïve")),
        key("tokens", 9, &array(8, 2, &[string("a"), string("bc")].concat())),
        key("nested", 9, &array(9, 1, &array(3, 2, &[1, 0, 0xff, 0xff]))),
    ];
    file(&keys, &[row("floats", &[4, 2], 0, 0), row("halves", &[16], 1, 32)], 64)
}

fn open(bytes: &[u8]) -> Result<Gguf, Error> {
    Gguf::open(Folder::new().write("model.gguf", bytes))
}

fn patched(position: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = sample();
    bytes[position..][..patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn the_reader_follows_the_specification() {
    for version in [2, 3] {
        let gguf = open(&patched(4, &[version])).unwrap();
        let metadata = gguf.metadata();
        assert_eq!(gguf.version(), u32::from(version));
        assert_eq!(metadata.require::<u64>("count").unwrap(), 7);
        assert_eq!(metadata.require::<&str>("name").unwrap(), "naïve");
        assert_eq!(metadata.require::<&Strings>("tokens").unwrap(), &Strings::from_iter(["a", "bc"]));
        assert_eq!(metadata.require::<Vec<Vec<i32>>>("nested").unwrap(), [[1, -1]]);
        let (floats, halves) = (gguf.tensor("floats").unwrap(), gguf.tensor("halves").unwrap());
        assert_eq!((floats.dtype, floats.shape), (DType::F32, vec![2, 4]));
        assert_eq!((halves.dtype, halves.data.to_vec()), (DType::F16, (32..64).collect()));
    }
}

#[test]
fn the_writer_follows_the_specification() {
    let gguf = open(&sample()).unwrap();
    let table = gguf.tensors().map(|entry| (&*entry.name, entry.dtype().unwrap(), &*entry.shape));
    let mut writer = GgufWriter::new(Vec::new(), gguf.metadata(), table).unwrap();
    gguf.tensors().for_each(|entry| writer.write_tensor(&entry.data).unwrap());
    assert_eq!(writer.finish().unwrap(), sample());
}

#[test]
fn every_type_of_value_and_tensor_survives_any_alignment() {
    let mut metadata = Metadata::default();
    macro_rules! insert {
        ($($scalar:expr),*) => {$(
            metadata.insert(stringify!($scalar), $scalar);
            metadata.insert(concat!("two of ", stringify!($scalar)), vec![$scalar; 2]);
        )*};
    }
    insert!(u8::MAX, i8::MIN, u16::MAX, i16::MIN, u32::MAX, i32::MIN, u64::MAX, i64::MIN, 0.1_f32, 0.1, true);
    metadata.insert("empty", Value::Array(Array::Array(vec![Array::String(Strings::default())])));
    let values: Vec<f32> = (0..768).map(|index| index as f32).collect();

    for alignment in [1_u32, 8, 4096] {
        metadata.insert("general.alignment", alignment);
        let table = DType::ALL.iter().map(|&dtype| (dtype.name(), dtype, &[3, 256][..]));
        let mut writer = GgufWriter::new(Vec::new(), &metadata, table).unwrap();
        DType::ALL.iter().for_each(|dtype| writer.write_tensor(&dtype.encode_to_vec(&values)).unwrap());
        let gguf = open(&writer.finish().unwrap()).unwrap();
        assert_eq!(gguf.metadata(), &metadata);
        for dtype in DType::ALL {
            let data = gguf.tensor(dtype.name()).unwrap().data;
            data.release();
            assert_eq!(*data, dtype.encode_to_vec(&values), "{dtype}");
        }
    }
}

#[test]
fn the_writer_refuses_to_make_a_damaged_file() {
    let start = |dtype| GgufWriter::new(Vec::new(), &Metadata::default(), [("t", dtype, &[32, 2][..])]);
    assert_eq!(start(DType::Q8_0).err().unwrap().to_string(), "tensor t: Q8_0 cannot hold [32, 2]");
    let mut writer = start(DType::F16).unwrap();
    assert_eq!(writer.write_tensor(&[0; 3]).unwrap_err().to_string(), "tensor t takes 128 bytes, not 3");
    assert_eq!(writer.finish().unwrap_err().to_string(), "tensor t has not been written");
}

#[test]
fn a_type_without_a_decoder_is_still_listed() {
    let gguf = open(&file(&[], &[row("t", &[32, 2], 9, 0)], 80)).unwrap();
    let entry = gguf.tensors().next().unwrap();
    assert_eq!((&*entry.type_name, entry.data.len()), ("Q8_1", 80));
    assert!(gguf.tensor("t").is_none());
}

#[test]
fn text_that_is_not_utf8_is_replaced() {
    let gguf = open(&file(&[key("name", 8, &string(b"caf\xe9"))], &[], 0)).unwrap();
    assert_eq!(gguf.metadata().require::<&str>("name").unwrap(), "caf\u{fffd}");
}

#[test]
fn other_things_are_told_apart() {
    let cases: [(&[u8], &str); 11] = [
        (b"", "model.gguf: the file is empty; download it again"),
        (&[0; 4096], "starts with zeros"),
        (LFS_POINTER, "run `git lfs pull`"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "a web page"),
        (b"PK\x03\x04....", "PyTorch checkpoint"),
        (b"\x08\0\0\0\0\0\0\0{\"a\":{}}", "a safetensors file; give its folder"),
        (&patched(0, b"tjgg"), "pre-GGUF"),
        (&patched(0, b"GGUX"), "its magic number is \"GGUX\""),
        (&patched(4, &[1]), "version 1 is obsolete"),
        (&patched(4, &[99]), "version 99 is unknown"),
        (&patched(4, &[0, 0, 0, 3]), "big-endian"),
    ];
    for (bytes, expected) in cases {
        assert_refused(open(bytes), expected);
    }
    let folder = Folder::new();
    assert_refused(Gguf::open(folder.0.path()), "not a regular file");
    assert_refused(Gguf::open(folder.0.path().join("absent")), "absent: cannot read it");
}

#[test]
fn a_cut_anywhere_is_called_a_truncation() {
    let whole = sample();
    for len in 1..whole.len() {
        assert_refused(open(&whole[..len]), &format!("it has {len} bytes and needs at least"));
    }
    let (has, needs) = (whole.len() - 50, whole.len());
    let expected = format!("truncated in its tensor data: it has {has} bytes and needs at least {needs};");
    assert_refused(open(&whole[..has]), &expected);
}

#[test]
fn damaged_metadata_names_its_key() {
    let huge = (1_u64 << 60).to_le_bytes();
    assert_refused(open(&patched(8, &huge)), "absurd tensor count");
    assert_refused(open(&patched(16, &huge)), "absurd key count");
    assert_refused(open(&patched(24, &huge)), "key 0: an absurd string length");
    for (keys, expected) in [
        (vec![key("k", 13, &[])], "key k: unknown value type 13"),
        (vec![key("k", 8, &huge)], "key k: an absurd string length"),
        (vec![key("k", 9, &array(8, 1 << 60, &[]))], "key k: an absurd array length"),
        (vec![key("k", 9, &array(13, 0, &[]))], "key k: unknown array element type 13"),
        (vec![key("k", 9, &array(9, 1, &[]).repeat(100_000))], "key k: arrays are nested more than 8 deep"),
        (vec![key("k\n", 0, &[1]); 2], r"duplicate key k\n"),
        (vec![key("general.alignment", 4, &[0; 4])], "general.alignment is 0, but must be a power of two"),
    ] {
        assert_refused(open(&file(&keys, &[], 0)), expected);
    }
}

#[test]
fn what_is_just_past_a_limit_is_refused() {
    assert_refused(
        open(&patched(8, &((1_u64 << 20) + 1).to_le_bytes())),
        "tensor count of 1048577 (the limit",
    );
    assert_refused(open(&patched(16, &65_537_u64.to_le_bytes())), "key count of 65537 (the limit");
    assert_refused(open(&patched(24, &65_536_u64.to_le_bytes())), "string length of 65536 (the limit");

    for (type_id, value, expected) in [
        (8, ((64_u64 << 20) + 1).to_le_bytes().to_vec(), "string length of 67108865 (the limit"),
        (9, array(0, (1 << 24) + 1, &[]), "array length of 16777217 (the limit"),
        (9, array(12, 1 << 24, &[]), "exceed the limit of 134217728 bytes"),
        (9, array(9, 1 << 18, &[]), "more than 262144 arrays"),
    ] {
        let folder = Folder::new();
        let path = folder.write_long("model.gguf", file(&[key("k", type_id, &value)], &[], 0), 129 << 20);
        assert_refused(Gguf::open(path), expected);
    }
}

#[test]
fn a_damaged_table_names_its_tensor() {
    for (second, expected) in [
        (row("b", &[8], 200, 64), "tensor b: unknown tensor type 200"),
        (row("b", &[1; 9], 0, 64), "tensor b: it has 9 dimensions"),
        (row("b", &[1 << 40; 2], 0, 64), "tensor b: an absurd shape"),
        (row("b", &[16, 2], 8, 64), "tensor b: rows of 16 are not whole Q8_0 blocks"),
        (row("b", &[8], 0, 65), "tensor b: its offset 65 is misaligned"),
        (row("b", &[8], 0, 32), "tensor b: its data overlaps that of a"),
        (row("b", &[8], 0, u64::MAX - 31), "puts it past the end"),
        (row("a", &[8], 0, 64), "duplicate tensor a"),
    ] {
        assert_refused(open(&file(&[], &[row("a", &[16], 0, 0), second], 128)), expected);
    }
}
