//! Finding a table's header and delimiter, by the rules in the manual.

use std::cmp::Reverse;

use anyhow::{Result, anyhow, bail, ensure};

use super::head::Head;
use super::records::{Delimiter, Dialect, Record};
use crate::formats::same_name;
use crate::output::listed;
use crate::quantity::counted;

const DATA_CURE: &str = "if it is data, give --no-header to number the columns from 1";
const HEADER_CURE: &str = "if it is the header, give --header";

/// The row that names the columns, or the first row of a table that has no names.
pub struct Header {
    pub dialect: Dialect,
    pub row: Record,
    /// The rows below, as far as they were sampled.
    pub below: Vec<Record>,
}

impl Header {
    pub fn new(dialect: Dialect, row: Record) -> Self {
        Self { dialect, row, below: Vec::new() }
    }

    fn has_one_column(&self) -> bool {
        self.row.len() == 1
    }

    /// Whether `row` has a field for each of the `columns` and nothing beyond. Trailing delimiters do not count.
    pub fn fits(&self, row: &Record, columns: usize) -> bool {
        row.len() >= columns && (row.len() <= self.row.len() || row.width() <= columns)
    }
}

fn holds(row: &Record, name: &str) -> bool {
    row.fields().any(|field| same_name(&String::from_utf8_lossy(field), name))
}

/// The first row that holds all the `names`, as split by the delimiter that makes them appear.
pub fn named(head: &Head, dialects: &[Dialect], names: &[&str]) -> Result<Header> {
    let mut readings = Vec::new();
    for &dialect in dialects {
        readings.extend(head.readings(dialect)?);
    }
    head.require_a_row(!readings.is_empty())?;
    // Of a line's readings, the one with the most columns comes first.
    readings.sort_by_key(|reading| (reading.row.line, Reverse(reading.row.len())));
    let first_line =
        readings.iter().find(|reading| !head.is_comment(reading.row.line)).unwrap_or(&readings[0]).row.line;
    ensure!(
        !names.iter().all(|name| is_number(name.as_bytes())),
        "line {first_line}: a number may be a column's place, or its name in {}; {DATA_CURE}; {HEADER_CURE}",
        head.excerpt(first_line)
    );

    let holds_all = |reading: &Header| names.iter().all(|name| holds(&reading.row, name));
    let is_wide = |reading: &Header| !reading.has_one_column();
    // A comment or a title may mention a column, so they yield to a row of the table that names it too.
    let candidates = readings.iter().enumerate().filter(|(_, reading)| holds_all(reading));
    let found = candidates.min_by_key(|(_, one)| (!is_wide(one), is_wide(one) && one.row.line != first_line));
    let Some((index, _)) = found else {
        let holds_any = |reading: &&Header| names.iter().any(|name| holds(&reading.row, name));
        let likeliest = readings.iter().find(holds_any).or_else(|| readings.iter().find(|one| is_wide(one)));
        return Err(no_such_column(head, &likeliest.unwrap_or(&readings[0]).row, names, DATA_CURE));
    };

    let Header { mut dialect, row, .. } = readings.swap_remove(index);
    if names.len() == 1 && row.len() > 1 {
        refuse_name_in_data(head, dialects, &row, names)?;
    }
    if row.len() == 1 && dialects.len() > 1 {
        dialect.delimiter = Delimiter::None;
    }
    let mut below = head.rows(dialect)?;
    below.retain(|other| other.line > row.line);
    Ok(Header { dialect, row, below })
}

/// A mistyped name may turn up as data under the real header, and must not cost the rows above it.
fn refuse_name_in_data(head: &Head, dialects: &[Dialect], found: &Record, names: &[&str]) -> Result<()> {
    let Ok(first) = plain(head, dialects) else { return Ok(()) };
    let mut adjacent_rows = (first.row.line + 1..).zip(&first.below).take_while(|(line, row)| row.line == *line);
    if first.row.width() > 1 && adjacent_rows.any(|(line, _)| line == found.line) {
        let cure = format!("if line {} is the header, name its columns with both --key and --value", found.line);
        return Err(no_such_column(head, &first.row, names, &cure));
    }
    Ok(())
}

fn no_such_column(head: &Head, row: &Record, names: &[&str], cure: &str) -> anyhow::Error {
    let missing = listed(names.iter().filter(|name| !holds(row, name)));
    let columns = listed(row.fields().take(row.width()).map(<[u8]>::trim_ascii));
    let is_text = row.fields().all(|field| str::from_utf8(field).is_ok());
    let cure = if is_text { cure } else { "it is not UTF-8, so name the file's --encoding" };
    anyhow!("line {}: no column {missing}; the columns are {columns} in {}; {cure}", row.line, head.excerpt(row.line))
}

