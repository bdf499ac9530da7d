//! Prints what is said in a recording, and when: `transcribe MODEL FILE`.

use std::env;
use std::error::Error;

use kvern::{TranscribeOptions, Transcriber};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [source, file] = &arguments[..] else { return Err("give a model and a recording".into()) };
    for segment in Transcriber::load(source)?.transcribe(file, &TranscribeOptions::new())? {
        let segment = segment?;
        println!("{:8.2}{}", segment.start, segment.text);
    }
    Ok(())
}
