//! `kvern embed`.

use serde_json::{Value, json};

use crate::call::{Call, Folder};
use crate::models::{encoder, prompted_encoder, random, with_key};

fn rows(call: Call) -> Vec<Vec<f32>> {
    serde_json::from_str(&call.arg("--embd-output-format=array").succeeds().out).unwrap()
}

fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|number| number * number).sum::<f32>().sqrt()
}

#[test]
fn each_line_gets_a_unit_vector_in_every_format() {
    let folder = Folder::with(&encoder());
    let embed = |flags: &str| folder.kvern(&format!("embed M --pooling mean {flags}"));
    let all = rows(embed("").input("rye\r\nbarley\nrye\n"));
    assert!(all.len() == 3 && all[0] == all[2] && all[0] != all[1]);
    assert!(all.iter().all(|row| row.len() == 256 && (length(row) - 1.0).abs() < 1e-5));
    assert_eq!(rows(embed("").input("rye\rbarley\rrye\r")), all);
    assert_eq!(rows(embed("").input("rye\rbarley\nrye")).len(), 2);
    assert_eq!(rows(embed("-p rye;barley --embd-separator ;")), all[..2]);

    let list: Value = serde_json::from_str(&embed(r"-p rye\nbarley").succeeds().out).unwrap();
    assert_eq!([&list["object"], &list["data"][1]["index"]], [&json!("list"), &json!(1)]);
    assert_eq!(serde_json::from_value::<Vec<f32>>(list["data"][1]["embedding"].clone()).unwrap(), all[1]);
    let raw = embed("-p rye --embd-output-format raw").succeeds().out;
    assert_eq!(Vec::from_iter(raw.split_whitespace().map(|number| number.parse::<f32>().unwrap())), all[0]);
    assert!(length(&rows(embed("-p rye --embd-normalize -1"))[0]) > 2.0);
}

#[test]
fn a_model_with_a_head_scores_pairs() {
    let folder = Folder::with(&encoder());
    let scores = rows(folder.kvern(r"embed M --reranking -p rye\tgrain\nrye\tstone"));
    assert!(scores[0].len() == 1 && scores[0] != scores[1]);
    assert_eq!(rows(folder.kvern("embed M --pooling rank -p rye|stone --cls-separator |")), scores[1..]);
    folder.kvern(r"embed M --reranking -p rye\tgrain\nrye").fails(&["input 2", "--cls-separator"]);
}

#[test]
fn a_decoder_that_does_not_say_how_it_pools_takes_its_last_token_and_says_so() {
    let folder = Folder::with(&random());
    let unsaid = folder.kvern("embed M -p rye").succeeds();
    assert!(unsaid.err.contains("--pooling last"));
    assert_eq!(unsaid.out, folder.kvern("embed M -p rye --pooling last").succeeds().out);
}

#[test]
fn what_cannot_be_done_is_refused_before_any_output() {
    let folder = Folder::with(&random());
    let embed = |flags: &str| folder.kvern(&format!("embed M --pooling last {flags}"));
    embed(r"-c 4 -p rye\nxxxxx").fails(&["input 2 has 5 tokens", "holds 4"]);
    embed(r"-p rye\n\nrye").fails(&["input 2 is empty"]);
    embed("-p rye --pooling rank").fails(&["ranking head"]);
    embed("").fails_as_misuse("no text");
    for flag in ["--pooling none", "--embd-normalize -2", "--embd-separator=", "--attention non-causal"] {
        embed(&format!("-p rye {flag}")).fails_as_misuse(flag.split([' ', '=']).next().unwrap());
    }
    Folder::with(&encoder()).kvern("run M -p rye").fails(&["kvern embed"]);
}

#[test]
fn blank_lines_are_dropped_at_the_end_and_refused_before_it() {
    // Even an empty text has a token here, as it has BERT's two ends.
    let folder = Folder::with(&with_key(encoder(), "tokenizer.ggml.add_bos_token", true));
    let embed = |text: &str| folder.kvern("embed M").input(text);
    let expected = rows(embed("rye\nbarley"));
    for ending in ["\n\n\n", "\r\n\r\n", "\n \t\n\u{a0}"] {
        assert_eq!(rows(embed(&format!("rye\nbarley{ending}"))), expected);
    }
    assert_eq!(rows(embed("rye;barley;;\n").arg("--embd-separator=;")), expected);
    embed("rye\n \nbarley\n").fails(&["input 2 is empty"]);
    embed("\nrye").fails(&["input 1 is empty"]);
    embed("\n \n\n").fails_as_misuse("no text");
}

#[test]
fn a_prompt_goes_before_each_text() {
    let folder = Folder::with(&prompted_encoder());
    let embed = |flags: &str| folder.kvern(&format!("embed M --pooling mean {flags}"));
    let bare = rows(embed(r"--prompt-name= -p D:rye\nQ:rye"));
    assert_eq!([rows(embed("-p rye")), rows(embed("-p rye --prompt-name query"))].concat(), bare);
    embed("-p rye --prompt-name title").fails(&["\"title\"", "query, document"]);
}
