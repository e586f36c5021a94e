//! The `nopedb` command, built on the library's public API alone.
//!
//! `commands` reads through `input` and `formats`, opens through `database` and prints through `output`.

mod commands;
mod compaction;
mod database;
mod formats;
mod hex;
mod input;
mod long_keys;
mod output;
mod quantity;
mod selection;
mod stdio;
mod vacancy;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Cli, Outcome};
use crate::output::{Output, ReaderGone, say};

fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(command) => command.run(),
        Err(mistake) if mistake.use_stderr() => {
            say(mistake.to_string().trim_end());
            return ExitCode::from(2);
        }
        // clap keeps its styles for a terminal, but would not report a failed write.
        Err(help) if io::stdout().is_terminal() => help.exit(),
        Err(help) => Output::report(help).map(|()| Outcome::Done),
    };
    match outcome {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::NotFound | Outcome::Damaged) => ExitCode::from(1),
        Err(error) if error.is::<ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("nopedb: {error:#}"));
            ExitCode::from(2)
        }
    }
}
