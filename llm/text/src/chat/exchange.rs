//! Ties each call to its result, whatever order and ids a client sent them in.

use std::collections::{HashMap, VecDeque};

use super::{Message, Role};

/// Stands in for the result of a call that the conversation went past.
const NO_RESULT: &str = "The call gave no result.";
/// Opens the user's turn that a result becomes when no call awaits it.
const STRAY_RESULT: &str = "The result of a tool call:\n";
/// Mistral's templates want ids of this many letters and digits, and no template wants others.
const ID_LEN: usize = 9;

/// A turn, and a result for each of its calls.
pub struct Exchange {
    pub message: Message,
    pub results: Vec<Option<Message>>,
}

/// The calls of the model's latest turn that have no result yet.
#[derive(Default)]
struct Awaited<'a> {
    turn: usize,
    /// Each call is listed under its id, and under `None` for results that name no call.
    calls: HashMap<Option<&'a str>, VecDeque<usize>>,
}

/// If the conversation `goes_on`, even the calls of its last turn need results.
pub fn exchanges(messages: &[Message], goes_on: bool) -> Vec<Exchange> {
    let mut turns: Vec<Exchange> = Vec::new();
    let mut awaited = Awaited::default();
    let mut previous: Option<&Message> = None;
    for message in messages {
        // Some protocols send a turn's text and each of its calls as messages of their own.
        let joins = previous.replace(message).is_some_and(|previous| {
            previous.role == Role::Assistant && !(previous.calls.is_empty() && message.calls.is_empty())
        });
        match message.role {
            Role::Tool => match awaited.place(message.call_id.as_deref(), &mut turns) {
                Some(result) => *result = Some(content_of(message, Message::new(Role::Tool, ""))),
                None => turns.push(Exchange::new(content_of(message, Message::user(STRAY_RESULT)))),
            },
            Role::Assistant => {
                if !joins {
                    awaited = Awaited { turn: turns.len(), ..Awaited::default() };
                    turns.push(Exchange::new(Message::assistant("")));
                }
                let turn = &mut turns[awaited.turn];
                turn.message.append(message);
                for call in &message.calls {
                    for id in [Some(call.id.as_str()), None] {
                        awaited.calls.entry(id).or_default().push_back(turn.results.len());
                    }
                    turn.results.push(None);
                }
            }
            role => turns.push(Exchange::new(content_of(message, Message::new(role, "")))),
        }
    }
    let ends_with_model = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let past = turns.len() - usize::from(ends_with_model && !goes_on);
    for result in turns[..past].iter_mut().flat_map(|turn| &mut turn.results) {
        result.get_or_insert_with(|| Message::new(Role::Tool, NO_RESULT));
    }
    for (n, call) in turns.iter_mut().flat_map(|turn| &mut turn.message.calls).enumerate() {
        if call.id.len() != ID_LEN || !call.id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            call.id = format!("c{n:0digits$}", digits = ID_LEN - 1);
        }
    }
    turns
}

/// `start`, followed by the content of `message` and none of its other fields.
fn content_of(message: &Message, mut start: Message) -> Message {
    start.add_content(message);
    start
}

impl<'a> Awaited<'a> {
    fn place<'t>(
        &mut self,
        id: Option<&'a str>,
        turns: &'t mut [Exchange],
    ) -> Option<&'t mut Option<Message>> {
        let calls = self.calls.get_mut(&id)?;
        let results = &mut turns[self.turn].results;
        let free = std::iter::from_fn(|| calls.pop_front()).find(|&call| results[call].is_none())?;
        Some(&mut results[free])
    }
}

impl Exchange {
    fn new(message: Message) -> Self {
        Self { message, results: Vec::new() }
    }

    /// The turn and then its results, or else each call in a turn of its own with its result.
    pub fn into_messages(mut self, together: bool) -> Vec<Message> {
        let calls = std::mem::take(&mut self.message.calls);
        let mut messages = vec![self.message];
        let mut turn = 0;
        for (call, result) in calls.into_iter().zip(self.results) {
            if !together && !messages[turn].calls.is_empty() {
                turn = messages.len();
                messages.push(Message::assistant(""));
            }
            let call_id = Some(call.id.clone());
            messages.extend(result.map(|result| Message { call_id, ..result }));
            messages[turn].calls.push(call);
        }
        messages
    }
}
