//! Turns llama.cpp's environment variables into flags, so that each acts, warns or is refused as its flag is.

use std::ffi::OsString;

use clap::Command;

use super::dialect::{Translation, find, own_flag};
use super::foreign::{Foreign, Takes, has_word};
use super::variable_table::{UNRELATED_FLAGS, VARIABLES};

/// A flag that a variable added to the command line.
pub struct Source {
    pub variable: String,
    pub flag: String,
    /// Its value, if that names a file.
    pub file: Option<String>,
}

/// Adds the flags that variables ask for, at `position`. A flag on the command line wins, and an empty variable is unset.
pub(super) fn apply(
    command: &Command,
    environment: impl Fn(&str) -> Option<OsString>,
    position: usize,
    out: &mut Translation,
) {
    let read = |name: &str| environment(name).filter(|value| !value.is_empty());
    let mut words = Vec::new();
    for &(commands, variables) in VARIABLES {
        for &(name, flags) in variables {
            let negation = name.replace("LLAMA_ARG_", "LLAMA_ARG_NO_");
            if read(name).or(read(&negation)).is_none() {
                continue;
            }
            let (flag, opposite) = flags.split_once(' ').map_or((flags, None), |(on, off)| (on, Some(off)));
            let own = find(command, flag).filter(|_| stands_for(command, flag));
            let foreign = Foreign::find(command.get_name(), flag);
            let takes_value = match (own, &foreign) {
                (Some((_, arg)), _) => arg.get_action().takes_values(),
                _ if !has_word(commands, command.get_name()) => continue,
                (None, Some(foreign)) => foreign.takes != Takes::Nothing,
                (None, None) => continue,
            };
            let is_given = |flag| out.given.contains(&canonical(command, flag));
            // This file belongs to the repository in a variable, which a model on the command line replaces.
            let is_of_other_model = flag == "--hf-file" && out.names_model;
            if is_of_other_model || flags.split(' ').any(is_given) {
                continue;
            }

            let (variable, flag, value) = match (opposite.filter(|_| read(&negation).is_some()), read(name)) {
                (Some(opposite), _) => (negation, opposite, None),
                (None, None) => continue,
                (None, Some(value)) if takes_value => (name.into(), flag, Some(value)),
                (None, Some(value)) => match (value.to_str().and_then(switch), opposite) {
                    (Some(true), _) => (name.into(), flag, None),
                    (Some(false), Some(opposite)) => (name.into(), opposite, None),
                    (Some(false), None) => continue,
                    (None, _) => {
                        out.mistake =
                            Some(format!("{name} is {value:?}, but must be 1, 0, true, false, on or off"));
                        continue;
                    }
                },
            };
            if let Some((long, arg)) = find(command, flag) {
                let is_file =
                    arg.get_value_names().is_some_and(|names| names[0] == "FILE" || names[0] == "MODEL");
                let file = value.as_ref().filter(|_| is_file).map(|value| value.display().to_string());
                words.extend(own_flag(long, value));
                out.sources.push(Source { variable, flag: format!("--{long}"), file });
            } else if let Some(foreign) = Foreign::find(command.get_name(), flag) {
                out.sort_foreign(&foreign, format!("{flag} (from {variable})"), value.as_deref());
            }
        }
    }
    out.words.splice(position..position, words);
}

/// Whether a flag means in this command what its variable does.
pub(super) fn stands_for(command: &Command, flag: &str) -> bool {
    !UNRELATED_FLAGS.contains(&(command.get_name(), flag))
}

/// One name for all the spellings of a flag that the command has.
fn canonical(command: &Command, flag: &str) -> String {
    find(command, flag).map_or(flag.into(), |(long, _)| format!("--{long}"))
}

/// Whether a word means on or off, if either.
pub fn switch(word: &str) -> Option<bool> {
    let word = word.to_ascii_lowercase();
    let is_on = has_word("1 on true enabled yes y t", &word);
    (is_on || has_word("0 off false disabled no n f", &word)).then_some(is_on)
}
