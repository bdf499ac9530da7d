//! Reshapes a conversation so that a template neither refuses it nor drops any of its text.
//!
//! What a template takes is found by rendering short samples, and does not depend on the conversation.
//! So turns that were rendered before stay as they were, and so does their place in the KV cache.

use std::cell::LazyCell;

use super::message::{Message, Role};
use Role::{Assistant, Developer, System, User};

/// `render` gives the prompt for some messages, or `None` where the template refuses them.
pub fn normalize(messages: &[Message], render: impl Fn(&[Message]) -> Option<String>) -> Vec<Message> {
    let opens_with_system = LazyCell::new(|| keeps(&render, &[System, User]));
    let takes_later_system = LazyCell::new(|| keeps(&render, &[System, User, Assistant, System, User]));
    let takes_repeats = LazyCell::new(|| keeps(&render, &[User, User, Assistant, Assistant, User]));

    let mut turns: Vec<Message> = Vec::new();
    // Whether the last turn is a user's made of instructions alone.
    let mut awaits_user = false;
    for (index, message) in messages.iter().enumerate() {
        let mut role = if message.role == Developer { System } else { message.role };
        let is_opening = role == System && turns.iter().all(|turn| turn.role == System);
        let folds = role == System && !if is_opening { *opens_with_system } else { *takes_later_system };
        if folds {
            role = User;
        }
        let joins_previous = || match role {
            System => !*takes_later_system,
            _ if awaits_user || !*takes_repeats => true,
            _ => folds && next_speaker(&messages[index..]) != Some(User),
        };
        match turns.last_mut() {
            Some(previous) if previous.role == role && joins_previous() => {
                previous.content.extend(["\n\n", &message.content]);
            }
            _ => turns.push(Message { role, ..message.clone() }),
        }
        awaits_user = folds;
    }
    turns
}

fn next_speaker(messages: &[Message]) -> Option<Role> {
    messages.iter().map(|message| message.role).find(|role| !matches!(role, System | Developer))
}

/// Whether a conversation of these roles reaches the prompt whole and in order.
fn keeps(render: impl Fn(&[Message]) -> Option<String>, roles: &[Role]) -> bool {
    let sample: Vec<_> =
        roles.iter().zip(0..).map(|(&role, n)| Message::new(role, format!("Sample{n}"))).collect();
    let Some(prompt) = render(&sample) else { return false };
    let places: Vec<_> = sample.iter().map(|message| prompt.find(&message.content)).collect();
    // Some templates move the opening instructions into the last turn.
    let ordered = &places[usize::from(roles[0] == System)..];
    places.iter().all(Option::is_some) && ordered.is_sorted()
}
