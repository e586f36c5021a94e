//! The filter of one table, of either kind.

use std::iter::successors;

use super::cpu::{Cpu, Prober};
use super::hash::{remix, seed};
use super::kind::Filter;
use super::shape::{Layout, Shape};
use super::{ribbon, table_bloom};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Pages, prefetch};

pub(crate) struct TableFilter {
    shape: Shape,
    seed: u64,
    pub(super) prober: Prober,
    /// Exactly `shape.memory_bytes()` long, which keeps every probe in bounds.
    bytes: Pages,
}

impl TableFilter {
    /// `hashes` may repeat. Different salts give independent false positives.
    pub(crate) fn build(kind: Filter, hashes: &[u64], salt: u64) -> Result<Self> {
        Self::build_on(Cpu::detect(), kind, hashes, salt)
    }

    pub(super) fn build_on(cpu: Cpu, kind: Filter, hashes: &[u64], salt: u64) -> Result<Self> {
        let (seed, keys) = (seed(salt), hashes.len() as u64);
        let (shape, bytes) = match kind {
            Filter::Bloom { bits_per_key } => {
                let (layout, bytes) = table_bloom::build(cpu, hashes, seed, bits_per_key)?;
                (Shape::new(Layout::Bloom(layout), keys), bytes)
            }
            Filter::Ribbon { bits_per_key } => {
                let (layout, bytes) = ribbon::build(cpu, hashes, seed, bits_per_key)?;
                (Shape::new(Layout::Ribbon(layout), keys), bytes)
            }
            Filter::None => (Shape::NONE, Pages::zeroed(0)?),
        };
        Ok(Self::new(cpu, shape, seed, bytes))
    }

    /// Takes a table's stored bytes, whatever they hold, and shrinks them if `resident` is smaller.
    pub(crate) fn load(stored: Shape, bytes: Pages, resident: Shape, salt: u64) -> Result<Self> {
        let reachable = successors(Some(stored), |shape| shape.shrunk()).any(|shape| shape == resident);
        if !reachable || bytes.len() as u64 != stored.memory_bytes() {
            return Err(Error::new(ErrorKind::Corrupt, "a table's filter does not match its description"));
        }
        if resident == stored {
            return Ok(Self::new(Cpu::detect(), stored, seed(salt), bytes));
        }
        let mut smaller = Pages::zeroed(resident.memory_bytes() as usize)?;
        match (stored.layout, resident.layout) {
            (Layout::Bloom(_), Layout::Bloom(to)) => to.shrink(&bytes, &mut smaller),
            (Layout::Ribbon(from), Layout::Ribbon(to)) => to.shrink(&from, &bytes, &mut smaller),
            _ => {}
        }
        Ok(Self::new(Cpu::detect(), resident, seed(salt), smaller))
    }

    fn new(cpu: Cpu, shape: Shape, seed: u64, bytes: Pages) -> Self {
        let probes = if let Layout::Bloom(bloom) = shape.layout { bloom.probes.into() } else { 0 };
        Self { shape, seed, prober: Prober::new(cpu, probes), bytes }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline(always)]
    pub(crate) fn may_contain(&self, hash: u64) -> bool {
        let mixed = remix(hash, self.seed);
        if let Layout::Bloom(bloom) = &self.shape.layout {
            self.prober.contains(bloom.block(&self.bytes, mixed), mixed)
        } else if let Layout::Ribbon(ribbon) = &self.shape.layout {
            ribbon.contains(self.prober.cpu, &self.bytes, mixed)
        } else {
            true
        }
    }

    /// Starts loading what `may_contain` needs to say no.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        let mixed = remix(hash, self.seed);
        if let Layout::Bloom(bloom) = &self.shape.layout {
            prefetch(bloom.block(&self.bytes, mixed));
        } else if let Layout::Ribbon(ribbon) = &self.shape.layout {
            ribbon.prefetch(&self.bytes, mixed);
        }
    }
}
