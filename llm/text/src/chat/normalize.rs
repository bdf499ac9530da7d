//! Reshapes a conversation so that a template neither refuses it nor drops any of its text or calls.

use super::capabilities::Capabilities;
use super::exchange::exchanges;
use super::{Message, Role, Tool, generic};
use Role::{Assistant, Developer, System, User};

/// The model's turn between a result and the user's next, for templates that insist on one with text.
const FILLER: &str = "...";

/// `goes_on` tells whether the model speaks next.
pub fn normalize(
    messages: &[Message],
    tools: &[Tool],
    capabilities: &Capabilities,
    goes_on: bool,
) -> Vec<Message> {
    let has_tools = !tools.is_empty() || messages.iter().any(|message| !message.calls.is_empty());
    let mut turns = Vec::new();
    for exchange in exchanges(messages, goes_on) {
        turns.extend(match capabilities.supports_tools {
            true => exchange.into_messages(capabilities.takes_several_calls),
            false => generic::into_messages(exchange),
        });
    }
    turns.retain(|turn| capabilities.takes_empty_answer || !is_empty_answer(turn, capabilities));

    let opening = turns.iter().take_while(|turn| turn.role.instructs()).count();
    // Templates put tools into the first turn, or count from it, and take it to be the user's.
    if has_tools && turns.get(opening).is_none_or(|turn| turn.role != User) {
        turns.insert(opening, Message::user(""));
    }
    if !tools.is_empty() && !capabilities.supports_tools {
        match turns[..opening].last_mut() {
            Some(instructions) => instructions.append(&generic::instructions(tools)),
            None => turns.insert(0, generic::instructions(tools)),
        }
    }
    fit_roles(&turns, capabilities)
}

fn is_empty_answer(turn: &Message, capabilities: &Capabilities) -> bool {
    let shows_reasoning = capabilities.takes_reasoning_block && !turn.reasoning.is_empty();
    let is_empty = turn.content.is_empty() && turn.images.is_empty() && turn.calls.is_empty();
    turn.role == Assistant && is_empty && !shows_reasoning
}

/// Folds instructions into the user's turns, and joins turns in a row, where the template needs it.
fn fit_roles(messages: &[Message], capabilities: &Capabilities) -> Vec<Message> {
    let ends_with_user = messages.last().is_some_and(|last| !matches!(last.role, Assistant | Role::Tool));
    let opens_with_system =
        capabilities.opens_with_system && (ends_with_user || capabilities.always_keeps_system);

    let mut turns: Vec<Message> = Vec::new();
    let mut is_opening = true;
    // Whether the last turn is a user's made of instructions alone.
    let mut awaits_user = false;
    for (index, message) in messages.iter().enumerate() {
        let mut role = if message.role == Developer { System } else { message.role };
        let folds =
            role == System && !if is_opening { opens_with_system } else { capabilities.takes_later_system };
        if folds {
            role = User;
        }
        is_opening &= role == System;
        let joins_previous = || match role {
            Role::Tool => false,
            System => !capabilities.takes_later_system,
            _ if awaits_user || !capabilities.takes_repeats => true,
            _ => folds && next_speaker(&messages[index..]) != Some(User),
        };
        match turns.last_mut() {
            Some(previous) if previous.role == role && joins_previous() => previous.append(message),
            Some(previous)
                if previous.role == Role::Tool && role == User && !capabilities.takes_user_after_result =>
            {
                turns.extend([Message::assistant(FILLER), Message { role, ..message.clone() }]);
            }
            _ => turns.push(Message { role, ..message.clone() }),
        }
        awaits_user = folds;
    }
    turns
}

fn next_speaker(messages: &[Message]) -> Option<Role> {
    messages.iter().map(|message| message.role).find(|role| !role.instructs())
}
