//! Times constraints on a vocabulary of 128,000 tokens: `constraint_costs FILE`.
//!
//! FILE is any GGUF file with a byte-level vocabulary. Pairs of its tokens make up the number.

use std::error::Error;
use std::time::Instant;

use kvern_engine::{Sampler, Sampling};
use kvern_files::{Gguf, Strings};
use kvern_grammar::{Compiler, Constraint, Grammar};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_quant::DType;
use kvern_text::{AnswerFormat, CallFormat, ChatOptions, ReasoningFormat, Tool};
use serde_json::{Map, Value, json};

const TOKENS: usize = 128_000;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let folder = tempfile::tempdir()?;
    let model =
        padded(&std::env::args().nth(1).ok_or("name a GGUF file")?, &folder.path().join("model.gguf"))?;
    let constraints = Compiler::new(model.tokenizer().clone());
    timed("building the tables", || constraints.compile(&Grammar::JsonObject))?;

    let prose = "The mill turns while the wind holds, and \"quern\" is the old word for it.\n".repeat(40);
    let text = json!({"text_0": prose}).to_string();
    per_token("no constraint", &model, None, &prose)?;
    for (count, strict) in [(20, false), (100, true), (100, false)] {
        let tools: Vec<Tool> = (0..count).map(|number| tool(number, strict)).collect();
        let calls = vec![CallFormat::HERMES];
        let format =
            AnswerFormat { reasoning: Some(ReasoningFormat::THINK), calls, ..AnswerFormat::default() };
        let options = ChatOptions { tools, ..ChatOptions::default() };
        let what = format!("compiling {count} tools, strict: {strict}");
        let constraint = timed(&what, || constraints.for_answer(&format, &options, None))?;
        if count == 100 && !strict {
            per_token("free text", &model, constraint.clone(), &prose)?;
            let call = format!("<tool_call>\n{{\"name\": \"tool_0\", \"arguments\": {text}}}\n</tool_call>");
            per_token("a call", &model, constraint, &call)?;
        }
    }
    let nested = r#"root ::= "{" (string ":" (string | root))? "}"
                    string ::= ["] ([^"\\] | [\\] .)* ["]"#;
    per_token("recursive GBNF", &model, Some(constraints.compile(&Grammar::Gbnf(nested.into()))?), &text)
}

/// A tool with 12 properties and 3 KB of schema, like those of coding agents.
fn tool(number: usize, strict: bool) -> Tool {
    let kinds = [
        json!({"type": "string"}),
        json!({"type": "integer", "minimum": 0, "maximum": 1000 + number}),
        json!({"enum": ["read", "write", format!("mode_{number}")]}),
        json!({"type": "array", "items": {"type": "object", "properties": {"old": {"type": "string"}, "all": {"type": "boolean"}}}}),
    ];
    let property = |(at, kind): (usize, &Value)| {
        let mut kind = kind.clone();
        kind["description"] = "What it means. ".repeat(10).into();
        (format!("text_{}", 12 * number + at), kind)
    };
    let properties: Map<_, _> = kinds.iter().cycle().take(12).enumerate().map(property).collect();
    let parameters = json!({"type": "object", "properties": properties, "additionalProperties": false});
    Tool { name: format!("tool_{number}"), parameters, strict, ..Tool::default() }
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    println!("{what}: {:.1?}", started.elapsed());
    result
}

/// Times the sampler on a model that wants to write `text`, and whose other choices are random.
fn per_token(what: &str, model: &Model, constraint: Option<Constraint>, text: &str) -> Result {
    let tokens = model.tokenizer().encode(text, Default::default());
    let mut rng = fastrand::Rng::with_seed(0);
    let noise: Vec<f32> = (0..2 * TOKENS).map(|_| rng.f32()).collect();
    for top_k in [40, 200] {
        let mut sampler = Sampler::new(Sampling { top_k, ..Sampling::default() }, model)?;
        sampler.constrain(constraint.clone());
        let mut times = Vec::new();
        for &token in &tokens {
            let mut logits = noise[rng.usize(..TOKENS)..][..TOKENS].to_vec();
            logits[token as usize] = 100.0;
            let started = Instant::now();
            assert_eq!(sampler.sample(&logits, &[])?, token);
            times.push(started.elapsed());
        }
        let mean = times.iter().sum::<std::time::Duration>() / times.len() as u32;
        println!(
            "{what}, top-k {top_k}: {mean:.1?} a token, {:.1?} at worst",
            times.iter().max().ok_or("no text")?
        );
    }
    Ok(())
}

/// A tiny model with the vocabulary of `source`, padded.
fn padded(source: &str, path: &std::path::Path) -> Result<Model> {
    let file = Gguf::open(source)?;
    let words: &Strings = file.metadata().require("tokenizer.ggml.tokens")?;
    let mut rng = fastrand::Rng::with_seed(0);
    let pairs = std::iter::repeat_with(|| [(); 2].map(|()| &words[rng.usize(..words.len() / 4)]).concat());
    let tokens: Strings = words.iter().map(String::from).chain(pairs).take(TOKENS).collect();

    let mut model = TinyModel { layers: 1, width: 32, tied: true, ..TinyModel::default() }.contents();
    model.metadata.insert("tokenizer.ggml.tokens", tokens);
    model.metadata.insert("tokenizer.ggml.token_type", vec![1_i32; TOKENS]);
    model.metadata.insert(
        "tokenizer.ggml.merges",
        file.metadata().require::<&Strings>("tokenizer.ggml.merges")?.clone(),
    );
    let embeddings = &mut model.tensors["token_embd.weight"];
    (embeddings.shape[0], embeddings.data) =
        (TOKENS, DType::F32.encode_to_vec(&vec![0.0; TOKENS * 32]).into());
    model.write(path);
    Ok(Model::open(path)?)
}
