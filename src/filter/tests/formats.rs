//! Stored bytes: those of version 1 stay readable, and no others cause a panic.

use fastrand::Rng;

use super::{SALT, hashes, measured_rate, pages, resealed, steps};
use crate::error::{Error, ErrorKind};
use crate::filter::cpu::Cpu;
use crate::filter::hash::key_hash;
use crate::filter::{BloomFilter, CountingBloomFilter, Filter, RibbonFilter, RibbonView, Shape, TableFilter};

/// The keys in the files of `version_1`: 0 to 299 bytes long, which covers each of XXH3's cases, and
/// full of bytes from 0x80 up, which a signed `char` would get wrong.
fn frozen_keys(count: usize) -> impl Iterator<Item = Vec<u8>> + Clone {
    (0..count)
        .map(|n| [0x80 | (n % 128) as u8, 0x80 | (n / 128) as u8, 0xFF].into_iter().cycle().take(n % 300).collect())
}

const FROZEN_BLOOM: &[u8] = include_bytes!("version_1/bloom_filter.bin");
const FROZEN_COUNTING: &[u8] = include_bytes!("version_1/counting_filter.bin");
const FROZEN_RIBBON: &[u8] = include_bytes!("version_1/ribbon_filter.bin");

/// Reads bytes as one type of filter, and gives the error if they are refused.
type Refusal = fn(&[u8]) -> Option<Error>;

const FORMATS: [(&[u8], Refusal); 3] = [
    (FROZEN_BLOOM, |bytes| BloomFilter::from_bytes(bytes).err()),
    (FROZEN_COUNTING, |bytes| CountingBloomFilter::from_bytes(bytes).err()),
    (FROZEN_RIBBON, |bytes| RibbonFilter::from_bytes(bytes).err()),
];

#[test]
fn a_committed_filter_is_read_and_written_alike_on_all_paths() {
    let mut fresh = BloomFilter::with_rate(300, 1e-4).unwrap();
    frozen_keys(300).for_each(|key| fresh.insert(key));
    assert_eq!(fresh.to_bytes(), FROZEN_BLOOM);

    let mut stored = BloomFilter::from_bytes(FROZEN_BLOOM).unwrap();
    for cpu in Cpu::all_paths() {
        stored.prober.cpu = cpu;
        assert!(frozen_keys(300).all(|key| stored.contains(key)));
        assert!(!stored.contains("absent"));
    }
}

#[test]
fn a_committed_counting_filter_is_read_and_written_alike() {
    let mut fresh = CountingBloomFilter::with_rate(100, 0.01).unwrap();
    frozen_keys(100).for_each(|key| fresh.insert(key));
    assert_eq!(fresh.to_bytes(), FROZEN_COUNTING);
    assert_eq!(CountingBloomFilter::from_bytes(FROZEN_COUNTING).unwrap(), fresh);
}

/// It has two layers, and blocks of 33 and 34 columns.
#[test]
fn a_committed_ribbon_filter_is_read_and_written_alike_on_all_paths() {
    let mut stored = RibbonView::from_bytes(FROZEN_RIBBON).unwrap();
    for cpu in Cpu::all_paths() {
        stored.cpu = cpu;
        assert_eq!(stored.contains_many(frozen_keys(2_000)), [true; 2_000]);
        assert!(!stored.contains("absent"));
    }
    assert_eq!(RibbonFilter::from_keys(frozen_keys(2_000), 1e-10).unwrap().to_bytes(), FROZEN_RIBBON);
}

/// Each file is a shape followed by its filter's bytes.
#[test]
fn committed_table_filters_find_every_key_on_all_paths() {
    let files: [(&[u8], _); 2] =
        [(include_bytes!("version_1/table_bloom.bin"), 1_000), (include_bytes!("version_1/table_ribbon.bin"), 16_000)];
    for (file, count) in files {
        let (shape, bytes) = file.split_first_chunk().unwrap();
        let shape = Shape::from_bytes(shape).unwrap();
        let mut filter = TableFilter::load(shape, pages(bytes), shape, SALT).unwrap();
        for cpu in Cpu::all_paths() {
            filter.prober.cpu = cpu;
            assert!(frozen_keys(count).all(|key| filter.may_contain(key_hash(&key))));
            assert!(measured_rate(10_000, |hash| filter.may_contain(hash)) < 0.05);
        }
    }
}

#[test]
fn any_flipped_bit_or_changed_length_is_noticed() {
    for (frozen, refusal) in FORMATS {
        let kind = |bytes: &[u8]| refusal(bytes).unwrap().kind();
        for bit in 0..frozen.len() * 8 {
            let mut bytes = frozen.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(kind(&bytes), ErrorKind::Corrupt);
        }
        for len in 0..frozen.len() {
            assert_eq!(kind(&frozen[..len]), ErrorKind::Corrupt);
            assert_eq!(kind(&resealed(frozen[..len.max(4)].to_vec())), ErrorKind::Corrupt);
        }
        assert_eq!(kind(&[frozen, &[0]].concat()), ErrorKind::Corrupt);
    }
}

