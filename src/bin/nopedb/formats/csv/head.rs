//! The start of a table's file, in which its header is looked for.

use std::mem;

use anyhow::{Result, ensure};

use super::header::Header;
use super::records::{Dialect, Record, Records};
use crate::output::excerpt;

const MOST_ROWS: usize = 100;
/// The banner of a feed may be far longer than the titles of a sheet.
const MOST_COMMENT_LINES: usize = 1000;

pub struct Head<'a> {
    text: &'a [u8],
    lines: Vec<&'a [u8]>,
    /// Whether the file goes on after `text`.
    is_cut: bool,
    /// The mark that `--comment` names.
    pub comment: Option<u8>,
}

impl<'a> Head<'a> {
    pub const BYTES: usize = 1 << 20;

    pub fn new(text: &'a [u8], comment: Option<u8>) -> Self {
        let is_cut = text.len() == Self::BYTES;
        let whole_lines = memchr::memrchr2(b'\r', b'\n', text).map_or(0, |at| at + 1);
        let text = if is_cut { &text[..whole_lines] } else { text };
        let split_at_cr = |line: &'a [u8]| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r');
        let lines = text.split(|&byte| byte == b'\n').flat_map(split_at_cr).collect();
        Self { text, lines, is_cut, comment }
    }

    /// The mark that a header may be behind.
    fn comment_mark(&self) -> u8 {
        self.comment.unwrap_or(b'#')
    }

    /// The delimiter named by Excel's `sep=;` line.
    pub fn declared_delimiter(&self) -> Option<u8> {
        match self.text.strip_prefix(b"sep=")? {
            [delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        }
    }

    fn line(&self, number: u64) -> &[u8] {
        self.lines.get(number as usize - 1).copied().unwrap_or_default()
    }

    pub fn excerpt(&self, line: u64) -> String {
        excerpt(self.line(line))
    }

    pub fn is_comment(&self, line: u64) -> bool {
        self.line(line).starts_with(&[self.comment_mark()])
    }

    pub fn require_a_row(&self, has_row: bool) -> Result<()> {
        ensure!(has_row || !self.is_cut, "line 1: the first row is longer than the limit of 1 MiB");
        ensure!(has_row, "the input has no rows at all");
        Ok(())
    }

    /// The first rows that are not blank.
    pub fn rows(&self, dialect: Dialect) -> Result<Vec<Record>> {
        let mut records = Records::new(self.text, dialect);
        let (mut rows, mut record) = (Vec::new(), Record::default());
        while rows.len() < MOST_ROWS && records.read(&mut record)? {
            let is_declaration = record.line == 1 && self.declared_delimiter().is_some();
            if record.width() > 0 && !is_declaration {
                rows.push(mem::take(&mut record));
            }
        }
        // A quote that is still open may be closed beyond the cut.
        rows.pop_if(|last| self.is_cut && last.check_quotes().is_err());
        Ok(rows)
    }

    /// Every way to read the first rows and comments as a header.
    pub fn readings(&self, dialect: Dialect) -> Result<Vec<Header>> {
        let with_comments = Dialect { comment: Some(self.comment_mark()), ..dialect };
        let mut readings: Vec<_> = self.rows(with_comments)?.into_iter().map(|row| Header::new(dialect, row)).collect();
        for (number, &line) in (1..).zip(&self.lines).take(MOST_COMMENT_LINES) {
            let Some(behind_mark) = line.strip_prefix(&[self.comment_mark()]) else { continue };
            // The mark may also be part of the first name, and then the table has no comments.
            for (dialect, text) in [(with_comments, behind_mark.trim_ascii_start()), (dialect, line)] {
                let mut row = Record::default();
                Records::new(text, Dialect { comment: None, ..dialect }).read(&mut row)?;
                if row.width() > 0 && !row.field(0).is_empty() {
                    row.line = number;
                    readings.push(Header::new(dialect, row));
                }
            }
        }
        Ok(readings)
    }
}
