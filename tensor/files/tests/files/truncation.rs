//! Files that are cut short while they are mapped.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use kvern_base::testing::in_child;
use kvern_files::{Gguf, Metadata, StoredTensor, TensorSource, save_gguf, while_unchanged};
use kvern_quant::DType;

use crate::{Folder, assert_refused};

const LEN: usize = 1 << 20;

#[test]
fn work_on_a_truncated_file_ends_with_an_error_that_names_it() {
    let folder = Folder::new();
    let path = folder.0.path().join("cut.gguf");
    let ones = StoredTensor { dtype: DType::F32, shape: vec![LEN / 4], data: vec![1; LEN].into() };
    save_gguf(&path, &Metadata::default(), &[("ones", ones)]).unwrap();
    let data = Gguf::open(&path).unwrap().tensor("ones").unwrap().data;
    let files = [data.file().unwrap().clone()];
    assert_eq!(while_unchanged(&files, || data[LEN - 1]).unwrap(), 1);

    let outcome = while_unchanged(&files, || {
        File::options().write(true).open(&path).unwrap().set_len(LEN as u64 / 2).unwrap();
        // With its name gone, only the fault shows what happened.
        std::fs::remove_file(&path).unwrap();
        let ends = thread::scope(|scope| scope.spawn(|| [data[LEN - 1], data[0]]).join().unwrap());
        assert_eq!(ends, [0, 1]);
    });
    assert_refused(outcome, "cut.gguf: the file was overwritten");
    assert_refused(while_unchanged::<()>(&files, || panic!("it is not read again")), "overwritten");
}

#[test]
fn any_other_bus_error_reaches_the_program_s_own_handler() {
    static HEARD: AtomicBool = AtomicBool::new(false);
    extern "C" fn hear(_: libc::c_int) {
        HEARD.store(true, Ordering::SeqCst);
    }
    in_child(&[], || {
        let folder = Folder::new();
        let path = folder.0.path().join("whole.gguf");
        let zero = StoredTensor { dtype: DType::F32, shape: vec![1], data: vec![0; 4].into() };
        save_gguf(&path, &Metadata::default(), &[("zero", zero)]).unwrap();
        let data = Gguf::open(&path).unwrap().tensor("zero").unwrap().data;
        // SAFETY: the handler only sets a flag.
        unsafe { libc::signal(libc::SIGBUS, hear as extern "C" fn(_) as usize) };
        // SAFETY: that handler lets the process go on.
        while_unchanged(&[data.file().unwrap().clone()], || unsafe { libc::raise(libc::SIGBUS) }).unwrap();
        assert!(HEARD.load(Ordering::SeqCst));
    });
}
