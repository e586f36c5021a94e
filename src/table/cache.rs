//! The block cache: a ring of append-only segments, read without a lock.
//!
//! Each block of a table has a [`Slot`] that names the segment and offset of its cached copy.
//! Eviction replaces the oldest segment, which outdates the slots that name it, so nothing points
//! back from the cache to a table, and no block can be mistaken for another file's.
//!
//! Once the ring is full, a block gets in only on its second request, so that scans and one-off
//! reads push nothing out; and a hit in the oldest part of the ring copies the block to the front.
//! That is called a *renewal*. The *doorkeeper* is a Bloom filter that remembers first requests.
//!
//! Invariants: only the thread that holds the `front` lock appends. A block is whole before a slot
//! names it. Serial numbers are never used twice, so a slot that names an evicted segment is a miss.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::{ArcSwapOption, Guard};

use super::block::BLOCK_BYTES;
use crate::encoding::Reader;
use crate::error::Result;
use crate::filter::BloomFilter;
use crate::memory::{Arena, HUGE_PAGE_BYTES, Pages, prefetch_all};
use crate::threads::Mutex;

const MAX_CAPACITY_BYTES: u64 = 1 << 40;
/// A small cache is cut into this many segments, so that one eviction takes little of it.
const MIN_SEGMENTS: usize = 8;
const OFFSET_BITS: u32 = HUGE_PAGE_BYTES.ilog2();
const LENGTH_BYTES: usize = 4;
/// Covers the heads, the offsets and the first key of a typical block.
const HEADER_PREFETCH_BYTES: usize = 192;
/// Bytes that hits may copy to the front for each byte admitted. So without misses nothing is copied.
const RENEWALS_PER_ADMISSION: usize = 3;
/// The share of a scan's blocks that get in by mistake, at most.
const DOORKEEPER_RATE: f64 = 0.001;

/// Where a block's cached copy lies: its segment's serial number, then its offset. 0 for nowhere.
#[derive(Default)]
pub(crate) struct Slot(AtomicU64);

pub(super) struct Segment {
    serial: u64,
    arena: Arena,
}

impl Segment {
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        self.arena.bytes()
    }
}

/// A block in the cache, which stays readable while this lives.
pub(crate) struct Cached {
    segment: Guard<Option<Arc<Segment>>>,
    offset: usize,
}

impl Cached {
    /// The block's length, its bytes and all that follows them.
    #[inline(always)]
    pub(super) fn bytes_onward(&self) -> &[u8] {
        self.segment.as_ref().map_or(&[], |segment| &segment.bytes()[self.offset..])
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        let mut reader = Reader(self.bytes_onward());
        reader.u32().and_then(|len| reader.take(len as usize)).unwrap_or_default()
    }

    /// Returns the segment and the block's place in it, for a caller that keeps the block for long.
    #[inline]
    pub(super) fn into_owned(self) -> Option<(Arc<Segment>, Range<usize>)> {
        let start = self.offset + LENGTH_BYTES;
        let range = start..start + self.bytes().len();
        Some((Guard::into_inner(self.segment)?, range))
    }
}

pub(crate) struct Cache {
    /// Segment `serial` lies at `serial % ring.len()`; the length is a power of two.
    ring: Box<[ArcSwapOption<Segment>]>,
    /// How many of the ring's places are in use at most.
    segment_count: u64,
    segment_bytes: usize,
    /// A hit in a segment with a lower serial number copies its block to the front.
    renew_below: AtomicU64,
    is_full: AtomicBool,
    front: Mutex<Front>,
}

#[derive(Default)]
struct Front {
    /// Serial numbers start at 1.
    segment: Option<Arc<Segment>>,
    renewal_credit: usize,
    /// The blocks requested once since it was last emptied.
    doorkeeper: Option<BloomFilter>,
    /// Their size, in typical blocks.
    first_requests: u64,
    #[cfg(test)]
    admits_everything: bool,
}

