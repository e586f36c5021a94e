//! An LZ4 compressor for many small inputs that share one dictionary.
//!
//! `lz4_flex` reads what this writes, but its own compressor hashes the dictionary anew for each
//! input. Here that is done once. At each position of the input:
//!
//! 1. Look up the next bytes in three hash tables: one for the input so far, and two for the
//!    dictionary, by a long and by a short string. Take the longest match.
//! 2. If there is none, move on, in longer steps the longer there has been none.
//! 3. If the match is short, try the next position too.
//! 4. Extend the match backwards, and write it with the literals before it.
//!
//! Every candidate is compared with the input, so the tables are never cleared.

use crate::keys::common_prefix_len;

/// LZ4 allows 4, but each match costs time to decompress, and the shortest save next to nothing.
const MIN_MATCH: usize = 5;
const FORMAT_MIN_MATCH: usize = 4;
/// The format ends with this many literals, and its last match starts this far from the end.
const LAST_LITERALS: usize = 5;
const LAST_MATCH_MARGIN: usize = 12;
const WORD_BYTES: usize = 8;
const DICTIONARY_SLOTS: usize = 1 << 15;
const INPUT_SLOTS: usize = 1 << 12;
/// The step grows by one after this many bytes without a match.
const BYTES_PER_STEP: usize = 32;
/// A shorter match gives way to a longer one that starts at the next byte.
const GOOD_MATCH: usize = 16;

pub(super) struct Compressor {
    dictionary: Vec<u8>,
    by_long: Box<[u16; DICTIONARY_SLOTS]>,
    by_short: Box<[u16; DICTIONARY_SLOTS]>,
    /// Holds the low 16 bits of positions, which is as far as a match can reach.
    in_input: Box<[u16; INPUT_SLOTS]>,
}

#[derive(Clone, Copy, Default)]
struct Match {
    len: usize,
    distance: usize,
}

impl Compressor {
    pub(super) fn new(dictionary: &[u8]) -> Self {
        assert!((WORD_BYTES..=u16::MAX.into()).contains(&dictionary.len()));
        let (mut by_long, mut by_short) = (Box::new([0; DICTIONARY_SLOTS]), Box::new([0; DICTIONARY_SLOTS]));
        // The first place of a string wins, as the most follows it.
        for at in (0..=dictionary.len() - WORD_BYTES).rev() {
            by_long[slot::<DICTIONARY_SLOTS>(word_at(dictionary, at), WORD_BYTES)] = at as u16;
            by_short[slot::<DICTIONARY_SLOTS>(word_at(dictionary, at), MIN_MATCH)] = at as u16;
        }
        Self { dictionary: dictionary.to_vec(), by_long, by_short, in_input: Box::new([0; INPUT_SLOTS]) }
    }

    /// Appends `input` to `out` in the LZ4 block format.
    pub(super) fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) {
        let (mut at, mut literals_start) = (0, 0);
        while at + LAST_MATCH_MARGIN < input.len() {
            let mut found = self.longest_match(input, at);
            if found.len < MIN_MATCH {
                at += 1 + (at - literals_start) / BYTES_PER_STEP;
                continue;
            }
            if found.len < GOOD_MATCH && at + 1 + LAST_MATCH_MARGIN < input.len() {
                let next = self.longest_match(input, at + 1);
                if next.len > found.len + 1 {
                    at += 1;
                    found = next;
                }
            }
            while at > literals_start && self.byte_before(input, at, found.distance + 1) == Some(input[at - 1]) {
                at -= 1;
                found.len += 1;
            }
            put_literals(out, &input[literals_start..at], found.len - FORMAT_MIN_MATCH);
            out.extend((found.distance as u16).to_le_bytes());
            put_length_rest(out, found.len - FORMAT_MIN_MATCH);
            at += found.len;
            literals_start = at;
        }
        put_literals(out, &input[literals_start..], 0);
    }

    #[inline(always)]
    fn longest_match(&mut self, input: &[u8], at: usize) -> Match {
        let word = word_at(input, at);
        let wanted = &input[at..input.len() - LAST_LITERALS];
        let mut best = Match::default();
        let mut consider = |source: &[u8], start: usize, distance: usize| {
            if word_at(source, start) as u32 == word as u32 {
                let len = common_prefix_len(wanted, &source[start..]);
                if len > best.len && distance <= u16::MAX.into() {
                    best = Match { len, distance };
                }
            }
        };
        let earlier = std::mem::replace(&mut self.in_input[slot::<INPUT_SLOTS>(word, MIN_MATCH)], at as u16);
        let distance = usize::from((at as u16).wrapping_sub(earlier));
        if (1..=at).contains(&distance) {
            consider(input, at - distance, distance);
        }
        let long = usize::from(self.by_long[slot::<DICTIONARY_SLOTS>(word, WORD_BYTES)]);
        let short = usize::from(self.by_short[slot::<DICTIONARY_SLOTS>(word, MIN_MATCH)]);
        let start = if word_at(&self.dictionary, long) == word { long } else { short };
        consider(&self.dictionary, start, at + self.dictionary.len() - start);
        best
    }

    /// The byte `distance` before position `at`, where the dictionary lies before the input.
    #[inline(always)]
    fn byte_before(&self, input: &[u8], at: usize, distance: usize) -> Option<u8> {
        match at.checked_sub(distance) {
            Some(position) => Some(input[position]),
            None => Some(self.dictionary[(self.dictionary.len() + at).checked_sub(distance)?]),
        }
    }
}

#[inline(always)]
pub(super) fn word_at(bytes: &[u8], at: usize) -> u64 {
    bytes[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word))
}

/// Hashes the first `len` bytes of `word` to below `SLOTS`, a power of two.
#[inline(always)]
pub(super) fn slot<const SLOTS: usize>(word: u64, len: usize) -> usize {
    ((word << (8 * (WORD_BYTES - len))).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOTS.ilog2())) as usize
}

/// Starts a sequence: its token, which has four bits of each length, and its literals.
#[inline(always)]
fn put_literals(out: &mut Vec<u8>, literals: &[u8], match_len: usize) {
    out.push((literals.len().min(15) << 4 | match_len.min(15)) as u8);
    put_length_rest(out, literals.len());
    out.extend_from_slice(literals);
}

/// What the token's four bits leave of a length.
#[inline(always)]
fn put_length_rest(out: &mut Vec<u8>, len: usize) {
    if let Some(rest) = len.checked_sub(15) {
        out.resize(out.len() + rest / 255, 255);
        out.push((rest % 255) as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lz4_flex_reads_what_it_writes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut noise = |len: usize| -> Vec<u8> { (0..len).map(|_| rng.u8(..4)).collect() };
        let dictionary = noise(3_000);
        let mut compressor = Compressor::new(&dictionary);
        let mut inputs: Vec<_> = (0..300).chain([70_000, 200_000]).map(noise).collect();
        inputs.extend([vec![0; 1_000], dictionary.repeat(30)]);
        for input in inputs {
            let (mut payload, mut out) = (Vec::new(), vec![0; input.len()]);
            compressor.compress(&input, &mut payload);
            let len = lz4_flex::block::decompress_into_with_dict(&payload, &mut out, &dictionary).unwrap();
            assert!(len == input.len() && out == input, "{} bytes", input.len());
        }
    }
}
