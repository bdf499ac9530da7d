//! The turns of a conversation, and tools.

use std::ffi::c_char;
use std::ptr;

use kvern::{Image, Message, Role, Tool, ToolCall};

use crate::pointers::{array, optional_text, text};
use crate::sized::{self, Growing};
use crate::status::{Failure, Result};

/// Who a message is from.
pub type kvern_role = u32;

/// Instructions for the model.
pub const KVERN_ROLE_SYSTEM: kvern_role = 1;
/// The person.
pub const KVERN_ROLE_USER: kvern_role = 2;
/// The model.
pub const KVERN_ROLE_ASSISTANT: kvern_role = 3;
/// A tool, with the result of a call.
pub const KVERN_ROLE_TOOL: kvern_role = 4;

/// One turn of a conversation that has only text. kvern_turn has the rest.
#[repr(C)]
pub struct kvern_message {
    pub role: kvern_role,
    pub content: *const c_char,
}

/// A function that the model may call. kvern never runs it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_tool {
    pub size: usize,
    pub name: *const c_char,
    /// What it does, or NULL.
    pub description: *const c_char,
    /// The JSON Schema of its arguments, or NULL if it takes none.
    pub parameters: *const c_char,
    /// Unless this is 0, it is an error for a call to break any part of the schema.
    pub strict: i64,
}

// SAFETY: it has only integers and pointers, and ends with an `i64`, since a narrower switch would leave padding.
unsafe impl Growing for kvern_tool {
    const DEFAULT: Self =
        Self { size: 0, name: ptr::null(), description: ptr::null(), parameters: ptr::null(), strict: 0 };
}

/// A call that the model made in an earlier turn.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_tool_call {
    pub size: usize,
    pub id: *const c_char,
    pub name: *const c_char,
    /// A JSON object.
    pub arguments: *const c_char,
}

// SAFETY: it has only its size and pointers.
unsafe impl Growing for kvern_tool_call {
    const DEFAULT: Self = Self { size: 0, id: ptr::null(), name: ptr::null(), arguments: ptr::null() };
}

/// The bytes of a PNG, JPEG, WebP, GIF or BMP file.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_image {
    pub size: usize,
    pub data: *const u8,
    pub data_len: usize,
}

// SAFETY: it has only whole words.
unsafe impl Growing for kvern_image {
    const DEFAULT: Self = Self { size: 0, data: ptr::null(), data_len: 0 };
}

/// One turn of a conversation: `kvern_turn turn = {.size = sizeof turn, .role = KVERN_ROLE_USER, .content = "Hi"};`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_turn {
    pub size: usize,
    pub role: kvern_role,
    /// NULL is the same as "".
    pub content: *const c_char,
    /// What the model thought first, or NULL.
    pub reasoning: *const c_char,
    /// The calls with which the model ended its turn.
    pub tool_calls: *const kvern_tool_call,
    pub tool_calls_len: usize,
    /// The id of the call that a tool's turn answers, or NULL.
    pub tool_call_id: *const c_char,
    /// The pictures that it shows, before its content.
    pub images: *const kvern_image,
    pub images_len: usize,
}

// SAFETY: it has only integers and pointers, and starts and ends with a whole word.
unsafe impl Growing for kvern_turn {
    const DEFAULT: Self = Self {
        size: 0,
        role: 0,
        content: ptr::null(),
        reasoning: ptr::null(),
        tool_calls: ptr::null(),
        tool_calls_len: 0,
        tool_call_id: ptr::null(),
        images: ptr::null(),
        images_len: 0,
    };
}

fn role(role: kvern_role) -> Result<Role> {
    match role {
        KVERN_ROLE_SYSTEM => Ok(Role::System),
        KVERN_ROLE_USER => Ok(Role::User),
        KVERN_ROLE_ASSISTANT => Ok(Role::Assistant),
        KVERN_ROLE_TOOL => Ok(Role::Tool),
        _ => Err(Failure::unknown(role, "kvern_role")),
    }
}

/// `messages` and the pointers in them must be null or valid.
pub unsafe fn read_messages(messages: *const kvern_message, len: usize) -> Result<Vec<Message>> {
    // SAFETY: the contract is the same.
    unsafe {
        let message = |given: &kvern_message| {
            let content = text(given.content, "a message's content")?;
            Ok(Message::new(role(given.role)?, content))
        };
        array(messages, len, "messages")?.iter().map(message).collect()
    }
}

/// `turns` and the pointers in them must be null or valid.
pub unsafe fn read_turns(turns: *const kvern_turn, len: usize) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    // SAFETY: the contract is the same.
    unsafe {
        for turn in sized::read_array(turns, len, "turns")? {
            let content = optional_text(turn.content, "a turn's content")?.unwrap_or_default();
            let mut message = Message::new(role(turn.role)?, content);
            message.reasoning =
                optional_text(turn.reasoning, "a turn's reasoning")?.unwrap_or_default().into();
            message.tool_call_id = optional_text(turn.tool_call_id, "tool_call_id")?.map(String::from);
            for call in sized::read_array(turn.tool_calls, turn.tool_calls_len, "tool_calls")? {
                let (id, name) = (text(call.id, "a call's id")?, text(call.name, "a call's name")?);
                message.tool_calls.push(ToolCall::new(id, name, text(call.arguments, "a call's arguments")?));
            }
            for image in sized::read_array(turn.images, turn.images_len, "images")? {
                message.images.push(Image::from_bytes(array(
                    image.data,
                    image.data_len,
                    "an image's data",
                )?)?);
            }
            messages.push(message);
        }
    }
    Ok(messages)
}

/// `tools` and the pointers in them must be null or valid.
pub unsafe fn read_tools(tools: *const kvern_tool, len: usize) -> Result<Vec<Tool>> {
    // SAFETY: the contract is the same.
    unsafe {
        let tool = |given: kvern_tool| {
            let description = optional_text(given.description, "a tool's description")?.unwrap_or_default();
            let parameters = optional_text(given.parameters, "a tool's parameters")?.unwrap_or("null");
            Ok(Tool::new(text(given.name, "a tool's name")?, description, parameters)
                .strict(given.strict != 0))
        };
        sized::read_array(tools, len, "tools")?.into_iter().map(tool).collect()
    }
}