impl Front {
    fn serial(&self) -> u64 {
        self.segment.as_ref().map_or(0, |segment| segment.serial)
    }
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        let segment_bytes = (capacity / MIN_SEGMENTS).max(capacity.min(2 * BLOCK_BYTES)).clamp(1, HUGE_PAGE_BYTES);
        let segment_count = ((capacity as u64).min(MAX_CAPACITY_BYTES) / segment_bytes as u64).max(1);
        let ring = (0..segment_count.next_power_of_two()).map(|_| ArcSwapOption::empty()).collect();
        Self {
            ring,
            segment_count,
            segment_bytes,
            renew_below: 0.into(),
            is_full: false.into(),
            front: Mutex::default(),
        }
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.ring.iter().filter_map(|place| Some(place.load().as_ref()?.bytes().len() as u64)).sum()
    }

    /// Whether the blocks read so far were more than it holds.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    /// Whether a block of `len` bytes fits in a segment.
    pub(super) fn can_hold(&self, len: usize) -> bool {
        len <= self.segment_bytes.saturating_sub(LENGTH_BYTES)
    }

    /// Whether it could hold `bytes` in all, or is no more than a quarter full.
    pub(super) fn has_room_to_spare(&self, bytes: u64) -> bool {
        let is_nearly_empty = || self.front.try_lock().is_some_and(|front| front.serial() <= self.segment_count / 4);
        // One that is too small for usual blocks never fills.
        self.segment_bytes >= 2 * BLOCK_BYTES
            && !self.is_full()
            && (bytes <= self.segment_count * self.segment_bytes as u64 || is_nearly_empty())
    }

    #[inline(always)]
    fn place(&self, serial: u64) -> &ArcSwapOption<Segment> {
        &self.ring[serial as usize & (self.ring.len() - 1)]
    }

    /// Finds a block and starts fetching its header, without counting as a use.
    #[inline(always)]
    pub(super) fn peek(&self, slot: &Slot) -> Option<Cached> {
        let location = slot.0.load(Ordering::Acquire);
        let serial = Some(location >> OFFSET_BITS).filter(|&serial| serial != 0)?;
        let segment = self.place(serial).load();
        if segment.as_ref()?.serial != serial {
            return None;
        }
        let cached = Cached { segment, offset: (location % (1 << OFFSET_BITS)) as usize };
        let onward = cached.bytes_onward();
        prefetch_all(&onward[..onward.len().min(HEADER_PREFETCH_BYTES)]);
        Some(cached)
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: &Slot) -> Option<Cached> {
        let cached = self.peek(slot)?;
        if cached.segment.as_ref()?.serial < self.renew_below.load(Ordering::Relaxed) {
            self.renew(slot, cached.bytes());
        }
        Some(cached)
    }

    #[cold]
    fn renew(&self, slot: &Slot, block: &[u8]) {
        if let Some(mut front) = self.front.try_lock() {
            front.renewal_credit = front.renewal_credit.saturating_sub(block.len());
            self.append(&mut front, slot, block);
        }
    }

    /// Offers a block that was just read from a file. No reader waits for another here: a block
    /// that finds the cache busy is left for its next request.
    pub(crate) fn offer(&self, slot: &Slot, block: &[u8], block_id: u64) {
        if !self.can_hold(block.len()) {
            return;
        }
        let Some(mut front) = self.front.try_lock() else { return };
        if self.fits_before_last_segment(&front, block)
            || self.is_second_request(&mut front, block, block_id).unwrap_or(false)
        {
            let most_credit = RENEWALS_PER_ADMISSION * self.segment_bytes;
            front.renewal_credit = most_credit.min(front.renewal_credit + RENEWALS_PER_ADMISSION * block.len());
            self.append(&mut front, slot, block);
        }
    }

    /// Whether `block` fits before the last segment. That one is left to second requests, or the
    /// first of them after a scan would evict the blocks that were there before the scan.
    fn fits_before_last_segment(&self, front: &Front, block: &[u8]) -> bool {
        #[cfg(test)]
        if front.admits_everything {
            return true;
        }
        let target_serial = if fits(front, block) { front.serial() } else { front.serial() + 1 };
        target_serial < self.segment_count.max(2)
    }

    fn is_second_request(&self, front: &mut Front, block: &[u8], block_id: u64) -> Result<bool> {
        // The doorkeeper remembers about as much as the cache holds.
        let capacity = (self.segment_count * self.segment_bytes as u64 / BLOCK_BYTES as u64).max(1);
        let doorkeeper = match &mut front.doorkeeper {
            Some(doorkeeper) => doorkeeper,
            none => {
                self.is_full.store(true, Ordering::Relaxed);
                none.insert(BloomFilter::with_rate(capacity as _, DOORKEEPER_RATE)?)
            }
        };
        if front.first_requests >= capacity {
            front.first_requests = 0;
            doorkeeper.clear();
        }
        let seen = doorkeeper.contains(block_id.to_le_bytes());
        if !seen {
            doorkeeper.insert(block_id.to_le_bytes());
            front.first_requests += block.len().div_ceil(BLOCK_BYTES) as u64;
        }
        Ok(seen)
    }

    fn append(&self, front: &mut Front, slot: &Slot, block: &[u8]) {
        // Where memory has run out, the block just stays uncached.
        if !fits(front, block) && self.advance(front).is_err() {
            return;
        }
        if let Some(segment) = &front.segment {
            let offset = segment.arena.appender().push((block.len() as u32).to_le_bytes(), block);
            debug_assert!(offset < 1 << OFFSET_BITS);
            slot.0.store(segment.serial << OFFSET_BITS | offset as u64, Ordering::Release);
        }
        let evicts = front.serial() > self.segment_count;
        let oldest_quarter_end = || front.serial() + 1 - self.segment_count + self.segment_count / 4;
        let renew_below = if evicts && front.renewal_credit > 0 { oldest_quarter_end() } else { 0 };
        if self.renew_below.load(Ordering::Relaxed) != renew_below {
            self.renew_below.store(renew_below, Ordering::Relaxed);
        }
    }

    /// Starts a new segment, in the memory of the oldest if nobody is reading that.
    fn advance(&self, front: &mut Front) -> Result<()> {
        let serial = front.serial() + 1;
        let evicted = self.place(serial.wrapping_sub(self.segment_count)).swap(None);
        let arena = match evicted.and_then(Arc::into_inner) {
            Some(segment) => segment.arena.cleared(),
            // The first segment is all that a small database uses, so it takes memory as it fills.
            None if serial == 1 => Arena::new(Pages::sparse(self.segment_bytes)?),
            None => Arena::new(Pages::zeroed(self.segment_bytes)?),
        };
        front.segment = Some(Arc::new(Segment { serial, arena }));
        self.place(serial).store(front.segment.clone());
        Ok(())
    }
}

