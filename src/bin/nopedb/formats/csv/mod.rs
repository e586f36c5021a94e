//! CSV and TSV as spreadsheets save them and as feeds publish them.

mod head;
mod header;
mod options;
mod records;

use anyhow::{Context, Result, bail, ensure};

use self::head::Head;
use self::header::Header;
pub use self::options::CsvOptions;
use self::records::{Record, Records};
use super::{Fields, Sink, Spelled, position_of};
use crate::input::Input;
use crate::output::{excerpt, listed, say};
use crate::quantity::counted;

const TOTALS_LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// Which columns to store, and what a row must look like.
struct Columns {
    header: Header,
    names: Vec<String>,
    key: usize,
    value: Option<usize>,
    /// Whether a row that starts with `#` is as likely to be a comment as data.
    may_have_comments: bool,
    raw: bool,
    hex: bool,
}

pub fn read(input: Input, options: &CsvOptions, usual: u8, fields: &Fields, hex: bool, sink: &mut Sink) -> Result<()> {
    let (text, input) = input.peek(Head::BYTES)?;
    ensure!(
        input.raw || !text.iter().take(2).any(|&byte| byte == 0),
        "line 1: the text has NUL bytes; if it is UTF-16 with no byte-order mark, give --encoding utf-16le or utf-16be"
    );
    let comment = match input.comment.as_deref().map(str::as_bytes) {
        None => None,
        Some(&[mark]) => Some(mark),
        Some(_) => bail!("a table's --comment must be one ASCII character"),
    };
    let head = Head::new(&text, comment);
    let header = options.find_header(&head, usual, fields, input.raw)?;
    let (header_line, dialect) = (header.row.line, header.dialect);
    let names = column_names(&header.row, options.no_header);
    let (key, value) = choose_columns(&names, fields).with_context(|| format!("line {header_line}"))?;
    let has_comments_above = (1..header_line).any(|line| head.is_comment(line));
    let may_have_comments = !input.raw && dialect.comment.is_none() && (names.len() == 1 || has_comments_above);
    let columns = Columns { header, names, key, value, may_have_comments, raw: input.raw, hex };

    let mut records = Records::new(input.reader, dialect);
    let mut record = Record::default();
    let first_data_line = header_line + u64::from(!options.no_header);
    let (mut rows_above, mut totals_line) = (0, None);
    while records.read(&mut record)? {
        if record.line < first_data_line {
            rows_above += u64::from(record.line < header_line && record.width() > 0);
            continue;
        }
        if columns.store(&record, sink).with_context(|| format!("line {}", record.line))? {
            totals_line = is_totals(&record).then_some(record.line);
        }
    }

    if rows_above > 0 {
        say(format_args!("note: skipped {} above line {header_line}", counted(rows_above, "row")));
    }
    if dialect.comment != comment {
        let comments = counted(records.comments, "line");
        say(format_args!("note: the header on line {header_line} is behind '#', so {comments} counted as comments"));
    }
    columns.mention_defaults(fields, sink);
    if let Some(line) = totals_line {
        say(format_args!("note: the last row, on line {line}, looks like totals, and is stored like any other"));
    }
    Ok(())
}

fn is_totals(record: &Record) -> bool {
    let label = record.field(0).trim_ascii();
    TOTALS_LABELS.iter().any(|totals| label.eq_ignore_ascii_case(totals.as_bytes()))
}

fn column_names(first_row: &Record, numbered: bool) -> Vec<String> {
    if numbered {
        return (1..=first_row.len()).map(|number| number.to_string()).collect();
    }
    first_row.fields().take(first_row.width()).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
}

fn choose_columns(names: &[String], fields: &Fields) -> Result<(usize, Option<usize>)> {
    let position = |name: &str| position_of(name, names.iter().map(String::as_str));
    let column = |given: &Option<String>, usual: &str| {
        let Some(name) = given else { return position(usual) };
        position(name)?.with_context(|| format!("no column \"{name}\"; the columns are {}", listed(names))).map(Some)
    };
    let (key, value) = (column(&fields.key, "key")?, column(&fields.value, "value")?);
    let first_other_than = |taken| (0..names.len()).find(|&index| Some(index) != taken);
    let key = key.or_else(|| first_other_than(value)).unwrap_or(0);
    Ok(match (&fields.key, &fields.value) {
        (_, Some(_)) => (key, value),
        (Some(_), None) => (key, value.filter(|&value| value != key)),
        (None, None) => (key, value.filter(|&value| value != key).or_else(|| first_other_than(Some(key)))),
    })
}

impl Columns {
    fn name(&self, column: usize) -> String {
        excerpt(self.names[column].trim().as_bytes())
    }

    /// Says which columns were chosen without being asked for.
    fn mention_defaults(&self, fields: &Fields, sink: &Sink) {
        let keys = self.name(self.key);
        if sink.is_filter() {
            if fields.key.is_none() {
                say(format_args!("note: keys are column {keys}; --key chooses another"));
            }
        } else if fields.key.is_none() || (fields.value.is_none() && self.names.len() > 1) {
            let values = self.value.map_or("empty".into(), |column| format!("column {}", self.name(column)));
            say(format_args!("note: keys are column {keys} and values are {values}; --key and --value choose others"));
        }
    }

    /// Returns whether there was anything in the row to store.
    fn store(&self, record: &Record, sink: &mut Sink) -> Result<bool> {
        record.check_quotes()?;
        if record.width() == 0 {
            return Ok(false);
        }
        // A field too few or too many shifts the others, so no column of such a row can be trusted.
        let fits = self.header.fits(record, self.names.len());
        if record.field(0).starts_with(b"#") && (self.may_have_comments || !fits) {
            let start = excerpt(record.field(0));
            bail!("{start} looks like a comment; give --comment '#' to skip such lines, or --raw if they are rows");
        }
        if !fits {
            let (found, columns) = (counted(record.len() as u64, "field"), counted(self.names.len() as u64, "column"));
            let (delimiter, row) = (self.header.dialect.delimiter, listed(record.fields()));
            bail!("the row has {found}, but the table has {columns} separated by {delimiter}: {row}");
        }
        let key = self.field(record, self.key)?;
        ensure!(self.raw || !key.text.is_empty(), "the key in column {} is empty", self.name(self.key));
        let value = self.value.map_or(Ok(Spelled::EMPTY), |column| self.field(record, column))?;
        sink.note_padding(key);
        sink.put(key, value, None)?;
        Ok(true)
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
