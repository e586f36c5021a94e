//! `load`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use indicatif::HumanCount;
use nopedb::{Db, Durability};

use crate::database::{KeyOptions, WritableDatabase};
use crate::formats::csv::{self, CsvOptions};
use crate::formats::{Fields, Sink, dump, json, ldb, lines};
use crate::input::{Input, InputOptions, Source};
use crate::output::{Progress, say};
use crate::quantity::{counted, parse_lifetime};
use crate::vacancy::Vacancy;

/// Store a file's rows, all or nothing, creating the database if need be
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb load db keys.txt
  nopedb load db users.csv --key email --value name
  nopedb load blocked domains.txt.gz --comment '#' --replace
  nopedb dump old | nopedb load new
  { ldb --db=old scan --hex && echo end; } | nopedb load new --format ldb")]
pub struct Load {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    input: InputOptions,
    /// The input's format [default: by the other options and the extension, else lines]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// Remove the keyspace's other rows, in the same step
    #[arg(long)]
    replace: bool,
    /// Let the rows expire after this long, such as 90s, 12h or 30days
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<Duration>,
    /// The values are from a RocksDB TTL database: cut off their time of writing, and count --ttl from it
    #[arg(long)]
    timestamped: bool,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    keys: KeyOptions,
    #[command(flatten)]
    csv: CsvOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Lines,
    Csv,
    Tsv,
    #[value(alias = "json")]
    Jsonl,
    Ldb,
}

impl Load {
    pub fn run(self) -> Result<()> {
        let format = self.format()?;
        let source = self.input.open()?;
        let vacancy = Vacancy::note(&self.database.database.dir);
        let db = self.database.open_or_create(Durability::Synced);
        let db = db.inspect_err(|_| vacancy.iter().for_each(Vacancy::remove_empty_folders))?;
        let loaded = self.load(&db, source, format);
        let (rows, keys) = loaded.inspect_err(|_| vacancy.iter().for_each(|vacancy| vacancy.restore(&db)))?;
        let repeats = HumanCount(rows.saturating_sub(keys));
        say(format_args!("read {}: {} stored, {repeats} repeated a key", counted(rows, "row"), counted(keys, "key")));
        Ok(db.close()?)
    }

    /// The format that the arguments ask for, if any.
    fn format(&self) -> Result<Option<Format>> {
        let by_extension = match self.input.extension().as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "ldb" => Some(Format::Ldb),
            "xlsx" | "xls" | "ods" | "numbers" if self.format.is_none() => {
                bail!("{} is a workbook; save the sheet as CSV and load that", self.input.name())
            }
            _ => None,
        };
        let by_option = if self.csv.any_given() && by_extension != Some(Format::Tsv) {
            Some(Format::Csv)
        } else if self.timestamped {
            Some(Format::Ldb)
        } else {
            self.input.text.null.then_some(Format::Lines)
        };
        let format = self.format.or(by_option).or(by_extension);

        let is_table = matches!(format, Some(Format::Csv | Format::Tsv));
        let (is_list, is_ldb) = (format == Some(Format::Lines), format == Some(Format::Ldb));
        ensure!(!self.fields.any_named() || !(is_list || is_ldb), "--key and --value need --format csv or jsonl");
        ensure!(!self.csv.any_given() || is_table, "--delimiter, --no-quotes and the header options need --format csv");
        ensure!(!self.timestamped || is_ldb, "--timestamped needs --format ldb");
        ensure!(!self.input.text.null || is_list, "--null needs --format lines");
        Ok(format)
    }

    /// Returns the rows read and the distinct keys stored.
    fn load(&self, db: &Db, source: Source, format: Option<Format>) -> Result<(u64, u64)> {
        let mut sink = Sink::new(db.loader()?, self.replace, self.ttl)?;
        let progress = source.progress("reading");
        let read = source.start(&progress).and_then(|input| self.read(input, format, &mut sink));
        read.with_context(|| format!("nothing was loaded from {}", self.input.name()))?;
        drop(progress);
        let _progress = Progress::spinner("writing tables");
        Ok((sink.rows, sink.commit()?))
    }

    fn read(&self, input: Input, format: Option<Format>, sink: &mut Sink) -> Result<()> {
        let (head, input) = input.peek(256 << 10)?;
        let (fields, hex) = (&self.fields, self.keys.hex);
        if matches!(format, None | Some(Format::Jsonl)) && dump::recognizes(&head) {
            ensure!(!fields.any_named(), "it is a dump, which takes no --key or --value");
            return dump::read(input, self.keys.keyspace.as_deref(), sink);
        }

        let format = match format {
            None if fields.any_named() => Some(if json::resembles(&head) { Format::Jsonl } else { Format::Csv }),
            None if ldb::recognizes(&head) => Some(Format::Ldb),
            stated => stated,
        };
        sink.begin_keyspace(self.keys.keyspace_name())?;
        match format {
            None => lines::read_if_plain(input, &head, hex, sink),
            Some(Format::Lines) => lines::read(input, hex, sink),
            Some(Format::Csv) => csv::read(input, &self.csv, b',', fields, hex, sink),
            Some(Format::Tsv) => csv::read(input, &self.csv, b'\t', fields, hex, sink),
            Some(Format::Jsonl) => json::read(input, &head, fields, hex, sink),
            Some(Format::Ldb) => ldb::read(input, self.ldb_values(), sink),
        }?;
        // A failed download is empty too. Only a dump's closing line shows that no row is missing.
        let may_be_cut = sink.rows == 0 && format != Some(Format::Ldb);
        ensure!(!(self.replace && may_be_cut), "it has no rows; `nopedb delete DIR --all` empties a keyspace");
        Ok(())
    }

    fn ldb_values(&self) -> ldb::Values {
        if self.timestamped { ldb::Values::Timestamped { ttl: self.ttl } } else { ldb::Values::Plain }
    }
}
