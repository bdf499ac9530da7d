//! The flags that choose which messages are shown, and the log callback that shows them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Once};

use clap::Args;
use kvern_base::log::{self, Level};

use crate::backlog::Backlog;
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

type Sink = Arc<dyn Fn(&str) + Send + Sync>;

/// The destinations of messages that may fall behind. Dropping it lets them catch up.
#[derive(Default)]
pub struct Log(Vec<Arc<Backlog>>);

impl Drop for Log {
    fn drop(&mut self) {
        self.0.iter().for_each(|backlog| backlog.flush());
    }
}

impl Log {
    fn sink(&mut self, may_wait: bool, write: impl Fn(&str) + Send + Sync + 'static) -> Result<Sink> {
        if may_wait {
            return Ok(Arc::new(write));
        }
        let backlog = Backlog::start(write)?;
        self.0.push(backlog.clone());
        Ok(Arc::new(move |line| backlog.push(line)))
    }
}

impl MessageFlags {
    /// Shows the chosen messages from now on. A command that `serves` never waits for them to be read.
    pub fn start_log(&self, serves: bool, log: &mut Log) -> Result {
        let shown = self.log_level.unwrap_or(match self {
            Self { quiet: true, .. } => Level::Error,
            Self { verbose: true, .. } => Level::Debug,
            _ => Level::Info,
        });
        if shown < Level::Info {
            progress::hide();
        }
        // A closed standard error is no reason to stop the work.
        let to_terminal = |line: &str| _ = progress::make_room(|| io::stderr().write_all(line.as_bytes()));
        let terminal =
            log.sink(!serves || standard_error().is_ok_and(|file| is_regular(&file)), to_terminal)?;
        show(shown, vec![terminal.clone()]);
        if let Some(path) = &self.log_file {
            let cannot_open = |error| Failure::Failed(format!("cannot open {}: {error}", path.display()));
            let file = File::options().create(true).append(true).open(path).map_err(cannot_open)?;
            let complaint = Once::new();
            let file = log.sink(!serves || is_regular(&file), move |line| {
                if let Err(error) = (&file).write_all(line.as_bytes()) {
                    complaint.call_once(|| log::error!("cannot write to the log file: {error}"));
                }
            })?;
            show(shown, vec![terminal, file]);
        }
        Ok(())
    }
}

/// A regular file has no reader to wait for, unlike a pipe, a socket or a terminal.
fn is_regular(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file())
}

fn standard_error() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();
    copy.map(File::from)
}

fn show(shown: Level, sinks: Vec<Sink>) {
    log::set_callback(move |level, text| {
        if level <= shown {
            let line = line(level, text);
            sinks.iter().for_each(|sink| sink(&line));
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
