//! Importance matrices, in GGUF and in llama.cpp's older format.

use std::fs;

use kvern_tools::imatrix::Imatrix;

/// The weight `w`, with one call and the sums 1 and 2, and then one chunk of the text `t`.
const LEGACY: &[u8] = b"\x01\0\0\0\x01\0\0\0w\x01\0\0\0\x02\0\0\0\0\0\x80\x3f\0\0\0\x40\x01\0\0\0\x01\0\0\0t";

pub fn run(input: &[u8]) -> bool {
    read(input).is_some_and(|imatrix| imatrix.weights() > 0)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("imatrix.gguf");
    read(LEGACY).unwrap().write(&path).unwrap();
    vec![LEGACY.to_vec(), fs::read(path).unwrap()]
}

fn read(bytes: &[u8]) -> Option<Imatrix> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("imatrix");
    fs::write(&path, bytes).unwrap();
    Imatrix::read(&path).ok()
}
