//! `recited MODEL TEMPLATE QUESTION [SCHEMA]` prints the events of an answer, for `test_recited.py`.
//!
//! Each is a letter for its kind, its text and a NUL. With a schema, the tool `write` is on offer.

use kvern::{Event, GenerateOptions, Message, Model, ModelOptions, Prompt, Tool};

fn main() -> kvern::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let model = Model::load_with(&arguments[1], &ModelOptions::new().chat_template(&arguments[2]))?;
    let mut options = GenerateOptions::new().temperature(0.0).thinking(true);
    if let Some(schema) = arguments.get(4) {
        options = options.tool(Tool::new("write", "Writes.", schema));
    }
    for event in model.submit(Prompt::Chat(&[Message::user(&arguments[3])]), &options)?.events() {
        match event? {
            Event::Text(text) => print!("t{text}\0"),
            Event::Reasoning(text) => print!("r{text}\0"),
            Event::ToolCall { name, .. } => print!("c{name}\0"),
            Event::ToolArguments(text) => print!("a{text}\0"),
            _ => {}
        }
    }
    Ok(())
}
