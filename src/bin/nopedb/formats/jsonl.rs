//! JSON Lines: one object a line, two of whose fields are the key and the value.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Fields, LONGEST_ROW_LINE, Sink, Spelled, position_of};
use crate::input::{Input, for_each_line};
use crate::output::{excerpt, listed, say};

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize, Serialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's fields in order, repeats included, with their values as written.
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

impl<'a> Object<'a> {
    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &*name.0)
    }

    fn find(&self, name: &str) -> Result<Option<&'a str>> {
        Ok(position_of(name, self.names())?.map(|index| self.0[index].1.get()))
    }

    fn require(&self, name: &str, option: &str) -> Result<&'a str> {
        let fields = || if self.0.is_empty() { "none".into() } else { listed(self.names()) };
        self.find(name)?.with_context(|| format!("no field \"{name}\" for {option}; the fields are {}", fields()))
    }
}

/// A string's content, or any other value as it is written, so that `1.50` stays `1.50`.
fn content(json: &str) -> Result<Cow<'_, str>> {
    Ok(if json.starts_with('"') { parse::<Text>(json.as_bytes())?.0 } else { json.into() })
}

/// Parses one line, with errors that speak of the line and not of a document.
pub(super) fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    let Some(text) = str::from_utf8(line).ok().filter(|text| memchr::memchr(0, text.as_bytes()).is_none()) else {
        bail!("{} is not UTF-8 text; name the file's --encoding, such as windows-1252 or utf-16le", excerpt(line));
    };
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        let hint = match text.trim() {
            array if array.starts_with('[') => "; `jq -c '.[]'` turns an array into one object a line",
            "{" => "; `jq -c .` puts each object on one line",
            lines if lines.contains('\r') => "; only LF and CRLF end a line, not CR alone",
            _ => "",
        };
        anyhow!("bad JSON at column {} of {}: {cause}{hint}", error.column().max(1), excerpt(line))
    })
}

pub fn read(input: Input, fields: &Fields, hex: bool, sink: &mut Sink) -> Result<()> {
    let key_name = fields.key.as_deref().unwrap_or("key");
    let mut without_value = 0;
    for_each_line(input, LONGEST_ROW_LINE, |_, line| {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let object: Object = parse(line)?;
        let key = object.require(key_name, "--key")?;
        ensure!(key != "null", "the key field \"{key_name}\" is null");
        let value = match &fields.value {
            Some(name) => Some(object.require(name, "--value")?),
            None => object.find("value")?,
        };
        without_value += u64::from(value.is_none() && object.0.len() > 1);
        let (key, value) = (content(key)?, content(value.unwrap_or_default())?);
        sink.put(Spelled::new(key.as_bytes(), hex), Spelled::new(value.as_bytes(), hex), None)
    })?;
    // The first thing that a cut takes from a dump would be the line that marks it as one.
    ensure!(sink.rows > 0 || fields.any_named(), "the input is empty, like a dump that was cut short");
    if without_value > 0 {
        say("note: objects with no field \"value\" get an empty value; --value names another field");
    }
    Ok(())
}
