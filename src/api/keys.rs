//! A scan that leaves the values alone.

use std::iter::FusedIterator;
use std::time::SystemTime;

use super::Scan;
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::Direction;

/// The keys of a [`Scan`], from either end; made by [`Scan::keys`]. No value is read or copied.
#[must_use = "a scan reads nothing until it is iterated"]
#[derive(Debug)]
pub struct Keys(pub(super) Scan);

impl Keys {
    /// The next key, borrowed until the next call, so that nothing is copied or allocated.
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<&[u8]>> {
        self.0.next_key(Direction::Forward)
    }

    /// [`next_ref`](Self::next_ref) from the far end.
    #[inline]
    pub fn next_back_ref(&mut self) -> Result<Option<&[u8]>> {
        self.0.next_key(Direction::Backward)
    }

    /// As [`Scan::seek`].
    pub fn seek(&mut self, key: impl AsRef<[u8]>) {
        self.0.seek(key);
    }

    /// When the key that was returned last expires, if it does.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.0.expires_at()
    }
}

fn owned(key: Result<Option<&[u8]>>) -> Option<Result<Value>> {
    key.map(|key| key.map(Value::from)).transpose()
}

impl Iterator for Keys {
    type Item = Result<Value>;

    fn next(&mut self) -> Option<Self::Item> {
        owned(self.next_ref())
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Keys {
    fn next_back(&mut self) -> Option<Self::Item> {
        owned(self.next_back_ref())
    }
}

impl FusedIterator for Keys {}
