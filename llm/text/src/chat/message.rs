//! The turns of a conversation.

use kvern_media::Image;
use serde::Serialize;

use super::ToolCall;

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Instructions for the model.
    System,
    /// OpenAI's newer name for [`Role::System`].
    Developer,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool, with the result of a call.
    Tool,
}

impl Role {
    /// Whether its messages are instructions, and no turn of either side.
    pub fn instructs(self) -> bool {
        matches!(self, Self::System | Self::Developer)
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it says.
    pub content: String,
    /// The pictures that it shows, in order, each after so many bytes of the content.
    #[serde(skip)]
    pub images: Vec<(usize, Image)>,
    /// What the model thought first.
    #[serde(skip)]
    pub reasoning: String,
    /// The calls with which the model ended its turn.
    #[serde(skip)]
    pub calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    #[serde(skip)]
    pub call_id: Option<String>,
}

impl Message {
    /// A message in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        let (content, reasoning) = (content.into(), String::new());
        Self { role, content, images: Vec::new(), reasoning, calls: Vec::new(), call_id: None }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// A turn of the person's.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// A turn of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// With these pictures before its text, which is where models expect them.
    pub fn after_images(self, images: impl IntoIterator<Item = Image>) -> Self {
        Self { images: images.into_iter().map(|image| (0, image)).chain(self.images).collect(), ..self }
    }

    /// Each stretch of the content with the picture that follows it.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&str, Option<&Image>)> {
        let mut start = 0;
        let places = self.images.iter().map(|(at, image)| (*at, Some(image)));
        places.chain([(self.content.len(), None)]).map(move |(at, image)| {
            let end = self.content.floor_char_boundary(at).max(start);
            (&self.content[std::mem::replace(&mut start, end)..end], image)
        })
    }

    /// Adds another's content and pictures to its own.
    pub(super) fn add_content(&mut self, next: &Self) {
        self.images.extend(next.images.iter().map(|(at, image)| (self.content.len() + at, image.clone())));
        self.content += &next.content;
    }

    /// Makes one turn of two.
    pub(super) fn append(&mut self, next: &Self) {
        let gap = |text: &str, more: &str| if text.is_empty() || more.is_empty() { "" } else { "\n\n" };
        self.content += gap(&self.content, &next.content);
        self.add_content(next);
        self.reasoning.extend([gap(&self.reasoning, &next.reasoning), &next.reasoning]);
        self.calls.extend_from_slice(&next.calls);
    }
}
