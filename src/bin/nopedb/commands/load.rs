//! `load`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::HumanCount;
use nopedb::{Db, Durability};

use crate::database::{KeyOptions, WritableDatabase};
use crate::formats::{Destination, Format, FormatOptions, HEAD_BYTES, Sink, dump, is_dump, ldb};
use crate::input::{Input, InputOptions, Source};
use crate::output::{Progress, say};
use crate::quantity::{counted, expiry_after, parse_lifetime};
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
    keys: KeyOptions,
    #[command(flatten)]
    format: FormatOptions,
}

impl Load {
    pub fn run(self) -> Result<()> {
        let format = self.format.stated(&self.input, self.timestamped.then_some(Format::Ldb))?;
        ensure!(!self.timestamped || format == Some(Format::Ldb), "--timestamped needs --format ldb");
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

    /// Returns the rows read and the distinct keys stored.
    fn load(&self, db: &Db, source: Source, format: Option<Format>) -> Result<(u64, u64)> {
        let mut loader = db.loader()?;
        let expires = self.ttl.map(expiry_after).transpose()?;
        let mut sink = Sink::new(Destination::Database { loader: &mut loader, replaces: self.replace, expires });
        let progress = source.progress("reading");
        let read = source.start(&progress).and_then(|input| self.read(input, format, &mut sink));
        read.with_context(|| format!("nothing was loaded from {}", self.input.name()))?;
        drop(progress);
        let _progress = Progress::spinner("writing tables");
        Ok((sink.rows, loader.commit()?))
    }

    fn read(&self, input: Input, format: Option<Format>, sink: &mut Sink) -> Result<()> {
        let (head, input) = input.peek(HEAD_BYTES)?;
        if is_dump(format, &head) {
            ensure!(!self.format.fields.any_named(), "it is a dump, which takes no --key or --value");
            return dump::read(input, self.keys.keyspace.as_deref(), sink);
        }
        let format = self.format.found(format, &head);
        sink.begin_keyspace(self.keys.keyspace_name())?;
        self.format.read(input, &head, format, self.keys.hex, self.ldb_values(), sink)?;
        // A failed download is empty too. Only a dump's closing line shows that no row is missing.
        let may_be_cut = sink.rows == 0 && format != Some(Format::Ldb);
        ensure!(!(self.replace && may_be_cut), "it has no rows; `nopedb delete DIR --all` empties a keyspace");
        Ok(())
    }

    fn ldb_values(&self) -> ldb::Values {
        if self.timestamped { ldb::Values::Timestamped { ttl: self.ttl } } else { ldb::Values::Plain }
    }
}
