//! The arguments that choose a range of keys.

use std::ffi::OsString;
use std::ops::Bound;

use anyhow::{Result, ensure};
use clap::Args;
use nopedb::{Keyspace, Scan};

use crate::database::KeyOptions;

/// The keys that meet all the bounds that are given.
#[derive(Args)]
pub struct Selection {
    /// Only keys that start with this
    #[arg(long, value_name = "PREFIX")]
    prefix: Option<OsString>,
    /// Only this key and later ones
    #[arg(long, value_name = "KEY")]
    from: Option<OsString>,
    /// Only keys before this one
    #[arg(long, value_name = "KEY")]
    to: Option<OsString>,
}

/// The keys from `start` up to, but without, `end`.
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn check_order(&self) -> Result<()> {
        ensure!(self.end.as_ref().is_none_or(|end| self.start <= *end), "the range ends before it starts");
        Ok(())
    }

    pub fn bounds(self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        (Bound::Included(self.start), self.end.map_or(Bound::Unbounded, Bound::Excluded))
    }
}

impl Selection {
    pub fn has_bound(&self) -> bool {
        self.prefix.is_some() || self.from.is_some() || self.to.is_some()
    }

    pub fn has_empty_bound(&self) -> bool {
        [&self.prefix, &self.from, &self.to].into_iter().flatten().any(|bound| bound.is_empty())
    }

    pub fn range(&self, keys: &KeyOptions) -> Result<KeyRange> {
        let bytes = |argument: &Option<OsString>| argument.as_ref().map(|typed| keys.bytes(typed)).transpose();
        let prefix = bytes(&self.prefix)?.unwrap_or_default();
        let end = bytes(&self.to)?.into_iter().chain(first_key_after(&prefix)).min();
        let start = bytes(&self.from)?.unwrap_or_default().max(prefix);
        Ok(KeyRange { start, end })
    }

    pub fn scan(&self, keyspace: &Keyspace, keys: &KeyOptions) -> Result<Scan> {
        let range = self.range(keys)?;
        if self.from.is_none() && self.to.is_none() {
            // Only a scan that is known to be of a prefix can use the prefix filters.
            return Ok(keyspace.prefix(range.start));
        }
        Ok(keyspace.range(range.bounds()))
    }
}

/// The least key above all that start with `prefix`, if there is one.
fn first_key_after(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}
