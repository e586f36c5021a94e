//! Owned bytes that are cheap to clone.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

const INLINE_BYTES: usize = 23;
/// A shorter value is cheaper to copy than a read buffer is to replace.
const MIN_UNCOPIED_BYTES: usize = 8 << 10;

/// A value or key read from the store. It derefs to `[u8]`, is cheap to clone, and holds no file
/// or cache memory alive.
#[derive(Clone)]
pub struct Value(Storage);

/// The discriminant takes a whole word, so that a value is copied in whole words. Copying it in odd
/// pieces would stall the processor when it is next read.
#[derive(Clone)]
#[repr(u64)]
enum Storage {
    Inline { len: u8, bytes: [u8; INLINE_BYTES] },
    Shared(Arc<[u8]>),
    Tail { buffer: Arc<Vec<u8>>, start: usize },
}

impl Value {
    /// Shares `buffer` if `bytes` are its end and most of its memory, and otherwise copies them.
    #[inline(always)]
    pub(crate) fn within(bytes: &[u8], buffer: Option<&Arc<Vec<u8>>>) -> Self {
        match buffer {
            Some(buffer)
                if bytes.len() >= MIN_UNCOPIED_BYTES.max(buffer.capacity() / 4 * 3)
                    && bytes.as_ptr_range().end == buffer.as_ptr_range().end =>
            {
                Self(Storage::Tail { buffer: buffer.clone(), start: buffer.len() - bytes.len() })
            }
            _ => bytes.into(),
        }
    }
}

impl Default for Value {
    fn default() -> Self {
        Self(Storage::Inline { len: 0, bytes: [0; INLINE_BYTES] })
    }
}

impl From<&[u8]> for Value {
    #[inline]
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE_BYTES {
            return Self(Storage::Shared(source.into()));
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..source.len()].copy_from_slice(source);
        Self(Storage::Inline { len: source.len() as u8, bytes })
    }
}

impl From<Value> for Vec<u8> {
    fn from(value: Value) -> Self {
        value.to_vec()
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Storage::Shared(bytes) => bytes,
            Storage::Tail { buffer, start } => &buffer[*start..],
        }
    }
}

impl AsRef<[u8]> for Value {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Value {
    fn borrow(&self) -> &[u8] {
        self
    }
}

/// Compares with anything that is bytes: `value == "text"`, `value == b"bytes"`.
impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Value {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Value {}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_fills_a_buffer_shares_it() {
        let buffer = Arc::new((0..100_000).map(|at| at as u8).collect::<Vec<_>>());
        for (range, is_shared) in [(30..100_000, true), (30..99_999, false), (30_000..100_000, false)] {
            let value = Value::within(&buffer[range.clone()], Some(&buffer));
            assert!(value == buffer[range]);
            assert_eq!(Arc::strong_count(&buffer) == 2, is_shared);
        }
    }
}
