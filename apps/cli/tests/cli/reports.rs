//! The commands that report on a model or a device, in the forms that scripts read.

use kvern_models::testing::TinyModel;
use kvern_quant::DType;
use serde_json::{Value, json};

use crate::call::{Call, Folder};
use crate::models::{BOS, TURN_END, bytes, forgetful, random, saying, scale, with_key};

fn parsed(call: Call) -> Value {
    call.succeeds().out.parse().unwrap()
}

#[test]
fn bench_speaks_llama_benchs_json() {
    let rows =
        parsed(Folder::with(&saying("Hi")).kvern("bench M -p 8 -n 2 -d 0,40 -t 1 -npl 2 -r 2 -o json"));
    let rows = rows.as_array().unwrap();
    let tests = rows.iter().map(|row| json!([row["n_prompt"], row["n_gen"], row["n_depth"]]));
    assert_eq!(Value::from_iter(tests), json!([[8, 0, 0], [0, 2, 0], [8, 0, 40], [0, 2, 40]]));
    for row in rows {
        assert_eq!((&row["n_threads"], &row["n_parallel"]), (&json!(1), &json!(2)));
        assert!(row["avg_ts"].as_f64() > Some(0.0) && row["stddev_ts"].is_f64(), "{row}");
    }
}

#[test]
fn bench_prints_a_row_for_each_combination() {
    let folder = Folder::with(&saying("Hi"));
    let table = folder.kvern("bench M -p 4 -n 1 -t 1,2 -r 1").succeeds().out;
    assert_eq!([table.matches(" pp4 ").count(), table.matches(" tg1 ").count()], [2, 2], "{table}");
    let csv = folder.kvern("bench M -p 4-16*2 -n 0 -r 1 -o csv").succeeds().out;
    assert!(csv.lines().count() == 4 && csv.contains(",avg_ts,stddev_ts\n"), "{csv}");
}

#[test]
fn perplexity_of_a_model_that_knows_nothing_is_its_vocabulary() {
    let mut model = random();
    scale(&mut model, "output.weight", 0.0);
    let folder = Folder::with(&model);
    let printed =
        folder.write("text", "7".repeat(70)).kvern("perplexity M -f text -c 16 --chunks 3 -v").succeeds();
    assert_eq!(printed.lines_with("debug: [3] "), ["PPL 267.0000"]);
    assert_eq!(printed.out, "Chunks: 3 of 16 tokens\nFinal estimate: PPL = 267.0000 +/- 0.00000\n");
    folder.kvern("perplexity M -f text").fails(&["70 tokens", "512"]);
}

#[test]
fn divergence_from_a_reference_grows_as_weights_coarsen() {
    let folder = Folder::with(&random());
    folder.write("text", "A quern grinds grain between two stones.");
    let divergences = [DType::F32, DType::Q8_0, DType::Q4_0].map(|dtype| {
        TinyModel { dtype, ..TinyModel::default() }.write_in(&folder.path(""));
        let out = folder.kvern("perplexity tiny.gguf -f text -c 16 --reference M").succeeds().out;
        out.split_once("Mean KLD: ").unwrap().1.split(' ').next().unwrap().parse::<f64>().unwrap()
    });
    assert!(divergences[0] == 0.0 && divergences.is_sorted_by(|a, b| a < b), "{divergences:?}");
}

#[test]
fn tokenize_takes_llama_tokenizes_flags() {
    let folder = Folder::with(&with_key(saying("Hi"), "tokenizer.ggml.add_bos_token", true));
    let x = bytes("x")[0];
    assert_eq!(parsed(folder.kvern("tokenize M --ids -p x<|im_end|>")), json!([BOS, x, TURN_END]));
    assert_eq!(parsed(folder.write("text", "x").kvern("tokenize M --ids --no-bos -f text")), json!([x]));
    let plain = parsed(folder.kvern("tokenize M --ids --no-bos --no-parse-special -p <|im_end|>"));
    assert_eq!(plain, json!(bytes("<|im_end|>")));
    let listing = folder.kvern("tokenize M --no-bos").input("é\n").succeeds().out;
    assert_eq!(listing, "   198 -> '\\xc3'\n   172 -> '\\xa9'\n    13 -> '\\n'\n");
}

