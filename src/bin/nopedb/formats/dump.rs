//! nopedb's own dump, which is JSON Lines between an opening and a closing line:
//!
//! ```text
//! {"nopedb_dump":1,"keyspaces":["default","sessions"]}
//! {"key":"a","value":"text"}
//! {"keyspace":"sessions","key_hex":"0xFF00","value":"","expires_unix_ms":1900000000000}
//! {"rows":2}
//! ```

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::json::{Text, parse};
use super::{Closing, LONGEST_DUMP_LINE, Sink, Spelled, time_from_unix_ms};
use crate::database::{DEFAULT_KEYSPACE, LONGEST_VALUE};
use crate::hex;
use crate::input::{Input, for_each_line};
use crate::output::{Output, excerpt, listed};

const VERSION: u32 = 1;
const START: &[u8] = b"{\"nopedb_dump\":";

#[derive(Deserialize, Serialize)]
struct Opening {
    nopedb_dump: u32,
    keyspaces: Vec<String>,
}

/// A row, or the closing line if it has `rows`.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    keyspace: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    key: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    key_hex: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    value: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    value_hex: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_unix_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<u64>,
}

/// Whether an input that starts with `head` is a dump, even one cut inside its first word.
pub fn recognizes(head: &[u8]) -> bool {
    let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    head.starts_with(START) || (!head.is_empty() && START.starts_with(head)) || parse::<Opening>(first_line).is_ok()
}

/// Restores each keyspace under its own name, or the only one under the name `into`.
pub fn read(input: Input, into: Option<&str>, sink: &mut Sink) -> Result<()> {
    let mut keyspaces = Vec::new();
    let mut selected = None;
    let mut closing = Closing::default();
    for_each_line(input, LONGEST_DUMP_LINE, |number, line| {
        const DAMAGED: &str = "the dump is damaged or was cut short";
        if number == 1 {
            keyspaces = open(parse(line).context(DAMAGED)?, into, sink)?;
            return Ok(());
        }
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        closing.check_not_seen()?;
        let line: Line = parse(line).context(DAMAGED)?;
        if let Some(rows) = line.rows {
            return closing.see(rows, sink);
        }
        let name = line.keyspace.as_ref().map_or(DEFAULT_KEYSPACE, |name| &name.0);
        if selected.as_deref() != Some(name) {
            let is_listed = keyspaces.iter().any(|listed| listed == name);
            ensure!(is_listed, "the first line lists no keyspace {}", excerpt(name.as_bytes()));
            sink.select_keyspace(into.unwrap_or(name))?;
            selected = Some(name.to_owned());
        }
        let expires = line.expires_unix_ms.map(time_from_unix_ms).transpose()?;
        sink.put(either("key", &line.key, &line.key_hex)?, either("value", &line.value, &line.value_hex)?, expires)
    })?;
    closing.check_seen("{\"rows\":N}", sink)
}

fn open(
    Opening { nopedb_dump: version, keyspaces }: Opening,
    into: Option<&str>,
    sink: &mut Sink,
) -> Result<Vec<String>> {
    ensure!(version == VERSION, "the dump has format {version}, and this release reads format {VERSION}");
    if let Some(name) = into {
        let names = listed(&keyspaces);
        ensure!(keyspaces.len() == 1, "--keyspace needs a dump of one keyspace, and this one holds {names}");
        sink.begin_keyspace(name)?;
    } else {
        // An empty keyspace has no row that would create it.
        keyspaces.iter().try_for_each(|name| sink.begin_keyspace(name))?;
    }
    Ok(keyspaces)
}

fn either<'a>(name: &str, text: &'a Option<Text>, digits: &'a Option<Text>) -> Result<Spelled<'a>> {
    match (text, digits) {
        (Some(field), None) | (None, Some(field)) => Ok(Spelled::new(field.0.as_bytes(), digits.is_some())),
        _ => bail!("a row needs either \"{name}\" or \"{name}_hex\""),
    }
}

pub fn write_opening(keyspaces: &[String], output: &mut Output) -> Result<()> {
    output.json(&Opening { nopedb_dump: VERSION, keyspaces: keyspaces.to_vec() })
}

/// One row to write.
pub struct Row<'a> {
    pub keyspace: Option<&'a str>,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub expires: Option<SystemTime>,
}

pub fn write_row(row: &Row, all_hex: bool, output: &mut Output) -> Result<()> {
    let (key, key_hex) = spell(row.key, all_hex);
    let (value, value_hex) = row.value.map_or((None, None), |value| spell(value, all_hex));
    let keyspace = row.keyspace.filter(|&name| name != DEFAULT_KEYSPACE).map(|name| Text(name.into()));
    let expires_unix_ms = row.expires.map(unix_ms);
    output.json(&Line { keyspace, key, key_hex, value, value_hex, expires_unix_ms, rows: None })
}

pub(super) fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

/// `bytes` as text, or else as hexadecimal.
pub(super) fn spell(bytes: &[u8], all_hex: bool) -> (Option<Text<'_>>, Option<Text<'_>>) {
    // An escape takes six bytes, which could make a line too long to read back.
    let may_be_text = !all_hex && bytes.len() <= LONGEST_VALUE / 3;
    if may_be_text && let Ok(text) = str::from_utf8(bytes) {
        return (Some(Text(text.into())), None);
    }
    let mut digits = Vec::with_capacity(2 + 2 * bytes.len());
    hex::encode(bytes, &mut digits);
    (None, Some(Text(Cow::Owned(String::from_utf8(digits).expect("digits are ASCII")))))
}

pub fn write_closing(rows: u64, output: &mut Output) -> Result<()> {
    output.json(&Line { rows: Some(rows), ..Line::default() })
}
