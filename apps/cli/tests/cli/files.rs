//! Model files that are damaged, foreign or merely unusual, and text files as editors save them.

use kvern_files::Metadata;
use kvern_models::testing::{Contents, TinyModel};
use kvern_quant::DType;

use crate::call::Folder;
use crate::models::{chatml, greedy_answer, random, saying, with_key};

const RUN: &str = "run M -p hi";

#[test]
fn what_is_not_gguf_is_named_with_a_remedy() {
    let folder = Folder::empty();
    for (contents, causes) in [
        (&b"version https://git-lfs.github.com/spec/v1\nsize 9\n"[..], ["Git LFS", "git lfs pull"]),
        (b"<!DOCTYPE html>\n<h1>Not found</h1>", ["web page", "download"]),
        (b"", ["empty", "download"]),
        (b"tjgg\x03\0\0\0 and the rest of an old model", ["pre-GGUF", "download"]),
    ] {
        for command in [RUN, "bench M", "tokenize M -p hi", "inspect M", "perplexity M -f -"] {
            folder.write("M", contents).kvern(command).fails(&causes);
        }
    }
    folder.kvern("run absent.gguf -p hi").fails(&["absent.gguf", "no such file"]);
}

#[test]
fn a_download_cut_short_anywhere_is_called_truncated() {
    let folder = Folder::with(&saying("Hi"));
    let whole = folder.read("M");
    let cuts = std::iter::successors(Some(2), |cut| Some(cut * 3 / 2)).take_while(|&cut| cut < whole.len());
    for cut in cuts {
        folder.write("M", &whole[..cut]).kvern(RUN).fails(&["truncated", &format!("{cut} bytes")]);
    }
    let sizes = [whole.len() - 1, whole.len()].map(|size| size.to_string());
    folder.write("M", &whole[..whole.len() - 1]).kvern(RUN).fails(&["truncated", &sizes[0], &sizes[1]]);
}

#[test]
fn an_absurd_key_is_named() {
    for (key, count) in [
        ("llama.block_count", 0),
        ("llama.block_count", u32::MAX),
        ("llama.attention.head_count", 0),
        ("llama.embedding_length", u32::MAX),
        ("tokenizer.ggml.eos_token_id", 10_000_000),
    ] {
        Folder::with(&with_key(saying("Hi"), key, count)).kvern(RUN).fails(&[key]);
    }
    let key = "llama.attention.layer_norm_rms_epsilon";
    Folder::with(&with_key(saying("Hi"), key, f32::NAN)).kvern(RUN).fails(&[key]);
}

#[test]
fn an_unknown_architecture_or_pre_tokenizer_is_named() {
    for key in ["general.architecture", "tokenizer.ggml.pre"] {
        Folder::with(&with_key(saying("Hi"), key, "nonesuch")).kvern(RUN).fails(&["nonesuch"]);
    }
}

#[test]
fn an_unknown_tensor_type_is_named_with_its_tensor() {
    const NAME: &str = "blk.0.attn_q.weight";
    let folder = Folder::with(&saying("Hi"));
    let mut file = folder.read("M");
    let name_at = file.windows(NAME.len()).position(|bytes| bytes == NAME.as_bytes()).unwrap();
    // The rank and two dimensions come between the name and the type.
    let type_at = name_at + NAME.len() + 4 + 2 * 8;
    for (id, name) in [(9, "Q8_1"), (200, "200")] {
        file[type_at] = id;
        folder.write("M", &file).kvern(RUN).fails(&[name, NAME]);
    }
}

#[test]
fn an_ollama_blob_that_cannot_run_is_recognised() {
    let (folder, blob) = (Folder::empty(), format!("sha256-{}", "a".repeat(64)));
    with_key(saying("Hi"), "general.architecture", "mllama").write(&folder.path(&blob));
    folder.kvern(&format!("run {blob} -p hi")).fails(&["mllama", "Ollama"]);
}

#[test]
fn harmless_variants_give_the_same_answer() {
    let folder = Folder::with(&random());
    let expected = greedy_answer(&folder, "M");
    let with_tensor = |mut model: Contents, name: &str| {
        model.tensors.insert(name.into(), model.tensors["output_norm.weight"].clone());
        model
    };
    let with_draft_layer =
        || with_key(with_key(random(), "llama.block_count", 3_u32), "llama.nextn_predict_layers", 1_u32);
    let mut reversed = random();
    reversed.tensors.reverse();
    for (variant, model) in [
        ("a count as i32", with_key(random(), "llama.block_count", 2_i32)),
        ("a count as u64", with_key(random(), "llama.block_count", 2_u64)),
        ("another alignment", with_key(random(), "general.alignment", 256_u32)),
        ("another order", reversed),
        ("a draft layer that is absent", with_draft_layer()),
        ("a draft layer", with_tensor(with_draft_layer(), "blk.2.nextn.enorm.weight")),
        ("a vision tensor", with_tensor(random(), "v.blk.0.ln1.weight")),
    ] {
        assert_eq!(greedy_answer(&Folder::with(&model), "M"), expected, "{variant}");
    }
    let mut version_2 = folder.read("M");
    version_2[4] = 2;
    assert_eq!(greedy_answer(folder.write("模型.GGUF", version_2), "模型.GGUF"), expected);

    let other = Folder::with(&with_key(random(), "llama.rope.freq_base", 100.0_f32));
    assert_ne!(greedy_answer(&other, "M"), expected, "the answer must show a real change");
}

