//! Fits a conversation to the context, by leaving out its oldest turns.

use kvern_text::ChatPrompt;

use super::prompts::Prompter;
use crate::{Chat, Error, Role};

/// An answer is left at least one part in so many of the context, if it may need that.
const ANSWER_SHARE: usize = 8;

/// The prompt, and the index of the first message that it has besides instructions, or 0 if it has all. It goes on from a
/// user's turn, and always has the last of those, even if that is too long.
pub(super) fn fitted(
    prompter: &Prompter,
    chat: &Chat,
    max_tokens: Option<usize>,
) -> Result<(ChatPrompt, usize), Error> {
    let room = prompter.context - (prompter.context / ANSWER_SHARE).min(max_tokens.unwrap_or(usize::MAX));
    let is_too_long = |prompt: &Result<ChatPrompt, Error>| match prompt {
        Ok(prompt) => prompt.tokens.len() > room,
        Err(error) => matches!(error, Error::TextTooLong { .. }),
    };
    let whole = prompter.chat(chat);
    let questions = (0..chat.messages.len()).filter(|&index| chat.messages[index].role == Role::User);
    let starts = Vec::from_iter(questions.skip(1));
    if starts.is_empty() || !is_too_long(&whole) {
        return Ok((whole?, 0));
    }
    let from = |start: usize| {
        let (dropped, kept) = chat.messages.split_at(start);
        let messages =
            dropped.iter().filter(|message| message.role.instructs()).chain(kept).cloned().collect();
        prompter.chat(&Chat { messages, options: chat.options.clone() })
    };
    let start = starts[starts[..starts.len() - 1].partition_point(|&start| is_too_long(&from(start)))];
    Ok((from(start)?, start))
}
