//! The library's log records, on standard error.

use std::time::SystemTime;

use log::{Level, Log, Metadata, Record};

use super::{escape, say};

const MOST_DETAILED: Level = Level::Info;

struct Logger;

/// Prints each record from now on, as one line.
pub fn show_log_records() {
    log::set_logger(&Logger).expect("the command sets no other logger");
    log::set_max_level(MOST_DETAILED.to_level_filter());
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= MOST_DETAILED
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            // A folder's name may hold a line end, which must not start what looks like another record.
            let message = escape::cell(record.args().to_string().as_bytes());
            say(format_args!("{time} {:<5} {message}", record.level()));
        }
    }

    fn flush(&self) {}
}
