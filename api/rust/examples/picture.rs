//! Asks about a picture: `picture MODEL FILE [MOST_TOKENS]`.

use std::env;
use std::error::Error;

use kvern::{GenerateOptions, Image, Message, Model, ModelOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [source, file, rest @ ..] = &arguments[..] else { return Err("give a model and a picture".into()) };
    let mut options = ModelOptions::new();
    if let Some(tokens) = rest.first() {
        options = options.image_max_tokens(tokens.parse()?);
    }

    let mut model = Model::load_with(source, &options)?;
    let question = Message::user("What is this?").with_image(Image::open(file)?);
    for piece in model.chat(&[question], &GenerateOptions::new().temperature(0.0).max_tokens(200))? {
        print!("{}", piece?);
    }
    println!();
    Ok(())
}
