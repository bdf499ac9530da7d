//! The pre-tokenizer, which cuts text into the words that merges may not cross.

use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;

/// How most patterns end: a run of white space leaves its last character to the word that follows.
/// An automaton cannot look ahead, so the run becomes a second pattern whose match is then shortened.
const WHITE_SPACE_TAIL: &str = r"|\s+(?!\S)|\s+";

/// Digits in threes, counted from the right. A whole number becomes a third pattern, whose match is then cut.
const THOUSANDS: &str = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}";
/// The places of those two among a stage's patterns.
const WHITE_SPACE: usize = 1;
const NUMBER: usize = 2;

fn without_look_ahead(pattern: &str) -> Vec<String> {
    let Some(head) = pattern.strip_suffix(WHITE_SPACE_TAIL) else { return vec![pattern.into()] };
    let number = head.contains(THOUSANDS).then(|| r"\p{N}+".into());
    [head.replace(THOUSANDS, ""), r"\s+".into()].into_iter().chain(number).collect()
}

/// Parts of patterns as tiktoken writes them, and the usual ones, which match the same.
const SYNONYMS: [(&str, &str); 4] = [
    (r"'(?i:[sdmt]|ll|ve|re)", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"),
    (r"\p{N}]?+\p{L}", r"\p{N}]?\p{L}"),
    (r"\p{N}]++[\r\n]", r"\p{N}]+[\r\n]"),
    (r"|\s*[\r\n]|", r"|\s*[\r\n]+|"),
];

fn as_usual(pattern: &str) -> String {
    let pattern = SYNONYMS.iter().fold(pattern.to_owned(), |pattern, (from, to)| pattern.replace(from, to));
    // Only a single space is left for the last choice.
    if pattern.ends_with(r"|\s+(?!\S)|\s") { pattern + "+" } else { pattern }
}

/// Whether two patterns are the same but for their spelling, such as `\n` against a line feed.
pub fn same_pattern(a: &str, b: &str) -> bool {
    let parse = |pattern| syntax::parse_many(&without_look_ahead(&as_usual(pattern))).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}

pub struct WordSplitter {
    stages: Vec<Regex>,
}

impl WordSplitter {
    pub fn new(patterns: &[&'static str]) -> Self {
        let mut builder = Regex::builder();
        builder.configure(Regex::config().which_captures(WhichCaptures::Implicit));
        let compile =
            |pattern: &&str| builder.build_many(&without_look_ahead(pattern)).expect("a built-in pattern");
        Self { stages: patterns.iter().map(compile).collect() }
    }

    /// Cuts all of `text` into words: the matches, and whatever lies between them.
    pub fn for_each<'a>(&self, text: &'a str, mut visit: impl FnMut(&'a str)) {
        cut_by_all(&self.stages, text, &mut visit);
    }
}

fn cut_by_all<'a>(stages: &[Regex], text: &'a str, visit: &mut dyn FnMut(&'a str)) {
    match stages {
        [] => visit(text),
        [stage, later @ ..] => cut(stage, text, |piece| cut_by_all(later, piece, visit)),
    }
}

fn cut<'a>(stage: &Regex, mut text: &'a str, mut visit: impl FnMut(&'a str)) {
    while let Some(found) = stage.search(&Input::new(text)) {
        let mut word = &text[found.range()];
        if found.pattern().as_usize() == WHITE_SPACE && found.end() < text.len() {
            word = word.char_indices().skip(1).last().map_or(word, |(last, _)| &word[..last]);
        }
        if found.start() > 0 {
            visit(&text[..found.start()]);
        }
        if found.pattern().as_usize() == NUMBER {
            cut_into_thousands(word, &mut visit);
        } else {
            visit(word);
        }
        text = &text[found.start() + word.len()..];
    }
    if !text.is_empty() {
        visit(text);
    }
}

fn cut_into_thousands<'a>(number: &'a str, mut visit: impl FnMut(&'a str)) {
    let (digits, mut start) = (number.chars().count(), 0);
    for (index, (at, _)) in number.char_indices().enumerate().skip(1) {
        if (digits - index).is_multiple_of(3) {
            visit(&number[start..at]);
            start = at;
        }
    }
    visit(&number[start..]);
}

#[cfg(test)]
mod tests {
    use super::super::families::{FAMILIES, GPT_2};
    use super::*;

    impl WordSplitter {
        fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
            let mut words = Vec::new();
            self.for_each(text, |word| words.push(word));
            words
        }
    }

    #[test]
    fn white_space_leaves_its_last_character_to_the_next_word() {
        let words = WordSplitter::new(&[GPT_2]).split("It's   so\u{3000}\u{3000}far\t1  ");
        assert_eq!(words, ["It", "'s", "  ", " so", "\u{3000}", "\u{3000}", "far", "\t", "1", "  "]);
    }

    #[test]
    fn no_family_loses_text() {
        let alphabet: Vec<char> = "aZ's \t\r\n1½é\u{301}歪ぁ🦀!/\u{0}\u{a0}".chars().collect();
        let mut random = fastrand::Rng::with_seed(2);
        let text: String = (0..5000).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        for family in FAMILIES {
            assert_eq!(WordSplitter::new(family.patterns).split(&text).concat(), text, "{:?}", family.names);
        }
    }

    #[test]
    fn patterns_compare_by_meaning() {
        assert!(same_pattern("[\n\r一]", r"[\r\n\u{4E00}]"));
        assert!(!same_pattern(r"\p{N}", r"\p{N}+"));
        assert!(!same_pattern("(", "["));
    }
}
