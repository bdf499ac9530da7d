//! The grammar of free text in which a call may begin.
//!
//! A model may mention a call's marker in a sentence. So the marker alone commits it to nothing: a call has begun
//! only once the rest of its opening follows, up to the tool's name.

use crate::calls::Calls;
use crate::lark::{Lark, quoted};
use crate::markers::{ANY, split_marker};

/// One way in which calls open, with a marker first.
pub(super) type Opening<'a> = (&'static str, &'a Calls<'a>);

/// Adds the rules for text that may lead to any of `openings`, and returns the expression that matches it.
///
/// `first` and `later` are parts of terminals, for the text before the first marker and after each that is only
/// mentioned. `exits` gives the other ways on from the start of such a text.
pub(super) fn write(
    [first, later]: [&str; 2],
    openings: &[Opening],
    exits: impl Fn(&str, &mut Lark) -> Vec<String>,
    lark: &mut Lark,
) -> String {
    let mut markers: Vec<&str> = openings.iter().map(|(opening, _)| split_marker(opening).0).collect();
    markers.sort_unstable();
    markers.dedup();
    let after_markers: Vec<(&str, String)> =
        markers.into_iter().map(|marker| (marker, lark.declare())).collect();
    let starting_with = |text: &str, lark: &mut Lark| {
        let text = lark.terminal(text);
        let mut choices = exits(&text, lark);
        choices.extend(
            after_markers.iter().map(|(marker, after)| format!("{} {after}", lark.until(&text, marker))),
        );
        lark.choice(choices)
    };

    for (marker, after) in &after_markers {
        let (mut choices, mut beginnings) = (Vec::new(), Vec::new());
        for (opening, calls) in openings {
            let Some(rest) = opening.strip_prefix(marker) else { continue };
            let beginning = if rest.is_empty() { calls.name_start() } else { loosely(rest) };
            let is_text = !rest.is_empty() && lark.vocabulary.marker(split_marker(rest).0).is_none();
            let rest = if is_text { lark.terminal(&beginning) } else { lark.spelled(rest) };
            choices.push(format!("{rest} {}", calls.named));
            beginnings.push(beginning);
        }
        choices.dedup();
        choices.push(starting_with(&format!("{later} & ~(({}) {ANY})", beginnings.join(" | ")), lark));
        lark.define(after, &choices.join(" | "));
    }
    starting_with(first, lark)
}

/// A spelling as part of a terminal, with any white space anywhere, as the parser reads it.
fn loosely(spelling: &str) -> String {
    let visible = spelling.chars().filter(|character| !character.is_whitespace());
    let parts: Vec<String> =
        visible.map(|character| format!(r"/\s*/ {}", quoted(&character.to_string()))).collect();
    parts.join(" ")
}
