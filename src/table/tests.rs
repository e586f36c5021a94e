//! Blocks on their own. Whole tables are tested through the database.

use fastrand::Rng;

use super::Cache;
use super::block::{Block, COMPRESSED_BODY, LARGE_BLOCK_BYTES};
use super::block_builder::BlockBuilder;
use super::block_cursor::{BlockCursor, BlockEntries};
use super::blocks::expand;
use super::packed::{Form, Packed};
use crate::compression::{Codec, Dictionary};
use crate::encoding::Kind;
use crate::keys::tests::awkward_key;
use crate::keys::{Direction, SplitKey};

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

/// Up to `limit` rows from `key` on. `None` if the block is malformed.
fn walk(bytes: &[u8], key: &[u8], direction: Direction, limit: usize) -> Option<Vec<Row>> {
    let (mut cursor, mut rows) = (BlockCursor::default(), Vec::new());
    let mut is_found = cursor.seek(bytes, SplitKey::new(key), direction)?;
    while is_found && rows.len() < limit {
        cursor.prepare_body(bytes, &Dictionary::default())?;
        let entry = cursor.entry(bytes);
        rows.push((entry.key.to_vec(), entry.kind, entry.body.to_vec()));
        is_found = cursor.step(bytes, direction)?;
    }
    Some(rows)
}

#[test]
fn a_block_gives_back_its_rows_and_finds_no_others() {
    let mut group_count = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, bytes) = rows_and_block(rng);
        assert_eq!(walk(&bytes, &[], Direction::Forward, usize::MAX).unwrap(), rows);
        assert!(walk(&bytes, &[0xff; 20], Direction::Backward, usize::MAX).unwrap().iter().eq(rows.iter().rev()));
        assert_eq!(expand(&bytes, &Dictionary::default(), |_| true).unwrap(), bytes);

        let block = Block::new(&bytes).unwrap();
        group_count += block.layout.group_count();
        let near = |(key, ..): &Row| {
            [key.clone(), key[..rng.usize(..=key.len())].to_vec(), [key, &[rng.u8(..3)][..]].concat()]
        };
        for key in rows.iter().flat_map(near) {
            let expected = rows.iter().find(|row| row.0 == key).map(|(_, kind, body)| (*kind as u8, &body[..]));
            assert_eq!(block.find(SplitKey::new(&key)), Ok(expected), "seed {seed}");
            let (before, from) = rows.split_at(rows.partition_point(|row| row.0 < key));
            assert!(walk(&bytes, &key, Direction::Forward, 3).unwrap().iter().eq(from.iter().take(3)), "seed {seed}");
            assert!(walk(&bytes, &key, Direction::Backward, 3).unwrap().iter().eq(before.iter().rev().take(3)));
        }
    }
    assert!(group_count > 1_000, "only {group_count} groups");
}

#[test]
fn a_forged_block_is_survived() {
    let dictionary = Dictionary::from(vec![7; 100]);
    let mut refusals = 0;
    for seed in 0..2_000 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, mut bytes) = rows_and_block(rng);
        for _ in 0..3 {
            let reach = if rng.bool() { bytes.len().min(64) } else { bytes.len() };
            bytes[rng.usize(..reach)] = [0, 9, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        let read_all = BlockEntries::new(&bytes, &dictionary).and_then(|mut entries| entries.last_key().map(drop));
        refusals += usize::from(read_all.is_err());
        for direction in [Direction::Forward, Direction::Backward] {
            let walked = walk(&bytes, &rng.choice(&rows).unwrap().0, direction, usize::MAX);
            assert!(walked.is_none_or(|rows| rows.len() <= bytes.len()));
        }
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
fn a_block_of_endless_repeats_is_refused() {
    // Two zeros are an entry that changes nothing of the one before.
    let block = [block_of_one(Kind::Put as u8, b""), vec![0; 2 * 1024]].concat();
    assert!(walk(&block, b"", Direction::Forward, usize::MAX).is_none());
    assert!(walk(&block, b"z", Direction::Backward, usize::MAX).is_none());
    assert!(walk(&block[..block.len() - 2], b"", Direction::Forward, usize::MAX).is_some());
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
    let (body, mut payload) = ([7; 16_000], vec![0x80, 0x7d]);
    payload.extend(lz4_flex::block::compress(&body));
    let block = block_of_one(Kind::Put as u8 | COMPRESSED_BODY, &payload);
    let cache = Cache::new(64 << 10);
    assert!(cache.has_room_to_spare(0) && cache.can_hold(block.len()));
    assert_eq!(expand(&block, &Dictionary::default(), |len| cache.can_hold(len)), None);
    assert_eq!(expand(&block, &Dictionary::default(), |_| true), Some(block_of_one(Kind::Put as u8, &body)));
}
