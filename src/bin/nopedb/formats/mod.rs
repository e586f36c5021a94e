//! The file formats of `load`, `dump` and `filter build`.

pub mod changes;
pub mod csv;
pub mod dump;
pub mod json;
pub mod ldb;
pub mod lines;
mod options;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use clap::Args;
use nopedb::Loader;
use nopedb::filter::RibbonBuilder;

pub use self::options::{Format, FormatOptions, HEAD_BYTES, is_dump};
use crate::database::LONGEST_VALUE;
use crate::hex;
use crate::output::{excerpt, say};

/// Room for the longest key and value in hexadecimal.
const LONGEST_DUMP_LINE: usize = 2 * LONGEST_VALUE + (1 << 20);
/// The most fields in a row or an object.
const MOST_FIELDS: usize = 1 << 20;

/// Which parts of a record are the key and the value.
#[derive(Args)]
pub struct Fields {
    /// The column or JSON field that holds keys
    #[arg(long, value_name = "COLUMN")]
    pub key: Option<String>,
    /// The column or JSON field that holds values
    #[arg(long, value_name = "COLUMN")]
    pub value: Option<String>,
}

impl Fields {
    pub fn any_named(&self) -> bool {
        self.key.is_some() || self.value.is_some()
    }
}

/// Where `wanted` is among `names`: spelled exactly, or else in any letter case and with any padding.
fn position_of<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<usize>> {
    let only = |is_match: &dyn Fn(&str) -> bool| {
        let mut matches = names.clone().enumerate().filter(|(_, name)| is_match(name)).map(|(index, _)| index);
        match (matches.next(), matches.next()) {
            (Some(a), Some(b)) => bail!("\"{wanted}\" is the name of both field {} and field {}", a + 1, b + 1),
            (only, _) => Ok(only),
        }
    };
    match only(&|name| name == wanted)? {
        None => only(&|name| same_name(name, wanted)),
        exact => Ok(exact),
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

fn time_from_unix_ms(milliseconds: u64) -> Result<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(milliseconds)).context("the expiry time is out of range")
}

/// What rows are read for.
pub enum Destination<'a> {
    Database {
        loader: &'a mut Loader,
        /// Whether the rows take the place of those that their keyspace holds.
        replaces: bool,
        /// When the rows expire that bring no time of their own.
        expires: Option<SystemTime>,
    },
    /// Takes only the keys.
    Filter(&'a mut RibbonBuilder),
}

/// Where the readers put rows.
pub struct Sink<'a> {
    destination: Destination<'a>,
    pub rows: u64,
    /// Whether a key with a space at either end has had its note. Only the first gets one.
    has_noted_padding: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// A key or value as the file spells it.
#[derive(Clone, Copy)]
struct Spelled<'a> {
    text: &'a [u8],
    hex: bool,
}

impl<'a> Spelled<'a> {
    const EMPTY: Self = Self { text: b"", hex: false };

    fn new(text: &'a [u8], hex: bool) -> Self {
        Self { text, hex }
    }

    fn bytes(self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if self.hex { hex::decode(self.text, buffer) } else { Ok(self.text) }
    }
}

impl<'a> Sink<'a> {
    pub fn new(destination: Destination<'a>) -> Self {
        Self { destination, rows: 0, has_noted_padding: false, key: Vec::new(), value: Vec::new() }
    }

    /// Makes `name` one of the keyspaces that the load creates or replaces, and sends the next rows to it.
    pub fn begin_keyspace(&mut self, name: &str) -> Result<()> {
        self.select_keyspace(name)?;
        if let Destination::Database { loader, replaces: true, .. } = &mut self.destination {
            loader.clear();
        }
        Ok(())
    }

    fn select_keyspace(&mut self, name: &str) -> Result<()> {
        match &mut self.destination {
            Destination::Database { loader, .. } => Ok(loader.select(name)?),
            Destination::Filter(_) => bail!("a filter has no keyspaces"),
        }
    }

    /// A filter stores no values, and holds a key of any length.
    fn is_filter(&self) -> bool {
        matches!(self.destination, Destination::Filter(_))
    }

    /// Mentions a field's padding, which would keep a lookup of the bare key from finding it.
    #[inline]
    fn note_padding(&mut self, key: Spelled) {
        if (key.text.starts_with(b" ") || key.text.ends_with(b" ")) && !key.hex && !self.has_noted_padding {
            say(format_args!("note: the key {} is taken as it is, with the space around it", excerpt(key.text)));
            self.has_noted_padding = true;
        }
    }

    fn put(&mut self, key: Spelled, value: Spelled, expires: Option<SystemTime>) -> Result<()> {
        let (key, value) = (key.bytes(&mut self.key)?, value.bytes(&mut self.value)?);
        match &mut self.destination {
            Destination::Database { loader, expires: usual, .. } => match expires.or(*usual) {
                Some(at) => loader.put_expiring(key, value, at)?,
                None => loader.put(key, value)?,
            },
            Destination::Filter(builder) => builder.insert(key),
        }
        self.rows += 1;
        Ok(())
    }
}

/// The frame of a format that closes with its number of rows, which is how a cut is noticed.
#[derive(Default)]
struct Closing {
    seen: bool,
}

impl Closing {
    fn check_not_seen(&self) -> Result<()> {
        anyhow::ensure!(!self.seen, "the dump goes on after its closing line");
        Ok(())
    }

    fn see(&mut self, stated_rows: u64, sink: &Sink) -> Result<()> {
        let rows = sink.rows;
        anyhow::ensure!(stated_rows == rows, "the closing line counts {stated_rows} rows, but {rows} came before it");
        self.seen = true;
        Ok(())
    }

    fn check_seen(&self, closing_line: &str, sink: &Sink) -> Result<()> {
        let rows = crate::quantity::counted(sink.rows, "row");
        anyhow::ensure!(self.seen, "the dump was cut short: it ends after {rows}, without the closing {closing_line}");
        Ok(())
    }
}
