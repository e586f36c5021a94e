//! The file formats of `load` and `dump`.

pub mod csv;
pub mod dump;
pub mod jsonl;
pub mod ldb;
pub mod lines;

use std::time::SystemTime;

use anyhow::{Result, bail};
use clap::Args;
use nopedb::Loader;

use crate::database::LONGEST_VALUE;
use crate::hex;

/// Room for the longest value spelled in hexadecimal or with escapes.
const LONGEST_ROW_LINE: usize = 4 * LONGEST_VALUE;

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

/// Where the readers put rows.
pub struct Sink {
    pub loader: Loader,
    pub rows: u64,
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
    fn new(text: &'a [u8], hex: bool) -> Self {
        Self { text, hex }
    }

    fn bytes(self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if self.hex { hex::decode(self.text, buffer) } else { Ok(self.text) }
    }
}

impl Sink {
    pub fn new(loader: Loader) -> Self {
        Self { loader, rows: 0, key: Vec::new(), value: Vec::new() }
    }

    fn put(&mut self, key: Spelled, value: Spelled, expires: Option<SystemTime>) -> Result<()> {
        let (key, value) = (key.bytes(&mut self.key)?, value.bytes(&mut self.value)?);
        match expires {
            Some(at) => self.loader.put_expiring(key, value, at)?,
            None => self.loader.put(key, value)?,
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
