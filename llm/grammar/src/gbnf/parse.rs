//! Reads GBNF into a flat list of rules, in which each group is a rule too.

use std::collections::HashMap;

use crate::Refusable;
use crate::vocabulary::Vocabulary;

/// The most rules and groups. It bounds nesting too.
const MAX_RULES: usize = 10_000;

/// The most repetitions in a grammar, and ranges in a class. llguidance is quadratic in both.
const MAX_REPETITIONS: usize = 10_000;
const MAX_RANGES: usize = 10_000;

/// The highest count in `{m,n}`.
const MAX_REPEATS: u32 = 1_000_000;

/// Choices, each a sequence. It is empty until the rule is defined.
pub(super) type Rule = Vec<Vec<Item>>;

#[derive(PartialEq)]
pub(super) struct Item {
    pub atom: Atom,
    pub least: u32,
    pub most: Option<u32>,
}

impl Item {
    pub fn once(atom: Atom) -> Self {
        Self { atom, least: 1, most: Some(1) }
    }
}

#[derive(PartialEq)]
pub(super) enum Atom {
    Text(String),
    /// A regular expression for one character.
    Class(String),
    /// Ids and ranges of them, perhaps after `^`.
    Tokens(String),
    Rule(usize),
}

/// The rules of `source`, with `root` first.
pub(super) fn rules(source: &str, vocabulary: &Vocabulary) -> Refusable<Vec<Rule>> {
    let names = HashMap::from([("root", 0)]);
    let mut parser = Parser { rest: source, vocabulary, names, rules: vec![Rule::new()], repetitions: 0 };
    parser.definitions().map_err(|fault| {
        let read = &source[..source.len() - parser.rest.len()];
        let column = read.chars().rev().take_while(|&letter| letter != '\n').count() + 1;
        format!("{fault}, at line {}, column {column}", read.split('\n').count())
    })?;
    let undefined = parser.names.iter().filter(|&(_, &rule)| parser.rules[rule].is_empty());
    match undefined.min_by_key(|&(_, rule)| rule) {
        Some((name, _)) => Err(format!("the rule {name} is not defined")),
        None => Ok(parser.rules),
    }
}

struct Parser<'s> {
    rest: &'s str,
    vocabulary: &'s Vocabulary,
    names: HashMap<&'s str, usize>,
    rules: Vec<Rule>,
    repetitions: usize,
}

impl<'s> Parser<'s> {
    fn definitions(&mut self) -> Refusable<()> {
        while !self.skip_space().is_empty() {
            let name = self.name();
            if name.is_empty() {
                return Err("expected the name of a rule".into());
            }
            self.expect("::=")?;
            let rule = self.named(name)?;
            self.rules[rule] = self.choices()?;
        }
        Ok(())
    }

    fn choices(&mut self) -> Refusable<Rule> {
        let mut choices = Rule::new();
        while choices.is_empty() || self.eat("|") {
            let mut items = Vec::new();
            while let Some(atom) = self.atom()? {
                items.push(self.repeated(atom)?);
            }
            choices.push(items);
        }
        Ok(choices)
    }

    /// `None` at the end of a sequence.
    fn atom(&mut self) -> Refusable<Option<Atom>> {
        let start = self.skip_space();
        Ok(Some(if self.eat("\"") {
            let mut text = String::new();
            while !self.eat("\"") {
                text.push(self.character('"')?);
            }
            Atom::Text(text)
        } else if self.eat("[") {
            self.class()?
        } else if self.eat(".") {
            Atom::Class("(?s:.)".into())
        } else if self.eat("(") {
            let rule = self.add(Rule::new())?;
            self.rules[rule] = self.choices()?;
            self.expect(")")?;
            Atom::Rule(rule)
        } else if start.starts_with('<') || start.starts_with("!<") {
            self.tokens()?
        } else {
            let name = self.name();
            if name.is_empty() || self.skip_space().starts_with("::=") {
                self.rest = start;
                return Ok(None);
            }
            Atom::Rule(self.named(name)?)
        }))
    }

    fn repeated(&mut self, atom: Atom) -> Refusable<Item> {
        let mut item = Item::once(atom);
        loop {
            self.skip_space();
            let (least, most) = match () {
                _ if self.eat("*") => (0, None),
                _ if self.eat("+") => (1, None),
                _ if self.eat("?") => (0, Some(1)),
                _ if self.eat("{") => self.counts()?,
                _ => return Ok(item),
            };
            self.repetitions += 1;
            if self.repetitions > MAX_REPETITIONS {
                return Err(format!("it has more than {MAX_REPETITIONS} uses of ?, *, + and counts"));
            }
            let is_single = (item.least, item.most) == (1, Some(1));
            let atom = if is_single { item.atom } else { Atom::Rule(self.add(vec![vec![item]])?) };
            item = Item { atom, least, most };
        }
    }

