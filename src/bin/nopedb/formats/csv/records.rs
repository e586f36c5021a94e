//! Strict CSV records with line numbers.
//!
//! `csv_core` finds a reading for any bytes, so one stray quote would swallow rows in silence. Each quoted field is
//! therefore checked against the bytes it came from.

use std::fmt;
use std::io::BufRead;
use std::mem::take;

use anyhow::{Context, Result, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::database::{LONGEST_KEY, LONGEST_VALUE};
use crate::formats::MOST_FIELDS;
use crate::output::excerpt;

const LONGEST_RECORD: usize = LONGEST_VALUE + 16 * LONGEST_KEY;
const TOO_LONG: &str = "the row is longer than the limit of 256 MiB";

#[derive(Clone, Copy, PartialEq)]
pub enum Delimiter {
    Byte(u8),
    /// Any run of spaces and tabs. Such a table has no quoting.
    Blanks,
    /// A row is one field.
    None,
}

impl fmt::Display for Delimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Byte(byte) => write!(f, "{:?}", char::from(byte)),
            Self::Blanks => f.write_str("spaces"),
            Self::None => f.write_str("NUL"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: Delimiter,
    pub quoting: bool,
    /// Whether a space after a delimiter belongs to the delimiter.
    pub spaced: bool,
    /// Lines that start with this are skipped.
    pub comment: Option<u8>,
}

#[derive(Default)]
pub struct Record {
    /// The line on which the record starts.
    pub line: u64,
    /// The first field whose quotes are wrong.
    misquoted: Option<usize>,
    /// How many delimiters took a space with them.
    spaced_delimiters: usize,
    /// Whether the row has a field like the second of `a, "b"`.
    pub has_spaced_quote: bool,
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

    fn end_field(&mut self, end: usize) -> Result<()> {
        ensure!(self.len() < MOST_FIELDS, "the row has more than {MOST_FIELDS} fields");
        self.ends.push(end);
        Ok(())
    }

    /// Whether the row is written as `a, b, c`.
    pub fn is_spaced(&self) -> bool {
        self.width() > 1 && self.spaced_delimiters + 1 >= self.width()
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
    /// How many comment lines were skipped.
    pub comments: u64,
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

/// What is needed of a quoted field's bytes in the file to check its quotes.
#[derive(Default)]
struct QuotedSource {
    length: usize,
    /// The last byte that is not a space, and the number of spaces after it.
    last_byte: Option<u8>,
    padding: usize,
}

impl QuotedSource {
    fn pass(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        match bytes.iter().rposition(|&byte| byte != b' ') {
            Some(at) => (self.last_byte, self.padding) = (Some(bytes[at]), bytes.len() - at - 1),
            None => self.padding += bytes.len(),
        }
    }

    /// Whether these bytes are `field` between two quotes, with its own quotes doubled.
    fn spells(&self, field: &[u8]) -> bool {
        let doubled = field.iter().filter(|&&byte| byte == b'"').count();
        self.last_byte == Some(b'"') && self.length == field.len() + doubled + 2
    }
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        // The parser needs some delimiter, and text has no NUL.
        let delimiter = if let Delimiter::Byte(byte) = dialect.delimiter { byte } else { 0 };
        let parser = ReaderBuilder::new().delimiter(delimiter).quoting(dialect.quoting).build();
        Self { input, parser, dialect, lines: LineCounter { number: 1, after_cr: false }, comments: 0 }
    }

    /// Reads the next record, or returns false at the end.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        record.ends.clear();
        // Only the buffers are kept.
        *record = Record { bytes: take(&mut record.bytes), ends: take(&mut record.ends), ..Record::default() };
        self.read_next(record).with_context(|| format!("line {}", record.line))
    }

    fn read_next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            record.line = self.lines.number;
            match self.peek()? {
                None => return Ok(false),
                Some(end @ (b'\r' | b'\n')) => {
                    self.lines.pass(&[end]);
                    self.input.consume(1);
                }
                first if first == self.dialect.comment => {
                    self.read_line()?;
                    self.comments += 1;
                }
                Some(_) => break,
            }
        }
        if self.dialect.delimiter == Delimiter::Blanks {
            self.read_words(record)?;
            return Ok(true);
        }
        while !self.read_field(record)? {
            if self.dialect.spaced && self.peek()? == Some(b' ') {
                self.input.consume(1);
                record.spaced_delimiters += 1;
                record.has_spaced_quote |= self.dialect.quoting && self.peek()? == Some(b'"');
            }
        }
        Ok(true)
    }

    /// Reads up to the line end.
    fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        loop {
            let input = self.input.fill_buf().context("cannot read")?;
            let length = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
            if length == 0 {
                return Ok(line);
            }
            ensure!(line.len() + length <= LONGEST_RECORD, TOO_LONG);
            line.extend_from_slice(&input[..length]);
            self.lines.after_cr = false;
            self.input.consume(length);
        }
    }

    /// Reads a line's words, up to one that starts a comment.
    fn read_words(&mut self, record: &mut Record) -> Result<()> {
        let line = self.read_line()?;
        let words = line.split(|byte| matches!(byte, b' ' | b'\t')).filter(|word| !word.is_empty());
        record.bytes.clear();
        for word in words.take_while(|word| Some(word[0]) != self.dialect.comment) {
            record.bytes.extend_from_slice(word);
            record.end_field(record.bytes.len())?;
        }
        Ok(())
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf().context("cannot read")?.first().copied())
    }

    /// Returns whether the field is the record's last.
    fn read_field(&mut self, record: &mut Record) -> Result<bool> {
        let quoted = self.dialect.quoting && self.peek()? == Some(b'"');
        let start = record.ends.last().copied().unwrap_or(0);
        let mut end = start;
        let mut source = QuotedSource::default();
        let is_last = loop {
            let input = self.input.fill_buf().context("cannot read")?;
            let (result, read, written) = self.parser.read_field(input, &mut record.bytes[end..]);
            end += written;
            if quoted {
                let terminator = usize::from(matches!(result, ReadFieldResult::Field { .. }));
                source.pass(&input[..read.saturating_sub(terminator)]);
                self.lines.pass(&input[..read]);
            } else {
                // Without quotes only the last byte can end a line, and the one before it shows that no CR came first.
                self.lines.pass(&input[read.saturating_sub(2)..read]);
            }
            self.input.consume(read);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => {
                    ensure!(end < LONGEST_RECORD, "{TOO_LONG}; is a closing quote missing?");
                    record.bytes.resize((2 * end).clamp(256, LONGEST_RECORD), 0);
                }
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => break true,
            }
        };
        if quoted {
            if !source.spells(&record.bytes[start..end]) {
                record.misquoted.get_or_insert(record.len());
            } else {
                // The parser has added the spaces after the closing quote to the field.
                end -= source.padding;
            }
        }
        record.end_field(end)?;
        Ok(is_last)
    }
}
