//! The arguments that only tables have, and the header that they lead to.

use anyhow::{Context, Result, bail};
use clap::Args;

use super::head::Head;
use super::header::{self, Header};
use super::records::{Delimiter, Dialect};
use crate::formats::Fields;

#[derive(Args)]
#[command(next_help_heading = "CSV and TSV")]
pub struct CsvOptions {
    /// The character between fields, "tab", "space" for any run of blanks, or "none" [default: found from the header]
    #[arg(long, short, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<Delimiter>,
    /// The first row is the header, whatever it holds
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The first row is data, and columns are named 1, 2, 3...
    #[arg(long)]
    pub(super) no_header: bool,
    /// Quotes are plain text
    #[arg(long)]
    no_quotes: bool,
}

fn parse_delimiter(text: &str) -> Result<Delimiter> {
    Ok(match text.as_bytes() {
        b"tab" | b"\\t" => Delimiter::Byte(b'\t'),
        b"space" => Delimiter::Blanks,
        b"none" => Delimiter::None,
        &[byte] if !b"\"\r\n".contains(&byte) => Delimiter::Byte(byte),
        _ => bail!("expected \"tab\", \"space\", \"none\", or one ASCII character that is not a quote or a line end"),
    })
}

impl CsvOptions {
    pub fn any_given(&self) -> bool {
        self.delimiter.is_some() || self.header || self.no_header || self.no_quotes
    }

    /// `usual` is the delimiter that the format's name suggests.
    pub(super) fn find_header(&self, head: &Head, usual: u8, fields: &Fields, raw: bool) -> Result<Header> {
        let mut delimiters = match self.delimiter.or(head.declared_delimiter().map(Delimiter::Byte)) {
            Some(delimiter) => vec![delimiter],
            None => b",;\t|".map(Delimiter::Byte).to_vec(),
        };
        delimiters.sort_by_key(|&delimiter| delimiter != Delimiter::Byte(usual));
        // Spaces after delimiters are skipped while searching, since they would hide a quote that comes next.
        let dialect = |delimiter| Dialect { delimiter, quoting: !self.no_quotes, spaced: !raw, comment: head.comment };
        let dialects: Vec<_> = delimiters.into_iter().map(dialect).collect();

        let names: Vec<_> = [&fields.key, &fields.value].into_iter().flatten().map(String::as_str).collect();
        let mut header = if self.header || self.no_header {
            header::first_row(head, &dialects)?
        } else if names.is_empty() {
            header::plain(head, &dialects)?
        } else {
            header::named(head, &dialects, &names)?
        };
        header.row.check_quotes().with_context(|| format!("line {}", header.row.line))?;
        let has_spaced_quote = header.row.has_spaced_quote || header.below.iter().any(|row| row.has_spaced_quote);
        header.dialect.spaced = header.row.is_spaced() || has_spaced_quote;
        Ok(header)
    }
}
