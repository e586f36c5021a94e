//! Finding out an input's format, and reading it in that format.

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};

use super::csv::{self, CsvOptions};
use super::{Fields, Sink, dump, json, ldb, lines};
use crate::input::{Input, InputOptions};

/// How much of an input is looked at to tell its format.
pub const HEAD_BYTES: usize = 256 << 10;

/// The arguments that say how an input is made of rows.
#[derive(Args)]
pub struct FormatOptions {
    /// The input's format [default: by the other options and the extension, else lines]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    pub fields: Fields,
    #[command(flatten)]
    csv: CsvOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Lines,
    Csv,
    Tsv,
    #[value(alias = "json")]
    Jsonl,
    Ldb,
}

/// Whether an input that starts with `head` is what `nopedb dump` writes.
pub fn is_dump(stated: Option<Format>, head: &[u8]) -> bool {
    matches!(stated, None | Some(Format::Jsonl)) && dump::recognizes(head)
}

impl FormatOptions {
    /// The format that the arguments ask for, if any. `implied` is the one that the command's own options need.
    pub fn stated(&self, input: &InputOptions, implied: Option<Format>) -> Result<Option<Format>> {
        let by_extension = match input.extension().as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "ldb" => Some(Format::Ldb),
            "xlsx" | "xls" | "ods" | "numbers" if self.format.is_none() => {
                bail!("{} is a workbook; save the sheet as CSV and load that", input.name())
            }
            _ => None,
        };
        let by_option = if self.csv.any_given() && by_extension != Some(Format::Tsv) {
            Some(Format::Csv)
        } else {
            implied.or(input.text.null.then_some(Format::Lines))
        };
        let format = self.format.or(by_option).or(by_extension);

        let is_table = matches!(format, Some(Format::Csv | Format::Tsv));
        let (is_list, is_ldb) = (format == Some(Format::Lines), format == Some(Format::Ldb));
        ensure!(!self.fields.any_named() || !(is_list || is_ldb), "--key and --value need --format csv or jsonl");
        ensure!(!self.csv.any_given() || is_table, "--delimiter, --no-quotes and the header options need --format csv");
        ensure!(!input.text.null || is_list, "--null needs --format lines");
        Ok(format)
    }

    /// The `stated` format, or else the one that the input's `head` shows. `None` should be a plain list.
    pub fn found(&self, stated: Option<Format>, head: &[u8]) -> Option<Format> {
        match stated {
            None if self.fields.any_named() => Some(if json::resembles(head) { Format::Jsonl } else { Format::Csv }),
            None if ldb::recognizes(head) => Some(Format::Ldb),
            stated => stated,
        }
    }

    /// Reads an input that starts with `head`, and is not one of our dumps.
    pub fn read(
        &self,
        input: Input,
        head: &[u8],
        format: Option<Format>,
        hex: bool,
        ldb_values: ldb::Values,
        sink: &mut Sink,
    ) -> Result<()> {
        match format {
            None => lines::read_if_plain(input, head, hex, sink),
            Some(Format::Lines) => lines::read(input, hex, sink),
            Some(Format::Csv) => csv::read(input, &self.csv, b',', &self.fields, hex, sink),
            Some(Format::Tsv) => csv::read(input, &self.csv, b'\t', &self.fields, hex, sink),
            Some(Format::Jsonl) => json::read(input, head, &self.fields, hex, sink),
            Some(Format::Ldb) => ldb::read(input, ldb_values, sink),
        }
    }
}
