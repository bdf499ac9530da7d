//! Text as editors save it.

use kvern_files::read_text;

use crate::{Folder, LFS_POINTER, assert_refused};

#[test]
fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
    let marked = "\u{feff}{\"歪\": 1}";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(read_text(Folder::new().write("config.json", bytes)).unwrap(), "{\"歪\": 1}");
    }
}

#[test]
fn what_is_not_text_is_named() {
    let read = |bytes: &[u8]| read_text(Folder::new().write("config.json", bytes));
    assert_refused(read(b"caf\xe9"), "config.json: the file is damaged: it is not valid UTF-8");
    assert_refused(read(LFS_POINTER), "config.json: this is a Git LFS pointer");
}
