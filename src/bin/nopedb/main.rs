//! The `nopedb` command, built on the library's public API alone.
//!
//! `commands` reads through `input` and `formats`, opens through `database` and prints through `output`.

mod commands;
mod database;
mod formats;
mod hex;
mod input;
mod output;
mod quantity;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Cli, Outcome};
use crate::output::{ReaderGone, say};

fn main() -> ExitCode {
    match Cli::parse().run() {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::NotFound | Outcome::Damaged) => ExitCode::from(1),
        Err(error) if error.is::<ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("nopedb: {error:#}"));
            ExitCode::from(2)
        }
    }
}
