//! Makes a dictionary from samples of the data, much as zstd's COVER algorithm does.
//!
//! 1. Give up unless samples compress better together than apart. That is cheap to find out.
//! 2. Count how often each string of eight bytes occurs.
//! 3. Cut the samples into one stretch for each segment that the dictionary has room for. From each,
//!    take the segment whose strings are the most frequent.
//! 4. A string that has been taken counts for nothing afterwards, so segments do not repeat.

use super::Compression;
use super::lz4::{slot, word_at};

/// LZ4 reaches back 64 KiB, which has to cover a block as well.
pub(crate) const MAX_DICTIONARY_BYTES: usize = 60 << 10;
/// A dictionary has to be stored, so it takes no more than this part of the samples.
const SAMPLE_BYTES_PER_DICTIONARY_BYTE: usize = 32;
/// Counting more than this finds little more.
const MAX_COUNTED_BYTES: usize = 512 << 10;
const PROBE_BYTES: usize = 48 << 10;
const SEGMENT_BYTES: usize = 256;
const MIN_SEGMENTS: usize = 16;
const STRING_BYTES: usize = 8;
const COUNTERS: usize = 1 << 19;
/// Counts stop here, so that one very common string does not outweigh many common ones.
const MAX_COUNT: u8 = 64;
/// Hash collisions alone give a string about this count.
const CHANCE_COUNT: u8 = 1;

/// `None` if a dictionary would not pay.
pub(crate) fn train_dictionary(samples: &[&[u8]]) -> Option<Vec<u8>> {
    let segment_count = MAX_DICTIONARY_BYTES.min(total_len(samples) / SAMPLE_BYTES_PER_DICTIONARY_BYTE) / SEGMENT_BYTES;
    if segment_count < MIN_SEGMENTS || !have_much_in_common(samples) {
        return None;
    }
    let text = spread_over(samples, MAX_COUNTED_BYTES).concat();
    let counter_at = |at: usize| slot::<COUNTERS>(word_at(&text, at), STRING_BYTES);
    let mut counts = vec![0_u8; COUNTERS];
    for counter in (0..text.len()).map(counter_at) {
        counts[counter] = MAX_COUNT.min(counts[counter] + 1);
    }

    let mut dictionary = Vec::new();
    let stretch_len = (text.len() / segment_count).max(SEGMENT_BYTES);
    for stretch in (0..segment_count.min(text.len() / stretch_len)).map(|number| number * stretch_len) {
        let worth = |at: usize| usize::from(counts[counter_at(at)].saturating_sub(CHANCE_COUNT));
        let mut score: usize = (stretch..stretch + SEGMENT_BYTES).map(worth).sum();
        let (mut best_score, mut best_start) = (score, stretch);
        for start in stretch + 1..=stretch + stretch_len - SEGMENT_BYTES {
            score = score + worth(start + SEGMENT_BYTES - 1) - worth(start - 1);
            if score > best_score {
                (best_score, best_start) = (score, start);
            }
        }
        if best_score >= 2 * SEGMENT_BYTES {
            let segment = best_start..best_start + SEGMENT_BYTES;
            segment.clone().for_each(|at| counts[counter_at(at)] = 0);
            dictionary.extend_from_slice(&text[segment]);
        }
    }
    (!dictionary.is_empty()).then_some(dictionary)
}

/// Step 1.
pub(crate) fn have_much_in_common(samples: &[&[u8]]) -> bool {
    let samples = spread_over(samples, PROBE_BYTES);
    let mut scratch = Vec::new();
    let mut compressed_len = |bytes: &[u8]| Compression::Lz4.compress(bytes, &mut scratch).1.len();
    let apart: usize = samples.iter().map(|sample| compressed_len(sample)).sum();
    compressed_len(&samples.concat()) <= apart - apart / 16
}

/// Evenly spaced samples that have about `bytes` in all.
fn spread_over<'a>(samples: &[&'a [u8]], bytes: usize) -> Vec<&'a [u8]> {
    samples.iter().copied().step_by(total_len(samples).div_ceil(bytes).max(1)).collect()
}

fn total_len(samples: &[&[u8]]) -> usize {
    samples.iter().map(|sample| sample.len()).sum()
}
