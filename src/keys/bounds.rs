//! The ranges that users write.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// A range of keys of type `K`: `a..b`, `a..`, `..=b`, `..`, or a pair of [`Bound`]s.
///
/// It is [`RangeBounds`] with only one key type for each range type, so that no call needs a type
/// annotation. For any other `RangeBounds`, pass `(range.start_bound(), range.end_bound())`.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = nopedb::Db::open(&dir)?;
/// use std::ops::Bound::{Excluded, Unbounded};
///
/// db.ingest([("a", ""), ("b", ""), ("c", "")])?;
/// assert_eq!(db.range("a".."c").len()?, 2);
/// assert_eq!(db.range((Excluded("a"), Unbounded)).len()?, 2);
/// db.delete_range(..)?;
/// assert_eq!(db.range(..).len()?, 0);
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait KeyBounds<K>: RangeBounds<K> {}

impl KeyBounds<&[u8]> for RangeFull {}
impl<K> KeyBounds<K> for Range<K> {}
impl<K> KeyBounds<K> for RangeFrom<K> {}
impl<K> KeyBounds<K> for RangeTo<K> {}
impl<K> KeyBounds<K> for RangeInclusive<K> {}
impl<K> KeyBounds<K> for RangeToInclusive<K> {}
impl<K> KeyBounds<K> for (Bound<K>, Bound<K>) {}
