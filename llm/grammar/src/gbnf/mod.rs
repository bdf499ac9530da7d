//! Writes a GBNF grammar in Lark's form, with the same language.
//!
//! GBNF has no lexer, so `[a-z]+ "s"` matches "cats", where a greedy lexer would leave nothing for the "s". Two
//! ways of lexing cannot go wrong. A grammar without recursion becomes a single terminal. In any other, each
//! terminal is one character.

mod parse;

use std::collections::HashSet;

use super::lark::{Lark, quoted, repeated};
use super::{MAX_BYTES, Refusable};
use parse::{Atom, Item, Rule};

/// Where each character is a terminal, the most of them, and the most that differ. llguidance is quadratic in those.
const MAX_TERMINALS: usize = 100_000;
const MAX_DISTINCT_TERMINALS: usize = 10_000;

/// Adds the rules of `source`, and returns the name of its root.
pub(super) fn write(source: &str, lark: &mut Lark) -> Refusable<String> {
    if source.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let mut rules = parse::rules(source, lark.vocabulary)?;
    for rule in 0..rules.len() {
        loop_instead_of_recursing(&mut rules, rule);
    }
    let is_terminal = is_regular(&rules, 0, &mut vec![None; rules.len()]);
    let mut names: Vec<String> = rules.iter().map(|_| lark.declare()).collect();
    if is_terminal {
        names.iter_mut().for_each(|name| name.make_ascii_uppercase());
    } else {
        check_terminals(&rules)?;
    }
    let item = |Item { atom, least, most }: &Item| {
        let atom = match atom {
            Atom::Text(text) if is_terminal || text.is_empty() => quoted(text),
            Atom::Text(text) => text.split_inclusive(|_| true).map(quoted).collect::<Vec<_>>().join(" "),
            Atom::Class(class) => format!("/{class}/"),
            Atom::Tokens(ids) => format!("<[{ids}]>"),
            Atom::Rule(rule) => names[*rule].clone(),
        };
        repeated(&atom, *least, *most)
    };
    let sequence = |items: &Vec<Item>| match &items[..] {
        [] => quoted(""),
        items => items.iter().map(item).collect::<Vec<_>>().join(" "),
    };
    for (name, choices) in names.iter().zip(&rules) {
        lark.define(name, &choices.iter().map(sequence).collect::<Vec<_>>().join(" | "));
    }
    Ok(names.swap_remove(0))
}

fn check_terminals(rules: &[Rule]) -> Refusable<()> {
    let mut terminals = Vec::new();
    for item in rules.iter().flatten().flatten() {
        match &item.atom {
            Atom::Text(text) => terminals.extend(text.split_inclusive(|_| true)),
            Atom::Class(terminal) | Atom::Tokens(terminal) => terminals.push(terminal),
            Atom::Rule(_) => {}
        }
    }
    if terminals.len() > MAX_TERMINALS || HashSet::<&str>::from_iter(terminals).len() > MAX_DISTINCT_TERMINALS
    {
        return Err(format!(
            "with recursion or tokens, it may have {MAX_TERMINALS} characters and classes, \
             of which {MAX_DISTINCT_TERMINALS} differ"
        ));
    }
    Ok(())
}

/// Turns `a ::= x a | y` into `a ::= x* y`. Matching the first takes time for each `x` so far.
fn loop_instead_of_recursing(rules: &mut Vec<Rule>, rule: usize) {
    let recurses = |items: &Vec<Item>| items.last() == Some(&Item::once(Atom::Rule(rule)));
    if !rules[rule].iter().any(recurses) || rules[rule].iter().all(recurses) {
        return;
    }
    let (mut looping, last): (Rule, Rule) = std::mem::take(&mut rules[rule]).into_iter().partition(recurses);
    looping.iter_mut().for_each(|items| drop(items.pop()));
    let repeats = Item { atom: Atom::Rule(rules.len()), least: 0, most: None };
    rules[rule] = vec![vec![repeats, Item::once(Atom::Rule(rules.len() + 1))]];
    rules.extend([looping, last]);
}

/// Whether a rule reaches neither a cycle nor a token.
fn is_regular(rules: &[Rule], rule: usize, known: &mut [Option<bool>]) -> bool {
    if let Some(known) = known[rule] {
        return known;
    }
    known[rule] = Some(false);
    let regular = rules[rule].iter().flatten().all(|item| match item.atom {
        Atom::Text(_) | Atom::Class(_) => true,
        Atom::Tokens(_) => false,
        Atom::Rule(inner) => is_regular(rules, inner, known),
    });
    known[rule] = Some(regular);
    regular
}
