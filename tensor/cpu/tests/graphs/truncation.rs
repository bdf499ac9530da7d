//! A file of weights that is cut short in the middle of a run.

use std::path::PathBuf;
use std::sync::Arc;

use kvern_files::{FileStamp, Gguf, Metadata, StoredTensor, TensorSource, save_gguf};
use kvern_graph::{Builder, Graph};
use kvern_plan::testing::{Hooked, Hooks};
use kvern_plan::{Error, Input, Session};
use kvern_quant::DType;

/// It empties a file just before each run, when the session has already looked at it.
struct Truncating(PathBuf);

impl Hooks for Truncating {
    fn submit(&self, _: &Graph, _: &[Input]) -> Result<(), Error> {
        std::fs::write(&self.0, "").unwrap();
        Ok(())
    }
}

#[test]
fn a_table_that_is_truncated_during_a_run_fails_it_by_name() {
    struct Source(StoredTensor, [Arc<FileStamp>; 1]);
    impl TensorSource for Source {
        fn tensor(&self, _: &str) -> Option<StoredTensor> {
            Some(self.0.clone())
        }

        fn files(&self) -> &[Arc<FileStamp>] {
            &self.1
        }
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table.gguf");
    let table = StoredTensor { dtype: DType::F32, shape: vec![64, 1024], data: vec![1; 256 << 10].into() };
    save_gguf(&path, &Metadata::default(), &[("table", table)]).unwrap();
    let table = Gguf::open(&path).unwrap().tensor("table").unwrap();
    let files = [table.data.file().unwrap().clone()];

    let g = Builder::new();
    g.output("y", g.weight("table", DType::F32, [64, 1024]).gather(g.iota(64)));
    // ThreadSanitizer takes a new mapping for a write, which would race with a second thread's reads.
    let cpu = Hooked::new(Box::new(crate::cpu(1)), Truncating(path));
    let mut session = Session::new(&cpu, g.finish().unwrap(), &Source(table, files)).unwrap();
    let message = session.submit(&[], &[]).unwrap_err().to_string();
    assert!(message.contains("table.gguf: the file was overwritten"), "{message}");
}
