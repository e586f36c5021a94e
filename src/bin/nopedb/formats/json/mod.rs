//! JSON Lines and JSON arrays. An item is an object, two of whose fields are the key and the value, or just a key.

mod array;
mod object;

use anyhow::{Result, ensure};
use serde_json::value::RawValue;

use self::array::{Shape, for_each_item};
use self::object::{Object, content};
pub(super) use self::object::{Text, parse};
use super::{Fields, Sink, Spelled, time_from_unix_ms};
use crate::input::{Input, before_comment, for_each_line};
use crate::output::{excerpt, say};

/// Room for the longest value and a good many escapes. Parsing an item can take four times its length.
const LONGEST_ITEM: usize = 320 << 20;

/// Whether an input that starts with `head` looks like JSON, and not like `[section]` or `{uuid}`.
pub fn resembles(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'"' | b'{' | b']')))
}

pub fn read(input: Input, head: &[u8], fields: &Fields, hex: bool, sink: &mut Sink) -> Result<()> {
    let mut rows = Rows { fields, hex, sink, lacks_values: false };
    if let Some(shape) = Shape::of(head) {
        for_each_item(input.reader, shape, LONGEST_ITEM, |item| rows.store(item.as_bytes()))?;
    } else {
        let comment = input.comment.clone();
        let is_comment = |line: &[u8]| comment.as_ref().is_some_and(|mark| before_comment(line, mark) == Some(b""));
        for_each_line(input, LONGEST_ITEM, |_, line| {
            if line.trim_ascii().is_empty() || is_comment(line) { Ok(()) } else { rows.store(line) }
        })?;
        // The first thing that a cut takes from a dump would be the line that marks it as one.
        ensure!(rows.sink.rows > 0 || fields.any_named(), "the input is empty, like a dump that was cut short");
    }
    if rows.lacks_values && !rows.sink.is_filter() {
        say("note: objects with no field \"value\" get an empty value; --value names another field");
    }
    Ok(())
}

struct Rows<'a, 's> {
    fields: &'a Fields,
    hex: bool,
    sink: &'a mut Sink<'s>,
    /// Whether an object had more than a key, and yet no value.
    lacks_values: bool,
}

impl Rows<'_, '_> {
    fn store(&mut self, item: &[u8]) -> Result<()> {
        match item.trim_ascii_start() {
            [b'"' | b'-' | b'0'..=b'9', ..] => self.store_key(parse::<&RawValue>(item)?.get()),
            _ => self.store_object(&parse(item)?),
        }
    }

    fn store_key(&mut self, key: &str) -> Result<()> {
        ensure!(!self.fields.any_named(), "{} is not an object, so it has no fields to name", excerpt(key.as_bytes()));
        let key = content(key)?;
        let key = Spelled::new(key.as_bytes(), self.hex);
        self.sink.note_padding(key);
        self.sink.put(key, Spelled::EMPTY, None)
    }

    fn store_object(&mut self, object: &Object) -> Result<()> {
        // These are the other fields of the rows that `scan --json` prints.
        let own_field = |name| if self.fields.any_named() { None } else { object.exact(name) };
        let (key_hex, value_hex) = (own_field("key_hex"), own_field("value_hex"));
        let expires_unix_ms = own_field("expires_unix_ms").map(|ms| parse(ms.as_bytes())).transpose()?.flatten();

        let key_name = self.fields.key.as_deref().unwrap_or("key");
        let key = key_hex.map_or_else(|| object.require(key_name, "--key"), Ok)?;
        ensure!(key != "null", "the key field \"{key_name}\" is null");
        let value = match (&self.fields.value, value_hex) {
            (Some(name), _) => Some(object.require(name, "--value")?),
            (None, Some(digits)) => Some(digits),
            (None, None) => object.find("value")?,
        };
        self.lacks_values |= value.is_none() && object.len() > 1 + usize::from(expires_unix_ms.is_some());

        let (key, value) = (content(key)?, content(value.unwrap_or_default())?);
        let key = Spelled::new(key.as_bytes(), self.hex || key_hex.is_some());
        let value = Spelled::new(value.as_bytes(), self.hex || value_hex.is_some());
        self.sink.note_padding(key);
        self.sink.put(key, value, expires_unix_ms.map(time_from_unix_ms).transpose()?)
    }
}
