//! Progress bars, on standard error.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Draws no bar from now on.
pub fn hide() {
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

/// Takes any bar off the terminal while `write` runs.
pub fn make_room<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// A bar that counts `total` of `unit`.
pub fn counting(title: &str, total: usize, unit: &str) -> ProgressBar {
    let bar = bar(&format!("{{pos}}/{{len}} {unit}")).with_message(title.to_owned());
    bar.set_length(total as u64);
    bar.tick();
    bar
}

/// A bar that counts the bytes of a file, of which `done` are there already.
pub fn bytes(file: &str, done: u64, total: u64) -> ProgressBar {
    let bar = bar("{bytes}/{total_bytes}, {bytes_per_sec}").with_message(file.to_owned()).with_position(done);
    bar.set_length(total);
    bar.reset_eta();
    bar
}

/// A bar is drawn only on a terminal, and is erased when dropped.
fn bar(figures: &str) -> ProgressBar {
    let template = format!("{{msg}} [{{wide_bar}}] {figures}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is valid").progress_chars("=> ");
    BARS.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}
