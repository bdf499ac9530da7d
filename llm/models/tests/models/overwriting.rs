//! A model knows when a file is rewritten beneath it.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use kvern_files::{Error, TensorSource};
use kvern_models::Model;
use kvern_models::testing::Folder;

use crate::{logits, open, tiny};

fn check(model: &Model) -> Result<(), Error> {
    model.files().iter().try_for_each(|file| file.check())
}

/// Some file systems keep times too coarsely for a test's pace.
fn backdate(path: &Path) {
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn any_shard_that_is_overwritten_or_cut_is_named() {
    for (shard, kept) in [("0.safetensors", 1.0), ("2.safetensors", 1.0), ("1.safetensors", 0.5)] {
        let folder = Folder { shards: 3, ..Folder::new(&tiny()) }.write();
        let path = folder.path().join(shard);
        backdate(&path);
        let model = Model::open(&folder).unwrap();
        assert!(model.files().len() == 3 && check(&model).is_ok());
        fs::write(&path, vec![0; (path.metadata().unwrap().len() as f64 * kept) as usize]).unwrap();
        let message = check(&model).unwrap_err().to_string();
        assert!(message.contains(&format!("{shard}: the file was overwritten")), "{message}");
    }
}

#[test]
fn a_file_that_is_replaced_by_renaming_or_deleted_goes_on_serving() {
    let folder = tempfile::tempdir().unwrap();
    let path = tiny().write_in(folder.path());
    backdate(&path);
    let model = Model::open(&path).unwrap();
    fs::write(folder.path().join("new"), "other").unwrap();
    fs::rename(folder.path().join("new"), &path).unwrap();
    check(&model).unwrap();
    fs::remove_file(&path).unwrap();
    check(&model).unwrap();
    assert!(logits(Ok(model)) == logits(open(&tiny().contents())));
}
