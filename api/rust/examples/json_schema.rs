//! Fills a JSON Schema for each of some countries, all in one batch.
//!
//! `cargo run --release -p kvern --example json_schema -- HuggingFaceTB/SmolLM2-135M-Instruct France Italy`

use kvern::{GenerateOptions, Grammar, Message, Model, Prompt};

const SCHEMA: &str = r#"{
    "type": "object",
    "properties": {"capital": {"type": "string", "maxLength": 20}, "in_europe": {"type": "boolean"}},
    "required": ["capital", "in_europe"]
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = Model::load(arguments.next().ok_or("usage: json_schema MODEL COUNTRY...")?)?;
    let options = GenerateOptions::new().temperature(0.0).grammar(Grammar::JsonSchema(SCHEMA.into()));

    let mut answers = Vec::new();
    for country in arguments {
        let question = Message::user(format!("What is the capital of {country}? Answer in JSON."));
        answers.push(model.submit(Prompt::Chat(&[question]), &options)?);
    }
    for mut answer in answers {
        println!("{}", answer.text()?);
    }
    Ok(())
}
