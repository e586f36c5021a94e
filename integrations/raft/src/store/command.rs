//! What the log holds, and what applying it answers.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Stamp;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 4 << 10;
/// The most that one command's values may take together. A batch's keys count too.
pub const MAX_COMMAND_BYTES: usize = 1 << 20;
/// The most writes in a batch.
pub const MAX_BATCH_WRITES: usize = 10_000;
/// The longest request id.
pub const MAX_ID_BYTES: usize = 128;
/// For how long a request's id is remembered. Nodes that differ in it, or in a limit, would reach different results.
pub const RETRY_WINDOW: Duration = Duration::from_secs(600);

/// One entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// A request whose id was applied within the [`RETRY_WINDOW`] changes nothing, and gets the first one's reply.
    pub id: Option<Bytes>,
    /// The leader's clock when it took the request.
    pub stamp: Stamp,
    /// What to do.
    pub command: Command,
}

/// A change to the store, made whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Command {
    /// Puts and deletes, in order.
    Batch(Vec<Write>),
    /// Sets `key` to `new` if it holds `expected`. `None` stands for absent, so a claim expects `None`.
    /// Without a `ttl`, the row keeps its deadline.
    CompareAndSwap { key: Bytes, expected: Option<Bytes>, new: Option<Bytes>, ttl: Option<Duration> },
    /// Adds `by` to the decimal number at `key`. An absent key counts as 0, and a row keeps its deadline.
    Increment { key: Bytes, by: i64 },
    /// Moves time on, and removes some of the rows and request ids that have expired.
    Tick,
}

/// A part of a [`Command::Batch`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    /// The key to write.
    pub key: Bytes,
    /// `None` deletes the key.
    pub value: Option<Bytes>,
    /// For how long the value lasts; `None` is for ever.
    pub ttl: Option<Duration>,
}

/// The outcome of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// It took effect.
    Done,
    /// The key did not hold what was expected, so nothing changed.
    Conflict,
    /// A counter's new value.
    Count(i64),
    /// A tick has left expired rows for the next one.
    MoreExpired,
    /// It cannot be done, and nothing changed.
    Refused(Refusal),
}

/// Why a command cannot be done. It displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "`Display` describes each")]
pub enum Refusal {
    KeyLength,
    IdLength,
    TooLarge,
    ShortTtl,
    NotANumber,
    Overflow,
    IdReused,
}

impl Command {
    /// Checks the limits. The state machine does too, but a caller who asks first keeps a large entry out of the log.
    pub fn check(&self, id: Option<&[u8]>) -> Result<(), Refusal> {
        require(id.is_none_or(|id| (1..=MAX_ID_BYTES).contains(&id.len())), Refusal::IdLength)?;
        let len = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        match self {
            Self::Batch(writes) => {
                writes.iter().try_for_each(|write| check_row(&write.key, write.ttl))?;
                // The first key is free, so that a single put has the whole limit for its value.
                let key_bytes: usize = writes.iter().skip(1).map(|write| write.key.len()).sum();
                let value_bytes: usize = writes.iter().map(|write| len(&write.value)).sum();
                let fits = writes.len() <= MAX_BATCH_WRITES && key_bytes + value_bytes <= MAX_COMMAND_BYTES;
                require(fits, Refusal::TooLarge)
            }
            Self::CompareAndSwap { key, expected, new, ttl } => {
                check_row(key, *ttl)?;
                require(len(expected) + len(new) <= MAX_COMMAND_BYTES, Refusal::TooLarge)
            }
            Self::Increment { key, .. } => check_row(key, None),
            Self::Tick => Ok(()),
        }
    }
}

fn check_row(key: &[u8], ttl: Option<Duration>) -> Result<(), Refusal> {
    require((1..=MAX_KEY_BYTES).contains(&key.len()), Refusal::KeyLength)?;
    require(ttl.is_none_or(|ttl| ttl >= Duration::from_millis(1)), Refusal::ShortTtl)
}

fn require(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeyLength => write!(f, "a key must be from 1 to {MAX_KEY_BYTES} bytes long"),
            Self::IdLength => write!(f, "a request id must be from 1 to {MAX_ID_BYTES} bytes long"),
            Self::TooLarge => write!(f, "a request may hold {MAX_COMMAND_BYTES} bytes and {MAX_BATCH_WRITES} writes"),
            Self::ShortTtl => f.write_str("a TTL must be at least 1 ms"),
            Self::NotANumber => f.write_str("the value is not a decimal number of 64 bits"),
            Self::Overflow => f.write_str("the sum does not fit in 64 bits"),
            Self::IdReused => f.write_str("this request id was used for a different request"),
        }
    }
}

impl std::error::Error for Refusal {}

// openraft logs this, so it leaves users' keys and values out.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.command {
            Command::Batch(_) => "batch",
            Command::CompareAndSwap { .. } => "compare-and-swap",
            Command::Increment { .. } => "increment",
            Command::Tick => "tick",
        })
    }
}
