//! Finding a table's delimiter and header in the start of its file.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::records::{Dialect, Record, Records};
use crate::formats::same_name;

/// How many rows are searched for the header.
const ROWS: usize = 100;

pub struct Header {
    pub dialect: Dialect,
    pub line: u64,
    /// The names, with their padding.
    pub names: Vec<String>,
    /// The number of columns up to the last that has a name.
    pub width: usize,
    /// How many rows that are not blank stand above.
    pub rows_above: usize,
    /// How many of the sampled rows, from this one on, have as many fields as this one.
    rows_alike: usize,
    /// Whether the first row is full, and the rows from it to this one are adjacent and of one width.
    continues_a_table: bool,
    /// Whether the next row fills a column, other than the first, that has no name here.
    pub has_gaps: bool,
}

/// The first rows that are not blank, as one dialect reads them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Record>,
}

impl Sample {
    fn new(head: &[u8], dialect: Dialect) -> Result<Self> {
        let mut records = Records::new(head, dialect);
        let mut rows = Vec::new();
        let mut record = Record::default();
        while rows.len() < ROWS && records.read(&mut record)? {
            if record.width() > 0 && !(record.line == 1 && declared_delimiter(head).is_some()) {
                rows.push(std::mem::take(&mut record));
            }
        }
        Ok(Self { dialect, rows })
    }

    fn header_at(&self, index: usize) -> Header {
        let row = &self.rows[index];
        let is_filled = |row: &Record, column| column < row.len() && !row.field(column).trim_ascii().is_empty();
        let fills_a_gap =
            |next: &Record| (1..row.len()).any(|column| is_filled(next, column) && !is_filled(row, column));
        let is_aligned = |pair: &[Record]| pair[0].line + 1 == pair[1].line && pair[0].width() == row.width();
        Header {
            dialect: self.dialect,
            line: row.line,
            names: row.fields().map(|name| String::from_utf8_lossy(name).into_owned()).collect(),
            width: row.width(),
            rows_above: index,
            rows_alike: self.rows[index..].iter().filter(|other| other.len() == row.len()).count(),
            continues_a_table: index > 0
                && row.width() > 1
                && (1..row.width()).all(|column| is_filled(&self.rows[0], column))
                && self.rows[..=index].windows(2).all(is_aligned),
            has_gaps: self.rows.get(index + 1).is_some_and(fills_a_gap),
        }
    }

    fn headers(&self) -> impl Iterator<Item = Header> {
        (0..self.rows.len()).map(|index| self.header_at(index))
    }
}

impl Header {
    fn has(&self, wanted: &str) -> bool {
        self.names.iter().any(|name| same_name(name, wanted))
    }

    /// A title or a comment fills one cell, or splits by accident; the rows below a header are shaped like it.
    fn heads_several_columns(&self) -> bool {
        let filled = self.names.iter().filter(|name| !name.trim().is_empty()).count();
        let corner_is_blank = self.names.len() == 2 && self.width == 2;
        (filled > 1 || corner_is_blank) && !self.names[0].starts_with("# ") && self.rows_alike >= self.rows_above
    }

    /// The header of a table that has none, whose first row this is.
    pub fn numbered(self) -> Self {
        let width = self.names.len();
        Self { names: (1..=width).map(|number| number.to_string()).collect(), width, ..self }
    }

    /// Whether it is written as `a, b, c`.
    pub fn is_spaced(&self) -> bool {
        let follows_space = |name: &String| name.strip_prefix(' ').is_some_and(|name| name == name.trim());
        self.width > 1 && self.names[0] == self.names[0].trim() && self.names[1..self.width].iter().all(follows_space)
    }
}

/// The delimiter named by Excel's `sep=;` line.
pub fn declared_delimiter(head: &[u8]) -> Option<u8> {
    match head.strip_prefix(b"sep=")? {
        [delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    }
}

/// The first row that has all the `wanted` names, or else the first that looks like a header.
///
/// `dialects` are the candidates, the likeliest first. Without `titles`, only the first row is considered.
pub fn find(head: &[u8], dialects: &[Dialect], wanted: &[&str], titles: bool) -> Result<Option<Header>> {
    let samples = dialects.iter().map(|&dialect| Sample::new(head, dialect)).collect::<Result<Vec<_>>>()?;
    let first_of_each = |is_header: &dyn Fn(&Header) -> bool| -> Vec<Header> {
        let considered = if titles { ROWS } else { 1 };
        samples.iter().filter_map(|sample| sample.headers().take(considered).find(is_header)).collect()
    };
    let is_named = |header: &Header| match wanted {
        [] => false,
        // One name may well turn up as data, and must not turn that row into the header.
        [name] => header.has(name) && !header.continues_a_table,
        names => names.iter().all(|name| header.has(name)),
    };
    // A title may be the key column's own name, so a wider row with the names goes first.
    for named in [first_of_each(&|header| is_named(header) && header.width > 1), first_of_each(&is_named)] {
        if let Some(header) = named.into_iter().min_by_key(|header| (header.line, Reverse(header.names.len()))) {
            return Ok(Some(header));
        }
    }
    let mut shaped = first_of_each(&Header::heads_several_columns);
    let fit = |header: &Header| Reverse((header.rows_alike, header.dialect.delimiter == b'\t', header.width));
    shaped.sort_by_key(fit);
    if let [a, b, ..] = &shaped[..]
        && fit(a) == fit(b)
    {
        let (a, b) = (char::from(a.dialect.delimiter), char::from(b.dialect.delimiter));
        bail!("both {a:?} and {b:?} could separate the columns; choose one with --delimiter");
    }
    Ok(shaped.into_iter().next().or_else(|| samples[0].headers().next()))
}