    fn counts(&mut self) -> Refusable<(u32, Option<u32>)> {
        let least = self.count()?.ok_or("expected a count")?;
        let most = if self.eat(",") { self.count()? } else { Some(least) };
        self.expect("}")?;
        if most.is_some_and(|most| most < least) {
            return Err("the counts are in the wrong order".into());
        }
        Ok((least, most))
    }

    fn count(&mut self) -> Refusable<Option<u32>> {
        self.skip_space();
        let digits = self.take_while(|letter| letter.is_ascii_digit());
        self.skip_space();
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count @ ..=MAX_REPEATS) => Ok(Some(count)),
            _ => Err(format!("a count is above {MAX_REPEATS}")),
        }
    }

    fn class(&mut self) -> Refusable<Atom> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.character(']')?;
            let last =
                if !self.rest.starts_with("-]") && self.eat("-") { self.character(']')? } else { first };
            if last < first {
                return Err(format!("the range from {first:?} to {last:?} is in the wrong order"));
            }
            if ranges.len() == MAX_RANGES {
                return Err(format!("a class has more than {MAX_RANGES} characters and ranges"));
            }
            ranges.push(format!(r"\x{{{:x}}}-\x{{{:x}}}", first as u32, last as u32));
        }
        if ranges.is_empty() {
            return Err("the class is empty".into());
        }
        Ok(Atom::Class(format!("[{negation}{}]", ranges.concat())))
    }

    /// A character of a string or a class, which `closer` would end.
    fn character(&mut self, closer: char) -> Refusable<char> {
        let mut letters = self.rest.chars();
        let mut next = || letters.next().ok_or_else(|| format!("expected {closer}"));
        let letter = match next()? {
            '\\' => match next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                kind @ ('x' | 'u' | 'U') => {
                    let digits = if kind == 'x' {
                        2
                    } else if kind == 'u' {
                        4
                    } else {
                        8
                    };
                    let code =
                        (0..digits).try_fold(0, |code, _| Some(code << 4 | next().ok()?.to_digit(16)?));
                    let fault = || format!(r"\{kind} needs a character's code in {digits} hex digits");
                    code.and_then(char::from_u32).ok_or_else(fault)?
                }
                mark if mark.is_ascii_punctuation() => mark,
                other => return Err(format!(r"\{other} is not an escape")),
            },
            letter => letter,
        };
        self.rest = letters.as_str();
        Ok(letter)
    }

    /// `<think>`, `<[7]>` or `<[7,10-20]>`, perhaps after `!`.
    fn tokens(&mut self) -> Refusable<Atom> {
        let negation = if self.eat("!") { "^" } else { "" };
        let written = format!("{}>", self.take_while(|letter| letter != '>'));
        self.expect(">")?;
        let ids = match written.strip_prefix("<[").and_then(|ids| ids.strip_suffix("]>")) {
            Some(ids) => Some(ids.to_owned()),
            None => self.vocabulary.marker(&written).map(|id| id.to_string()),
        };
        let is_token = |id: &str| id.parse().is_ok_and(|id: u32| id < self.vocabulary.len());
        let ids = ids.filter(|ids| ids.split([',', '-']).all(is_token));
        let ids = ids.ok_or_else(|| format!("the vocabulary has no token {written}"))?;
        if negation.is_empty() && ids.parse().is_ok_and(|id| self.vocabulary.endings.contains(&id)) {
            return Err(format!("{written} ends an answer, so it can only follow the grammar"));
        }
        Ok(Atom::Tokens(format!("{negation}{ids}")))
    }

    fn named(&mut self, name: &'s str) -> Refusable<usize> {
        if !self.names.contains_key(name) {
            let rule = self.add(Rule::new())?;
            self.names.insert(name, rule);
        }
        Ok(self.names[name])
    }

    fn add(&mut self, rule: Rule) -> Refusable<usize> {
        if self.rules.len() == MAX_RULES {
            return Err(format!("it has more than {MAX_RULES} rules and groups"));
        }
        self.rules.push(rule);
        Ok(self.rules.len() - 1)
    }

    fn name(&mut self) -> &'s str {
        self.take_while(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    }

    /// Passes white space and comments, and returns what is left.
    fn skip_space(&mut self) -> &'s str {
        self.rest = self.rest.trim_start();
        while self.eat("#") {
            self.rest = self.rest.trim_start_matches(|letter| !matches!(letter, '\n' | '\r')).trim_start();
        }
        self.rest
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'s str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.len() - self.rest.trim_start_matches(wanted).len());
        taken
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, text: &str) -> Refusable<()> {
        self.skip_space();
        if self.eat(text) { Ok(()) } else { Err(format!("expected {text}")) }
    }
}
