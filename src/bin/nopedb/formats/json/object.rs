//! Parsing one JSON value, with errors that help.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::formats::{MOST_FIELDS, position_of};
use crate::output::{excerpt, listed};

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize, Serialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's fields in order, repeats included, with their values as written.
pub struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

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
            if self.len() == MOST_FIELDS {
                return Err(M::Error::custom(format_args!("the object has more than {MOST_FIELDS} fields")));
            }
            self.0.push(field);
        }
        Ok(self)
    }
}

impl<'a> Object<'a> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &*name.0)
    }

    /// The field with exactly this name.
    pub fn exact(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(field, _)| field.0 == name).map(|(_, value)| value.get())
    }

    /// The field with this name, matched as column names are.
    pub fn find(&self, name: &str) -> Result<Option<&'a str>> {
        Ok(position_of(name, self.names())?.map(|index| self.0[index].1.get()))
    }

    pub fn require(&self, name: &str, option: &str) -> Result<&'a str> {
        let fields = || if self.0.is_empty() { "none".into() } else { listed(self.names()) };
        self.find(name)?.with_context(|| format!("no field \"{name}\" for {option}; the fields are {}", fields()))
    }
}

/// A string's content, nothing for `null`, and any other value as it is written, so that `1.50` stays `1.50`.
pub fn content(json: &str) -> Result<Cow<'_, str>> {
    Ok(match json {
        "null" => "".into(),
        string if string.starts_with('"') => parse::<Text>(string.as_bytes())?.0,
        other => other.into(),
    })
}

/// Parses one line, with errors that speak of the line and not of a document.
pub fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    let Some(text) = str::from_utf8(line).ok().filter(|text| memchr::memchr(0, text.as_bytes()).is_none()) else {
        bail!("{} is not UTF-8 text; name the file's --encoding, such as windows-1252 or utf-16le", excerpt(line));
    };
    serde_json::from_str(text).map_err(|error| {
        const LONGEST_CAUSE: usize = 200;
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        // The parser quotes an unexpected string or field whole.
        let cause = &cause[..cause.floor_char_boundary(LONGEST_CAUSE)];
        let hint = match text.trim() {
            opening if opening.starts_with('[') || opening == "{" => "; `jq -c` puts each object on a line of its own",
            lines if lines.contains('\r') => "; only LF and CRLF end a line, not CR alone",
            _ => "",
        };
        anyhow!("bad JSON at column {} of {}: {cause}{hint}", error.column().max(1), excerpt(line))
    })
}
