//! One key a line, each with an empty value.

use std::net::IpAddr;

use anyhow::{Result, bail};

use super::{Sink, Spelled, json};
use crate::input::{Input, KeyList, before_comment, for_each_line};
use crate::output::excerpt;

/// Room for the longest key in hexadecimal, and for a comment.
const LONGEST_LINE: usize = 1 << 20;
const SAMPLED_LINES: usize = 100;
const WHOLE_LINES_CURE: &str = "or --format lines if each whole line is a key";

/// Reads an input that is said to be a list.
pub fn read(input: Input, hex: bool, sink: &mut Sink) -> Result<()> {
    read_checking(input, hex, sink, |_| Ok(()))
}

/// Reads an input of no stated format, unless it looks like more than a list. `head` is its start.
pub fn read_if_plain(input: Input, head: &[u8], hex: bool, sink: &mut Sink) -> Result<()> {
    if input.raw {
        return read(input, hex, sink);
    }
    refuse_cr_line_ends(head)?;
    refuse_rows(head, input.comment.as_deref())?;
    if input.comment.is_some() { read(input, hex, sink) } else { read_checking(input, hex, sink, refuse_comment) }
}

fn read_checking(input: Input, hex: bool, sink: &mut Sink, check: impl Fn(&[u8]) -> Result<()>) -> Result<()> {
    let mut list = KeyList::new(&input, hex);
    let longest_line = if sink.is_filter() { KeyList::LONGEST_LINE } else { LONGEST_LINE };
    for_each_line(input, longest_line, |number, line| {
        check(line)?;
        match list.key(number, line)? {
            Some(key) => sink.put(Spelled::new(key, false), Spelled::EMPTY, None),
            None => Ok(()),
        }
    })
}

#[inline]
fn refuse_comment(line: &[u8]) -> Result<()> {
    let mark = match line {
        [b'#', ..] => "#",
        [b';', b' ', ..] => ";",
        [b'!', b' ', ..] => "!",
        [b'/', b'/', b' ', ..] => "//",
        _ => return Ok(()),
    };
    bail!("{} looks like a comment; give --comment '{mark}' to skip such lines, {WHOLE_LINES_CURE}", excerpt(line))
}

fn refuse_cr_line_ends(head: &[u8]) -> Result<()> {
    let has_several_crs = memchr::memchr_iter(b'\r', head).nth(1).is_some();
    if has_several_crs && !head.contains(&b'\n') {
        let cure = "convert them with `tr '\\r' '\\n'`";
        bail!("line 1: {} has lines that end with CR alone; {cure}", excerpt(head));
    }
    Ok(())
}

/// Refuses JSON, and input most of whose first lines are rows with columns.
fn refuse_rows(head: &[u8], comment: Option<&str>) -> Result<()> {
    let mut sample = Vec::new();
    for (number, line) in (1..).zip(head.split(|&byte| byte == b'\n')) {
        let content = before_comment(line, comment.unwrap_or("#")).unwrap_or(line);
        if !content.trim_ascii().is_empty() {
            sample.push((number, content.strip_suffix(b"\r").unwrap_or(content)));
        }
        if sample.len() == SAMPLED_LINES {
            break;
        }
    }
    let Some(&(first_number, first_line)) = sample.first() else { return Ok(()) };
    if json::resembles(head) {
        bail!("line {first_number}: {} looks like JSON; give --format jsonl, {WHOLE_LINES_CURE}", excerpt(first_line));
    }

    let refuse_if_most = |is_row: &dyn Fn(&[u8]) -> bool, cure: &str| {
        let rows: Vec<_> = sample.iter().filter(|(_, line)| is_row(line)).collect();
        match rows.first() {
            Some((number, row)) if 2 * rows.len() > sample.len() => {
                bail!("line {number}: {} looks like a row with columns; give {cure}, {WHOLE_LINES_CURE}", excerpt(row))
            }
            _ => Ok(()),
        }
    };
    refuse_if_most(&is_hosts_entry, "--comment '#' --delimiter space --no-header --key 2 for a hosts file")?;
    refuse_if_most(&|line| line.contains(&b'\t'), "--format tsv, with --no-header if it has none")?;
    // One line shows no pattern, and a key may well hold one of these.
    if sample.len() > 1 {
        for delimiter in b",;|" {
            refuse_if_most(&|line| line.contains(delimiter), "--format csv, with --no-header if it has none")?;
        }
    }
    Ok(())
}

fn is_hosts_entry(line: &[u8]) -> bool {
    let text = String::from_utf8_lossy(line);
    let words: Vec<_> = text.split_whitespace().collect();
    matches!(words[..], [address, host] if address.parse::<IpAddr>().is_ok() && host.contains(char::is_alphabetic))
}