fn fits(front: &Front, block: &[u8]) -> bool {
    front.segment.as_ref().is_some_and(|segment| LENGTH_BYTES + block.len() <= segment.arena.remaining())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: usize = 20_000;

    /// The hit rate of Zipfian gets over 20,000 blocks, in a cache of 1,000, while a scan reads
    /// one block for each get.
    fn hit_rate_beside_a_scan(admits_everything: bool) -> f64 {
        let cache = Cache::new(1_000 * BLOCK_BYTES);
        cache.front.lock().admits_everything = admits_everything;
        let slots: Vec<_> = (0..BLOCKS).map(|_| Slot::default()).collect();
        let request = |block: usize| {
            let contents = [block as u8; BLOCK_BYTES - LENGTH_BYTES];
            let hit = cache.get(&slots[block]).map(|cached| assert_eq!(cached.bytes(), contents)).is_some();
            if !hit {
                cache.offer(&slots[block], &contents, block as u64);
            }
            hit
        };
        let mut rng = fastrand::Rng::with_seed(5);
        let gets = 200_000;
        let hits = (0..gets).filter(|step| {
            request(step % BLOCKS);
            request(((BLOCKS as f64).powf(rng.f64()) as usize * 7_919) % BLOCKS)
        });
        let rate = hits.count() as f64 / f64::from(gets as u32);
        assert!(cache.memory_bytes() <= 1_000 * BLOCK_BYTES as u64);
        rate
    }

    #[test]
    fn admission_on_second_request_resists_a_scan() {
        let (with, without) = (hit_rate_beside_a_scan(false), hit_rate_beside_a_scan(true));
        println!("hit rate of gets: {:.1}% with admission, {:.1}% without", with * 100.0, without * 100.0);
        assert!(with > without + 0.05, "{with} against {without}");
    }
}
