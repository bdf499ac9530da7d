//! A conversation, as each protocol's messages and tools are read into it.

use kvern_runtime::limits::{MAX_NAME_BYTES, MAX_TOOLS};
use kvern_runtime::{Chat, ChatOptions, Message, Role, Tool, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::content::Content;
use crate::fields::{Field, Fields};
use crate::pictures::Pictures;
use crate::service::Service;
use crate::{Error, Kind, Result};

/// What llama.cpp and vLLM call the most tokens of reasoning.
const BUDGET_FIELDS: &[&str] =
    &["thinking_budget_tokens", "reasoning_budget_tokens", "thinking_token_budget"];

pub struct Conversation {
    pub messages: Vec<Message>,
    pub options: ChatOptions,
    pictures: Option<Pictures>,
    /// The refusal of something that the model cannot see, and the message that it came in.
    unseen: Option<(Error, usize)>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RoleName {
    System,
    Developer,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

pub fn role(message: &mut Fields) -> Result<Role> {
    Ok(match message.require("role")? {
        RoleName::System => Role::System,
        RoleName::Developer => Role::Developer,
        RoleName::User => Role::User,
        RoleName::Assistant => Role::Assistant,
        RoleName::Tool => Role::Tool,
    })
}

/// The name of a tool, or of a namespace of them.
pub fn tool_name(tool: &mut Fields) -> Result<String> {
    let name = Some(tool.require::<String>("name")?).filter(|name| name.len() <= MAX_NAME_BYTES);
    name.ok_or_else(|| tool.invalid("name", format!("{MAX_NAME_BYTES} bytes at most")))
}

impl Conversation {
    /// Starts with the server's settings for the template, and the request's over them.
    pub fn start(fields: &mut Fields, service: &Service) -> Result<Self> {
        let mut options = service.policy.chat.clone();
        options.variables.extend(fields.get_or_default::<Map<_, _>>("chat_template_kwargs")?);
        options.parallel_calls = fields.get("parallel_tool_calls")?.unwrap_or(true);
        let mut conversation =
            Self { messages: Vec::new(), options, pictures: Pictures::of(service), unseen: None };
        conversation.read_budget(fields.take_any(BUDGET_FIELDS))?;
        Ok(conversation)
    }

    /// What reads the pictures of a turn in this role, if the model can see them there.
    pub fn pictures(&self, role: Role) -> Option<&Pictures> {
        self.pictures.as_ref().filter(|_| role != Role::Assistant)
    }

    /// Adds a turn whose content is in `field`.
    pub fn read_turn(&mut self, role: Role, field: Option<Field>) -> Result<&mut Message> {
        Ok(self.push(role, Content::read(field, self.pictures(role))?))
    }

    pub fn push(&mut self, role: Role, content: Content) -> &mut Message {
        if let Some(error) = content.unseen.filter(|_| role == Role::User) {
            self.unseen = Some((error, self.messages.len()));
        }
        self.messages.push(Message { images: content.images, ..Message::new(role, content.text) });
        self.messages.last_mut().expect("it was just added")
    }

    /// The model's turn that is being read, for protocols that send one in several pieces.
    pub fn answer(&mut self) -> &mut Message {
        if self.messages.last().is_none_or(|last| last.role != Role::Assistant) {
            self.push(Role::Assistant, Content::default());
        }
        self.messages.last_mut().expect("there is a turn")
    }

    /// Adds a call to the model's turn. Its arguments may be JSON, or a string that holds some.
    pub fn push_call(&mut self, id: String, name: String, arguments: Option<Value>) {
        let arguments = match arguments.unwrap_or_else(|| json!({})) {
            Value::String(text) => text,
            value => value.to_string(),
        };
        self.answer().calls.push(ToolCall { id, name, arguments });
    }

    /// Offers a function, whose schema is in the field `schema`.
    pub fn offer(&mut self, tool: &mut Fields, schema: &str) -> Result<&mut Tool> {
        let name = tool_name(tool)?;
        if self.options.tools.len() == MAX_TOOLS {
            return Err(Kind::Invalid.error(format!("tools may hold {MAX_TOOLS} at most")));
        }
        let parameters =
            tool.get(schema)?.map_or(json!({ "type": "object", "properties": {} }), Value::Object);
        let (description, strict) = (tool.get_or_default("description")?, tool.get_or_default("strict")?);
        self.options.tools.push(Tool { name, description, parameters, strict });
        Ok(self.options.tools.last_mut().expect("it was just added"))
    }

    /// Offers `tools` in the form of OpenAI's chats, which is Ollama's too.
    pub fn offer_functions(&mut self, fields: &mut Fields) -> Result<()> {
        for mut tool in fields.objects("tools")? {
            if tool.get::<String>("type")?.is_some_and(|kind| kind != "function") {
                return Err(tool.invalid("type", "function"));
            }
            self.offer(&mut tool.need("function")?.object()?, "parameters")?;
        }
        Ok(())
    }

    /// Reads a word, or an object whose type is that word or that names a tool. Call it after the tools.
    pub fn read_tool_choice(&mut self, field: Option<Field>) -> Result<()> {
        let Some(field) = field else { return Ok(()) };
        let choice = &field.value;
        let name = choice["function"]["name"].as_str().or(choice["name"].as_str());
        self.options.tool_choice = match (choice.as_str().or(choice["type"].as_str()), name) {
            (Some("auto"), _) => ToolChoice::Auto,
            (Some("none"), _) => ToolChoice::None,
            (Some("required" | "any"), _) => ToolChoice::Required,
            (_, Some(name)) => ToolChoice::Named(name.into()),
            _ => return Err(field.invalid("auto, none, required or one of the tools")),
        };
        self.options.parallel_calls &= choice["disable_parallel_tool_use"] != true;
        Ok(())
    }

    pub fn read_effort(&mut self, field: Option<Field>) -> Result<()> {
        let Some(field) = field else { return Ok(()) };
        match field.value.as_str() {
            Some("none") => self.options.thinking = Some(false),
            Some(effort @ ("minimal" | "low" | "medium" | "high" | "xhigh" | "max")) => {
                self.options.effort = Some(effort.into());
            }
            _ => return Err(field.invalid("none, minimal, low, medium, high, xhigh or max")),
        }
        Ok(())
    }

    /// Reads the most tokens of reasoning. With -1, the server's own setting holds.
    pub fn read_budget(&mut self, field: Option<Field>) -> Result<()> {
        let budget = field.map(|field| field.limit()).transpose()?.flatten();
        self.options.reasoning_budget = budget.or(self.options.reasoning_budget);
        Ok(())
    }

    /// Has the model go on with the last message, if that is its own and makes no call.
    pub fn continue_last(&mut self) {
        let last = self.messages.last();
        self.options.continue_last =
            last.is_some_and(|last| last.role == Role::Assistant && last.calls.is_empty());
    }

    /// Refuses a conversation that is empty, or whose newest turn has something that the model cannot see.
    pub fn finish(mut self, field: &str) -> Result<Chat> {
        if self.messages.is_empty() {
            return Err(Kind::Invalid.error(format!("{field} must hold at least one message")));
        }
        let answered = &self.messages[..self.messages.len() - usize::from(self.options.continue_last)];
        match self.unseen.take() {
            Some((error, at)) if answered[at..].iter().all(|message| message.role != Role::Assistant) => {
                Err(error)
            }
            _ => Ok(Chat { messages: self.messages, options: self.options }),
        }
    }
}
