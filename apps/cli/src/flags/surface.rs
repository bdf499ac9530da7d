//! Holds every flag to its snapshot. Help leaves some out, so only the binary's own tests can list them.

#[path = "../../tests/cli/snapshot.rs"]
mod snapshot;

use clap::error::ErrorKind;
use clap::{Arg, Command, CommandFactory};
use itertools::Itertools;

use super::dialect::{COMMANDS, translate};
use super::foreign::{COMMAND_FLAGS, COMMON, FLAGS};
use super::variable_table::VARIABLES;
use super::variables::stands_for;
use crate::Cli;

const SPELLING: &str = "A long flag also works with one dash, as -ngl, and with _ for -, as --top_k.\n\n";

/// An argument's spellings and what it takes, on one line.
fn describe(command: &Command, arg: &Arg) -> String {
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let mut words = longs.map(|long| format!("--{long}")).collect_vec();
    words.extend(arg.get_short().map(|short| format!("-{short}")));
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().unwrap_or_default().iter().map(|name| format!("<{name}>")));
        words.extend(arg.get_default_values().iter().map(|value| format!("default={value:?}")));
        let choices = arg.get_possible_values().iter().map(|value| value.get_name()).join("|");
        words.extend((!choices.is_empty()).then(|| format!("choices={choices}")));
    }
    let variables = VARIABLES.iter().flat_map(|(_, variables)| *variables);
    let is_own = |flag: &str| stands_for(command, flag) && words.iter().any(|word| word == flag);
    let own = variables.filter(|(_, flags)| flags.split(' ').any(is_own));
    words.extend(own.map(|(name, _)| format!("${name}")).collect_vec());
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
        let describe = move |arg| describe(command, arg);
        let flags = command.get_arguments().filter(|arg| !arg.is_positional()).map(describe).sorted();
        let lines = command.get_positionals().map(describe).chain(flags);
        lines.map(|line| format!("{} {line}\n", command.get_name()))
    });
    snapshot::check("flags.txt", &(SPELLING.to_owned() + &String::from_iter(lines)));
}

#[test]
fn every_alias_works_with_one_dash_and_with_underscores() {
    let root = crate::command();
    for command in Cli::command().get_subcommands() {
        for (long, arg) in command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg))) {
            for alias in arg.get_all_aliases().unwrap_or_default().into_iter().chain([long]) {
                let words =
                    ["kvern", command.get_name(), &format!("-{}", alias.replace('-', "_"))].map(Into::into);
                assert_eq!(translate(&root, words, |_| None).words[2], *format!("--{long}"));
            }
        }
    }
}

#[test]
fn llama_cpps_other_flags_are_treated_as_they_were() {
    let of_some = COMMAND_FLAGS.iter().map(|(commands, row)| (format!(" in {commands}"), row));
    let rows = FLAGS.iter().map(|row| (String::new(), row)).chain(of_some);
    let lines = rows.flat_map(|(commands, &(names, takes, effect, needless))| {
        let exception =
            if needless.is_empty() { String::new() } else { format!(", Needless with: {needless}") };
        names
            .split_whitespace()
            .map(move |name| format!("{name}{commands} takes {takes:?}: {effect:?}{exception}\n"))
    });
    let lines = lines.chain(COMMANDS.map(|(flag, line)| format!("{flag} runs kvern {line}\n")));
    snapshot::check("llama-cpp-flags.txt", &String::from_iter(lines.sorted()));
}

/// Each flag of llama.cpp 1.0: a command, its spellings, the number of its values, and any variable.
fn manuals() -> impl Iterator<Item = (&'static str, &'static str, usize, &'static str)> {
    let lines =
        include_str!("../../tests/llama-cpp-manuals.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(|line| {
        let (commands, flags, values, variable) = line.split('|').map(str::trim).collect_tuple().unwrap();
        let commands = if commands == "*" { COMMON } else { commands };
        commands.split(' ').map(move |command| (command, flags, values.parse().unwrap(), variable))
    })
}

#[test]
fn no_flag_of_llama_cpps_manuals_is_unexpected_or_takes_the_wrong_words() {
    let (mut root, mut wrong) = (crate::command(), Vec::new());
    for (command, flags, values, _) in manuals() {
        for flag in flags.split(' ').filter(|&flag| flag != "/") {
            let words = ["kvern", command, flag].into_iter().chain(vec!["1"; values]).chain(["M"]);
            let line = translate(&root, words.map(Into::into), |_| None);
            let is_command = COMMANDS.iter().any(|&(listed, _)| listed == flag);
            let positional = line.words[2..].iter().filter(|word| !word.to_string_lossy().starts_with('-'));
            let keeps_model = positional.eq(["M"].iter());
            let error = root.try_get_matches_from_mut(&line.words).err().map(|error| error.kind());
            if error == Some(ErrorKind::UnknownArgument)
                || !(keeps_model || is_command || !line.refused.is_empty())
            {
                wrong.push(format!("{command} {flag}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn every_variable_of_llama_cpp_is_treated_as_its_flag() {
    let root = crate::command();
    let outcome = |words: &[&str], variable: &str, value: &str| {
        let words = ["kvern"].iter().chain(words).map(Into::into);
        let line = translate(&root, words, |name| (name == variable).then(|| value.into()));
        assert!(line.ignored.iter().chain(&line.refused).all(|name| name.contains(variable)));
        (line.words, line.ignored.len(), line.refused.len(), line.mistake)
    };
    let read_elsewhere = ["", "LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO", "HF_TOKEN"];
    for (command, flags, values, variable) in manuals().filter(|row| !read_elsewhere.contains(&row.3)) {
        let by_flag = |flag: &[&str]| outcome(&[&[command], flag].concat(), "", "");
        let by_variable = |value| outcome(&[command], variable, value);
        let on = flags.split(' ').next().unwrap();
        assert_eq!(by_variable(""), by_flag(&[]), "{command}, {variable}");
        if values > 0 {
            assert_eq!(by_variable("7"), by_flag(&[&format!("{on}=7")]), "{command}, {variable}");
            continue;
        }
        let off = Vec::from_iter(flags.split_once(" / ").and_then(|(_, off)| off.split(' ').next()));
        assert_eq!(by_variable("true"), by_flag(&[on]), "{command}, {variable}");
        assert_eq!(by_variable("0"), by_flag(&off), "{command}, {variable}");
        let negation = variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_");
        assert!(
            off.is_empty() || outcome(&[command], &negation, "1") == by_flag(&off),
            "{command}, {negation}"
        );
    }
}

#[test]
fn no_variable_sets_a_flag_that_means_something_else() {
    let root = crate::command();
    for (command, variable) in
        [("check", "LLAMA_ARG_PERF"), ("convert", "LLAMA_ARG_MMPROJ"), ("devices", "LLAMA_ARG_PERF")]
    {
        let words = ["kvern", command];
        let line = translate(&root, words.map(Into::into), |name| (name == variable).then(|| "1".into()));
        assert_eq!(line.words, words);
    }
}
