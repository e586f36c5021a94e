//! Building a standalone Ribbon filter in little more memory than its keys' hashes.
//!
//! All the equations would take 16 bytes a key. So only those of one *segment* of slots are in
//! memory at a time, and each segment is eliminated twice:
//!
//! 1. Sort the hashes and drop repeats.
//! 2. Going forward, add each segment's keys to learn which of them are bumped. Keep only the codes,
//!    and the few rows that spill into the next segment.
//! 3. Do the same in a new layer with the bumped keys, until few are left for the last layer.
//! 4. Choose the fewest columns that meet the rate.
//! 5. Going backward, add each segment's keys to its saved spill again, and solve the segment.
//!
//! Step 5 cannot meet a contradiction, because it adds just the equations that fitted in step 2.
//! The bytes depend only on the set of hashes and the rate.

use std::iter::from_fn;
use std::ops::Range;

use super::band::{Band, Solver, buckets_for_layer};
use super::bucket::{self, BUCKET_SLOTS, Codes, ZONES, zone_of};
use super::columns_for_rate;
use super::equation::{BLOCK_SLOTS, bumped_hash, last_layer_starts};
use super::geometry::{MAX_LAYERS, RibbonGeometry, Variant};
use super::hashes::{HashCollector, SortedHashes};
use crate::error::{Error, Result};
use crate::filter::cpu::Cpu;
use crate::filter::hash::{collision_rate, scale};
use crate::memory::Pages;

const SEGMENT_SLOTS: usize = 32 * BUCKET_SLOTS;
const MAX_COLUMNS: usize = Variant::Standalone.max_columns();

pub(in crate::filter) fn build(cpu: Cpu, hashes: HashCollector, rate: f64) -> Result<(RibbonGeometry, Pages)> {
    let mut unplaced = hashes.into_sorted();
    let keys = unplaced.len();
    let (columns, narrow_share) = columns_for_keys(keys, rate)?;
    cpu.run(
        #[inline(always)]
        || {
            let mut layers = Vec::new();
            let mut codes = Codes::default();
            let mut band = Band::default();
            while let Some(buckets) = buckets_for_layer(layers.len(), unplaced.len(), keys_per_bucket(columns)) {
                let slots = codes.slots()..codes.slots() + buckets * BUCKET_SLOTS;
                let mut layer = BumpingLayer { number: layers.len(), slots, hashes: unplaced, spills: Vec::new() };
                (unplaced, band) = layer.place_keys(band, &mut codes);
                layers.push(layer);
            }
            let (last_blocks, attempt) = band.add_last_layer(0, &Vec::from_iter(unplaced.iter()));

            let blocks = codes.slots() / BLOCK_SLOTS + last_blocks;
            let wide_blocks = blocks - narrow_blocks(&layers, codes.as_bytes(), last_blocks, narrow_share);
            // Only a handful of keys can be asked for a rate that takes more columns than a hash has bits.
            let words = (blocks * columns + wide_blocks).clamp(1, blocks * MAX_COLUMNS);
            let geometry = layer_blocks(&layers, last_blocks)
                .and_then(|layer_blocks| RibbonGeometry::new(Variant::Standalone, layer_blocks, attempt, words as u64))
                .ok_or_else(|| Error::invalid(format!("{keys} keys are too many for one filter")))?;

            let mut bytes = Pages::zeroed(geometry.bytes() as usize)?;
            let mut solver = Solver::new(&geometry, codes.as_bytes(), &mut bytes);
            solver.solve(codes.slots(), &band);
            for layer in layers.into_iter().rev() {
                layer.solve(codes.as_bytes(), &mut solver);
            }
            Ok((geometry, bytes))
        },
    )
}

/// As [`columns_for_rate`], after allowing for absent keys that have the hash of a present one.
fn columns_for_keys(keys: usize, rate: f64) -> Result<(usize, f64)> {
    if keys == 0 {
        // An empty filter is a single block, so it can afford to turn every key away.
        return Ok((MAX_COLUMNS, 1.0));
    }
    let lowest = collision_rate(keys as u64);
    if rate <= lowest {
        return Err(Error::invalid(format!(
            "a Ribbon filter of {keys} keys cannot reach a false-positive rate of {rate:e}; the lowest is about {lowest:.1e}"
        )));
    }
    Ok(columns_for_rate(rate - lowest))
}

/// How many keys a bucket of 128 slots is offered. More leave fewer slots empty, but bumped keys
/// are slower to ask. With few columns the codes weigh more, so empty slots have to weigh less.
fn keys_per_bucket(columns: usize) -> usize {
    if columns < 5 { 136 } else { 130 }
}

