//! Lines as keys, in sorted batches.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use nopedb::Keyspace;

use super::lines::Lines;
use super::packed::Packed;
use super::{Input, KeyList, Limits, LineReader, sort};
use crate::database::{LONGEST_KEY, LONGEST_VALUE};
use crate::long_keys;
use crate::output::Output;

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
    /// Whether any is over the key limit. Batches without one are spared a test of each key.
    pub has_long_keys: bool,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        self.sorted.get(index)
    }

    /// The number of lines, with those that name no key.
    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub fn line_bytes(&self) -> usize {
        self.lines.byte_len()
    }

    /// The keys alone, which can be kept while later batches are read, but not printed.
    pub fn without_lines(self) -> Self {
        Self { lines: Lines::default(), origins: Vec::new(), ..self }
    }

    /// For each key, whether it is stored.
    pub fn look_up(&self, keyspace: &Keyspace) -> Result<Vec<bool>> {
        if self.has_long_keys {
            return (0..self.len()).map(|index| is_stored(keyspace, self.get(index))).collect();
        }
        let mut stored = Vec::with_capacity(self.len());
        // In slices, so that the library's working space for a call stays in the processor's cache.
        for start in (0..self.len()).step_by(4096) {
            let slice = start..self.len().min(start + 4096);
            stored.extend(keyspace.contains_many(slice.map(|index| self.get(index)))?);
        }
        Ok(stored)
    }

    /// Prints the lines of the `chosen` keys as they came, in input order.
    pub fn print(&self, chosen: impl Iterator<Item = usize>, output: &mut Output) -> Result<()> {
        let mut wanted = vec![false; self.lines.len()];
        chosen.for_each(|index| wanted[self.origins[index] as usize] = true);
        for line in (0..wanted.len()).filter(|&line| wanted[line]) {
            self.print_line(line, output)?;
        }
        Ok(())
    }

    /// Prints every line as it came, after a word that says whether its key is `stored`.
    pub fn print_marked(&self, stored: &[bool], output: &mut Output) -> Result<()> {
        let mut marks = vec!["skipped\t"; self.lines.len()];
        for (&line, &is_stored) in self.origins.iter().zip(stored) {
            marks[line as usize] = if is_stored { "stored\t" } else { "absent\t" };
        }
        for (line, mark) in marks.into_iter().enumerate() {
            output.trusted(mark.as_bytes())?;
            self.print_line(line, output)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn print_line(&self, line: usize, output: &mut Output) -> Result<()> {
        if !output.is_terminal() {
            return output.trusted(self.lines.whole(line));
        }
        output.text(self.lines.content(line))?;
        output.trusted(b"\n")
    }
}

fn is_stored(keyspace: &Keyspace, key: &[u8]) -> Result<bool> {
    Ok(if key.len() > LONGEST_KEY { long_keys::find(keyspace, key)?.is_some() } else { keyspace.contains(key)? })
}

/// Reads and sorts batches on other threads. A bad line's error follows the batch of the lines before it.
pub fn key_batches(input: Input, hex: bool, purpose: Purpose) -> Result<Receiver<Result<Keys>>> {
    let mut list = KeyList::new(&input, hex);
    if purpose == Purpose::Dedup {
        list = list.taking_any_line();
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
    let mut has_long_keys = false;
    let mut add = |line| -> Result<()> {
        if let Some(key) = list.key(lines.number(line), lines.content(line))? {
            if key.len() > LONGEST_KEY {
                ensure!(key.len() <= LONGEST_VALUE, "the line is longer than the limit of 256 MiB");
                has_long_keys = true;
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
    (Keys { lines, sorted, origins, has_long_keys }, outcome)
}