#[test]
fn shards_are_checked_as_a_set() {
    let (whole, names) = (random(), ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]);
    let folder = Folder::with(&whole);
    let mut first = whole.clone();
    let second = Contents { metadata: Metadata::default(), tensors: first.tensors.split_off(7) };
    for (number, shard) in (0_u16..).zip([first, second]) {
        let shard = with_key(with_key(shard, "split.no", number), "split.count", 2_u16);
        shard.write(&folder.path(names[usize::from(number)]));
    }
    assert_eq!(greedy_answer(&folder, names[0]), greedy_answer(&folder, "M"));

    std::fs::rename(folder.path(names[1]), folder.path("part2.gguf")).unwrap();
    folder.kvern("run -p hi").arg(names[0]).fails(&[names[1], "missing"]);
    folder.kvern("run -p hi part2.gguf").fails(&["misnamed", "-00002-of-00002.gguf"]);
}

#[test]
fn a_nan_among_the_weights_fails_every_command_that_computes() {
    for dtype in [DType::F16, DType::Q4_K] {
        let tiny = TinyModel { dtype, nan_in: Some("blk.1.ffn_down.weight"), ..TinyModel::default() };
        let folder = Folder::with(&tiny.contents());
        for command in [RUN, "bench M -p 4 -n 0", "bench M -p 0 -n 1", "perplexity M -f - -c 8"] {
            folder.kvern(command).input("0123456789").fails(&["NaN"]);
        }
    }
}

#[test]
fn a_prompt_file_is_read_as_its_editor_meant_it() {
    let folder = Folder::with(&saying("Hi"));
    let windows = "C:\\new\\table\r\nnaïve 歪\r\n";
    let marked = format!("\u{feff}{windows}");
    let expected = [chatml(&[("user", "C:\\new\\table\nnaïve 歪")])];
    for bytes in [
        windows.as_bytes().to_vec(),
        marked.as_bytes().to_vec(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(folder.write("notes", &bytes).kvern("run M -v -f notes").succeeds().prompts(), expected);
        assert_eq!(folder.kvern("run M -v").input(&bytes).succeeds().prompts(), expected);
    }
}

#[test]
fn text_that_cannot_be_decoded_is_named() {
    let folder = Folder::with(&saying("Hi"));
    let run = || folder.kvern("run M -f notes");
    run().fails(&["cannot read notes"]);
    folder.write("notes", b"one\ncaf\xe9\n");
    run().fails(&["notes is not valid UTF-8", "line 2"]);
    folder.write("notes", b"h\0i\0");
    run().fails(&["notes holds a NUL byte"]);
}

#[test]
fn an_overridden_key_counts_in_every_command() {
    let folder = Folder::with(&with_key(saying("Hi"), "tokenizer.ggml.pre", "nonesuch"));
    let mend = "--override-kv tokenizer.ggml.pre=str:gpt-2";
    for command in [RUN, "tokenize M -p a", "bench M -p 1 -n 0 -r 1", "quantize M Q q8_0", "convert M C"] {
        folder.kvern(command).fails(&["nonesuch"]);
        folder.kvern(&format!("{command} {mend}")).succeeds();
    }
    folder.kvern("tokenize Q -p a").succeeds();

    let several = r#"--override-kv a=int:-1,"b=str:x,""y",c=bool:true --override-kv general.name=float:0.5"#;
    let printed = folder.kvern(&format!("inspect M --json {several}")).succeeds();
    let keys = &serde_json::from_str::<serde_json::Value>(&printed.out).unwrap()["metadata"];
    let values = serde_json::json!([keys["a"], keys["b"], keys["c"], keys["general.name"]]);
    assert_eq!(values, serde_json::json!([-1, "x,\"y", true, 0.5]));
    assert!(printed.err.contains("adding the key a,") && !printed.err.contains("general.name"));
    for (wrong, cause) in [
        ("a=1", "KEY=TYPE:VALUE"),
        ("a=int:1.5", "no int"),
        ("a=list:1", "bool or str"),
        ("\"a=str:,", "quote"),
    ] {
        folder.kvern(&format!("{RUN} --override-kv {wrong}")).fails_as_misuse(cause);
    }
}
