//! The turns of a chat, and which of them the model still sees.

use kvern_runtime::{Message, Role};

#[derive(Default)]
pub struct Conversation {
    pub system: Option<Message>,
    /// Pairs of a message and its answer. The last may still lack its answer.
    pub turns: Vec<Message>,
    /// How many of those are left out of the prompt.
    dropped: usize,
}

impl Conversation {
    pub fn new(mut turns: Vec<Message>) -> Self {
        let system = turns.first().is_some_and(|first| first.role == Role::System).then(|| turns.remove(0));
        Self { system, turns, dropped: 0 }
    }

    pub fn whole(&self) -> Vec<Message> {
        self.system.iter().chain(&self.turns).cloned().collect()
    }

    /// What the model sees.
    pub fn kept(&self) -> Vec<Message> {
        self.system.iter().chain(&self.turns[self.dropped..]).cloned().collect()
    }

    /// Leaves the oldest turns out until the rest fit or only the last is left, and returns how many are out now if that
    /// changed. Half go at a time, as every change makes the model compute the whole prompt again.
    pub fn fit(&mut self, is_crowded: impl Fn(&[Message]) -> bool) -> Option<usize> {
        let before = self.dropped;
        loop {
            let questions = Vec::from_iter(
                (self.dropped..self.turns.len()).filter(|&at| self.turns[at].role == Role::User),
            );
            if questions.len() < 2 || !is_crowded(&self.kept()) {
                return (self.dropped > before).then_some(self.dropped);
            }
            self.dropped = questions[questions.len() / 2];
        }
    }

    /// Takes the last message and its answer back, and returns the message. The model may then have room for older ones.
    pub fn undo(&mut self) -> Option<Message> {
        let last = self.turns.iter().rposition(|turn| turn.role == Role::User)?;
        self.dropped = 0;
        self.turns.drain(last..).next()
    }

    pub fn clear(&mut self) {
        *self = Self { system: self.system.take(), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_turns_go_at_a_time_and_the_instructions_stay() {
        let turns = (0..4).flat_map(|_| [Message::user("?"), Message::assistant("!")]).take(7);
        let mut conversation =
            Conversation::new([Message::system("Be brief.")].into_iter().chain(turns).collect());
        assert_eq!(conversation.fit(|kept| kept.len() > 8), None);
        assert_eq!(conversation.fit(|kept| kept.len() > 7), Some(4));
        assert_eq!(conversation.fit(|_| true), Some(6));
        assert_eq!(conversation.kept(), [Message::system("Be brief."), Message::user("?")]);
        assert_eq!(conversation.whole().len(), 8);
    }
}
