//! Translates llama.cpp's way of writing flags into clap's.
//!
//! There, a flag of several letters may have one dash (`-ngl`), a long one may have underscores, and the
//! word after a flag is its value whatever it looks like. Here, `-ngl` finds the flag with the alias `ngl`.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command};

use super::foreign::{Effect, Foreign, Takes, is_switch_value};

/// With any command, this stands for `kvern devices`.
pub(super) const LIST_DEVICES: &str = "--list-devices";

/// A command line that clap can parse, and the flags taken out of it.
#[derive(Default)]
pub struct Translation {
    pub words: Vec<OsString>,
    /// Flags that would not change the answer to a text.
    pub ignored: Vec<String>,
    /// Flags that would change the output.
    pub refused: Vec<String>,
}

pub fn translate(mut root: Command, words: impl IntoIterator<Item = OsString>) -> Translation {
    root.build();
    let mut command = &root;
    let mut words = words.into_iter().peekable();
    let mut out = Translation { words: words.next().into_iter().collect(), ..Translation::default() };
    while let Some(word) = words.next() {
        if word == "--" {
            out.words.push(word);
            out.words.extend(words);
            break;
        }
        if word == LIST_DEVICES {
            out.words.splice(1.., ["devices".into()]);
            break;
        }
        let Some((name, inline)) = split_flag(&word) else {
            command = command.find_subcommand(&word).unwrap_or(command);
            out.words.push(word);
            continue;
        };
        if let Some((long, arg)) = find(command, &name) {
            let value = inline.or_else(|| words.next_if(|_| arg.get_action().takes_values()));
            let mut joined = OsString::from(format!("--{long}"));
            joined.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
            out.words.push(joined);
        } else if let Some(foreign) = Foreign::find(&name) {
            let value = inline.or_else(|| {
                words.next_if(|next| match foreign.takes {
                    Takes::Nothing => false,
                    Takes::Value => true,
                    Takes::Switch => next.to_str().is_some_and(is_switch_value),
                })
            });
            match foreign.effect(value.as_deref().and_then(OsStr::to_str)) {
                Effect::Harmless if !out.ignored.contains(&name) => out.ignored.push(name),
                Effect::Harmless | Effect::Needless => {}
                Effect::Output => out.refused.push(name),
            }
        } else if name.len() > 2 && name[1..].chars().take(2).all(|letter| letter.is_ascii_alphabetic()) {
            // clap would read the unknown `-pxy` as `-p xy`.
            out.words.push(format!("-{name}").into());
        } else {
            out.words.push(word);
        }
    }
    out
}

/// The name of the flag in `word`, and any value after `=`.
fn split_flag(word: &OsStr) -> Option<(String, Option<OsString>)> {
    let word = word.to_str().filter(|word| word.starts_with('-'))?;
    let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    Some((name.replace('_', "-"), value.map(OsString::from)))
}

fn find<'c>(command: &'c Command, name: &str) -> Option<(&'c str, &'c Arg)> {
    let bare = name.strip_prefix("--").unwrap_or(&name[1..]);
    command.get_arguments().find_map(|arg| {
        let long = arg.get_long()?;
        let is_short = arg.get_short().is_some_and(|short| name == format!("-{short}"));
        (is_short || long == bare || arg.get_all_aliases()?.contains(&bare)).then_some((long, arg))
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    fn translated(line: &str) -> (String, String, String) {
        let out = translate(Cli::command(), ["kvern"].into_iter().chain(line.split(' ')).map(OsString::from));
        let words = out.words[1..].join(OsStr::new(" ")).into_string().unwrap();
        (words, out.ignored.join(" "), out.refused.join(" "))
    }

    #[test]
    fn every_spelling_becomes_the_long_one() {
        let (words, ..) = translated("-v run M -ub 7 -ctk=f32 -no-cnv --top_k 3 --n-predict -1 -t4");
        assert_eq!(
            words,
            "--verbose run M --ubatch-size=7 --cache-type-k=f32 --raw --top-k=3 --predict=-1 -t4"
        );
    }

    #[test]
    fn values_are_never_read_as_flags() {
        let out = translated("run -p -ngl -sys --lora --prompt=a_b=c -- -ub");
        let words = "run --prompt=-ngl --system-prompt=--lora --prompt=a_b=c -- -ub";
        assert_eq!(out, (words.into(), String::new(), String::new()));
    }

    #[test]
    fn a_switch_takes_only_a_switchs_value() {
        for line in ["run -fa M", "run -fa on M", "run M -fa", "run --flash-attn=auto M"] {
            assert_eq!(translated(line), ("run M".into(), String::new(), String::new()), "{line}");
        }
    }

    #[test]
    fn flags_we_lack_are_sorted_by_effect() {
        let out = translated("run --mlock --prio -1 --mlock --jinja --mirostat 0 M --lora a -mu b");
        assert_eq!(out, ("run M".into(), "--mlock --prio".into(), "--lora -mu".into()));
    }

    #[test]
    fn a_family_of_flags_shares_a_row() {
        let out = translated("run --spec-draft-cpu-moe M --spec-ngram-size-n 3 --threads-draft 2");
        assert_eq!(
            out,
            (
                "run M".into(),
                "--spec-draft-cpu-moe --spec-ngram-size-n --threads-draft".into(),
                String::new()
            )
        );
    }

    #[test]
    fn an_unknown_flag_is_not_read_as_a_short_one() {
        assert_eq!(translated("run M -pxy").0, "run M --pxy");
    }
}
