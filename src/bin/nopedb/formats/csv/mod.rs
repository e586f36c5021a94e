//! CSV and TSV as spreadsheets save them.

mod header;
mod records;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use self::header::Header;
use self::records::{Dialect, Record, Records};
use super::{Fields, Sink, Spelled, position_of};
use crate::input::Input;
use crate::output::{excerpt, listed, say};
use crate::quantity::counted;

/// How much of the file is searched for the header.
const HEAD_BYTES: usize = 1 << 20;
const TOTALS_LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];

#[derive(Args)]
#[command(next_help_heading = "CSV and TSV")]
pub struct CsvOptions {
    /// The character between fields, or "tab" [default: found from the header]
    #[arg(long, short, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The first row is data, and columns are named 1, 2, 3...
    #[arg(long)]
    no_header: bool,
    /// Quotes are plain text
    #[arg(long)]
    no_quotes: bool,
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("expected \"tab\", or one ASCII character that is not a quote or a line end"),
    }
}

impl CsvOptions {
    pub fn any_given(&self) -> bool {
        self.delimiter.is_some() || self.no_header || self.no_quotes
    }

    /// `usual` is the delimiter to assume when the header has one column and so shows none.
    fn find_header(&self, head: &[u8], usual: u8, fields: &Fields, raw: bool) -> Result<Option<Header>> {
        let mut delimiters = match self.delimiter.or_else(|| header::declared_delimiter(head)) {
            Some(delimiter) => vec![delimiter],
            None => b",;\t".to_vec(),
        };
        delimiters.sort_by_key(|&delimiter| delimiter != usual);
        let dialect = |delimiter| Dialect { delimiter, quoting: !self.no_quotes, spaced: false };
        let dialects: Vec<_> = delimiters.into_iter().map(dialect).collect();
        if self.no_header {
            let Some(first_row) = header::find(head, &dialects, &[], false)? else { return Ok(None) };
            return Ok(Some(first_row.numbered()));
        }
        let wanted: Vec<_> = [&fields.key, &fields.value].into_iter().flatten().map(String::as_str).collect();
        let found = header::find(head, &dialects, &wanted, true)?;
        // Read again if spaced, as a quote after the space was not seen as one.
        let spaced: Vec<_> = dialects.iter().map(|&dialect| Dialect { spaced: true, ..dialect }).collect();
        match found {
            Some(header) if header.is_spaced() && !raw => header::find(head, &spaced, &wanted, true),
            found => Ok(found),
        }
    }
}

/// Which columns to store, and what a row must look like.
struct Layout {
    header: Header,
    key: usize,
    value: Option<usize>,
    raw: bool,
    hex: bool,
}

pub fn read(input: Input, options: &CsvOptions, usual: u8, fields: &Fields, hex: bool, sink: &mut Sink) -> Result<()> {
    let (head, input) = input.peek(HEAD_BYTES)?;
    ensure!(
        input.raw || !head.iter().take(2).any(|&byte| byte == 0),
        "line 1: the text has NUL bytes; if it is UTF-16 with no byte-order mark, give --encoding utf-16le or utf-16be"
    );
    let header = options.find_header(&head, usual, fields, input.raw)?.context("the input has no rows at all")?;
    let (key, value) = choose_columns(&header, fields).with_context(|| format!("line {}", header.line))?;
    let layout = Layout { header, key, value, raw: input.raw, hex };
    layout.mention_choices(fields);

    let mut records = Records::new(input.reader, layout.header.dialect);
    let mut record = Record::default();
    let first_data_line = layout.header.line + u64::from(!options.no_header);
    let mut totals_line = None;
    while records.read(&mut record)? {
        if record.width() > 0 {
            let label = record.field(0).trim_ascii();
            let is_totals = TOTALS_LABELS.iter().any(|totals| label.eq_ignore_ascii_case(totals.as_bytes()));
            totals_line = (is_totals && record.line >= first_data_line).then_some(record.line);
        }
        let stored = match record.line {
            line if line >= first_data_line => layout.store(&record, sink),
            line if line == layout.header.line => record.check_quotes(),
            _ => Ok(()),
        };
        stored.with_context(|| format!("line {}", record.line))?;
    }
    if let Some(line) = totals_line {
        say(format_args!("note: the last row, on line {line}, looks like totals, and is stored like any other"));
    }
    Ok(())
}

