//! Strict CSV records with line numbers.
//!
//! `csv_core` finds a reading for any bytes, so one stray quote would swallow rows in silence. Each quoted field is
//! therefore checked against the bytes it came from.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::database::{LONGEST_KEY, LONGEST_VALUE};
use crate::output::excerpt;

const LONGEST_RECORD: usize = LONGEST_VALUE + 16 * LONGEST_KEY;
const MOST_FIELDS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quoting: bool,
    /// Whether a space after a delimiter belongs to the delimiter.
    pub spaced: bool,
}

#[derive(Default)]
pub struct Record {
    /// The line on which the record starts.
    pub line: u64,
    /// The first field whose quotes are wrong.
    misquoted: Option<usize>,
    /// The fields, then room for more.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Record {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn field(&self, index: usize) -> &[u8] {
        &self.bytes[if index == 0 { 0 } else { self.ends[index - 1] }..self.ends[index]]
    }

    pub fn fields(&self) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..self.len()).map(|index| self.field(index))
    }

    /// The number of fields up to the last that is not blank.
    pub fn width(&self) -> usize {
        self.fields().rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn check_quotes(&self) -> Result<()> {
        let Some(index) = self.misquoted else { return Ok(()) };
        anyhow::bail!(
            "field {}, {}, opens with a quote but does not end with its closing quote; \
             if quotes are plain text in this file, give --no-quotes",
            index + 1,
            excerpt(self.field(index))
        )
    }
}

pub struct Records<R> {
    input: R,
    parser: Reader,
    dialect: Dialect,
    lines: LineCounter,
}

/// Counts LF, CRLF and CR alike.
struct LineCounter {
    number: u64,
    after_cr: bool,
}

impl LineCounter {
    fn pass(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.number += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
            self.after_cr = byte == b'\r';
        }
    }
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        let parser = ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.quoting).build();
        Self { input, parser, dialect, lines: LineCounter { number: 1, after_cr: false } }
    }

    /// Reads the next record, or returns false at the end.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.ends.clear();
        record.misquoted = None;
        loop {
            match self.peek()? {
                None => return Ok(false),
                Some(end @ (b'\r' | b'\n')) => self.lines.pass(&[end]),
                Some(_) => break,
            }
            self.input.consume(1);
        }
        record.line = self.lines.number;
        while !self.read_field(record).with_context(|| format!("line {}", record.line))? {
            if self.dialect.spaced && self.peek()? == Some(b' ') {
                self.input.consume(1);
            }
        }
        Ok(true)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf().context("cannot read")?.first().copied())
    }

    /// Returns whether the field is the record's last.
    fn read_field(&mut self, record: &mut Record) -> Result<bool> {
        let quoted = self.dialect.quoting && self.peek()? == Some(b'"');
        let start = record.ends.last().copied().unwrap_or(0);
        let (mut end, mut source_length, mut last_byte) = (start, 0, None);
        let is_last = loop {
            let input = self.input.fill_buf().context("cannot read")?;
            let (result, read, written) = self.parser.read_field(input, &mut record.bytes[end..]);
            let terminator = usize::from(matches!(result, ReadFieldResult::Field { .. }));
            let source = &input[..read.saturating_sub(terminator)];
            source_length += source.len();
            last_byte = source.last().copied().or(last_byte);
            end += written;
            self.lines.pass(&input[..read]);
            self.input.consume(read);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => {
                    ensure!(end < LONGEST_RECORD, "the row is longer than 256 MiB; is a closing quote missing?");
                    record.bytes.resize((2 * end).clamp(256, LONGEST_RECORD), 0);
                }
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => break true,
            }
        };
        if quoted {
            let doubled = record.bytes[start..end].iter().filter(|&&byte| byte == b'"').count();
            if last_byte != Some(b'"') || source_length != end - start + doubled + 2 {
                record.misquoted.get_or_insert(record.len());
            }
        }
        ensure!(record.len() < MOST_FIELDS, "the row has more than {MOST_FIELDS} fields");
        record.ends.push(end);
        Ok(is_last)
    }
}
