//! Lines as keys, one by one for `load` and in sorted batches for `check` and `dedup`.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};
use nopedb::Keyspace;

use super::lines::Lines;
use super::packed::Packed;
use super::{Input, Limits, LineReader, sort};
use crate::database::{LONGEST_KEY, check_key_length};
use crate::hex;
use crate::output::{Output, excerpt, say};

/// Reads a list of keys, one a line.
pub struct KeyList {
    hex: bool,
    skip_blanks: bool,
    /// Whether the next odd-looking key gets a note. Only the first does.
    watchful: bool,
    decoded: Vec<u8>,
}

impl KeyList {
    /// Far above any key, so that `check` can still call a long line absent.
    pub const LONGEST_LINE: usize = 64 << 20;

    pub fn new(input: &Input, hex: bool) -> Self {
        input.mention_utf16();
        Self { hex, skip_blanks: !input.raw, watchful: !input.raw, decoded: Vec::new() }
    }

    /// The key that a line names. A blank line names none.
    pub fn key<'a>(&'a mut self, number: u64, line: &'a [u8]) -> Result<Option<&'a [u8]>> {
        if self.skip_blanks && line.iter().all(|&byte| byte == b' ' || byte == b'\t') {
            return Ok(None);
        }
        if self.hex {
            return hex::decode(line, &mut self.decoded).map(Some);
        }
        if self.watchful
            && let Some(oddity) = oddity(line)
        {
            say(format_args!("note: line {number}, {}, is taken as it is, but {oddity}", excerpt(line)));
            self.watchful = false;
        }
        Ok(Some(line))
    }
}

/// Why a key may not match the one that its author has in mind.
fn oddity(line: &[u8]) -> Option<&'static str> {
    let plain = line.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte));
    if line.starts_with(b" ") || line.ends_with(b" ") {
        Some("it starts or ends with a space")
    } else if plain {
        None
    } else if line.contains(&0) {
        Some("it holds a NUL byte; if the file is UTF-16, give --encoding utf-16le")
    } else if line.contains(&b'\r') {
        Some("it holds a carriage return; only LF and CRLF end a line")
    } else if str::from_utf8(line).is_err() {
        Some("it is not UTF-8; if the file is text, name its --encoding, such as windows-1252")
    } else {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Every line that names a key is looked up.
    Check,
    /// Every line is a key, even a blank one, and only the first of equal lines is looked up.
    Dedup,
}

/// A batch of lines, and their keys in key order, so that keys which share a block share its read.
pub struct Keys {
    lines: Lines,
    sorted: Packed,
    /// For each key, the index of its line.
    origins: Vec<u32>,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        self.sorted.get(index)
    }

    /// For each key, whether it is stored.
    pub fn look_up(&self, keyspace: &Keyspace) -> Result<Vec<bool>> {
        let storable = |&index: &usize| self.get(index).len() <= LONGEST_KEY;
        let mut stored = vec![false; self.len()];
        // In slices, so that the library's working space for a call stays in the processor's cache.
        for start in (0..self.len()).step_by(4096) {
            let asked = (start..self.len().min(start + 4096)).filter(storable);
            let answers = keyspace.contains_many(asked.clone().map(|index| self.get(index)))?;
            asked.zip(answers).for_each(|(index, answer)| stored[index] = answer);
        }
        Ok(stored)
    }

    /// Prints the lines of the `chosen` keys as they came, in input order.
    pub fn print(&self, chosen: impl Iterator<Item = usize>, output: &mut Output) -> Result<()> {
        let mut wanted = vec![false; self.lines.len()];
        chosen.for_each(|index| wanted[self.origins[index] as usize] = true);
        for line in (0..wanted.len()).filter(|&line| wanted[line]) {
            if output.is_terminal() {
                output.text(&[self.lines.content(line), b"\n"].concat())?;
            } else {
                output.trusted(self.lines.whole(line))?;
            }
        }
        Ok(())
    }
}

/// Reads and sorts batches on other threads. A bad line's error follows the batch of the lines before it.
pub fn key_batches(input: Input, hex: bool, purpose: Purpose) -> Result<Receiver<Result<Keys>>> {
    let mut list = KeyList::new(&input, hex);
    if purpose == Purpose::Dedup {
        (list.skip_blanks, list.watchful) = (false, false);
    }
    let limits = Limits { batch_lines: 1 << 19, batch_bytes: 12 << 20, line_bytes: KeyList::LONGEST_LINE };
    let mut reader = LineReader::spawn(input, limits)?;
    let (sender, receiver) = mpsc::sync_channel(0);
    let work = move || {
        let mut send_all = || {
            while let Some(lines) = reader.next_batch()? {
                let (keys, outcome) = prepare(lines, &mut list, purpose);
                if sender.send(Ok(keys)).is_err() {
                    break;
                }
                outcome?;
            }
            Ok(())
        };
        if let Err(error) = send_all() {
            // Fails only if the command has already ended.
            let _ = sender.send(Err(error));
        }
    };
    thread::Builder::new().spawn(work).context("cannot start a thread")?;
    Ok(receiver)
}

/// The keys of the lines up to the first bad one, and that one's error.
fn prepare(lines: Lines, list: &mut KeyList, purpose: Purpose) -> (Keys, Result<()>) {
    let mut keys = Packed::with_capacity(lines.len(), lines.byte_len());
    let mut line_of_key = Vec::with_capacity(lines.len());
    let mut add = |line| -> Result<()> {
        if let Some(key) = list.key(lines.number(line), lines.content(line))? {
            if purpose == Purpose::Dedup {
                check_key_length(key)?;
            }
            keys.push(key);
            line_of_key.push(line as u32);
        }
        Ok(())
    };
    let outcome =
        (0..lines.len()).try_for_each(|line| add(line).with_context(|| format!("line {}", lines.number(line))));

    let order = sort::order(&keys, purpose == Purpose::Dedup);
    let sorted = keys.select(&order);
    let origins = order.into_iter().map(|index| line_of_key[index as usize]).collect();
    (Keys { lines, sorted, origins }, outcome)
}
