//! Lines as keys, in sorted batches.
//!
//! One thread reads lines, a second sorts them, and the caller looks them up. An absent key costs less to look up than
//! to sort. A stored one costs far more, as its block is read. So while over a quarter of the keys are found, batches
//! are looked up on every core, and are twice as large, which halves the reads.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use nopedb::Keyspace;

use super::lines::{Limits, LineReader, Lines};
use super::packed::Packed;
use super::{Input, KeyList, sort};
use crate::database::{LONGEST_KEY, LONGEST_VALUE};
use crate::long_keys;
use crate::output::Output;

const USUAL_BATCH: Limits = Limits { lines: 1 << 19, bytes: 12 << 20 };
const LARGE_BATCH: Limits = Limits { lines: 2 * USUAL_BATCH.lines, bytes: 2 * USUAL_BATCH.bytes };
/// A smaller batch is looked up in about the time that it takes to start threads.
const KEYS_WORTH_THREADS: usize = 16_384;
/// More would only wait for the one thread that sorts.
const MOST_THREADS: usize = 8;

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
    /// Whether the latest lookup found many keys. All batches of an input share it.
    finds_many: Arc<AtomicBool>,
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
        let is_worth_threads = self.len() >= KEYS_WORTH_THREADS && self.finds_many.load(Relaxed);
        let threads = if is_worth_threads { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        let stored = self.look_up_on_threads(keyspace, threads.min(MOST_THREADS))?;
        self.finds_many.store(4 * stored.iter().filter(|&&stored| stored).count() > self.len(), Relaxed);
        Ok(stored)
    }

    /// Each thread takes a stretch of the keys, so that no two read the same blocks.
    fn look_up_on_threads(&self, keyspace: &Keyspace, threads: usize) -> Result<Vec<bool>> {
        let share = |number: usize| self.len() * number / threads..self.len() * (number + 1) / threads;
        thread::scope(|scope| {
            let spawn = |number| {
                let look_up = move || self.look_up_share(keyspace, share(number));
                thread::Builder::new().spawn_scoped(scope, look_up).context("cannot start a thread")
            };
            let others = (1..threads).map(spawn).collect::<Result<Vec<_>>>()?;
            let mut stored = self.look_up_share(keyspace, share(0))?;
            for other in others {
                stored.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(stored)
        })
    }

    fn look_up_share(&self, keyspace: &Keyspace, share: Range<usize>) -> Result<Vec<bool>> {
        Ok(keyspace.contains_many(share.map(|index| self.get(index)))?)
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
    let mut reader = LineReader::spawn(input, USUAL_BATCH, KeyList::LONGEST_LINE)?;
    let finds_many = Arc::new(AtomicBool::new(false));
    let (sender, receiver) = mpsc::sync_channel(0);
    let work = move || {
        let mut send_all = || {
            while let Some(lines) = reader.next_batch()? {
                reader.set_limits(if finds_many.load(Relaxed) { LARGE_BATCH } else { USUAL_BATCH });
                let (keys, outcome) = prepare(lines, &mut list, purpose, Arc::clone(&finds_many));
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
fn prepare(lines: Lines, list: &mut KeyList, purpose: Purpose, finds_many: Arc<AtomicBool>) -> (Keys, Result<()>) {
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
    (Keys { lines, sorted, origins, has_long_keys, finds_many }, outcome)
}
