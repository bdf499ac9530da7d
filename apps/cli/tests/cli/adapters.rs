//! LoRA adapters in the command and the server. The outside judges compare their logits with PEFT's.

use kvern_models::testing::TinyModel;
use serde_json::{Value, json};

use crate::finetune::taught;
use crate::hub::MockHub;
use crate::models::random;
use crate::server::client::Served;

const CHAT: &str = "/v1/chat/completions";

fn asking(lora: Value) -> Value {
    let messages = [json!({ "role": "user", "content": "hi" })];
    json!({ "messages": messages, "lora": lora, "temperature": 0, "max_tokens": 5, "logprobs": true, "top_logprobs": 3 })
}

#[test]
fn each_request_has_its_own_adapters_and_the_same_bits_in_any_batch() {
    let both =
        Served::in_folder(taught(&["Rye", "Oat"]), "--lora Rye.gguf,Oat.gguf --lora-init-without-apply");
    let lists = [
        json!(null),
        json!([{ "id": 0, "scale": 1 }]),
        json!([{ "id": 1, "scale": 1 }]),
        json!([{ "id": 0, "scale": 0.3 }, { "id": 1, "scale": 0.4 }]),
    ];
    let alone = lists.clone().map(|list| both.whole(CHAT, &asking(list))["choices"][0].take());
    assert_eq!([&alone[1]["message"]["content"], &alone[2]["message"]["content"]], ["Rye", "Oat"]);
    let together =
        Vec::from_iter(lists.iter().cycle().take(12).map(|list| both.start(CHAT, &asking(list.clone()))));
    for (exchange, expected) in together.into_iter().zip(alone.iter().cycle()) {
        assert_eq!(exchange.finish().json(200)["choices"][0], *expected);
    }
    assert_eq!(Served::new(&random(), "").whole(CHAT, &asking(json!(null)))["choices"][0], alone[0]);

    both.whole("/lora-adapters", &lists[2]);
    let listed =
        json!([{ "id": 0, "path": "Rye.gguf", "scale": 0.0 }, { "id": 1, "path": "Oat.gguf", "scale": 1.0 }]);
    assert_eq!(both.get("/lora-adapters").json(200), listed);
    assert_eq!(both.whole(CHAT, &asking(json!(null)))["choices"][0], alone[2]);
    both.post(CHAT, &asking(json!([{ "id": 2, "scale": 1 }]))).error(400, "lora[0].id");
}

#[test]
fn an_adapter_is_merged_or_comes_from_ollamas_store() {
    let folder = taught(&["Rye"]);
    let answer = |model: &str| folder.kvern(&format!("run {model} -p hi --temp 0 -n 9")).succeeds().out;
    folder.kvern("quantize M merged Q8_0 --lora Rye.gguf").succeeds();
    folder.add_to_ollama("rye", &random(), &[("adapter", "")]);
    folder.write(&format!("ollama/blobs/sha256-{}", blake3::hash(b"")), folder.read("Rye.gguf"));
    folder.kvern("quantize rye quantised Q8_0").succeeds();
    folder.kvern("convert rye converted").succeeds();
    assert_eq!(["merged", "rye", "quantised", "converted"].map(answer), ["Rye\n"; 4]);
    assert_eq!(answer("M --lora-scaled Rye.gguf:0"), answer("M"));
}

#[test]
fn no_adapter_is_replaced_by_an_output() {
    let folder = taught(&["Rye"]);
    folder.write("copy.gguf", folder.read("Rye.gguf"));
    for call in [
        "quantize M copy.gguf Q8_0 --lora Rye.gguf,copy.gguf",
        "imatrix M -f data --lora copy.gguf -o copy.gguf",
    ] {
        folder.kvern(call).fails_as_misuse("is an input");
    }
}

#[test]
fn an_adapter_is_downloaded_by_its_name() {
    let folder = taught(&["Rye"]);
    folder.kvern("finetune M -f data --lora Rye.gguf -o peft --epochs 1 -lr 1e-9").succeeds();
    let peft = ["adapter_config.json", "adapter_model.safetensors"]
        .map(|name| (name, folder.read(&format!("peft/{name}"))));
    for files in [&peft[..], &[("rye-F32.gguf", folder.read("Rye.gguf"))]] {
        let (hub, folder) = (MockHub::with_files(files), crate::call::Folder::with(&random()));
        let mut online = folder.kvern("run M --lora owner/name -p hi --temp 0");
        online.0.envs(hub.variables());
        assert_eq!(online.succeeds().out, "Rye\n");
        assert_eq!(folder.kvern("run M --lora owner/name -p hi --temp 0").succeeds().out, "Rye\n");
    }
}

#[test]
fn an_adapter_for_another_model_is_refused_by_name() {
    let folder = taught(&["Rye"]);
    for (model, cause) in [
        (TinyModel { architecture: "qwen3", ..TinyModel::default() }, "a llama, and this is a qwen3"),
        (TinyModel { layers: 1, ..TinyModel::default() }, "blk.1.attn_q, which this one lacks"),
        (TinyModel { ffn_width: 32, ..TinyModel::default() }, "blk.0.ffn_gate by"),
    ] {
        folder.write_model("other", &model.contents()).kvern("run other --lora Rye.gguf -p hi").fails(&[
            "Rye.gguf",
            "another model",
            cause,
        ]);
    }
    folder.kvern("run M --lora M -p hi").fails(&["no LoRA adapter"]);
    folder.kvern("run Rye.gguf -p hi").fails(&["--lora gives it to one"]);
}