/// Row one, if it plainly is a header.
pub fn plain(head: &Head, dialects: &[Dialect]) -> Result<Header> {
    let header = first_row(head, dialects)?;
    let row = &header.row;
    let is_unnamed = |column: usize| column >= row.len() || row.field(column).trim_ascii().is_empty();
    let fills_unnamed_column = |below: &Record| {
        (1..below.len()).any(|column| is_unnamed(column) && !below.field(column).trim_ascii().is_empty())
    };
    // A lone `#` is a common name for a column of row numbers.
    let is_comment = row.field(0).starts_with(b"#") && (header.has_one_column() || row.field(0) != b"#");
    let is_set_apart = matches!(&header.below[..], [a, b, ..] if a.line > row.line + 1 && b.line == a.line + 1);
    let has_dot = |row: &Record| row.field(0).contains(&b'.');
    let is_domain_list = header.has_one_column() && has_dot(row) && header.below.iter().all(has_dot);

    let (doubt, cure) = if is_comment {
        ("it may be a comment", "name a column with --key, or give --comment '#'")
    } else if row.fields().any(is_number) {
        ("it holds a number", DATA_CURE)
    } else if row.fields().any(is_address) || is_domain_list {
        ("it holds an address", DATA_CURE)
    } else if header.below.first().is_some_and(fills_unnamed_column) {
        ("some columns have no name, so it may be a title", "name a column with --key")
    } else if header.has_one_column() && is_set_apart {
        ("a blank line follows, so it may be a title", "name the column with --key")
    } else {
        return Ok(header);
    };
    let line = row.line;
    bail!("line {line}: {} is not plainly a header: {doubt}; {cure}; {HEADER_CURE}", head.excerpt(line))
}

/// Row one, as split by the only delimiter that the rows below it fit.
pub fn first_row(head: &Head, dialects: &[Dialect]) -> Result<Header> {
    let mut readings = Vec::new();
    for &dialect in dialects {
        let mut rows = head.rows(dialect)?.into_iter();
        readings.extend(rows.next().map(|row| Header { dialect, row, below: rows.collect() }));
    }
    head.require_a_row(!readings.is_empty())?;
    if dialects.len() == 1 {
        return Ok(readings.swap_remove(0));
    }
    if readings.iter().all(Header::has_one_column) {
        readings.iter().try_for_each(|reading| check_fit(head, reading))?;
        let mut header = readings.swap_remove(0);
        header.dialect.delimiter = Delimiter::None;
        return Ok(header);
    }

    readings.retain(|reading| !reading.has_one_column());
    if readings.iter().all(|reading| check_fit(head, reading).is_err()) {
        check_fit(head, &readings[0])?;
    }
    readings.retain(|reading| check_fit(head, reading).is_ok());
    // A tab is first only in a file that is said to be TSV, which settles it.
    if let [first, second, ..] = &readings[..]
        && first.dialect.delimiter != Delimiter::Byte(b'\t')
    {
        let (line, a, b) = (first.row.line, first.dialect.delimiter, second.dialect.delimiter);
        bail!("line {line}: both {a} and {b} could separate {}; choose one with --delimiter", head.excerpt(line));
    }
    Ok(readings.swap_remove(0))
}

fn check_fit(head: &Head, header: &Header) -> Result<()> {
    let fits =
        |row: &Record| if header.has_one_column() { row.len() == 1 } else { header.fits(row, header.row.width()) };
    let Some(misfit) = header.below.iter().find(|row| !fits(row)) else { return Ok(()) };
    let involves_comment = head.is_comment(header.row.line) || head.is_comment(misfit.line);
    let comment_cure = if involves_comment { "--comment '#' skips comments, " } else { "" };
    bail!(
        "line {}: the row has {} separated by {}, but line {} has {}: {} against {}; \
         {comment_cure}--key finds the header by a column's name, and --delimiter names the separator or \"none\"",
        misfit.line,
        counted(misfit.len() as u64, "field"),
        header.dialect.delimiter,
        header.row.line,
        header.row.len(),
        head.excerpt(misfit.line),
        head.excerpt(header.row.line),
    )
}

/// Whether the cell has digits and no letter, as numbers, dates and IPv4 addresses do, or is a hash in hexadecimal.
fn is_number(cell: &[u8]) -> bool {
    const SHORTEST_HASH: usize = 32;
    let is_hash = cell.len() >= SHORTEST_HASH && cell.iter().all(u8::is_ascii_hexdigit);
    let has_letter = String::from_utf8_lossy(cell).chars().any(char::is_alphabetic);
    is_hash || (cell.iter().any(u8::is_ascii_digit) && !has_letter)
}

fn is_address(cell: &[u8]) -> bool {
    let cell = String::from_utf8_lossy(cell);
    let is_email = cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    is_email || cell.contains("://")
}
