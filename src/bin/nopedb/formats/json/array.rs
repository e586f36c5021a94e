//! JSON that spans lines: an array, or objects that are printed one after another. One item is in memory at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, anyhow};
use serde::Deserializer as _;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::quantity::size;

#[derive(Clone, Copy)]
pub enum Shape {
    Array,
    Objects,
}

impl Shape {
    /// The shape of an input that starts with `head`, unless it has one value on each line.
    pub fn of(head: &[u8]) -> Option<Self> {
        let first_line = head.trim_ascii_start().split(|&byte| byte == b'\n').next()?;
        match first_line.trim_ascii_end() {
            [b'[', ..] => Some(Self::Array),
            b"{" => Some(Self::Objects),
            _ => None,
        }
    }
}

/// Calls `visit` with the text of each item, and puts the item's number in front of any error.
pub fn for_each_item(
    reader: impl Read,
    shape: Shape,
    item_bytes: usize,
    visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let bytes_read = Cell::new(0);
    let metered = Metered { reader, bytes_read: &bytes_read, limit: item_bytes };
    let mut json = Deserializer::from_reader(BufReader::with_capacity(64 << 10, metered));
    let mut items = Items { visit, bytes_read: &bytes_read, number: 1, failure: None };
    let parsed = match shape {
        Shape::Array => json.deserialize_seq(&mut items).and_then(|()| json.end()),
        Shape::Objects => json.into_iter::<Box<RawValue>>().try_for_each(|item| items.take(&item?)),
    };
    let Err(error) = parsed else { return Ok(()) };
    Err(items.failure.unwrap_or_else(|| explain(error))).with_context(|| format!("item {}", items.number))
}

fn explain(error: serde_json::Error) -> anyhow::Error {
    if error.is_io() {
        anyhow!("cannot read: {}", io::Error::from(error))
    } else if error.is_eof() {
        anyhow!("the JSON was cut short: {error}")
    } else if error.to_string().contains("unicode") {
        anyhow!("bad JSON: {error}; if the file is not UTF-8, name its --encoding, such as windows-1252")
    } else {
        anyhow!("bad JSON: {error}")
    }
}

/// Fails once more than `limit` bytes have been read for one item, since the parser would gather any amount.
struct Metered<'a, R> {
    reader: R,
    bytes_read: &'a Cell<usize>,
    limit: usize,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_read.get() > self.limit {
            return Err(io::Error::other(format!("the item is longer than the limit of {}", size(self.limit as u64))));
        }
        let length = self.reader.read(buffer)?;
        self.bytes_read.set(self.bytes_read.get() + length);
        Ok(length)
    }
}

struct Items<'a, F> {
    visit: F,
    bytes_read: &'a Cell<usize>,
    /// The number of the item that is being read, from 1.
    number: u64,
    /// The error of `visit`, kept here because the parser's error type cannot carry it.
    failure: Option<anyhow::Error>,
}

impl<F: FnMut(&str) -> Result<()>> Items<'_, F> {
    fn take(&mut self, item: &RawValue) -> serde_json::Result<()> {
        if let Err(failure) = (self.visit)(item.get()) {
            self.failure = Some(failure);
            return Err(serde_json::Error::custom("the item was refused"));
        }
        self.number += 1;
        self.bytes_read.set(0);
        Ok(())
    }
}

impl<'de, F: FnMut(&str) -> Result<()>> Visitor<'de> for &mut Items<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(item) = array.next_element::<Box<RawValue>>()? {
            self.take(&item).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
