//! From texts and conversations to tokens, within the limits.

use std::sync::Arc;

use kvern_engine::check_prompt_tokens;
use kvern_media::Image;
use kvern_models::{Markup, Model};
use kvern_store::Modelfile;
use kvern_text::{ChatPrompt, ChatTemplate, EncodeOptions, ImageMarkup};

use super::modelfile;
use super::pictures::Vision;
use crate::limits::{self, MAX_IMAGES, MAX_NAME_BYTES, MAX_TOOLS, check_count};
use crate::{Chat, Error, Piece, Text};

/// A model whose template is missing or broken can still complete text.
pub(crate) enum Template {
    Ready(Box<ChatTemplate>),
    Missing,
    Broken(String),
}

impl Template {
    pub fn of(model: &Model) -> Self {
        match model.chat_template() {
            Ok(Some(template)) => Self::Ready(Box::new(template)),
            Ok(None) => Self::Missing,
            Err(error) => Self::Broken(error.to_string()),
        }
    }

    pub fn get(&self) -> Result<Option<&ChatTemplate>, Error> {
        match self {
            Self::Ready(template) => Ok(Some(template)),
            Self::Missing => Ok(None),
            Self::Broken(cause) => Err(Error::Model(cause.clone())),
        }
    }
}

pub(crate) struct Prompter {
    pub model: Arc<Model>,
    pub template: Template,
    pub modelfile: Modelfile,
    pub context: usize,
    pub vision: Option<Vision>,
}

impl Prompter {
    pub fn string(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>, Error> {
        self.check_length(text.len())?;
        Ok(self.model.tokenizer().encode(text, options))
    }

    pub fn text(&self, Text(pieces): &Text, mut options: EncodeOptions) -> Result<Vec<u32>, Error> {
        let bytes = |piece: &Piece| if let Piece::String(text) = piece { text.len() } else { 0 };
        self.check_length(pieces.iter().map(bytes).sum())?;
        let mut tokens = Vec::new();
        for piece in pieces {
            match piece {
                Piece::String(text) => tokens.extend(self.model.tokenizer().encode(text, options)),
                Piece::Tokens(ids) => tokens.extend(ids),
            }
            options.add_bos = false;
        }
        Ok(tokens)
    }

    pub fn chat(&self, Chat { messages, options }: &Chat) -> Result<ChatPrompt, Error> {
        let Some(template) = self.template.get()? else {
            let advice = "the model has no chat template: load it with one, or have it complete text";
            return Err(Error::Model(advice.into()));
        };
        if messages.is_empty() {
            return Err(Error::Invalid("the conversation has no messages".into()));
        }
        let messages = &*modelfile::opened(&self.modelfile, messages);
        check_count("tools", options.tools.len(), MAX_TOOLS)?;
        for tool in &options.tools {
            check_count("bytes in a tool's name", tool.name.len(), MAX_NAME_BYTES)?;
        }
        self.check_length(options.prompt_bytes(messages))?;
        let images = messages.iter().flat_map(|message| &message.images).map(|(_, image)| image);
        check_count("pictures", images.clone().count(), MAX_IMAGES)?;
        let Some(Vision { projector, .. }) = &self.vision else {
            return Ok(template.prompt(self.model.tokenizer(), messages, options)?);
        };
        // Each row is spelled out on the way to its token.
        self.check_length(images.map(|image| projector.layout(image.size()).text.len()).sum())?;
        let Markup { placeholder, inline, .. } = projector.markup();
        let expansion = &|image: &Image| projector.layout(image.size()).text;
        let markup = ImageMarkup { placeholder, inline, expansion };
        Ok(template.prompt_with(self.model.tokenizer(), messages, options, Some(markup))?)
    }

    pub fn check_length(&self, bytes: usize) -> Result<(), Error> {
        limits::check_length(bytes, self.context)
    }

    /// The scheduler would refuse such a prompt too, but only once its answer was thought to be under way.
    pub fn check(&self, tokens: &[u32]) -> Result<(), Error> {
        Ok(check_prompt_tokens(tokens, self.context, self.model.config().vocabulary)?)
    }
}
