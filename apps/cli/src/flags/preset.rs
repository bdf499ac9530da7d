//! The keys of llama.cpp's preset files, each of which stands for a flag.

use clap::Command;

use super::dialect::find;
use super::foreign::{Foreign, Takes};
use super::variable_table::VARIABLES;
use super::variables::switch;

/// The variables that name a model.
const MODEL_VARIABLES: [(&str, &str); 2] =
    [("LLAMA_ARG_MODEL", "--model"), ("LLAMA_ARG_HF_REPO", "--hf-repo")];

/// The word for `key = value` on a command line, if it asks for anything. A key is a flag without its dashes, or a variable.
pub fn preset_flag(command: &Command, key: &str, value: &str) -> Result<Option<String>, String> {
    let variables = VARIABLES.iter().flat_map(|&(_, variables)| variables).chain(&MODEL_VARIABLES);
    let of_variable =
        variables.filter(|(name, _)| *name == key).filter_map(|(_, flags)| flags.split(' ').next());
    let name = key.replace('_', "-");
    let mut spellings = of_variable.map(String::from).chain([format!("--{name}"), format!("-{name}")]);
    let (flag, takes_value) =
        spellings.find_map(|flag| known(command, flag)).ok_or(format!("there is no flag {key}"))?;
    if takes_value {
        return Ok(Some(format!("{flag}={value}")));
    }
    match switch(value) {
        Some(true) => Ok(Some(flag)),
        Some(false) => {
            Ok(known(command, format!("--no-{}", flag.trim_start_matches('-'))).map(|(opposite, _)| opposite))
        }
        None => Err(format!("{key} is {value:?}, but must be true or false")),
    }
}

/// The flag and whether it takes a value, if it is kvern's or llama.cpp's.
fn known(command: &Command, flag: String) -> Option<(String, bool)> {
    let own = find(command, &flag).map(|(_, arg)| arg.get_action().takes_values());
    let takes_value =
        own.or_else(|| Some(Foreign::find(command.get_name(), &flag)?.takes != Takes::Nothing))?;
    Some((flag, takes_value))
}