fn layer_blocks(layers: &[BumpingLayer], last_blocks: usize) -> Option<[u32; MAX_LAYERS]> {
    let mut layer_blocks = [0; MAX_LAYERS];
    for layer in layers {
        layer_blocks[layer.number] = u32::try_from(layer.slots.len() / BLOCK_SLOTS).ok()?;
    }
    layer_blocks[layers.len()] = u32::try_from(last_blocks).ok()?;
    Some(layer_blocks)
}

/// The most leading blocks in which at most `allowed_share` of all absent keys start.
fn narrow_blocks(layers: &[BumpingLayer], codes: &[u8], last_blocks: usize, allowed_share: f64) -> usize {
    let mut blocks = 0;
    // The share of absent keys that start in the blocks counted so far. All others go on to later ones.
    let mut share = 0.0;
    for layer in layers {
        let share_per_slot = (1.0 - share) / layer.slots.len() as f64;
        for slot in layer.slots.clone().step_by(BLOCK_SLOTS) {
            let threshold = bucket::threshold(codes[bucket::code_index(slot)], slot);
            let bumped_slots = threshold.saturating_sub(slot % BUCKET_SLOTS).min(BLOCK_SLOTS);
            share += share_per_slot * (BLOCK_SLOTS - bumped_slots) as f64;
            if share > allowed_share {
                return blocks;
            }
            blocks += 1;
        }
    }
    // A whole number of columns needs no wide block, whatever rounding does to the sums.
    if allowed_share >= 1.0 {
        return blocks + last_blocks;
    }
    let share_per_slot = (1.0 - share) / last_layer_starts(last_blocks) as f64;
    let narrow_slots = ((allowed_share - share) / share_per_slot) as usize;
    blocks + (narrow_slots / BLOCK_SLOTS).min(last_blocks)
}

/// A layer before the last, with all that it takes to eliminate its segments again.
struct BumpingLayer {
    number: usize,
    slots: Range<usize>,
    /// The keys offered to the layer, including those that it bumps.
    hashes: SortedHashes,
    /// For each segment, the rows that earlier keys left in it.
    spills: Vec<Band<u64>>,
}

impl BumpingLayer {
    /// The forward pass. Takes the previous layer's spill, and returns the bumped keys and its own.
    #[inline(always)]
    fn place_keys(&mut self, mut band: Band<u64>, codes: &mut Codes) -> (SortedHashes, Band<u64>) {
        let mut keys = starts_and_hashes(&self.hashes, &self.slots).peekable();
        let mut zones: [Vec<(usize, u64)>; ZONES] = Default::default();
        let mut bumped = HashCollector::new();
        for segment in segments(&self.slots) {
            self.spills.push(band.clone());
            band.extend_to(segment.len());
            for bucket_start in segment.clone().step_by(BUCKET_SLOTS) {
                zones.iter_mut().for_each(Vec::clear);
                while let Some((start, hash)) = keys.next_if(|&(start, _)| start < bucket_start + BUCKET_SLOTS) {
                    zones[zone_of(start)].push((start - segment.start, hash));
                }
                let bumped_zones = band.add_bucket(|zone| zones[zone].iter().copied());
                for &(_, hash) in zones[..bumped_zones].iter().flatten() {
                    bumped.push(bumped_hash(hash, self.number));
                }
                codes.push(bumped_zones);
            }
            band = band.into_spill(segment.len());
        }
        assert!(keys.next().is_none(), "every key starts in one of the layer's buckets");
        (bumped.into_sorted(), band)
    }

    /// The backward pass. `solver` has solved every later layer.
    #[inline(always)]
    fn solve(self, codes: &[u8], solver: &mut Solver<'_>) {
        let offered = starts_and_hashes(&self.hashes, &self.slots).rev();
        let mut placed = offered.filter(|&(start, _)| !bucket::is_bumped(codes, start)).peekable();
        for (segment, mut band) in segments(&self.slots).zip(self.spills).rev() {
            band.extend_to(segment.len());
            let keys = from_fn(|| placed.next_if(|&(start, _)| start >= segment.start));
            let is_consistent = band.add_all(keys.map(|(start, hash)| (start - segment.start, hash)));
            assert!(is_consistent, "equations that fitted once fit again");
            solver.solve(segment.start, &band);
        }
    }
}

/// Each key's start in a layer of `slots`, and its hash, in ascending order.
fn starts_and_hashes(hashes: &SortedHashes, slots: &Range<usize>) -> impl DoubleEndedIterator<Item = (usize, u64)> {
    hashes.iter().map(|hash| (slots.start + scale(hash, slots.len()), hash))
}

fn segments(slots: &Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
    slots.clone().step_by(SEGMENT_SLOTS).map(|first| first..slots.end.min(first + SEGMENT_SLOTS))
}
