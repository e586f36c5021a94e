//! Blocks on their own. Whole tables are tested through the database.

use fastrand::Rng;

use super::Cache;
use super::block::{Block, COMPRESSED_BODY, LARGE_BLOCK_BYTES};
use super::block_builder::BlockBuilder;
use super::blocks::real_bodies_len;
use super::expanded::Expanded;
use super::packed::{Form, Packed};
use crate::compression::{Codec, Dictionary};
use crate::encoding::Kind;
use crate::keys::SplitKey;
use crate::keys::tests::awkward_key;

type Row = (Vec<u8>, Kind, Vec<u8>);

/// Some keys share more than a head can count.
fn key(rng: &mut Rng) -> Vec<u8> {
    let mut key = awkward_key(rng);
    if rng.u8(..4) == 0 {
        key.extend(vec![0; rng.usize(250..270)]);
        key.extend(awkward_key(rng));
    }
    key
}

fn rows_and_block(rng: &mut Rng) -> (Vec<Row>, Vec<u8>) {
    let (start, longest_body) = (vec![0; [0, 1, 300][rng.usize(..3)]], [1, 10, 300][rng.usize(..3)]);
    let mut keys: Vec<_> =
        (0..rng.usize(1..150)).map(|_| [&start[rng.usize(..8).min(start.len()) / 7..], &key(rng)].concat()).collect();
    keys.sort();
    keys.dedup();
    let row = |key| match rng.u8(..8) {
        0 => (key, Kind::Delete, Vec::new()),
        1 => (key, Kind::Expiring, vec![rng.u8(..); 9]),
        _ => (key, Kind::Put, vec![rng.u8(..); rng.usize(..longest_body)]),
    };
    let rows: Vec<Row> = keys.into_iter().map(row).collect();
    let (mut builder, mut block) = (BlockBuilder::new(), Vec::new());
    rows.iter().for_each(|(key, kind, body)| builder.add(key, *kind as u8, body));
    builder.finish(&mut block);
    (rows, block)
}

#[test]
fn a_block_gives_back_its_rows_and_finds_no_others() {
    let (mut expanded, dictionary) = (Expanded::default(), Dictionary::default());
    let mut group_count = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, bytes) = rows_and_block(rng);
        expanded.fill(&bytes, &dictionary).unwrap();
        assert!(expanded.entries().map(|entry| (entry.key.to_vec(), entry.kind, entry.body.to_vec())).eq(rows.clone()));

        assert_eq!(real_bodies_len(&bytes), Some(rows.iter().map(|row| row.2.len()).sum()));

        let block = Block::new(&bytes).unwrap();
        group_count += block.group_count();
        let near = |(key, ..): &Row| {
            [key.clone(), key[..rng.usize(..=key.len())].to_vec(), [key, &[rng.u8(..3)][..]].concat()]
        };
        for key in rows.iter().flat_map(near) {
            let expected = rows.iter().find(|row| row.0 == key).map(|(_, kind, body)| (*kind as u8, &body[..]));
            assert_eq!(block.find(SplitKey::new(&key)), Ok(expected), "seed {seed}");
            let group = block.group_for(SplitKey::new(&key)).unwrap();
            expanded.fill_groups(&block, group..group + 1, &dictionary).unwrap();
            let at_or_before = rows.iter().rfind(|row| row.0 <= key).unwrap_or(&rows[0]);
            assert!(expanded.entries().any(|entry| entry.key == at_or_before.0), "seed {seed}");
        }
    }
    assert!(group_count > 1_000, "only {group_count} groups");
}

#[test]
fn a_forged_block_is_survived() {
    let (mut expanded, dictionary) = (Expanded::default(), Dictionary::from(vec![7; 100]));
    let mut refusals = 0;
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, mut bytes) = rows_and_block(rng);
        for _ in 0..3 {
            let reach = if rng.bool() { bytes.len().min(64) } else { bytes.len() };
            bytes[rng.usize(..reach)] = [0, 9, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        refusals += usize::from(expanded.fill(&bytes, &dictionary).is_none());
        assert!(expanded.bytes.len() < 1 << 20);
        if let Some(block) = Block::new(&bytes) {
            rows.iter().for_each(|(key, ..)| _ = block.find(SplitKey::new(key)));
        }
    }
    assert!((100..1_900).contains(&refusals), "{refusals}");
}

fn block_of_one(tag: u8, body: &[u8]) -> Vec<u8> {
    let (mut builder, mut block) = (BlockBuilder::new(), Vec::new());
    builder.add(b"key", tag, body);
    builder.finish(&mut block);
    block
}

#[test]
fn a_large_value_makes_a_block_like_any_other() {
    let (tag, body) = (Kind::Put as u8, vec![7; LARGE_BLOCK_BYTES + 1]);
    assert!(Block::new(&block_of_one(tag, &body)).unwrap().find(SplitKey::new(b"key")) == Ok(Some((tag, &body[..]))));
}

#[test]
fn compressed_bodies_in_a_compressed_block_are_refused() {
    for (codec, is_valid) in [(Codec::Raw, true), (Codec::Lz4, false)] {
        let mut stored = Vec::new();
        Packed::new(Form::CompressedBodies, &[0; 9], (codec, &[0; 9])).store(&mut stored, 1, 0);
        assert_eq!(Packed::check(&stored, 1, 0).is_ok(), is_valid);
    }
}

#[test]
fn a_cache_has_no_room_for_an_expansion_that_it_cannot_keep() {
    assert!(!Cache::new(0).has_room_to_spare(0));
    // The body's first two bytes say that it stands for 16,383.
    let block = block_of_one(Kind::Put as u8 | COMPRESSED_BODY, &[&[0xff, 0x7f][..], &[0; 100]].concat());
    assert_eq!(real_bodies_len(&block), Some(16_383));
    let cache = Cache::new(64 << 10);
    assert!(cache.has_room_to_spare(0) && cache.can_hold(block.len()) && !cache.can_hold(16_383));
}
