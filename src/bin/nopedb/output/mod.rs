//! Everything the command prints: results on standard output, messages and progress on standard error.

mod delivery;
mod escape;
mod logger;
mod progress;

use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;

pub use self::escape::{excerpt, listed};
pub use self::logger::show_log_records;
pub use self::progress::{Progress, say};
use crate::{hex, stdio};

/// Whoever read standard output has closed it. That ends the command, quietly.
#[derive(Debug)]
pub struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for ReaderGone {}

/// Standard output. A pipe or file gets exact bytes; a terminal gets nothing that it would obey.
pub struct Output {
    writer: BufWriter<stdio::Stdout>,
    terminal: bool,
    digits: Vec<u8>,
}

impl Output {
    pub fn new() -> Result<Self> {
        let stdout = stdio::stdout().map_err(write_failed)?;
        let terminal = stdout.is_terminal();
        Ok(Self { writer: BufWriter::with_capacity(64 << 10, stdout), terminal, digits: Vec::new() })
    }

    /// Prints a whole report and a line end.
    pub fn report(report: impl Display) -> Result<()> {
        let mut output = Self::new()?;
        output.text(format!("{}\n", report.to_string().trim_end()).as_bytes())?;
        output.flush()
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// Writes bytes that the command itself chose.
    #[inline]
    pub fn trusted(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).map_err(write_failed)
    }

    /// Writes stored bytes that may span lines.
    pub fn text(&mut self, bytes: &[u8]) -> Result<()> {
        if self.terminal { self.trusted(escape::text(bytes).as_bytes()) } else { self.trusted(bytes) }
    }

    /// Writes stored bytes as one cell of a row.
    pub fn cell(&mut self, bytes: &[u8]) -> Result<()> {
        if self.terminal { self.trusted(escape::cell(bytes).as_bytes()) } else { self.trusted(bytes) }
    }

    pub fn hex(&mut self, bytes: &[u8]) -> Result<()> {
        self.digits.clear();
        hex::encode(bytes, &mut self.digits);
        self.writer.write_all(&self.digits).map_err(write_failed)
    }

    /// Writes one line of JSON, which means the same on a terminal as in a pipe.
    pub fn json(&mut self, value: &impl serde::Serialize) -> Result<()> {
        if self.terminal {
            self.trusted(escape::json(&serde_json::to_string(value)?).as_bytes())?;
        } else {
            serde_json::to_writer(&mut self.writer, value).map_err(|error| write_failed(error.into()))?;
        }
        self.trusted(b"\n")
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(write_failed)
    }

    /// Flushes, then waits until a pipe's reader has taken the bytes or, with `sync`, a file has them on the device.
    pub fn deliver(&mut self, sync: bool) -> Result<()> {
        self.flush()?;
        delivery::confirm(self.writer.get_ref(), sync).map_err(write_failed)
    }
}

#[cold]
fn write_failed(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderGone.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    }
}
