//! Tables that are large enough to have a dictionary, whole and damaged.

use fastrand::Rng;

use super::fuzz::{TableLayout, exercise, forge_block, forge_section};
use super::*;
use crate::{Compression, ErrorKind, Prefix};

const ROWS: u32 = 1_500;

/// Rows far apart share words that neighbours seldom do. The first are long enough to be compressed
/// one by one, the next are short, and the last do not compress.
fn record(number: u32) -> Vec<u8> {
    let mut rng = Rng::with_seed(number.into());
    let word_count = [24, 8, 0][(number / (ROWS / 3)) as usize];
    let words = (0..word_count).flat_map(|_| value(rng.u32(..150))[..20].to_vec());
    words.chain(value(number + 1_000).into_iter().take(if word_count == 0 { 100 } else { 4 })).collect()
}

/// A closed database with one table: its disk, and the table's name and bytes.
fn one_table(compression: Compression) -> (Disk, String, Vec<u8>) {
    let machine = Machine::new();
    let db = stepped(&machine)
        .write_buffer_size(8 << 20)
        .compression(compression)
        .prefix_filter(Prefix::Fixed(6))
        .open(DIR)
        .unwrap();
    db.ingest((0..ROWS).map(|number| (key(number), record(number)))).unwrap();
    db.close().unwrap();
    let [(name, bytes)] = files(&machine, ".sst").try_into().unwrap();
    assert_eq!(bytes[4] >> 4 == 3, compression != Compression::None, "whether it starts with a dictionary");
    (machine.disk(), name, bytes)
}

#[test]
fn every_compression_reads_back_through_any_cache() {
    let all = [Compression::None, Compression::Lz4, Compression::Zstd].into_iter();
    for compression in all.filter(|compression| compression.validate().is_ok()) {
        let (disk, ..) = one_table(compression);
        for cache_bytes in [0, 128 << 10, 8 << 20] {
            let db = stepped(&Machine::new().with_disk(disk.clone())).cache_size(cache_bytes).open(DIR).unwrap();
            for number in (0..2 * ROWS).map(|step| step * 7 % ROWS) {
                assert_eq!(db.get(key(number)).unwrap().unwrap(), record(number));
            }
            assert!(db.iter().map(|row| row.unwrap().1.to_vec()).eq((0..ROWS).map(record)));
            assert!(db.iter().rev().map(|row| row.unwrap().1.to_vec()).eq((0..ROWS).rev().map(record)));
            db.verify().unwrap();
        }
    }
}

#[test]
fn either_copy_of_the_dictionary_saves_the_table() {
    let (disk, name, bytes) = one_table(Compression::Lz4);
    let data_bytes = TableLayout::of(&bytes).data_bytes;
    let flipped = |places: &[usize]| {
        let mut bytes = bytes.clone();
        places.iter().for_each(|&at| bytes[at] ^= 1);
        bytes
    };
    let mut index = crate::encoding::Reader(&bytes[data_bytes..]);
    index.bytes().unwrap();
    let after_dictionary = bytes.len() - index.0.len();
    let flips = [&[100][..], &[data_bytes + 100], &[100, after_dictionary]];
    for damaged in flips.map(flipped).into_iter().chain([bytes[..data_bytes].to_vec()]) {
        let machine = Machine::new().with_disk(disk.clone().with_file(&path(&name), Some(&damaged)));
        assert_eq!(kind_of(open(&machine).verify()), ErrorKind::Corrupt);
        assert_eq!(repair(&machine).unwrap().keys, ROWS.into());
    }
}

#[test]
fn a_forged_table_with_a_dictionary_is_survived() {
    let (disk, ..) = one_table(Compression::Lz4);
    for seed in seeds(0..60) {
        let mut files = disk.contents(DIR);
        [forge_block, forge_section][usize::from(seed % 4 == 0)](&mut files, &mut Rng::with_seed(seed));
        let disk = files.iter().fold(disk.clone(), |disk, (name, bytes)| disk.with_file(&path(name), Some(bytes)));
        for error in exercise(&Machine::new().with_disk(disk), seed % 3 == 0) {
            assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::WritesStopped), "seed {seed}: {error:?}");
        }
    }
}
