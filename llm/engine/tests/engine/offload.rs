//! Models on a GPU, whole and in part.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_engine::{BatchEntry, Engine, Offload, Options, Rows};
use kvern_graph::Graph;
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_plan::testing::{Hooked, Hooks};
use kvern_plan::{Error, Input};
use kvern_quant::DType;

use crate::{CACHES, all_logits, on_cpu, open, random_tokens, small};

#[test]
fn flags_choose_the_last_layers_and_the_first_experts() {
    let (model, _folder) = open(&TinyModel { layers: 3, tied: true, ..small("gpt-oss") });
    let graph = Options::default().graph(&model).unwrap();
    let names = [
        "token_embd",
        "blk.0.attn_q",
        "blk.0.ffn_down_exps",
        "blk.1.attention",
        "blk.1.ffn_down_exps",
        "blk.2.attn_q",
        "logits",
    ];
    let places = |layers, cpu_experts| -> String {
        let on_host = Offload { layers, cpu_experts }.placement()(&graph);
        let node = |name| graph.nodes().iter().position(|node| graph[node.output()].name == name).unwrap();
        names.iter().map(|&name| if on_host[node(name)] { 'c' } else { 'G' }).collect()
    };
    assert_eq!(places(None, 0), "GGGGGGG");
    assert_eq!(places(Some(4), 0), "GGGGGGG");
    assert_eq!(places(Some(3), 0), "cccGGGG");
    assert_eq!(places(Some(1), 0), "ccccccG");
    assert_eq!(places(Some(0), 0), "ccccccc");
    assert_eq!(places(None, 1), "GGcGGGG");
    assert_eq!(places(None, usize::MAX), "GGcGcGG");
}

/// The logits of two sequences in ragged batches, long enough for caches to grow, and then of repeated single steps.
fn logits(model: &Model, mut engine: Engine) -> Vec<f32> {
    engine.diagnostics().check_numbers = false;
    let (sequences, mut all) = ([(); 2].map(|()| engine.open().unwrap()), Vec::new());
    let steps = [[70, 3], [1, 130], [5, 2], [1, 1], [1, 1], [1, 1], [1, 0], [1, 0], [1, 0], [1, 0]];
    for (step, lens) in steps.into_iter().enumerate() {
        let tokens = lens.map(|len| random_tokens(model, (step + len) as u64, len));
        let entries = sequences.iter().zip(&tokens).filter(|(_, tokens)| !tokens.is_empty());
        let entries: Vec<_> =
            entries.map(|(&sequence, tokens)| BatchEntry { sequence, tokens, logits: Rows::Last }).collect();
        all.extend(engine.step(&entries).unwrap().flatten());
    }
    all
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn each_kind_of_cache_gives_the_cpu_s_logits() {
    let choice = if cfg!(target_vendor = "apple") { DeviceChoice::Metal } else { DeviceChoice::Vulkan };
    let options = Options {
        sequences: 2,
        outputs: 2,
        key_type: DType::F32,
        value_type: DType::F32,
        ..Options::default()
    };
    for architecture in CACHES {
        let (model, _folder) = open(&small(architecture));
        let on_gpu = |layers, cpu_experts| {
            let placement = Some(Offload { layers, cpu_experts }.placement());
            let backend =
                kvern_devices::open(choice, &DeviceOptions { placement, ..Default::default() }).unwrap();
            logits(&model, Engine::new(&model, &*backend, &options).unwrap())
        };
        let (expected, whole) = (logits(&model, on_cpu(&model, 1, &options)), on_gpu(None, 0));
        assert!(whole == on_gpu(None, 0), "{architecture} gave other bits the second time");
        for found in [whole, on_gpu(Some(2), 0), on_gpu(None, 2)] {
            let worst =
                found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
            assert!(worst < 2e-3, "{architecture}: {worst}");
        }
    }
}

/// Otherwise drafts could change the text. `TEST_DEVICE` names a GPU other than the system's own.
#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_few_tokens_in_a_step_each_get_the_same_bits_as_alone() {
    let own = if cfg!(target_vendor = "apple") { DeviceChoice::Metal } else { DeviceChoice::Vulkan };
    let choice = std::env::var("TEST_DEVICE").map_or(own, |name| name.parse().unwrap());
    let backend = kvern_devices::open(choice, &DeviceOptions::default()).unwrap();
    // With one head of keys, the prompt's length makes blocks begin to share a span within the steps.
    for (architecture, prompt_len) in CACHES.into_iter().zip([250, 40, 9]) {
        let tiny = TinyModel { architecture, dtype: DType::Q4_K, kv_heads: 1, ..TinyModel::default() };
        let ((model, _folder), options) = (open(&tiny), Options { outputs: 8, ..Options::default() });
        let (mut engine, tokens) =
            (Engine::new(&model, &*backend, &options).unwrap(), random_tokens(&model, 1, prompt_len + 16));
        engine.diagnostics().check_numbers = false;
        let [alone, threes, eights] = [1, 3, 8].map(|chunk| {
            let sequence = engine.open().unwrap();
            engine.feed(sequence, &tokens[..prompt_len]).unwrap();
            let logits = all_logits(&mut engine, sequence, &tokens[prompt_len..], chunk);
            engine.close(sequence);
            logits
        });
        assert!(threes == alone && eights == alone, "{architecture}");
    }
}

/// The CPU, with no memory for positions from 100 on.
struct Cramped;

impl Hooks for Cramped {
    fn submit(&self, graph: &Graph, inputs: &[Input]) -> Result<(), Error> {
        let positions = graph.inputs().position(|id| graph[id].name == "positions").unwrap();
        match inputs[positions] {
            Input::I32([.., last]) if *last >= 100 => {
                Err(Error::Memory { bytes: 4096, purpose: "keys".into(), cause: "the device is full".into() })
            }
            _ => Ok(()),
        }
    }
}

#[test]
fn a_full_device_names_the_bytes_and_a_context_that_fits() {
    let ((model, _folder), cpu) = (open(&small("llama")), DeviceOptions::with_threads(Some(1)));
    let backend = Hooked::new(kvern_devices::open(DeviceChoice::Cpu, &cpu).unwrap(), Cramped);
    let mut engine = Engine::new(&model, &backend, &Options::default()).unwrap();
    let (sequence, tokens) = (engine.open().unwrap(), random_tokens(&model, 1, 70));
    engine.feed(sequence, &tokens).unwrap();
    let message = engine.feed(sequence, &tokens).unwrap_err().to_string();
    assert!(message.contains("4096 bytes") && message.contains("`--ctx-size 96` would fit"), "{message}");
    assert_eq!(engine.tokens(sequence), tokens);
}
