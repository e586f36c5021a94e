//! One simulated file: what the page cache shows, what the device holds, and what lies between.

use std::sync::Arc;

pub(crate) const SECTOR_BYTES: usize = 512;

/// `None` is a sector of zeros. Sharing sectors makes a copy of the whole disk cheap.
type Sector = Option<Arc<[u8; SECTOR_BYTES]>>;

/// A step that reaches the device whole or not at all.
#[derive(Clone)]
enum Change {
    Sector(usize, Sector),
    Grow(usize),
    Shrink(usize),
}

#[derive(Clone, Default)]
struct Contents {
    size: usize,
    /// May reach past `size`, when a sector has landed and the size that covers it has not.
    sectors: Vec<Sector>,
}

impl Contents {
    fn sector(&self, index: usize) -> &[u8; SECTOR_BYTES] {
        self.sectors.get(index).and_then(Option::as_deref).unwrap_or(&[0; SECTOR_BYTES])
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Sector(index, sector) => {
                self.sectors.resize(self.sectors.len().max(index + 1), None);
                self.sectors[*index] = sector.clone();
            }
            Change::Grow(size) => self.size = *size,
            Change::Shrink(size) => self.cut_at(*size),
        }
    }

    fn cut_at(&mut self, size: usize) {
        self.size = size;
        self.sectors.truncate(size.div_ceil(SECTOR_BYTES));
        if let Some(Some(last)) = self.sectors.get_mut(size / SECTOR_BYTES) {
            Arc::make_mut(last)[size % SECTOR_BYTES..].fill(0);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    cached: Contents,
    durable: Contents,
    /// Every version of a sector is here, since the kernel may have written back any of them.
    unsynced: Vec<Change>,
    /// A failed sync has left cached sectors that the device lacks and that count as clean.
    stranded: bool,
}

impl Inode {
    pub(super) fn size(&self) -> usize {
        self.cached.size
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsynced.is_empty() && !self.stranded
    }

    /// False if the file ends too soon.
    pub(super) fn read(&self, buffer: &mut [u8], offset: usize) -> bool {
        if offset.checked_add(buffer.len()).is_none_or(|end| end > self.size()) {
            return false;
        }
        for (index, within, part) in spans(offset, buffer.len()) {
            buffer[part].copy_from_slice(&self.cached.sector(index)[within]);
        }
        true
    }

    pub(super) fn write(&mut self, bytes: &[u8], offset: usize) {
        for (index, within, part) in spans(offset, bytes.len()) {
            let mut sector = *self.cached.sector(index);
            sector[within].copy_from_slice(&bytes[part.clone()]);
            self.change(Change::Sector(index, (sector != [0; SECTOR_BYTES]).then(|| Arc::new(sector))));
            if offset + part.end > self.size() {
                self.change(Change::Grow(offset + part.end));
            }
        }
    }

    pub(super) fn set_size(&mut self, size: usize) {
        self.change(if size < self.size() { Change::Shrink(size) } else { Change::Grow(size) });
    }

    fn change(&mut self, change: Change) {
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.fail_sync(&mut || true);
    }

    /// As on Linux, a sector that does not land stays readable, but no later sync writes it.
    pub(super) fn fail_sync(&mut self, lands: &mut dyn FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            if !matches!(change, Change::Sector(..)) || lands() {
                self.durable.apply(&change);
            } else {
                self.stranded = true;
            }
        }
    }

    /// Drops the clean pages from the cache, so that stranded sectors read as the device has them.
    pub(super) fn evict(&mut self) {
        self.cached = self.durable.clone();
        self.unsynced.iter().for_each(|change| self.cached.apply(change));
        self.stranded = false;
    }

    pub(super) fn cut_power(&mut self, lands: &mut dyn FnMut() -> bool) {
        self.unsynced.drain(..).filter(|_| lands()).for_each(|change| self.durable.apply(&change));
        self.durable.cut_at(self.durable.size);
        self.evict();
    }
}

type Span = std::ops::Range<usize>;

/// Splits a transfer by sector: the sector's index, the span within it, the span of the transfer.
fn spans(offset: usize, len: usize) -> impl Iterator<Item = (usize, Span, Span)> {
    (offset / SECTOR_BYTES..(offset + len).div_ceil(SECTOR_BYTES)).filter(move |_| len > 0).map(move |index| {
        let base = index * SECTOR_BYTES;
        let (start, end) = (offset.max(base), (offset + len).min(base + SECTOR_BYTES));
        (index, start - base..end - base, start - offset..end - offset)
    })
}