#[test]
fn a_later_version_is_named_as_such() {
    for (frozen, refusal) in FORMATS {
        let mut bytes = frozen.to_vec();
        bytes[4] = 2;
        assert_eq!(refusal(&resealed(bytes)).unwrap().kind(), ErrorKind::NewerFormat);
    }
}

#[test]
fn another_type_of_filter_is_named_as_such() {
    let error = BloomFilter::from_bytes(FROZEN_RIBBON).unwrap_err();
    assert_eq!(error.to_string(), "not a valid Bloom filter: it is marked as a Ribbon filter");
}

fn mutate(rng: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..rng.usize(1..4) {
        let byte = &mut bytes[rng.usize(..bytes.len())];
        *byte = [0, 1, 0xFF, byte.wrapping_add(1), byte.wrapping_sub(2), rng.u8(..)][rng.usize(..6)];
    }
}

#[test]
fn nonsense_behind_a_valid_checksum_is_refused_or_usable() {
    let mut rng = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut bytes = FROZEN_BLOOM.to_vec();
        mutate(&mut rng, &mut bytes[..16]);
        if rng.bool() {
            bytes.resize(rng.usize(4..2 * bytes.len()), 0xFF);
        }
        let bytes = resealed(bytes);
        let Ok(mut filter) = BloomFilter::from_bytes(&bytes) else { continue };
        assert_eq!(filter.to_bytes(), bytes);
        filter.insert("key");
        assert!(filter.contains("key") && filter.estimated_items() > 0 && filter.current_rate() <= 1.0);
        accepted += 1;
    }
    assert!(accepted > 100);
}

#[test]
fn a_forged_ribbon_filter_is_refused_or_usable() {
    const HEADER_BYTES: usize = 32;
    let mut rng = Rng::with_seed(3);
    let build = |(count, rate)| RibbonFilter::from_keys(frozen_keys(count), rate).unwrap().to_bytes();
    let originals = [(0, 0.1), (5, 0.9), (300, 1e-3), (900, 0.6), (2_000, 1e-12)].map(build);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut bytes = rng.choice(&originals).unwrap().clone();
        mutate(&mut rng, &mut bytes[..HEADER_BYTES]);
        if rng.bool() {
            rng.fill(&mut bytes[HEADER_BYTES..]);
        }
        let bytes = resealed(bytes);
        let heap = allocation_counter::measure(|| _ = RibbonFilter::from_bytes(&bytes));
        assert!(heap.bytes_max < bytes.len() as u64 + 1_000);
        let Ok(mut view) = RibbonView::from_bytes(&bytes) else { continue };
        let keys = Vec::from_iter((0..70).map(|_| rng.u64(..).to_le_bytes()));
        let expected = Vec::from_iter(keys.iter().map(|key| view.contains(key)));
        for cpu in Cpu::all_paths() {
            view.cpu = cpu;
            assert_eq!(view.contains_many(&keys), expected);
        }
        accepted += 1;
    }
    assert!(accepted > 1_000);
}

#[test]
fn any_accepted_shape_is_safe_with_any_bytes() {
    let mut rng = Rng::with_seed(2);
    let seeds: Vec<Shape> = [(3, 10.0), (300, 2.0), (900, 40.0), (12_000, 6.5)]
        .into_iter()
        .flat_map(|(count, bits_per_key)| {
            [Filter::Bloom { bits_per_key }, Filter::Ribbon { bits_per_key }, Filter::None]
                .map(|kind| TableFilter::build(kind, &hashes(1, count), SALT).unwrap().shape())
        })
        .collect();
    let mut loaded = 0;
    for _ in 0..20_000 {
        let mut encoded = rng.choice(&seeds).unwrap().to_bytes();
        mutate(&mut rng, &mut encoded);
        let Some(stored) = Shape::from_bytes(&encoded) else { continue };
        let shapes: Vec<Shape> = steps(stored).collect();
        assert!(shapes.iter().all(|shape| (0.0..=1.0).contains(&shape.predicted_rate())), "{shapes:?}");
        if stored.memory_bytes() > 1 << 15 {
            continue;
        }
        let mut bytes = vec![0xFF; stored.memory_bytes() as usize];
        if rng.u8(..4) > 0 {
            rng.fill(&mut bytes);
        }
        let mut filter = TableFilter::load(stored, pages(&bytes), *rng.choice(&shapes).unwrap(), SALT).unwrap();
        for hash in (0..100).map(|_| rng.u64(..)) {
            filter.prefetch(hash);
            let answers = Cpu::all_paths().into_iter().map(|cpu| {
                filter.prober.cpu = cpu;
                filter.may_contain(hash)
            });
            let answers = Vec::from_iter(answers);
            assert!(answers.iter().all(|&answer| answer == answers[0]));
        }
        loaded += 1;
    }
    assert!(loaded > 1_000);
}
