//! Holds every flag to its snapshot. Help leaves some out, so only the binary's own tests can list them.

#[path = "../../tests/cli/snapshot.rs"]
mod snapshot;

use clap::{Arg, CommandFactory};
use itertools::Itertools;

use super::dialect::{LIST_DEVICES, translate};
use super::foreign::FLAGS;
use crate::Cli;

const SPELLING: &str = "A long flag also works with one dash, as -ngl, and with _ for -, as --top_k.\n\n";

/// An argument's spellings and what it takes, on one line.
fn describe(arg: &Arg) -> String {
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let mut words = longs.map(|long| format!("--{long}")).collect_vec();
    words.extend(arg.get_short().map(|short| format!("-{short}")));
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().unwrap_or_default().iter().map(|name| format!("<{name}>")));
        words.extend(arg.get_default_values().iter().map(|value| format!("default={value:?}")));
        let choices = arg.get_possible_values().iter().map(|value| value.get_name()).join("|");
        words.extend((!choices.is_empty()).then(|| format!("choices={choices}")));
    }
    words.extend(arg.get_env().map(|variable| format!("${}", variable.display())));
    words.extend(arg.is_required_set().then(|| "required".into()));
    words.join(" ")
}

#[test]
fn the_flags_are_as_they_were() {
    let mut root = Cli::command();
    root.build();
    let commands =
        [&root].into_iter().chain(root.get_subcommands().filter(|command| command.get_name() != "help"));
    let lines = commands.flat_map(|command| {
        let flags = command.get_arguments().filter(|arg| !arg.is_positional()).map(describe).sorted();
        let lines = command.get_positionals().map(describe).chain(flags);
        lines.map(|line| format!("{} {line}\n", command.get_name()))
    });
    snapshot::check("flags.txt", &(SPELLING.to_owned() + &String::from_iter(lines)));
}

#[test]
fn every_alias_works_with_one_dash_and_with_underscores() {
    for command in Cli::command().get_subcommands() {
        for (long, arg) in command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg))) {
            for alias in arg.get_all_aliases().unwrap_or_default().into_iter().chain([long]) {
                let words =
                    ["kvern", command.get_name(), &format!("-{}", alias.replace('-', "_"))].map(Into::into);
                assert_eq!(translate(Cli::command(), words).words[2], *format!("--{long}"));
            }
        }
    }
}

#[test]
fn llama_cpps_other_flags_are_treated_as_they_were() {
    let lines = FLAGS.iter().flat_map(|&(names, takes, effect, needless)| {
        let exception =
            if needless.is_empty() { String::new() } else { format!(", Needless with: {needless}") };
        names.split_whitespace().map(move |name| format!("{name} takes {takes:?}: {effect:?}{exception}\n"))
    });
    let lines = lines.chain([format!("{LIST_DEVICES} runs kvern devices\n")]);
    snapshot::check("llama-cpp-flags.txt", &String::from_iter(lines.sorted()));
}
