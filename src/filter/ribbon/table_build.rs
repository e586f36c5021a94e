//! Building a table's Ribbon filter, with all its equations in memory.
//!
//! 1. Group the keys by the zone that they start in, and add them bucket by bucket.
//! 2. Do the same in a new layer with the keys that were bumped, until few are left.
//! 3. Add those as the last layer, which bumps none.
//! 4. Spend the bytes that the codes leave on columns, and solve.

use super::band::{Band, Solver, buckets_for_layer};
use super::bucket::{BUCKET_BLOCKS, BUCKET_SLOTS, Codes, ZONES, zone_of};
use super::equation::{BLOCK_SLOTS, bumped_hash};
use super::geometry::{MAX_LAYERS, RibbonGeometry, Variant, WORD_BYTES};
use crate::error::{Error, Result};
use crate::filter::cpu::Cpu;
use crate::filter::hash::{remix, scale};
use crate::memory::Pages;

/// Keys offered to each bucket of a bumping layer: more than fit, so that few slots stay empty.
/// More still would save 0.2% of the memory, and slow both building and queries.
const KEYS_PER_BUCKET: usize = 132;
/// A handful of keys get a cache line, as they do in a Bloom filter.
const MIN_WORDS: usize = 8;

pub(in crate::filter) fn build(
    cpu: Cpu,
    hashes: &[u64],
    seed: u64,
    bits_per_key: f64,
) -> Result<(RibbonGeometry, Pages)> {
    cpu.run(
        #[inline(always)]
        || {
            let keys = hashes.len();
            let mut band = Band::with_capacity(keys + keys / 32 + 4 * BLOCK_SLOTS);
            let mut codes = Codes::default();
            let mut layer_blocks = [0; MAX_LAYERS];
            let mut layer = 0;
            let mut unplaced: Vec<u64> = hashes.iter().map(|&hash| remix(hash, seed)).collect();
            while let Some(buckets) = buckets_for_layer(layer, unplaced.len(), KEYS_PER_BUCKET) {
                unplaced = add_bumping_layer(&mut band, &mut codes, &unplaced, buckets);
                unplaced.iter_mut().for_each(|hash| *hash = bumped_hash(*hash, layer));
                // Repeats would only make the next layer larger than it needs to be.
                unplaced.sort_unstable();
                unplaced.dedup();
                layer_blocks[layer] = (buckets * BUCKET_BLOCKS) as u32;
                layer += 1;
            }
            let (last_blocks, attempt) = band.add_last_layer(codes.slots(), &unplaced);
            layer_blocks[layer] = last_blocks as u32;

            let blocks = codes.slots() / BLOCK_SLOTS + last_blocks;
            let budget_bytes = (keys as f64 * bits_per_key / 8.0) as usize;
            let budget_words = budget_bytes.saturating_sub(codes.as_bytes().len()) / WORD_BYTES;
            let words = budget_words.clamp(MIN_WORDS, blocks * Variant::Table.max_columns());
            let geometry = RibbonGeometry::new(Variant::Table, layer_blocks, attempt, words as u64)
                .ok_or_else(|| Error::invalid(format!("{keys} keys are too many for one filter")))?;
            let mut bytes = Pages::zeroed(geometry.bytes() as usize)?;
            Solver::new(&geometry, codes.as_bytes(), &mut bytes).solve(0, &band);
            Ok((geometry, bytes))
        },
    )
}

/// Returns the hashes that were bumped.
#[inline(always)]
fn add_bumping_layer(band: &mut Band<u32>, codes: &mut Codes, hashes: &[u64], buckets: usize) -> Vec<u64> {
    let first_slot = codes.slots();
    let slots = buckets * BUCKET_SLOTS;
    let (sorted, bounds) = sort_by_zone(hashes, buckets);
    band.extend_to(first_slot + slots);
    let mut bumped = Vec::new();
    for bucket in 0..buckets {
        let bounds = &bounds[bucket * ZONES..][..=ZONES];
        let bumped_zones = band.add_bucket(|zone| {
            let hashes = &sorted[bounds[zone]..bounds[zone + 1]];
            hashes.iter().map(|&hash| (first_slot + scale(hash, slots), hash))
        });
        bumped.extend_from_slice(&sorted[bounds[0]..bounds[bumped_zones]]);
        codes.push(bumped_zones);
    }
    bumped
}

/// A counting sort. Zone `z` of bucket `b` lies between bound `b * ZONES + z` and the next.
#[inline(always)]
fn sort_by_zone(hashes: &[u64], buckets: usize) -> (Vec<u64>, Vec<usize>) {
    let zone_index = |hash: u64| {
        let start = scale(hash, buckets * BUCKET_SLOTS);
        start / BUCKET_SLOTS * ZONES + zone_of(start)
    };
    let mut bounds = vec![0; buckets * ZONES + 1];
    hashes.iter().for_each(|&hash| bounds[zone_index(hash)] += 1);
    for zone in 1..bounds.len() {
        bounds[zone] += bounds[zone - 1];
    }
    // Each bound is now its zone's end, and moves down to the zone's beginning as the zone is filled.
    let mut sorted = vec![0; hashes.len()];
    for &hash in hashes {
        let bound = &mut bounds[zone_index(hash)];
        *bound -= 1;
        sorted[*bound] = hash;
    }
    (sorted, bounds)
}
