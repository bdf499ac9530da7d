//! Speculative decoding, in `run` and `serve`.

use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::call::Folder;
use crate::models::{endless, random, respelled};

const LONG: &str = "run M -p quern -n 60 --temp 0 --ignore-eos";

#[test]
fn ngrams_draft_a_text_that_repeats() {
    let folder = Folder::with(&endless());
    let plain = folder.kvern(LONG).succeeds();
    for flags in ["--spec-type ngram", "--spec-type none,ngram-mod --draft-max 2", "--spec-default -ub 3"] {
        let drafted = folder.kvern(&format!("{LONG} {flags}")).succeeds();
        assert!(drafted.out == plain.out && drafted.err.contains(" accepted]"), "{flags}: {}", drafted.err);
    }
    for flags in ["--spec-type none", "--spec-type ngram --draft-max 0", "--spec-type draft-mtp"] {
        let printed = folder.kvern(&format!("{LONG} {flags}")).succeeds();
        assert!(printed.out == plain.out && !printed.err.contains("accepted"), "{flags}: {}", printed.err);
    }
}

#[test]
fn a_model_drafts_if_it_has_the_same_vocabulary() {
    let folder = Folder::with(&random());
    TinyModel { dtype: DType::Q8_0, ..TinyModel::default() }.contents().write(&folder.path("draft"));
    let drafted = folder.kvern(&format!("{LONG} -md draft")).succeeds();
    assert_eq!(drafted.out, folder.kvern(LONG).succeeds().out);
    assert!(drafted.err.contains(" accepted]"), "{}", drafted.err);

    respelled(random(), &["<|endoftext|>", "<|im_start|>", "<|im_end|>", "other"])
        .write(&folder.path("alien"));
    folder.kvern(&format!("{LONG} -md alien")).fails(&["another vocabulary", "token 3"]);
    folder.kvern(&format!("{LONG} -md absent.gguf")).fails(&["absent.gguf"]);
    folder.kvern(&format!("{LONG} --spec-type draft")).fails_as_misuse("-md");
    folder.kvern(&format!("{LONG} --spec-type guess")).fails_as_misuse("ngram");
}
