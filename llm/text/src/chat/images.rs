//! Pictures in a prompt. The template writes a placeholder for each, which is then expanded, as in transformers.

use kvern_media::Image;

use super::marks;
use crate::{Error, Result, Tokenizer};

/// How a model's prompts show a picture. Its texts may spell control tokens.
#[derive(Clone, Copy)]
pub struct ImageMarkup<'a> {
    /// The control token that the template writes for a picture.
    pub placeholder: &'a str,
    /// All that such a template writes, for a turn or a template that takes only text.
    pub inline: &'a str,
    /// What the placeholder becomes.
    pub expansion: &'a dyn Fn(&Image) -> String,
}

impl ImageMarkup<'_> {
    pub(super) fn count_placeholders(&self, tokenizer: &Tokenizer, prompt: &str) -> usize {
        prompt.matches(&marks::own(tokenizer, self.placeholder)).count()
    }

    /// A rendered prompt, with the markup of each picture in place of its placeholder.
    pub(super) fn expand(&self, tokenizer: &Tokenizer, prompt: &str, images: &[Image]) -> Result<String> {
        let shown = self.count_placeholders(tokenizer, prompt);
        if shown != images.len() {
            let count = images.len();
            return Err(Error::Template(format!(
                "it shows {shown} pictures, and the conversation has {count}"
            )));
        }
        let (placeholder, mut expanded) = (marks::own(tokenizer, self.placeholder), String::new());
        for (text, image) in prompt.split(&placeholder).zip(images.iter().map(Some).chain([None])) {
            expanded += text;
            expanded.extend(image.map(|image| marks::own(tokenizer, &(self.expansion)(image))));
        }
        Ok(expanded)
    }
}