fn choose_columns(header: &Header, fields: &Fields) -> Result<(usize, Option<usize>)> {
    let names = header.names[..header.width].iter().map(String::as_str);
    let column = |given: &Option<String>, usual: &str| {
        let Some(name) = given else { return position_of(usual, names.clone()) };
        let undecoded = names.clone().any(|name| name.contains(char::REPLACEMENT_CHARACTER));
        let hint = if undecoded { "; they are not UTF-8, so name the file's --encoding" } else { "" };
        let columns = listed(names.clone().map(str::trim));
        let index = position_of(name, names.clone())?;
        index.with_context(|| format!("no column \"{name}\"; the columns are {columns}{hint}")).map(Some)
    };
    let (key, value) = (column(&fields.key, "key")?, column(&fields.value, "value")?);
    ensure!(
        key.is_some() || !header.has_gaps,
        "some columns have no name, so this may be a title and not the header; name the columns with --key and --value"
    );
    let first_other_than = |taken| (0..header.width).find(|&index| Some(index) != taken);
    let key = key.or_else(|| first_other_than(value)).unwrap_or(0);
    Ok(match (&fields.key, &fields.value) {
        (_, Some(_)) => (key, value),
        (Some(_), None) => (key, value.filter(|&value| value != key)),
        (None, None) => (key, value.filter(|&value| value != key).or_else(|| first_other_than(Some(key)))),
    })
}

impl Layout {
    fn name(&self, column: usize) -> String {
        excerpt(self.header.names[column].trim().as_bytes())
    }

    /// Says what was decided without being asked for.
    fn mention_choices(&self, fields: &Fields) {
        let Header { line, rows_above, width, .. } = self.header;
        if rows_above > 0 {
            say(format_args!("note: skipped {} above the header on line {line}", counted(rows_above as u64, "row")));
        }
        if fields.key.is_none() || (fields.value.is_none() && width > 1) {
            let values = self.value.map_or("empty".into(), |column| format!("column {}", self.name(column)));
            let keys = self.name(self.key);
            say(format_args!("note: keys are column {keys} and values are {values}; --key and --value choose others"));
        }
    }

    fn store(&self, record: &Record, sink: &mut Sink) -> Result<()> {
        record.check_quotes()?;
        let width = record.width();
        if width == 0 {
            return Ok(());
        }
        // A field too few or too many shifts the others, so no column of such a row can be trusted.
        let columns = self.header.width;
        if record.len() < columns || (width > columns && record.len() > self.header.names.len()) {
            let delimiter = char::from(self.header.dialect.delimiter);
            let (found, columns) = (counted(record.len() as u64, "field"), counted(columns as u64, "column"));
            bail!("the row has {found}, but the table has {columns} separated by {delimiter:?}");
        }
        let key = self.field(record, self.key)?;
        ensure!(self.raw || !key.text.is_empty(), "the key in column {} is empty", self.name(self.key));
        let value = self.value.map_or(Ok(Spelled::new(b"", false)), |column| self.field(record, column))?;
        sink.put(key, value, None)
    }

    fn field<'a>(&self, record: &'a Record, column: usize) -> Result<Spelled<'a>> {
        let field = record.field(column);
        ensure!(
            self.raw || field.is_ascii() || str::from_utf8(field).is_ok(),
            "{} is not UTF-8; name the file's --encoding, such as windows-1252, or give --raw to store its bytes",
            excerpt(field)
        );
        Ok(Spelled::new(field, self.hex))
    }
}
