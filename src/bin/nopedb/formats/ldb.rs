//! What RocksDB's `ldb dump --hex` writes and `ldb load --hex` reads:
//!
//! ```text
//! 0x6B6579 ==> 0x76616C7565
//! Keys in range: 1
//! ```
//!
//! `ldb dump` counts the rows that it reached and succeeds even at a damaged table, while `ldb scan` fails there. So
//! the rows of `ldb scan --hex` are read too, with a closing line that the shell adds once the scan has succeeded:
//!
//! ```text
//! 0x6B6579 : 0x76616C7565
//! end
//! ```

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::{Closing, LONGEST_DUMP_LINE, Sink, Spelled};
use crate::hex;
use crate::input::{Input, for_each_line};
use crate::output::{Output, excerpt, say};

const ARROW: &[u8] = b" ==> ";
const SCAN_SEPARATOR: &[u8] = b" : ";
const CLOSING: &str = "Keys in range: ";
const SCAN_CLOSING: &[u8] = b"end";

/// What a value ends with.
#[derive(Clone, Copy)]
pub enum Values {
    Plain,
    /// RocksDB's TTL databases append the time of the write. Rows expire `ttl` after it.
    Timestamped {
        ttl: Option<Duration>,
    },
}

fn split_row(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key, rest) = line.split_at(memchr::memchr(b' ', line)?);
    let value = rest.strip_prefix(ARROW).or_else(|| rest.strip_prefix(SCAN_SEPARATOR))?;
    // Without --hex, ldb prints text, and "cafe" must not pass for two bytes.
    (key.starts_with(b"0x") && value.starts_with(b"0x")).then_some((key, value))
}

/// Whether an input that starts with `head` is in this format.
pub fn recognizes(head: &[u8]) -> bool {
    let is_row = split_row(head).is_some_and(|(key, _)| key[2..].iter().all(u8::is_ascii_hexdigit));
    is_row || head.starts_with(CLOSING.as_bytes())
}

pub fn read(input: Input, values: Values, sink: &mut Sink) -> Result<()> {
    let mut closing = Closing::default();
    let mut is_scan = false;
    for_each_line(input, LONGEST_DUMP_LINE, |_, line| {
        let line = line.trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        closing.check_not_seen()?;
        if let Some((key, value)) = split_row(line) {
            return store(key, value, values, sink);
        }
        is_scan = line == SCAN_CLOSING;
        let count = if is_scan { Some(sink.rows) } else { stated_count(line) };
        let expected = "expected 0xKEY : 0xVALUE or 0xKEY ==> 0xVALUE, as `ldb` writes with --hex";
        closing.see(count.with_context(|| format!("{expected}, but found {}", excerpt(line)))?, sink)
    })?;
    closing.check_seen("\"end\" or \"Keys in range: N\"", sink)?;
    if !is_scan {
        say("note: `ldb dump` hides damage to a RocksDB; `{ ldb --db=DIR scan --hex && echo end; }` does not");
    }
    Ok(())
}

fn stated_count(line: &[u8]) -> Option<u64> {
    str::from_utf8(line).ok()?.strip_prefix(CLOSING)?.parse().ok()
}

fn store(key: &[u8], value: &[u8], values: Values, sink: &mut Sink) -> Result<()> {
    let key = Spelled::new(key, true);
    let Values::Timestamped { ttl } = values else { return sink.put(key, Spelled::new(value, true), None) };
    let (value, written) = split_timestamp(value)?;
    let expiry = |ttl| (UNIX_EPOCH + written).checked_add(ttl).context("--ttl is too long");
    sink.put(key, Spelled::new(value, true), ttl.map(expiry).transpose()?)
}

/// The digits of the value itself, and the time of its write since 1970.
fn split_timestamp(digits: &[u8]) -> Result<(&[u8], Duration)> {
    /// RocksDB has had TTL databases since May 2013, and takes an earlier time for damage.
    const EARLIEST_SECONDS: u32 = 1_368_146_402;
    let untimed = || format!("{} does not end in a time of writing, as --timestamped expects", excerpt(digits));
    let (value, time_digits) =
        digits.split_last_chunk::<8>().filter(|(value, _)| value.len() >= 2).with_context(untimed)?;
    let seconds = u32::from_le_bytes(hex::decode(time_digits, &mut Vec::new())?.try_into()?);
    ensure!(seconds >= EARLIEST_SECONDS, untimed());
    Ok((value, Duration::from_secs(seconds.into())))
}

pub fn write_row(key: &[u8], value: &[u8], output: &mut Output) -> Result<()> {
    output.hex(key)?;
    output.trusted(ARROW)?;
    output.hex(value)?;
    output.trusted(b"\n")
}

pub fn write_closing(rows: u64, output: &mut Output) -> Result<()> {
    output.trusted(format!("{CLOSING}{rows}\n").as_bytes())
}