#[test]
fn inspect_gives_the_real_types_and_the_memory_needed() {
    let folder = Folder::with(&TinyModel { dtype: DType::Q4_K, ..TinyModel::default() }.contents());
    let report = parsed(folder.kvern("inspect M --json -c 100 -ctk f32"));
    assert_eq!(report["metadata"]["llama.block_count"], 2);
    assert_eq!(
        (&report["types"]["Q4_K"]["tensors"], &report["types"]["F32"]["tensors"]),
        (&json!(16), &json!(5))
    );
    // Two layers, each with two heads of 64, at 4 bytes a key and 2 a value.
    assert_eq!(report["memory"]["kv_full"], 100 * 2 * 2 * 64 * (4 + 2));
    assert!(folder.kvern("inspect M --tensors").succeeds().out.contains("blk.1.ffn_down.weight"));
}

#[test]
fn inspect_counts_the_blocks_of_a_quantised_cache() {
    let report =
        parsed(Folder::with(&TinyModel::default().contents()).kvern("inspect M --json -ctk q8_0 -ctv q4_0"));
    // Two layers, each with two heads of two blocks.
    assert_eq!([&report["memory"]["kv_per_token"], &report["memory"]["state"]], [2 * 2 * 2 * (34 + 18), 0]);
}

#[test]
fn inspect_counts_windows_and_recurrent_state_once_whatever_the_context() {
    for model in forgetful() {
        let folder = Folder::with(&model);
        // Both have more pages than the memory for checkpoints has room for.
        let [short, long] = [4_000_000, 8_000_000].map(|tokens| {
            parsed(folder.kvern(&format!("inspect M --json -c {tokens}")))["memory"]["state"]
                .as_u64()
                .unwrap()
        });
        assert!(short > 0 && long == short);
    }
}

#[test]
fn commands_that_need_logits_refuse_an_encoder() {
    let folder = Folder::with(&TinyModel { architecture: "bert", ..TinyModel::default() }.contents());
    for call in ["run M -q -p hi", "perplexity M -c 8 -f text", "bench M -p 4 -n 0"] {
        folder.write("text", "0123456789").kvern(call).fails(&["kvern embed"]);
    }
}

#[test]
fn inspect_shows_a_model_that_cannot_run_and_says_why() {
    let folder = Folder::with(&with_key(saying("Hi"), "general.architecture", "nonesuch"));
    let report = parsed(folder.kvern("inspect M --json"));
    assert!(report["memory"].is_null() && report["cannot_run"].as_str().unwrap().contains("nonesuch"));
}

#[test]
fn a_files_text_can_neither_widen_inspects_table_nor_command_the_terminal() {
    let model = with_key(
        with_key(saying("Hi"), &"\u{1b}".repeat(60_000), 1_u32),
        "general.architecture",
        "\u{1b}[2J",
    );
    let out = Folder::with(&model).kvern("inspect M").succeeds().out;
    assert!(out.contains("cannot run") && !out.contains('\u{1b}'));
    assert_eq!(out.lines().filter(|line| line.len() > 1000).count(), 1);
}

#[test]
fn devices_says_why_a_back_end_is_missing() {
    let out = Folder::empty().kvern("devices").succeeds().out;
    assert!(out.starts_with("cpu ") && out.contains("missing: "), "{out}");
    assert_eq!(Folder::empty().kvern("bench M --list-devices").succeeds().out, out);
}

#[test]
fn devices_measures_the_ceilings_on_request() {
    let out = Folder::empty().kvern("devices --perf -t 2").succeeds().out;
    let rates = out.lines().filter_map(|line| line.split_once(" a second: ")?.1.parse::<f64>().ok());
    assert_eq!(rates.filter(|rate| rate.is_finite() && *rate > 0.0).count(), 3, "{out}");
}

#[test]
fn check_compares_a_device_with_the_reference_and_times_it() {
    let out = Folder::empty().kvern("check --device cpu --only norm --perf").succeeds().out;
    assert!(out.contains(" ok ") && out.contains(" µs") && out.contains("\nAll "), "{out}");
}
