//! `--help`, and the scripts that complete a command line.

use crate::call::Folder;
use crate::snapshot;

const MAX_LINES: usize = 80;
const MAX_COLUMNS: usize = 100;

fn printed(line: &str) -> String {
    Folder::empty().kvern(line).succeeds().out
}

/// The commands that `kvern --help` lists, after the empty one that stands for `kvern` itself.
fn commands() -> Vec<String> {
    let help = printed("--help");
    let rows = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = rows.map_while(|row| row.split_whitespace().next()).filter(|&name| name != "help");
    [""].into_iter().chain(names).map(String::from).collect()
}

#[test]
fn every_commands_help_fits_two_screens_and_ends_with_an_example() {
    for command in commands() {
        let help = printed(&format!("{command} --help"));
        assert_eq!(printed(&format!("{command} -h")), help);
        assert!(help.lines().count() <= MAX_LINES, "{help}");
        assert_eq!(help.lines().find(|line| line.chars().count() > MAX_COLUMNS), None);
        let (_, ending) = help.rsplit_once("\n\n").unwrap();
        let (title, examples) = ending.split_once('\n').unwrap();
        let is_call = |line: &str| line.starts_with(&format!("  kvern {command}"));
        assert!(title.starts_with("Example") && examples.lines().all(is_call), "{help}");
    }
}

#[test]
fn every_commands_help_is_as_it_was() {
    for command in commands() {
        let name = if command.is_empty() { "kvern" } else { &command };
        snapshot::check(&format!("help/{name}.txt"), &printed(&format!("{command} --help")));
    }
}

#[test]
fn each_shells_script_knows_every_command_and_its_flags() {
    let words = [commands(), vec!["ctx-size".into(), "imatrix".into()]].concat();
    for (shell, registration) in [
        ("bash", "complete -F _kvern"),
        ("zsh", "#compdef kvern"),
        ("fish", "complete -c kvern"),
        ("powershell", "Register-ArgumentCompleter"),
    ] {
        let script = printed(&format!("completions {shell}"));
        assert!(script.contains(registration), "{shell}");
        assert_eq!(words.iter().find(|word| !script.contains(*word)), None, "{shell}");
    }
    Folder::empty().kvern("completions csh").fails_as_misuse("bash");
}
