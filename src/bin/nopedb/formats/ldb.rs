//! What RocksDB's `ldb dump --hex` writes and `ldb load --hex` reads:
//!
//! ```text
//! 0x6B6579 ==> 0x76616C7565
//! Keys in range: 1
//! ```

use anyhow::{Context, Result};

use super::{Closing, LONGEST_ROW_LINE, Sink, Spelled};
use crate::input::{Input, for_each_line};
use crate::output::{Output, excerpt};

const ARROW: &[u8] = b" ==> ";
const CLOSING: &str = "Keys in range: ";

fn split_row(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (key, rest) = line.split_at(memchr::memchr(b' ', line)?);
    let value = rest.strip_prefix(ARROW)?;
    // Without --hex, ldb prints text, and "cafe" must not pass for two bytes.
    (key.starts_with(b"0x") && value.starts_with(b"0x")).then_some((key, value))
}

/// Whether an input that starts with `head` is in this format.
pub fn recognizes(head: &[u8]) -> bool {
    split_row(head).is_some_and(|(key, _)| key[2..].iter().all(u8::is_ascii_hexdigit))
}

pub fn read(input: Input, sink: &mut Sink) -> Result<()> {
    let mut closing = Closing::default();
    for_each_line(input, LONGEST_ROW_LINE, |_, line| {
        let line = line.trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        closing.check_not_seen()?;
        if let Some((key, value)) = split_row(line) {
            return sink.put(Spelled::new(key, true), Spelled::new(value, true), None);
        }
        let count = line.strip_prefix(CLOSING.as_bytes()).and_then(|count| str::from_utf8(count).ok()?.parse().ok());
        let expected = "expected 0xKEY ==> 0xVALUE, as `ldb dump --hex` writes";
        closing.see(count.with_context(|| format!("{expected}, but found {}", excerpt(line)))?, sink)
    })?;
    closing.check_seen("\"Keys in range: N\"", sink)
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
