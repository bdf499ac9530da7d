//! Has a model call a tool, gives it the result, and prints its answer.
//!
//! `cargo run --release -p kvern --example tool_call -- HuggingFaceTB/SmolLM2-135M-Instruct`

use kvern::{GenerateOptions, Message, Model, Tool, ToolChoice};

const PARAMETERS: &str = r#"{
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"]
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Model::load(std::env::args().nth(1).ok_or("usage: tool_call MODEL")?)?;
    let weather = Tool::new("weather", "Gives today's weather in a city.", PARAMETERS).strict(true);
    let options = GenerateOptions::new().temperature(0.0).max_tokens(60).tool(weather);
    let mut messages = vec![Message::user("What is the weather in Paris?")];

    // A model that was trained to call tools needs no such push.
    let pushed = options.clone().tool_choice(ToolChoice::Named("weather".into()));
    let turn = model.chat(&messages, &pushed)?.message()?;
    messages.push(turn.clone());
    for call in turn.tool_calls {
        println!("{} {}", call.name, call.arguments);
        messages.push(Message::tool_result(call.id, "Sunny, 21 degrees."));
    }
    println!("{}", model.chat(&messages, &options.tool_choice(ToolChoice::None))?.text()?);
    Ok(())
}
