//! Data blocks, and the search in one.
//!
//! ```text
//! count of restarts (u8) | prefix length (u16) | a head (u32) for each | an offset (u16) for each | entries
//! ```
//!
//! An entry stores only how it differs from its *base*, which is the entry before it. A *restart* has
//! the block's first entry as its base instead, so reading can begin there. The first entry and each
//! restart begin a *group*. Offsets count from the end of the first entry.
//!
//! A search takes these steps:
//!
//! 1. Compare the key with the block's first, and so work out its [head](restart_head).
//! 2. Find the group by the heads. Restarts themselves are compared only where heads tie.
//! 3. Walk the group, keeping count of how much of the key has matched. No key is put together.
//!
//! So a hit touches the front of the block and one group, which is a few cache lines.

use std::cmp::Ordering;
use std::ops::{Range, RangeInclusive};

use crate::compression::{Codec, Dictionary};
use crate::encoding::{Kind, MAX_ENTRY_BYTES, Reader};
use crate::keys::SplitKey;
use crate::memory::prefetch_all;

/// The size of a typical block.
pub(super) const BLOCK_BYTES: usize = 4096;
/// A larger block is one large value, as version 1 stored them. It is copied as seldom as possible.
pub(super) const LARGE_BLOCK_BYTES: usize = 1 << 20;
/// In an entry's tag, says that the body is compressed. The lower bits are the kind.
pub(super) const COMPRESSED_BODY: u8 = 8;
/// How much of a group is fetched at once, before its entries' lengths are known.
const GROUP_PREFETCH_BYTES: usize = 512;

/// What is wrong with a block.
pub(super) type Damage = &'static str;
pub(super) const MALFORMED: Damage = "a data block is malformed";

/// Sums up a key that comes after the block's first, in a number that sorts as such keys do: the less
/// a key shares with the first, the later it comes, and among equals its next three bytes decide.
///
/// It shares `shared` bytes, and `next_bytes` are those that follow. No restart shares fewer than `prefix_len`.
#[inline(always)]
pub(super) fn restart_head(prefix_len: usize, shared: usize, next_bytes: u64) -> u32 {
    match shared.checked_sub(prefix_len) {
        None => u32::MAX,
        Some(beyond_prefix @ ..255) => (255 - beyond_prefix as u32) << 24 | (next_bytes >> 40) as u32,
        Some(_) => 0,
    }
}

/// All that an entry takes from its base, apart from the key's bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Base {
    pub(super) key_len: usize,
    pub(super) tag: u8,
    pub(super) body_len: usize,
}

impl Base {
    /// The base of a block's first entry.
    pub(super) const NONE: Self = Self { key_len: 0, tag: Kind::Put as u8, body_len: 0 };

    /// Takes the entry that `reader` is at, and becomes the base of the next.
    ///
    /// ```text
    /// dropped * 2 + has tag | suffix length * 2 + has body length | [tag (u8)] | [body length] | suffix | body
    /// ```
    #[inline(always)]
    pub(super) fn read_entry<'a>(&mut self, reader: &mut Reader<'a>) -> Option<StoredEntry<'a>> {
        let (dropped, suffix_len) = match *reader.0 {
            [dropped @ ..0x80, suffix_len @ ..0x80, ref rest @ ..] => {
                reader.0 = rest;
                (dropped.into(), suffix_len.into())
            }
            _ => (reader.length()?, reader.length()?),
        };
        if dropped & 1 == 1 {
            self.tag = reader.u8()?;
        }
        if suffix_len & 1 == 1 {
            self.body_len = reader.length()?;
        }
        let shared = self.key_len.checked_sub(dropped / 2)?;
        let suffix_onward = reader.0;
        let (suffix, body) = (reader.take(suffix_len / 2)?, reader.take(self.body_len)?);
        self.key_len = shared + suffix.len();
        Some(StoredEntry { shared, suffix, tag: self.tag, body, suffix_onward })
    }
}

/// An entry as a block holds it.
#[derive(Clone, Copy)]
pub(super) struct StoredEntry<'a> {
    /// The key is this much of the base's key, then the suffix.
    pub(super) shared: usize,
    pub(super) suffix: &'a [u8],
    pub(super) tag: u8,
    pub(super) body: &'a [u8],
    /// The suffix and all that follows it.
    pub(super) suffix_onward: &'a [u8],
}

impl StoredEntry<'_> {
    /// How this entry's key compares with `key`, given that the base's key comes before `key` and
    /// shares `matched` bytes with it. That becomes what this entry's key shares.
    #[inline(always)]
    pub(super) fn compare(&self, key: SplitKey<'_>, matched: &mut usize) -> Ordering {
        // One that leaves the base later than `key` does comes before it, and one that leaves sooner after it.
        (*matched).cmp(&self.shared).then_with(|| {
            let (common, order) = key.compare_from(*matched, self.suffix);
            *matched += common;
            order.reverse()
        })
    }
}

/// An entry's kind and the length of its real body, and if that is compressed, the payload.
#[inline(always)]
pub(super) fn parse_body(tag: u8, body: &[u8]) -> Option<(Kind, usize, Option<&[u8]>)> {
    if tag == Kind::Put as u8 {
        return Some((Kind::Put, body.len(), None));
    }
    let (len, payload) = if tag & COMPRESSED_BODY == 0 {
        (body.len(), None)
    } else {
        let mut reader = Reader(body);
        let max_len = Codec::Lz4.max_decompressed_len(body.len()).min(MAX_ENTRY_BYTES);
        (reader.length().filter(|&len| len <= max_len)?, Some(reader.0))
    };
    let kind = Kind::parse(tag & !COMPRESSED_BODY, len).filter(|&kind| kind != Kind::DeleteRange)?;
    Some((kind, len, payload))
}

