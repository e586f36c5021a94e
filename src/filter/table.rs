//! The filter of one table, of either kind.

use std::iter::successors;

use super::cpu::{Cpu, Prober};
use super::hash::{remix, seed};
use super::kind::Filter;
use super::ribbon::{table_build, table_query};
use super::shape::{Geometry, Shape};
use super::table_bloom;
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
        let seed = seed(salt);
        let keys = hashes.len() as u64;
        let (shape, bytes) = match kind {
            Filter::Bloom { bits_per_key } => {
                let (geometry, bytes) = table_bloom::build(cpu, hashes, seed, bits_per_key)?;
                (Shape::new(Geometry::Bloom(geometry), keys), bytes)
            }
            Filter::Ribbon { bits_per_key } => {
                let (geometry, bytes) = table_build::build(cpu, hashes, seed, bits_per_key)?;
                (Shape::new(Geometry::Ribbon(geometry), keys), bytes)
            }
            Filter::None => (Shape::NONE, Pages::zeroed(0)?),
        };
        Ok(Self::new(cpu, shape, seed, bytes))
    }

    /// Takes a table's stored bytes, and shrinks them if `resident` is smaller. Any bytes of the right
    /// length are safe to ask.
    pub(crate) fn load(stored: Shape, bytes: Pages, resident: Shape, salt: u64) -> Result<Self> {
        let reachable = successors(Some(stored), |shape| shape.shrunk()).any(|shape| shape == resident);
        if !reachable || bytes.len() as u64 != stored.memory_bytes() {
            return Err(Error::new(ErrorKind::Corrupt, "a table's filter does not match its description"));
        }
        if resident == stored {
            return Ok(Self::new(Cpu::detect(), stored, seed(salt), bytes));
        }
        let mut smaller = Pages::zeroed(resident.memory_bytes() as usize)?;
        match (stored.geometry, resident.geometry) {
            (Geometry::Bloom(_), Geometry::Bloom(to)) => to.shrink(&bytes, &mut smaller),
            (Geometry::Ribbon(from), Geometry::Ribbon(to)) => to.shrink(&from, &bytes, &mut smaller),
            _ => {}
        }
        Ok(Self::new(Cpu::detect(), resident, seed(salt), smaller))
    }

    fn new(cpu: Cpu, shape: Shape, seed: u64, bytes: Pages) -> Self {
        assert_eq!(bytes.len() as u64, shape.memory_bytes());
        let probes = if let Geometry::Bloom(bloom) = shape.geometry { bloom.probes.into() } else { 0 };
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
        if let Geometry::Bloom(bloom) = &self.shape.geometry {
            self.prober.contains(bloom.block(&self.bytes, mixed), mixed)
        } else if let Geometry::Ribbon(ribbon) = &self.shape.geometry {
            table_query::contains(self.prober.cpu, ribbon, &self.bytes, mixed)
        } else {
            true
        }
    }

    /// Starts loading what `may_contain` needs to say no.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        let mixed = remix(hash, self.seed);
        if let Geometry::Bloom(bloom) = &self.shape.geometry {
            prefetch(bloom.block(&self.bytes, mixed));
        } else if let Geometry::Ribbon(ribbon) = &self.shape.geometry {
            table_query::prefetch(ribbon, &self.bytes, mixed);
        }
    }
}
