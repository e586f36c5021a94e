//! `load`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use indicatif::HumanCount;
use nopedb::{Db, Durability, ErrorKind};

use crate::database::{KeyOptions, WritableDatabase, kind_of};
use crate::formats::csv::{self, CsvOptions};
use crate::formats::{Fields, Sink, dump, jsonl, ldb, lines};
use crate::input::{Input, InputOptions, Source};
use crate::output::{Progress, say};
use crate::quantity::counted;

/// Store a file's rows, all or nothing, creating the database if need be
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb load db keys.txt
  nopedb load db users.csv --key email --value name
  nopedb dump old | nopedb load new
  ldb --db=old dump --hex | nopedb load new --format ldb")]
pub struct Load {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    input: InputOptions,
    /// The input's format [default: by the extension, else lines]
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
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
    Jsonl,
    Ldb,
}

impl Load {
    pub fn run(self) -> Result<()> {
        let format = self.format()?;
        let source = self.input.open()?;
        let vacancy = Vacancy::note(&self.database.database.dir);
        let loaded = self.database.open_or_create(Durability::Synced).and_then(|db| {
            let counts = self.load(&db, source, format);
            let closed = db.close();
            counts.map(|counts| (counts, closed))
        });
        // A locked folder is someone else's, however new.
        if let (Err(error), Some(vacancy)) = (&loaded, vacancy)
            && kind_of(error) != Some(ErrorKind::Locked)
        {
            vacancy.restore();
        }
        let ((rows, keys), closed) = loaded?;
        let repeats = HumanCount(rows.saturating_sub(keys));
        say(format_args!("read {}: {} stored, {repeats} repeated a key", counted(rows, "row"), counted(keys, "key")));
        Ok(closed?)
    }

    /// The format that the arguments ask for, if any.
    fn format(&self) -> Result<Option<Format>> {
        let name = self.input.name();
        let format = match self.input.extension().as_str() {
            _ if self.format.is_some() => self.format,
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            "ldb" => Some(Format::Ldb),
            "xlsx" | "xls" | "ods" | "numbers" => bail!("{name} is a workbook; save the sheet as CSV and load that"),
            _ => None,
        };
        let is_table = matches!(format, Some(Format::Csv | Format::Tsv));
        let has_fields = is_table || format == Some(Format::Jsonl);
        ensure!(has_fields || !self.fields.any_named(), "--key and --value need --format csv or --format jsonl");
        ensure!(is_table || !self.csv.any_given(), "--delimiter, --no-header and --no-quotes need --format csv");
        Ok(format)
    }

    /// Returns the rows read and the distinct keys stored.
    fn load(&self, db: &Db, source: Source, format: Option<Format>) -> Result<(u64, u64)> {
        let mut sink = Sink::new(db.loader()?);
        sink.loader.select(self.keys.keyspace_name())?;
        let progress = source.progress("reading");
        let read = source.start(&progress).and_then(|input| self.read(input, format, &mut sink));
        read.with_context(|| format!("nothing was loaded from {}", self.input.name()))?;
        drop(progress);
        let _progress = Progress::spinner("writing tables");
        Ok((sink.rows, sink.loader.commit()?))
    }

    fn read(&self, input: Input, format: Option<Format>, sink: &mut Sink) -> Result<()> {
        let (head, input) = input.peek(256 << 10)?;
        let (fields, hex) = (&self.fields, self.keys.hex);
        match format {
            None | Some(Format::Jsonl) if dump::recognizes(&head) => {
                ensure!(!fields.any_named(), "it is a dump, which takes no --key or --value");
                dump::read(input, self.keys.keyspace.as_deref(), sink)
            }
            None if ldb::recognizes(&head) => ldb::read(input, sink),
            None | Some(Format::Lines) => lines::read(input, hex, sink),
            Some(Format::Csv) => csv::read(input, &self.csv, b',', fields, hex, sink),
            Some(Format::Tsv) => csv::read(input, &self.csv, b'\t', fields, hex, sink),
            Some(Format::Jsonl) => jsonl::read(input, fields, hex, sink),
            Some(Format::Ldb) => ldb::read(input, sink),
        }
    }
}

/// A folder that was missing or empty before the load, and must be so again if it fails.
struct Vacancy {
    dir: PathBuf,
    /// The folder and its parents, as far as they were missing, innermost first.
    missing: Vec<PathBuf>,
}

impl Vacancy {
    fn note(dir: &Path) -> Option<Self> {
        let is_missing =
            |path: &&Path| path.symlink_metadata().is_err_and(|e| e.kind() == std::io::ErrorKind::NotFound);
        // `absent/../db` looks missing now, but may lead to a database once `absent` is made.
        let missing: Vec<_> = dir.ancestors().take_while(is_missing).map(Path::to_path_buf).collect();
        let detours = missing.iter().any(|path| path.ends_with(".."));
        let vacant = fs::read_dir(dir).map_or(!missing.is_empty(), |mut entries| entries.next().is_none());
        (vacant && !detours).then(|| Self { dir: dir.to_path_buf(), missing })
    }

    /// Does what it can: the load's own error is the one to report.
    fn restore(self) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            // The database's files only: someone may have saved another here meanwhile.
            let path = entry.path();
            let numbered = path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().iter().all(u8::is_ascii_digit));
            if numbered || path.file_stem().is_some_and(|stem| stem == "LOCK" || stem == "MANIFEST") {
                let _ = fs::remove_file(path);
            }
        }
        for folder in self.missing {
            let _ = fs::remove_dir(folder);
        }
    }
}
