//! The one line reader.
//!
//! A thread gathers whole lines up to a limit, and the consumer takes all that are waiting. So a slow input is
//! answered line by line and a fast one in full batches, with no timer.

use std::io::BufRead;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use anyhow::{Context, Result, anyhow};

use super::Input;
use super::packed::Packed;
use crate::quantity::size;

/// A line longer than this is a batch by itself, and nothing more is read while it is in memory.
const HUGE_LINE: usize = 32 << 20;

/// Bounds on a batch, which may pass them by one read.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub lines: usize,
    pub bytes: usize,
}

/// Consecutive lines of the input. Drop them before asking for the next, since the reader may be waiting for that.
#[derive(Default)]
pub struct Lines {
    packed: Packed,
    first_number: u64,
    /// Whether a CR before the line end belongs to the line end.
    allows_crlf: bool,
    _holds_up_reader: Option<Sender<()>>,
}

impl Lines {
    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn byte_len(&self) -> usize {
        self.packed.byte_len()
    }

    /// The line's number in the input, from 1.
    pub fn number(&self, index: usize) -> u64 {
        self.first_number + index as u64
    }

    /// The line as it came, with its line end.
    pub fn whole(&self, index: usize) -> &[u8] {
        self.packed.get(index)
    }

    /// The line without its line end.
    pub fn content(&self, index: usize) -> &[u8] {
        match self.whole(index) {
            [content @ .., b'\r', _] if self.allows_crlf => content,
            whole => &whole[..whole.len() - 1],
        }
    }
}

#[derive(Default)]
struct Waiting {
    limits: Limits,
    lines: Packed,
    /// Comes with a huge line. The reader goes on once this is dropped.
    holds_up_reader: Option<Sender<()>>,
    end: Option<Result<(), Stop>>,
}

enum Stop {
    Unreadable(std::io::Error),
    LineTooLong,
}

#[derive(Default)]
struct Handover {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

impl Handover {
    fn when(&self, ready: impl Fn(&Waiting) -> bool) -> MutexGuard<'_, Waiting> {
        let waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(waiting, |waiting| !ready(waiting)).unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, text: &[u8], line_end: u8) {
        let has_room = |w: &Waiting| w.lines.len() < w.limits.lines && w.lines.byte_len() < w.limits.bytes;
        self.when(has_room).lines.push_lines(text, line_end);
        self.changed.notify_all();
    }

    /// Hands over a huge line without copying it, and waits until the consumer is done with it.
    fn lend(&self, lines: Packed) {
        let (holds_up_reader, released) = mpsc::channel();
        let mut waiting = self.when(|waiting| waiting.lines.len() == 0);
        waiting.lines = lines;
        waiting.holds_up_reader = Some(holds_up_reader);
        drop(waiting);
        self.changed.notify_all();
        // Nothing is ever sent, so this returns when the sender is dropped.
        let _ = released.recv();
    }
}

/// The consumer's end. The thread is not joined: it may be blocked on a pipe when the command ends.
pub struct LineReader {
    handover: Arc<Handover>,
    next_number: u64,
    line_bytes: usize,
    allows_crlf: bool,
}

impl LineReader {
    /// A line of more than `line_bytes` is an error.
    pub fn spawn(input: Input, limits: Limits, line_bytes: usize) -> Result<Self> {
        let handover = Arc::new(Handover::default());
        let allows_crlf = !input.raw && input.line_end == b'\n';
        let reader = Self { handover: Arc::clone(&handover), next_number: 1, line_bytes, allows_crlf };
        reader.set_limits(limits);
        let work = move || {
            let end = gather(input, line_bytes, &handover);
            handover.when(|_| true).end = Some(end);
            handover.changed.notify_all();
        };
        thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(reader)
    }

    pub fn set_limits(&self, limits: Limits) {
        self.handover.when(|_| true).limits = limits;
        self.handover.changed.notify_all();
    }

    /// Waits for at least one line. An error comes after all the lines before it.
    pub fn next_batch(&mut self) -> Result<Option<Lines>> {
        let mut waiting = self.handover.when(|waiting| waiting.lines.len() > 0 || waiting.end.is_some());
        let first_number = self.next_number;
        if waiting.lines.len() > 0 {
            let packed = mem::take(&mut waiting.lines);
            let _holds_up_reader = waiting.holds_up_reader.take();
            self.handover.changed.notify_all();
            self.next_number += packed.len() as u64;
            return Ok(Some(Lines { packed, first_number, allows_crlf: self.allows_crlf, _holds_up_reader }));
        }
        match waiting.end.replace(Ok(())) {
            Some(Err(Stop::Unreadable(error))) => Err(anyhow!("line {first_number}: cannot read: {error}")),
            Some(Err(Stop::LineTooLong)) => {
                let limit = size(self.line_bytes as u64);
                Err(anyhow!("line {first_number}: the line is longer than the limit of {limit}"))
            }
            _ => Ok(None),
        }
    }
}

fn gather(Input { mut reader, line_end, .. }: Input, line_bytes: usize, handover: &Handover) -> Result<(), Stop> {
    let hand_over = |text: &mut Vec<u8>| {
        if text.len() > HUGE_LINE {
            handover.lend(Packed::from_lines(mem::take(text), line_end));
        } else {
            handover.add(text, line_end);
            text.clear();
        }
    };
    let mut text = Vec::new();
    loop {
        let read = reader.fill_buf().map_err(Stop::Unreadable)?;
        if read.is_empty() {
            break;
        }
        let (ended, unfinished) = read.split_at(memchr::memrchr(line_end, read).map_or(0, |at| at + 1));
        if !ended.is_empty() {
            text.extend_from_slice(ended);
            hand_over(&mut text);
        }
        text.extend_from_slice(unfinished);
        // The last byte so far may be the CR of a line end.
        if text.len() > line_bytes + 1 {
            return Err(Stop::LineTooLong);
        }
        let length = read.len();
        reader.consume(length);
    }
    if !text.is_empty() {
        text.push(line_end);
        hand_over(&mut text);
    }
    Ok(())
}

/// Calls `visit` with each line's number and content, and puts the number in front of its errors.
pub fn for_each_line(input: Input, line_bytes: usize, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let mut reader = LineReader::spawn(input, Limits { lines: 1 << 16, bytes: 1 << 20 }, line_bytes)?;
    while let Some(lines) = reader.next_batch()? {
        for index in 0..lines.len() {
            let number = lines.number(index);
            visit(number, lines.content(index)).with_context(|| format!("line {number}"))?;
        }
    }
    Ok(())
}
