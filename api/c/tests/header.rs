//! The committed header says what the library does.

use std::path::Path;
use std::{env, fs};

use kvern::DType;

fn generate() -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_current() {
    let (path, header) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("include/kvern.h"), generate());
    if env::var_os("KVERN_UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, &header).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap().lines().eq(header.lines());
    assert!(is_current, "kvern.h is out of date: run this test with KVERN_UPDATE_SNAPSHOTS=1");
}

#[test]
fn the_header_has_every_type() {
    let header = generate();
    for dtype in DType::ALL {
        assert!(header.contains(&format!("#define KVERN_{dtype} {}\n", dtype.gguf_id())), "{dtype}");
    }
}
