//! Stored bytes: those of version 1 stay readable, and no others cause a panic.

use fastrand::Rng;

use super::{SALT, both_paths, hashes, measured_rate, pages, steps};
use crate::error::ErrorKind;
use crate::filter::{BloomFilter, Filter, Shape, TableFilter};

/// The keys in the files of `version_1`: 0 to 299 bytes long, which covers each of XXH3's cases, and
/// full of bytes from 0x80 up, which a signed `char` would get wrong.
fn frozen_keys(count: usize) -> impl Iterator<Item = Vec<u8>> + Clone {
    (0..count)
        .map(|n| [0x80 | (n % 128) as u8, 0x80 | (n / 128) as u8, 0xFF].into_iter().cycle().take(n % 300).collect())
}

/// Replaces the checksum with one that matches.
fn resealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();
    bytes
}

const FROZEN_FILTER: &[u8] = include_bytes!("version_1/bloom_filter.bin");

#[test]
fn a_committed_filter_is_read_and_written_alike_on_both_paths() {
    let mut fresh = BloomFilter::with_rate(300, 1e-4).unwrap();
    frozen_keys(300).for_each(|key| fresh.insert(key));
    assert_eq!(fresh.to_bytes(), FROZEN_FILTER);

    let mut stored = BloomFilter::from_bytes(FROZEN_FILTER).unwrap();
    for cpu in both_paths() {
        stored.prober.cpu = cpu;
        assert!(frozen_keys(300).all(|key| stored.contains(key)));
        assert!(!stored.contains("absent"));
    }
}

/// Each file is a shape followed by its filter's bytes.
#[test]
fn committed_table_filters_find_every_key_on_both_paths() {
    let files: [(&[u8], _); 2] =
        [(include_bytes!("version_1/table_bloom.bin"), 1_000), (include_bytes!("version_1/table_ribbon.bin"), 16_000)];
    for (file, count) in files {
        let (shape, bytes) = file.split_first_chunk().unwrap();
        let shape = Shape::from_bytes(shape).unwrap();
        let mut filter = TableFilter::load(shape, pages(bytes), shape, SALT).unwrap();
        for cpu in both_paths() {
            filter.prober.cpu = cpu;
            assert!(frozen_keys(count).all(|key| filter.may_contain(BloomFilter::key_hash(&key))));
            assert!(measured_rate(10_000, |hash| filter.may_contain(hash)) < 0.05);
        }
    }
}

#[test]
fn any_flipped_bit_or_changed_length_is_noticed() {
    let kind = |bytes: &[u8]| BloomFilter::from_bytes(bytes).unwrap_err().kind();
    for bit in 0..FROZEN_FILTER.len() * 8 {
        let mut bytes = FROZEN_FILTER.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(kind(&bytes), ErrorKind::Corrupt);
        assert_eq!(kind(&FROZEN_FILTER[..bit / 8]), ErrorKind::Corrupt);
    }
    assert_eq!(kind(&[FROZEN_FILTER, &[0]].concat()), ErrorKind::Corrupt);
}

#[test]
fn a_later_version_is_named_as_such() {
    let mut bytes = FROZEN_FILTER.to_vec();
    bytes[4] = 2;
    assert_eq!(BloomFilter::from_bytes(&resealed(bytes)).unwrap_err().kind(), ErrorKind::NewerFormat);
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
        let mut bytes = FROZEN_FILTER.to_vec();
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
            let [portable, fast] = both_paths().map(|cpu| {
                filter.prober.cpu = cpu;
                filter.may_contain(hash)
            });
            assert_eq!(portable, fast);
        }
        loaded += 1;
    }
    assert!(loaded > 1_000);
}
