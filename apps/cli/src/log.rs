//! Everything that goes to standard error: messages and progress bars.

use std::{fmt, io};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Shows messages of `level` and above from now on.
pub fn start(level: Level) {
    let builder = tracing_subscriber::fmt().log_internal_errors(false).with_max_level(level);
    builder.with_writer(io::stderr).event_format(Plain).init();
}

/// A bar that counts `total` of `unit`.
pub fn progress_bar(title: &str, total: usize, unit: &str) -> ProgressBar {
    let bar = bar(&format!("{{pos}}/{{len}} {unit}")).with_message(title.to_owned());
    bar.set_length(total as u64);
    bar.tick();
    bar
}

/// A bar that counts the bytes of a file, of which `done` are there already.
pub fn download_bar(file: &str, done: u64, total: u64) -> ProgressBar {
    let bar = bar("{bytes}/{total_bytes}, {bytes_per_sec}").with_message(file.to_owned()).with_position(done);
    bar.set_length(total);
    bar.reset_eta();
    bar
}

/// A bar is drawn only on a terminal, never under `-q`, and is erased when dropped.
fn bar(figures: &str) -> ProgressBar {
    if !tracing::enabled!(Level::INFO) {
        return ProgressBar::hidden();
    }
    let template = format!("{{msg}} [{{wide_bar}}] {figures}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// One line a message, with no time or module.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event,
    ) -> fmt::Result {
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