/// Makes `out` the body of `len` bytes that `payload` stands for.
#[inline(never)]
pub(super) fn decompress_body(out: &mut Vec<u8>, len: usize, payload: &[u8], dictionary: &Dictionary) -> Option<()> {
    out.resize(len, 0);
    dictionary.decompress(Codec::Lz4, payload, out).ok()
}

/// What it takes to find a block's groups in its bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    /// Where the restarts' offsets start, and where they end and the entries start.
    offsets_start: usize,
    entries_start: usize,
    /// Where the first entry ends.
    first_end: usize,
    /// The base of each restart.
    pub(super) restart_base: Base,
}

impl Layout {
    #[inline(always)]
    pub(super) fn group_count(&self) -> usize {
        (self.entries_start - self.offsets_start) / 2 + 1
    }

    /// Where `group` ends in `bytes`. In a malformed block that can be anywhere.
    #[inline(always)]
    pub(super) fn group_end(&self, bytes: &[u8], group: usize) -> usize {
        match bytes.get(self.offsets_start + 2 * group..self.entries_start).and_then(<[u8]>::first_chunk) {
            Some(&offset) => self.first_end + usize::from(u16::from_le_bytes(offset)),
            None => bytes.len(),
        }
    }
}

/// An unpacked block.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    bytes: &'a [u8],
    prefix_len: usize,
    heads: &'a [[u8; 4]],
    pub(super) first: StoredEntry<'a>,
    pub(super) layout: Layout,
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let place = |reader: &Reader<'_>| bytes.len() - reader.0.len();
        let restart_count = usize::from(reader.u8()?);
        let prefix_len = u16::from_le_bytes(reader.array()?).into();
        let heads = reader.take(4 * restart_count)?.as_chunks().0;
        let offsets_start = place(&reader);
        reader.take(2 * restart_count)?;
        let entries_start = place(&reader);
        let mut restart_base = Base::NONE;
        let first = restart_base.read_entry(&mut reader)?;
        let layout = Layout { offsets_start, entries_start, first_end: place(&reader), restart_base };
        Some(Self { bytes, prefix_len, heads, first, layout })
    }

    /// Where `group` lies in the block.
    #[inline(always)]
    pub(super) fn group_extent(&self, group: usize) -> Range<usize> {
        let end_of = |group| self.layout.group_end(self.bytes, group);
        group.checked_sub(1).map_or(self.layout.entries_start, end_of)..end_of(group)
    }

    /// The entries of `groups`, which are at least one, except for the block's first.
    #[inline(always)]
    fn reader(&self, groups: RangeInclusive<usize>) -> Option<Reader<'a>> {
        let start = self.group_extent(*groups.start()).start.max(self.layout.first_end);
        self.bytes.get(start..self.layout.group_end(self.bytes, *groups.end())).map(Reader)
    }

    /// The last group that begins at or before `key`, or else the first. With it comes how much `key` shares with the
    /// base of that group's first entry.
    #[inline(always)]
    pub(super) fn group_for(&self, key: SplitKey<'_>) -> Option<(usize, usize)> {
        let (matched, order) = key.compare_from(0, self.first.suffix);
        let group = if order.is_gt() { self.group_after_first(key, matched)? } else { 0 };
        Some((group, if group > 0 { matched } else { 0 }))
    }

    /// Step 2, for a key that comes after the first and shares `matched` bytes with it.
    #[inline(always)]
    fn group_after_first(&self, key: SplitKey<'_>, matched: usize) -> Option<usize> {
        let head = restart_head(self.prefix_len, matched, key.head(matched));
        // The group is one from `low` to `high`. Restart `n` begins group `n + 1`.
        let mut high = self.heads.partition_point(|&held| u32::from_le_bytes(held) <= head);
        let tied = self.heads[..high].iter().rev().take_while(|&&held| u32::from_le_bytes(held) == head).count();
        let mut low = high - tied;
        let likely = self.reader(high.min(low + 1)..=high)?.0;
        prefetch_all(&likely[..likely.len().min(GROUP_PREFETCH_BYTES)]);
        while low < high {
            let middle = (low + high).div_ceil(2);
            let restart = { self.layout.restart_base }.read_entry(&mut self.reader(middle..=middle)?)?;
            if restart.compare(key, &mut { matched }).is_le() { low = middle } else { high = middle - 1 }
        }
        Some(low)
    }

    /// The tag and the body of the entry for `key`.
    #[inline(always)]
    pub(super) fn find(&self, key: SplitKey<'_>) -> Result<Option<(u8, &'a [u8])>, Damage> {
        let mut matched = match key.compare_from(0, self.first.suffix) {
            (_, Ordering::Less) => return Ok(None),
            (_, Ordering::Equal) => return Ok(Some((self.first.tag, self.first.body))),
            (matched, Ordering::Greater) => matched,
        };
        let group = self.group_after_first(key, matched).ok_or(MALFORMED)?;
        let mut reader = self.reader(group..=group).ok_or(MALFORMED)?;
        let mut base = self.layout.restart_base;
        while !reader.is_empty() {
            let entry = base.read_entry(&mut reader).ok_or(MALFORMED)?;
            match entry.compare(key, &mut matched) {
                Ordering::Less => {}
                Ordering::Equal => return Ok(Some((entry.tag, entry.body))),
                Ordering::Greater => break,
            }
        }
        Ok(None)
    }
}
