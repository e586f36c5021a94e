//! Standard error: messages, and progress bars when it is a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use super::escape;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a message above any bar.
pub fn say(message: impl Display) {
    let line = escape::text(format!("{message}\n").as_bytes());
    // There is nowhere to report a closed standard error.
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// A bar that lasts until it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub fn bytes(action: &'static str, total: Option<u64>) -> Self {
        let template = match total {
            Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
            None => "{msg} {spinner} {bytes}, {bytes_per_sec}, {elapsed}",
        };
        Self::show(action, total, template)
    }

    pub fn rows(action: &'static str, about: u64) -> Self {
        Self::show(action, Some(about), "{msg} {wide_bar} {human_pos} rows, {rows_per_sec}/s, {eta} left")
    }

    /// For work that does not tell how far it is.
    pub fn spinner(action: &'static str) -> Self {
        Self::show(action, None, "{msg} {spinner} {elapsed}")
    }

    fn show(action: &'static str, total: Option<u64>, template: &str) -> Self {
        if !io::stderr().is_terminal() {
            return Self::hidden();
        }
        let style = ProgressStyle::with_template(template).expect("the templates are constants");
        let style = style.with_key("rows_per_sec", |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
        });
        let bar = BARS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new));
        let bar = bar.with_style(style).with_message(action);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    pub fn is_hidden(&self) -> bool {
        self.0.is_hidden()
    }

    pub fn set_total(&self, total: u64) {
        self.0.set_length(total);
    }

    pub fn set(&self, done: u64) {
        self.0.set_position(done);
    }

    /// Advances the bar by what is read from `reader`.
    pub fn follow<R: Read>(&self, reader: R) -> impl Read + use<R> {
        self.0.wrap_read(reader)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
