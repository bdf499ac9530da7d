//! `kvern finetune`: its data, its checkpoints and what it writes. The outside judges compare its steps with PEFT's.

use std::process::Stdio;

use serde_json::json;

use crate::call::{Folder, eventually};
use crate::models::random;

const TRAIN: &str = "finetune M -f data -t 1 -b 64";

fn chat(question: &str, answer: &str) -> String {
    let turns =
        [json!({ "role": "user", "content": question }), json!({ "role": "assistant", "content": answer })];
    format!("{}\n", json!({ "messages": turns }))
}

/// A model, and adapters with which it says each of `answers` to anything. They are called after those.
pub fn taught(answers: &[&str]) -> Folder {
    let folder = Folder::with(&random());
    for answer in answers {
        folder.write("data", chat("hi", answer));
        folder.kvern(&format!("{TRAIN} -o {answer}.gguf --epochs 60 -lr 0.01")).succeeds();
    }
    folder
}

#[test]
fn a_quantised_model_learns_an_answer_in_either_format() {
    let folder = Folder::with(&random());
    folder.write("data", chat("hi", "Rye.")).kvern("quantize M Q Q4_0").succeeds();
    for out in ["a.gguf", "peft"] {
        folder.kvern(&format!("finetune Q -f data -t 1 -b 16 -o {out} --epochs 60 -lr 0.01")).succeeds();
        assert_eq!(folder.kvern(&format!("run Q --lora {out} -p hi --temp 0 -n 9")).succeeds().out, "Rye.\n");
    }
    assert_eq!(
        folder.files(),
        ["M", "Q", "a.gguf", "data", "peft/adapter_config.json", "peft/adapter_model.safetensors"]
    );
}

#[test]
fn the_loss_of_held_out_lines_is_shown_and_falls() {
    let folder = Folder::with(&random());
    folder.write("data", (0..40).map(|number| chat(&number.to_string(), "Rye.")).collect::<String>());
    let printed = folder.kvern(&format!("{TRAIN} -o a.gguf --epochs 1 -lr 0.01")).succeeds();
    assert!(printed.err.contains("38 lines, with 2 held out"));
    let losses: Vec<f32> = printed.details("held-out loss: ");
    assert!(losses.len() == 6 && losses[5] < losses[0] / 2.0, "{losses:?}");
}

#[test]
fn every_bad_line_is_named_before_training() {
    let folder = Folder::with(&random());
    let user = json!({ "role": "user", "content": "hi" });
    let bad = [
        ("{\"text\": \"cut".into(), "line 3: EOF"),
        ("7".into(), "line 4: invalid type: integer `7`, expected an object with messages or text"),
        (json!({ "prompt": "a" }).to_string(), "line 5: it must have either"),
        (json!({ "messages": [user] }).to_string(), "line 6: it has nothing to learn"),
        (
            json!({ "messages": [{ "role": "human", "content": "a" }] }).to_string(),
            "line 7: the role \"human\"",
        ),
        (
            json!({ "messages": [{ "role": "user", "content": [{ "type": "image" }] }] }).to_string(),
            "line 8: the content",
        ),
        (chat("hi", &"7".repeat(200)), "line 9: it has 2"),
    ];
    let lines = bad.iter().map(|(line, _)| line.trim()).collect::<Vec<_>>().join("\r\n");
    folder.write("data", format!("\u{feff}{}\n{lines}", chat("hi", "Rye.")));
    folder.kvern(&format!("{TRAIN} -o a.gguf -c 100")).fails_at_length(&bad.map(|(_, cause)| cause));
    assert_eq!(folder.files(), ["M", "data"]);
    for out in ["data", "absent/a.gguf", "."] {
        folder.kvern(&format!("{TRAIN} -o {out}")).fails_as_misuse("no place");
    }
}

#[test]
fn a_rank_above_the_models_width_is_refused() {
    let folder = Folder::with(&random());
    folder.write("data", chat("hi", "Rye."));
    for rank in ["257", "1000000000"] {
        folder.kvern(&format!("{TRAIN} -o a.gguf -q --rank {rank}")).fails(&[rank, "width of 256"]);
    }
}

#[test]
fn an_adapter_that_can_learn_nothing_is_refused() {
    let (folder, file) = (Folder::with(&random()), "peft/adapter_config.json");
    folder.write("data", chat("hi", "Rye.")).kvern(&format!("{TRAIN} -o peft --epochs 1")).succeeds();
    let mut config: serde_json::Value = serde_json::from_slice(&folder.read(file)).unwrap();
    config["lora_alpha"] = json!(0.0);
    folder.write(file, config.to_string());
    folder.kvern(&format!("{TRAIN} -o a.gguf -q --lora peft")).fails(&["peft has an alpha of 0"]);
}

#[test]
fn a_run_that_is_killed_goes_on_to_the_same_bits() {
    let folder = Folder::with(&random());
    folder.write("data", (0..30).map(|number| chat(&number.to_string(), "Rye.")).collect::<String>());
    folder.kvern(&format!("{TRAIN} -o whole.gguf --epochs 9")).succeeds();
    let line = format!("{TRAIN} -o a.gguf --epochs 9");
    let mut run =
        folder.kvern(&format!("{line} --checkpoint-seconds 0")).0.stderr(Stdio::null()).spawn().unwrap();
    eventually(|| folder.path("a.gguf.checkpoint").exists().then_some(()));
    run.kill().and_then(|()| run.wait()).unwrap();

    folder
        .kvern(&format!("{line} -q -lr 0.1"))
        .fails(&["a.gguf.checkpoint", "another model, data or settings"]);
    assert!(folder.kvern(&line).succeeds().err.contains("going on from step"));
    assert_eq!(folder.read("a.gguf"), folder.read("whole.gguf"));
    assert!(!folder.path("a.gguf.checkpoint").exists());
}
