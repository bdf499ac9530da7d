//! What one message says and shows, read from the parts of any protocol.

use kvern_runtime::Image;
use serde_json::Value;

use crate::fields::{Field, Fields};
use crate::pictures::Pictures;
use crate::{Error, Result};

/// A text, with a note in place of each part that the model cannot see.
#[derive(Default)]
pub struct Content {
    pub text: String,
    /// Each comes after so many bytes of the text.
    pub images: Vec<(usize, Image)>,
    /// The refusal of the last such part.
    pub unseen: Option<Error>,
}

impl Content {
    /// Reads a string, a list of parts, or nothing. Without `pictures`, those are not seen either.
    pub fn read(field: Option<Field>, pictures: Option<&Pictures>) -> Result<Self> {
        let mut content = Self::default();
        match field {
            Some(Field { value: Value::String(text), .. }) => content.text = text,
            Some(field) if !field.value.is_array() => {
                return Err(field.invalid("a string or a list of parts"));
            }
            Some(field) => {
                for mut part in field.objects()? {
                    content.add(&part.require::<String>("type")?, part, pictures)?;
                }
            }
            None => {}
        }
        Ok(content)
    }

    /// The same where only text has a place.
    pub fn read_text(field: Option<Field>) -> Result<String> {
        Ok(Self::read(field, None)?.text)
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.images.is_empty()
    }

    pub fn prepend(&mut self, text: &str) {
        self.text.insert_str(0, text);
        self.images.iter_mut().for_each(|(at, _)| *at += text.len());
    }

    /// Puts a list of pictures before the text, as Ollama's protocol gives them.
    pub fn show(&mut self, images: Option<Field>, pictures: Option<&Pictures>) -> Result<()> {
        for image in images.map(Field::list).transpose()?.into_iter().flatten() {
            match pictures {
                Some(pictures) => self.images.push((0, pictures.read_source(&image)?)),
                None => {
                    self.unseen =
                        Some(image.error("must be left out, as this model cannot be given an image"));
                    self.prepend(&format!("{}\n", note("an image")));
                }
            }
        }
        Ok(())
    }

    /// Adds a part of any other protocol's.
    pub fn add(&mut self, kind: &str, mut part: Fields, pictures: Option<&Pictures>) -> Result<()> {
        let mut unseen = |what: &str, part: &Fields| {
            self.unseen = Some(part.invalid("type", format!("text, as this model cannot be given {what}")));
            note(what)
        };
        let text = match kind {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
                part.require("text")?
            }
            "refusal" => part.require("refusal")?,
            "tool_reference" => part.require("tool_name")?,
            "image" | "image_url" | "input_image" => match pictures {
                Some(pictures) => {
                    return pictures.read(part).map(|image| self.images.push((self.text.len(), image)));
                }
                None => unseen("an image", &part),
            },
            "input_audio" => unseen("audio", &part),
            "file" | "input_file" => unseen("a file", &part),
            "search_result" => Self::read_text(part.take("content"))?,
            "document" => {
                let mut source = part.object("source")?;
                match source.require::<String>("type")?.as_str() {
                    "text" => source.require("data")?,
                    "content" => Self::read_text(source.take("content"))?,
                    _ => unseen("a document", &part),
                }
            }
            _ => return Err(part.invalid("type", "a kind of content, such as text")),
        };
        // A picture parts two texts by itself.
        match self.images.last() {
            Some((at, _)) if *at == self.text.len() => self.text += &text,
            _ => append(&mut self.text, &text),
        }
        Ok(())
    }
}

fn note(what: &str) -> String {
    format!("[{what} was here, but you cannot see it]")
}

/// Joins the parts of a message.
pub fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push('\n');
    }
    text.push_str(more);
}
