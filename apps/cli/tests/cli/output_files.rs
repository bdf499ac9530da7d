//! `convert`, `quantize` and `imatrix`. `xtask` compares their files with llama.cpp's.

use kvern_files::{Gguf, TensorSource};
use kvern_models::testing::TinyModel;
use kvern_quant::DType;

use crate::call::Folder;

const COLLECT: &str = "imatrix M -f text -c 32 -o I";

fn folder(model: TinyModel) -> Folder {
    let folder = Folder::with(&model.contents());
    folder.write("text", "A quern grinds grain between two stones, and the upper one turns. ".repeat(3));
    folder
}

fn usual() -> Folder {
    folder(TinyModel::default())
}

fn types<const N: usize>(folder: &Folder, file: &str, tensors: [&str; N]) -> [DType; N] {
    let file = Gguf::open(folder.path(file)).unwrap();
    tensors.map(|name| file.tensor(&format!("{name}.weight")).unwrap().dtype)
}

/// A file in llama.cpp's older format.
fn legacy(name: &str, sums: &[f32]) -> Vec<u8> {
    let [one, name_len, len] = [1, name.len(), sums.len()].map(|count| (count as u32).to_le_bytes());
    [&one, &name_len, name.as_bytes(), &one, &len, &DType::F32.encode_to_vec(sums)].concat()
}

#[test]
fn a_mix_favours_some_tensors_and_awkward_rows_fall_back() {
    let folder = folder(TinyModel { ffn_width: 96, ..TinyModel::default() });
    let printed = folder.kvern("quantize M Q q4_k").succeeds();
    assert!(printed.err.contains("a larger type, in 2 of"), "{}", printed.err);
    let tensors =
        ["blk.0.attn_v", "blk.1.attn_v", "blk.0.ffn_down", "blk.1.ffn_down", "output", "output_norm"];
    let expected = [DType::Q4_K, DType::Q6_K, DType::Q5_0, DType::Q8_0, DType::Q6_K, DType::F32];
    assert_eq!(types(&folder, "Q", tensors), expected);
    folder.kvern("perplexity Q -f text -c 32").succeeds();
}

#[test]
fn flags_choose_types() {
    let folder = usual();
    let flags =
        r"--pure --token-embedding-type q8_0 --leave-output-tensor --tensor-type blk\.[1-9]\.attn_q=q5_1";
    folder.kvern(&format!("quantize {flags} M Q Q3_K_L")).succeeds();
    let tensors = ["token_embd", "output", "blk.0.attn_q", "blk.1.attn_q", "blk.1.attn_v"];
    assert_eq!(
        types(&folder, "Q", tensors),
        [DType::Q8_0, DType::F32, DType::Q3_K, DType::Q5_1, DType::Q3_K]
    );
    folder.kvern("quantize M Q Q4_0 --tensor-type atn=q8_0").fails(&["atn", "matches no tensor"]);
    folder.kvern("quantize M Q Q4_0 --tensor-type (=q8_0").fails(&["not a regular expression"]);
    folder.kvern("quantize M Q IQ2_XS").fails_as_misuse("Q4_K_M");
    assert!(folder.kvern("quantize M none Q4_0 --dry-run").succeeds().out.contains("blk.1.attn_q.weight"));
    assert!(!folder.path("none").exists());
}

#[test]
fn threads_do_not_change_a_file() {
    let folder = usual();
    folder.kvern(&format!("{COLLECT} -t 1")).succeeds();
    folder.kvern("imatrix M -f text -c 32 -o J -t 3").succeeds();
    assert!(folder.read("I") == folder.read("J"));
    folder.kvern("quantize --imatrix I M one Q2_K 1").succeeds();
    folder.kvern("quantize --imatrix I M three Q2_K -t 3").succeeds();
    assert!(folder.read("one") == folder.read("three"));
}

#[test]
fn importance_goes_to_its_own_column() {
    // Rows of this length straddle the pieces that threads take.
    let folder = folder(TinyModel { ffn_width: 96, ..TinyModel::default() });
    let name = "blk.0.ffn_down.weight";
    let sums: Vec<f32> = (0..96).map(|column| if column == 70 { 1e4 } else { 1.0 }).collect();
    let printed = folder.write("I", legacy(name, &sums)).kvern("quantize M Q Q4_0 --imatrix I").succeeds();
    assert!(printed.err.contains("leaves out 13 of"), "{}", printed.err);
    let [exact, rounded] = ["M", "Q"].map(|file| {
        let tensor = Gguf::open(folder.path(file)).unwrap().tensor(name).unwrap();
        tensor.dtype.decode_to_vec(&tensor.data)
    });
    let error =
        |column| (column..exact.len()).step_by(96).map(|i| (exact[i] - rounded[i]).powi(2)).sum::<f32>();
    assert!(error(70) < 0.1 * error(71), "{} and {}", error(70), error(71));
}

#[test]
fn a_faulty_importance_matrix_is_refused() {
    let folder = usual();
    folder.kvern(COLLECT).succeeds();
    let (name, whole) = ("blk.0.attn_q.weight", folder.read("I"));
    let cases: [(Vec<u8>, &str); 9] = [
        (whole[..whole.len() / 2].into(), "truncated"),
        (legacy(name, &[1.0; 256])[..100].into(), "truncated"),
        (legacy(name, &[1.0; 128]), "128 numbers for blk.0.attn_q.weight"),
        (legacy("blk.9.attn_q.weight", &[1.0; 256]), "another model"),
        (legacy(name, &[f32::NAN; 256]), "NaN"),
        (legacy(name, &[-1.0; 256]), "-1"),
        (folder.read("M"), "no sums"),
        (folder.read("text"), "neither GGUF"),
        (Vec::new(), "neither GGUF"),
    ];
    for (contents, cause) in cases {
        folder.write("bad", contents).kvern("quantize M Q Q4_0 --imatrix bad").fails(&[cause]);
    }
}

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    let folder = folder(TinyModel { nan_in: Some("blk.1.ffn_down.weight"), ..TinyModel::default() });
    folder.write("I", "old");
    for call in ["quantize M I Q4_0", "convert M I", COLLECT] {
        folder.kvern(call).fails(&["blk.1.ffn_down", "NaN"]);
        assert_eq!(folder.read("I"), b"old");
        assert_eq!(folder.files(), ["I", "M", "text"]);
    }
}

#[test]
fn no_input_is_replaced() {
    let folder = usual();
    for call in [
        "quantize M ./M Q4_0",
        "quantize M text Q4_0 --imatrix text",
        "convert M M",
        "imatrix M -f text -o M",
    ] {
        folder.kvern(call).fails_as_misuse("is an input");
    }
    folder.kvern("imatrix M -f text -o none/I").fails_as_misuse("no place");
}

#[test]
fn quantising_twice_needs_consent() {
    let folder = folder(TinyModel { dtype: DType::Q8_0, ..TinyModel::default() });
    folder.kvern("quantize M Q Q4_0").fails(&["Q8_0 already", "--allow-requantize"]);
    folder.kvern("quantize M Q Q4_0 --allow-requantize").succeeds();
    folder.kvern("quantize M wide F32").succeeds();
    assert_eq!(types(&folder, "wide", ["output"]), [DType::F32]);
}
