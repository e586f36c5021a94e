//! A place in the order of a database's commits.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// A moment in the life of one database: just after some commit, or before the first.
///
/// Of two positions of one database, the later is the greater. Its text is one word, which can be
/// stored and parsed again. See [`Db::changes_since`](crate::Db::changes_since).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The start of the database's id.
    pub(crate) database: u32,
    /// How much had been written by then.
    pub(crate) offset: u64,
    /// The id of the epoch that wrote the last of it.
    pub(crate) epoch: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}-{:08x}", self.database, self.offset, self.epoch)
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Position({self})")
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.split('-');
            let database = u32::from_str_radix(parts.next()?, 16).ok()?;
            let offset = parts.next()?.parse().ok()?;
            let epoch = u32::from_str_radix(parts.next()?, 16).ok()?;
            // The comparison refuses a text that was cut short, or that goes on.
            Some(Self { database, offset, epoch }).filter(|position| position.to_string() == text)
        };
        parse().ok_or_else(|| Error::invalid(format!("{text:?} is not a position, such as 9f3c2a1b-4096-7d004e11")))
    }
}
