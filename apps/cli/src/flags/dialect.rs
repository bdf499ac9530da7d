//! Translates llama.cpp's way of writing flags into clap's.
//!
//! There, a flag of several letters may have one dash (`-ngl`), a long one may have underscores, and the
//! word after a flag is its value whatever it looks like. Here, `-ngl` finds the flag with the alias `ngl`.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command};
use kvern_base::log;

use super::foreign::{Effect, Foreign, Takes, is_switch_value, matches_value};
use super::variables::{self, Source};
use crate::outcome::{Failure, Result};

/// With any command, each of these stands for another command line.
pub(super) const COMMANDS: [(&str, &str); 4] = [
    ("--list-devices", "devices"),
    ("--cache-list", "list"),
    ("-cl", "list"),
    ("--completion-bash", "completions bash"),
];

/// Flags of kvern's own, and the values with which llama.cpp takes them as not given.
const UNSET_VALUES: [(&str, &str); 7] = [
    ("chat-template", "empty"),
    ("api-prefix", "empty"),
    ("rope-freq-base", "0"),
    ("rope-freq-scale", "0"),
    ("dry-base", "<1"),
    ("grammar", "empty"),
    ("chat-template-kwargs", "empty"),
];

/// A command line that clap can parse, and the flags taken out of it.
#[derive(Default)]
pub struct Translation {
    pub words: Vec<OsString>,
    /// Flags that have no effect on the output.
    pub ignored: Vec<String>,
    /// Flags that would change the output.
    pub refused: Vec<String>,
    /// The flags that came from variables.
    pub sources: Vec<Source>,
    /// What is wrong with a variable.
    pub mistake: Option<String>,
    /// The flags on the command line.
    pub(super) given: Vec<String>,
    /// Whether it names a model other than by `--hf-repo`.
    pub(super) names_model: bool,
}

impl Translation {
    /// Fails if it asks for what kvern cannot do.
    pub fn check(&self) -> Result {
        if let Some(mistake) = &self.mistake {
            return Err(Failure::Usage(mistake.clone()));
        }
        if !self.refused.is_empty() {
            let flags = self.refused.join(", ");
            return Err(Failure::Usage(format!(
                "kvern lacks {flags}, and ignoring that would change the output"
            )));
        }
        for flag in &self.ignored {
            log::warn!("ignoring {flag}, which kvern lacks; it has no effect on the output");
        }
        Ok(())
    }

    pub(super) fn sort_foreign(&mut self, foreign: &Foreign, name: String, value: Option<&OsStr>) {
        match foreign.effect(value.map(OsStr::to_string_lossy).as_deref()) {
            Effect::Harmless if !self.ignored.contains(&name) => self.ignored.push(name),
            Effect::Harmless | Effect::Needless => {}
            Effect::Output => self.refused.push(name),
        }
    }
}

/// Translates a command line, and adds the flags that the variables of `environment` stand for.
/// `root` must have been built.
pub fn translate(
    root: &Command,
    words: impl IntoIterator<Item = OsString>,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Translation {
    let mut command = root;
    let mut after_command = None;
    let mut words = words.into_iter().peekable();
    let mut out = Translation { words: words.next().into_iter().collect(), ..Translation::default() };
    while let Some(word) = words.next() {
        if word == "--" {
            out.names_model = true;
            out.words.push(word);
            out.words.extend(words);
            break;
        }
        if let Some((_, line)) = COMMANDS.iter().find(|(flag, _)| word == *flag) {
            out.words.splice(1.., line.split(' ').map(OsString::from));
            return out;
        }
        let Some((name, inline)) = split_flag(&word) else {
            match command.find_subcommand(&word) {
                Some(subcommand) => (command, after_command) = (subcommand, Some(out.words.len() + 1)),
                None => out.names_model = true,
            }
            out.words.push(word);
            continue;
        };
        let name = if name == "--usage" { "--help".into() } else { name };
        if let Some((long, arg)) = find(command, &name) {
            let value = inline.or_else(|| words.next_if(|_| arg.get_action().takes_values()));
            // llama-bench gives this switch a value.
            let switch = words.next_if(|next| long == "repack" && (next == "0" || next == "1"));
            let long = if switch.is_some_and(|switch| switch == "0") { "no-repack" } else { long };
            out.names_model |= long == "model";
            out.given.push(format!("--{long}"));
            out.words.extend(own_flag(long, value));
        } else if let Some(foreign) = Foreign::find(command.get_name(), &name) {
            let value = inline.or_else(|| {
                words.next_if(|next| match foreign.takes {
                    Takes::Nothing => false,
                    Takes::Value => true,
                    Takes::Switch => next.to_str().is_some_and(is_switch_value),
                })
            });
            out.given.push(name.clone());
            out.sort_foreign(&foreign, name, value.as_deref());
        } else if name.len() > 2 && name[1..].chars().take(2).all(|letter| letter.is_ascii_alphabetic()) {
            // clap would read the unknown `-pxy` as `-p xy`.
            out.words.push(format!("-{name}").into());
        } else {
            out.words.push(word);
        }
    }
    if let Some(position) = after_command {
        variables::apply(command, environment, position, &mut out);
    }
    out
}

/// The word for one of kvern's flags, unless its value asks for nothing.
pub(super) fn own_flag(long: &str, value: Option<OsString>) -> Option<OsString> {
    let text = value.as_deref().and_then(OsStr::to_str);
    let is_unset =
        |&(flag, values): &(&str, &str)| flag == long && text.is_some_and(|text| matches_value(values, text));
    if UNSET_VALUES.iter().any(is_unset) {
        return None;
    }
    let mut word = OsString::from(format!("--{long}"));
    word.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
    Some(word)
}

/// The name of the flag in `word`, and any value after `=`.
fn split_flag(word: &OsStr) -> Option<(String, Option<OsString>)> {
    let word = word.to_str().filter(|word| word.starts_with('-'))?;
    let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    Some((name.replace('_', "-"), value.map(OsString::from)))
}

pub(super) fn find<'c>(command: &'c Command, name: &str) -> Option<(&'c str, &'c Arg)> {
    let bare = name.strip_prefix("--").unwrap_or(&name[1..]);
    command.get_arguments().find_map(|arg| {
        let long = arg.get_long()?;
        let is_short = arg.get_short().is_some_and(|short| name == format!("-{short}"));
        (is_short || long == bare || arg.get_all_aliases()?.contains(&bare)).then_some((long, arg))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> (String, String, String) {
        let out = translate(
            &crate::command(),
            ["kvern"].into_iter().chain(line.split(' ')).map(OsString::from),
            |_| None,
        );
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
        let out = translated("run --mlock --prio -1 --mlock --jinja -gan 1 M --control-vector a -mu b");
        assert_eq!(out, ("run M".into(), "--mlock --prio".into(), "--control-vector -mu".into()));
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
    fn any_value_that_means_off_is_accepted() {
        for flags in [
            "--yarn-ext-factor -1 --yarn-beta-fast -1.0 --rope-freq-base 0.0 --dry-base 0",
            "--chat-template= --api-prefix= --grammar= --reasoning-effort default",
        ] {
            let (words, ignored, refused) = translated(&format!("serve M {flags}"));
            assert_eq!((&*words, &*ignored, &*refused), ("serve M", "", ""), "{flags}");
        }
        let (.., refused) = translated("serve --ppl-stride 1 --yarn-ext-factor 0");
        assert_eq!(refused, "--ppl-stride --yarn-ext-factor");
    }

    #[test]
    fn an_unknown_flag_is_not_read_as_a_short_one() {
        assert_eq!(translated("run M -pxy").0, "run M --pxy");
    }
}
