//! The flags that choose which messages are shown, and the log callback that shows them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;

use clap::Args;
use kvern_base::log::{self, Level};

use crate::outcome::{Failure, Result, harmless};
use crate::progress;

#[derive(Args)]
#[command(next_help_heading = "Messages", next_display_order = 100)]
pub struct MessageFlags {
    /// Also show details, such as the whole prompt
    #[arg(short, long, global = true, aliases = ["log-verbose", "verbose-prompt"])]
    verbose: bool,
    /// Show only errors
    #[arg(short, long, global = true, alias = "log-disable")]
    quiet: bool,
    /// error, warn, info or debug; wins over -q and -v
    #[arg(long, global = true, value_name = "LEVEL", value_parser = level)]
    log_level: Option<Level>,
    /// Also append the messages to this file
    #[arg(long, global = true, value_name = "FILE")]
    log_file: Option<PathBuf>,
}

fn level(text: &str) -> std::result::Result<Level, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "error" => Ok(Level::Error),
        "warn" | "warning" => Ok(Level::Warn),
        "info" => Ok(Level::Info),
        "debug" => Ok(Level::Debug),
        _ => Err("expected error, warn, info or debug"),
    }
}

impl MessageFlags {
    /// Shows the chosen messages from now on.
    pub fn start_log(&self) -> Result {
        let shown = self.log_level.unwrap_or(match self {
            Self { quiet: true, .. } => Level::Error,
            Self { verbose: true, .. } => Level::Debug,
            _ => Level::Info,
        });
        if shown < Level::Info {
            progress::hide();
        }
        show(shown, None);
        if let Some(path) = &self.log_file {
            let cannot_open = |error| Failure::Failed(format!("cannot open {}: {error}", path.display()));
            show(shown, Some(File::options().create(true).append(true).open(path).map_err(cannot_open)?));
        }
        Ok(())
    }
}

fn show(shown: Level, file: Option<File>) {
    let complaint = Once::new();
    log::set_callback(move |level, text| {
        if level > shown {
            return;
        }
        let line = line(level, text);
        // A closed standard error is no reason to stop the work.
        _ = progress::make_room(|| io::stderr().write_all(line.as_bytes()));
        if let Some(Err(error)) = file.as_ref().map(|mut file| file.write_all(line.as_bytes())) {
            complaint.call_once(|| log::error!("cannot write to the log file: {error}"));
        }
    });
}

fn line(level: Level, text: &str) -> String {
    let label = match level {
        Level::Error => "error: ",
        Level::Warn => "warning: ",
        Level::Info => "",
        _ => "debug: ",
    };
    format!("{label}{}\n", harmless(text))
}
