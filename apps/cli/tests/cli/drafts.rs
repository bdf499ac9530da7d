//! Speculative decoding, in `run` and `serve`.

use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::call::Folder;
use crate::models::{endless, random, respelled};

const LONG: &str = "run M -p quern -n 60 --temp 0 --ignore-eos";

#[test]
fn ngrams_draft_a_text_that_repeats() {
    let folder = Folder::with(&endless());
    let plain = folder.kvern(&format!("{LONG} --spec-type none")).succeeds();
    for flags in [
        "--device cpu",
        "--spec-type ngram",
        "--spec-type none,ngram-mod --draft-max 2",
        "--spec-default -ub 3",
    ] {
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
    let drafted = folder.kvern(&format!("{LONG} --spec-type draft -md draft")).succeeds();
    assert_eq!(drafted.out, folder.kvern(LONG).succeeds().out);
    assert!(drafted.err.contains(" accepted]"), "{}", drafted.err);

    respelled(random(), &["<|endoftext|>", "<|im_start|>", "<|im_end|>", "other"])
        .write(&folder.path("alien"));
    folder.kvern(&format!("{LONG} -md alien")).fails(&["another vocabulary", "token 3"]);
    folder.kvern(&format!("{LONG} -md absent.gguf")).fails(&["absent.gguf"]);
    folder.kvern(&format!("{LONG} --spec-type draft")).fails_as_misuse("-md");
    folder.kvern(&format!("{LONG} --spec-type guess")).fails_as_misuse("ngram");
}

fn deep(architecture: &'static str) -> TinyModel {
    TinyModel { architecture, layers: 8, width: 64, ffn_width: 64, head_dim: 16, ..TinyModel::default() }
}

/// Whether drafts are accepted with these flags, which must leave the answer as it is.
#[track_caller]
fn accepts(folder: &Folder, flags: &str) -> bool {
    let [plain, drafted] =
        ["--spec-type none", flags].map(|flags| folder.kvern(format!("{LONG} {flags}").trim()).succeeds());
    assert!(drafted.out == plain.out && !drafted.err.contains("warning"), "{flags}: {}", drafted.err);
    drafted.err.contains(" accepted]") && !drafted.err.contains("drafts: 0 of")
}

#[test]
fn a_model_s_own_head_drafts_by_default_and_outlives_quantising() {
    let folder = Folder::with(&deep("qwen35").with_draft_head());
    for (flags, drafts) in
        [("", true), ("--spec-type draft-mtp", true), ("--spec-type none", false), ("--draft-max 0", false)]
    {
        assert_eq!(accepts(&folder, flags), drafts, "{flags}");
    }
    folder.kvern("quantize M small Q8_0").succeeds();
    std::fs::rename(folder.path("small"), folder.path("M")).unwrap();
    assert!(accepts(&folder, "--spec-type draft-mtp"));
}

#[test]
fn a_head_may_be_in_a_file_of_its_own() {
    let mut mtp = deep("qwen35").with_draft_head();
    mtp.tensors.retain(|name, _| !name.starts_with("blk.") || name.starts_with("blk.8."));
    for (architecture, head) in [("qwen35", mtp), ("gemma4", deep("gemma4").assistant())] {
        let folder = Folder::with(&deep(architecture).predictable());
        head.write(&folder.path("head"));
        folder.kvern("quantize head small Q8_0").succeeds();
        assert!(
            accepts(&folder, "--spec-type draft -md head") && accepts(&folder, "--spec-type draft -md small")
        );
        assert!(!accepts(&folder, "--spec-type none"));

        folder.kvern("run head -p quern").fails(&["only the draft head", "-md"]);
        TinyModel { width: 32, ..deep(architecture) }.contents().write(&folder.path("narrow"));
        folder.kvern("run narrow -p quern -md head").fails(&["head", "width 64", "32"]);
        random().write(&folder.path("llama"));
        folder.kvern("run llama -p quern -md head").fails(&["head", "llama"]);
    }
}

#[test]
fn a_model_runs_without_a_head_that_cannot() {
    let sound = deep("qwen35").with_draft_head();
    let expected = Folder::with(&sound).kvern(LONG).succeeds().out;
    let (mut incomplete, mut unknown) = (sound.clone(), sound.clone());
    incomplete.tensors.shift_remove("blk.8.nextn.hnorm.weight");
    unknown.tensors.insert("blk.8.nextn.novel.weight".into(), sound.tensors["output_norm.weight"].clone());
    for (model, cause) in [(incomplete, "blk.8.nextn.hnorm.weight is missing"), (unknown, "nextn.novel")] {
        let printed = Folder::with(&model).kvern(LONG).succeeds();
        assert_eq!(printed.out, expected);
        assert!(printed.err.contains("without MTP") && printed.err.contains(cause), "{}", printed.err);
    }
}
