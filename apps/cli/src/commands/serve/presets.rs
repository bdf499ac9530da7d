//! llama.cpp's preset file: an INI file whose sections hold the flags of single models.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;

use clap::FromArgMatches;
use configparser::ini::Ini;
use itertools::Itertools;
use kvern_base::log;
use kvern_store::StoredModel;

use super::Settings;
use crate::flags::{preset_flag, switch, translate};
use crate::input;
use crate::outcome::{Failure, Result};

/// The section whose keys hold for every model.
const EVERY: &str = "*";
/// Where the keys before any section go. Only `version` is usual there.
const PREAMBLE: &str = "";
const LOADS_EARLY: &str = "load-on-startup";
/// The keys that are no flags.
const OTHER_KEYS: [&str; 4] = [LOADS_EARLY, "version", "stop-timeout", "dedup-cache-models"];

type Section = HashMap<String, Option<String>>;

pub struct Presets {
    pub named: Vec<Preset>,
    /// For the other models.
    usual: Settings,
    others_load_early: bool,
}

pub struct Preset {
    pub name: String,
    /// The model that it adds, if it is not for one that is listed anyway.
    pub model: Option<StoredModel>,
    loads_early: bool,
    settings: Settings,
}

impl Presets {
    /// The models that the file names are downloaded now, and nothing is later.
    pub fn read(path: Option<&Path>, mut usual: Settings, command_line: &[OsString]) -> Result<Self> {
        let (mut named, mut others_load_early) = (Vec::new(), false);
        if let Some(path) = path {
            let mut ini = Ini::new_cs();
            ini.set_default_section(PREAMBLE);
            let in_file =
                |place: String, cause: String| Failure::Usage(format!("{}{place}: {cause}", path.display()));
            let mut sections =
                ini.read(input::read_lines(path)?).map_err(|cause| in_file(String::new(), cause))?;
            let [preamble, every] = [PREAMBLE, EVERY].map(|name| sections.remove(name).unwrap_or_default());
            let failed =
                |name: &str, failure: Failure| in_file(format!(", [{name}]"), failure.into_message());
            let every: Section = preamble.into_iter().chain(every).collect();
            let common = flags(&every).map_err(|failure| failed(EVERY, failure))?;
            others_load_early = loads_early(&every, false).map_err(|failure| failed(EVERY, failure))?;
            usual = settings(&common, command_line).map_err(|failure| failed(EVERY, failure))?;
            for (name, section) in sections.iter().sorted_by_key(|&(name, _)| name) {
                let preset = Preset::new(name, section, &common, others_load_early, command_line);
                named.extend(preset.map_err(|failure| failed(name, failure))?);
            }
        }
        usual.served.model.go_offline();
        Ok(Self { named, usual, others_load_early })
    }

    pub fn settings_of(&self, model: &StoredModel, listed: &[StoredModel]) -> &Settings {
        self.preset_of(model, listed).map_or(&self.usual, |preset| &preset.settings)
    }

    /// The names of those among `listed` that are to load when the server starts.
    pub fn early(&self, listed: &[StoredModel]) -> Vec<String> {
        let is_early = |model: &&StoredModel| {
            self.preset_of(model, listed).map_or(self.others_load_early, |preset| preset.loads_early)
        };
        listed.iter().filter(is_early).map(|model| model.name.clone()).collect()
    }

    /// A section's name finds its model among `listed` as a request's would.
    fn preset_of(&self, model: &StoredModel, listed: &[StoredModel]) -> Option<&Preset> {
        let is_meant = |preset: &&Preset| {
            StoredModel::find(listed, &preset.name).is_some_and(|found| found.name == model.name)
        };
        self.named.iter().find(is_meant)
    }
}

impl Preset {
    /// `None` if its model cannot be found, which must not keep the others from being served.
    fn new(
        name: &str,
        section: &Section,
        common: &[String],
        others_load_early: bool,
        command_line: &[OsString],
    ) -> Result<Option<Self>> {
        let loads_early = loads_early(section, others_load_early)?;
        let mut settings = settings(&[common, &flags(section)?].concat(), command_line)?;
        let model = match settings.served.model.names_any().then(|| settings.served.find_model()).transpose()
        {
            Ok(model) => model.map(|model| StoredModel { name: name.into(), ..model }),
            Err(failure) => {
                log::error!("leaving out the preset [{name}]: {}", failure.into_message());
                return Ok(None);
            }
        };
        settings.served.model.go_offline();
        Ok(Some(Self { name: name.into(), model, loads_early, settings }))
    }
}

fn loads_early(section: &Section, default: bool) -> Result<bool> {
    let Some(value) = section.get(LOADS_EARLY) else { return Ok(default) };
    let value = value.as_deref().unwrap_or("true");
    switch(value)
        .ok_or_else(|| Failure::Usage(format!("{LOADS_EARLY} is {value:?}, but must be true or false")))
}

fn flags(section: &Section) -> Result<Vec<String>> {
    let root = crate::command();
    let serve = root.find_subcommand("serve").expect("this is that command");
    let mut words = Vec::new();
    for (key, value) in section.iter().filter(|(key, _)| !OTHER_KEYS.contains(&key.as_str())).sorted() {
        words.extend(preset_flag(serve, key, value.as_deref().unwrap_or("true")).map_err(Failure::Usage)?);
    }
    let line = ["kvern", "serve"].into_iter().chain(words.iter().map(String::as_str));
    translate(&root, line.map(OsString::from), |_| None).check().map(|()| words)
}

/// What the command line gives once `flags` are put before its own flags, so that its own win.
fn settings(flags: &[String], command_line: &[OsString]) -> Result<Settings> {
    let (root, mut words) = (crate::command(), command_line.to_vec());
    let after_command = words.iter().position(|word| word == "serve").map_or(words.len(), |at| at + 1);
    words.splice(after_command..after_command, flags.iter().map(OsString::from));
    let line = translate(&root, words, |name| env::var_os(name));
    let first_line =
        |error: clap::Error| error.to_string().lines().next().unwrap_or_default().replacen("error: ", "", 1);
    let matches = root.try_get_matches_from(line.words).map_err(first_line).map_err(Failure::Usage)?;
    let settings =
        Settings::from_arg_matches(matches.subcommand_matches("serve").expect("this is that command"))?;
    settings.served.check().map(|()| settings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::values::Limit;

    /// In the Python package, the process's own arguments start with the interpreter's.
    #[test]
    fn a_preset_joins_the_given_command_line_and_not_that_of_the_process() {
        let flags = ["--max-queue=7", "--sleep-idle-seconds=9"].map(String::from);
        let joined = settings(&flags, &["kvern", "serve", "--max-queue", "3"].map(OsString::from)).unwrap();
        assert_eq!((joined.max_queue, joined.sleep_idle_seconds), (3, Some(Limit(Some(9)))));
    }
}
