//! Asks a model each question in turn, as one conversation, and streams its answers.
//!
//! `cargo run --release -p kvern --example chat -- HuggingFaceTB/SmolLM2-135M-Instruct "Where is Oslo?"`

use std::io::{self, Write};

use kvern::{GenerateOptions, Message, Model};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut model = Model::load(arguments.next().ok_or("usage: chat MODEL QUESTION...")?)?;
    let options = GenerateOptions::new().temperature(0.0).max_tokens(200);

    let mut messages = Vec::new();
    for question in arguments {
        messages.push(Message::user(question));
        let mut answer = String::new();
        for piece in model.chat(&messages, &options)? {
            let piece = piece?;
            print!("{piece}");
            io::stdout().flush()?;
            answer += &piece;
        }
        println!();
        messages.push(Message::assistant(answer));
    }
    Ok(())
}
