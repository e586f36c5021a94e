//! Random bytes behind valid checksums. Answers may then be wrong, but no decoder may panic, hang,
//! or allocate as much as a length tells it to.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::damage::small_database;
use super::*;
use crate::encoding::{Entries, FORMAT_VERSION, Kind, Reader, checksum};
use crate::env::{FileName, Folder};
use crate::filter::BloomFilter;
use crate::manifest::Manifest;
use crate::wal::{Log, Record};
use crate::{ErrorKind, Filter};

const ROUNDS: u64 = 1500;
/// Far above what the small database needs, and far below what a wild length asks for.
const MAX_HEAP_BYTES: u64 = 8 << 20;
const CRC_BYTES: usize = 4;
/// An envelope's mark and version.
const ENVELOPE_HEAD_BYTES: usize = 12;
const LOG_HEADER_BYTES: usize = 40;

/// Changes a few places, favouring the values that lengths and counts stumble over.
pub(super) fn mutate(bytes: &mut [u8], rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        // Half of the changes go near the front, where the counts and offsets are.
        let reach = if rng.bool() { bytes.len().min(128) } else { bytes.len() };
        let rest = &mut bytes[rng.usize(..reach)..];
        match rng.u8(..5) {
            0 => rest[0] ^= 1 << rng.u8(..8),
            1 => rest[0] = rest[0].wrapping_add_signed(rng.i8(-2..=2)),
            2 => rest[0] = rng.u8(..),
            3 => rest[0] = rng.u8(..5),
            _ => rest.iter_mut().take(rng.usize(1..9)).for_each(|byte| *byte = 0xff),
        }
    }
}

pub(super) fn reseal_envelope(envelope: &mut [u8]) {
    let (covered, crc) = envelope.split_last_chunk_mut().unwrap();
    *crc = checksum(0, covered).to_le_bytes();
}

fn mutate_envelope(envelope: &mut [u8], rng: &mut Rng) {
    let body = ENVELOPE_HEAD_BYTES..envelope.len() - CRC_BYTES;
    mutate(&mut envelope[body], rng);
    reseal_envelope(envelope);
}

/// Calls all that decodes anything, and returns the errors.
pub(super) fn exercise(machine: &Machine, with_repair: bool) -> Vec<Error> {
    let mut results = Vec::new();
    if with_repair {
        results.push(repair(machine).map(drop));
    }
    let opened = stepped(machine).open(DIR).map(|db| {
        let drain = |scan: &mut dyn Iterator<Item = crate::Result<_>>| {
            scan.enumerate().try_for_each(|(count, row)| row.map(|_| assert!(count < 10_000, "the scan never ends")))
        };
        results.extend((0..50).map(|number| db.get(key(number)).map(drop)));
        results.extend([
            db.get_many((0..50).map(key)).map(drop),
            db.explain(key(5)).map(drop),
            drain(&mut db.iter()),
            drain(&mut db.range(key(3)..key(45)).rev()),
            drain(&mut db.prefix("key0001")),
            db.keyspace("other").and_then(|keyspace| drain(&mut keyspace.iter())),
            db.export_filter(0.01).map(drop),
            db.verify().map(drop),
            db.put(key(0), db.stats().to_string()),
            db.wait_idle(),
            db.compact(),
            drain(&mut db.iter()),
        ]);
    });
    results.into_iter().chain([opened]).filter_map(Result::err).collect()
}

type Files = BTreeMap<String, Vec<u8>>;

/// Has `forge` change the files of a small database, many times over.
fn fuzz(forge: fn(&mut Files, &mut Rng)) {
    must_finish(move || {
        let originals = [Filter::default(), Filter::Ribbon { bits_per_key: 10.0 }].map(|filter| {
            let (machine, db) = small_database(filter);
            db.close().unwrap();
            machine.disk()
        });
        let mut refusals = 0;
        for seed in seeds(0..ROUNDS) {
            let original = &originals[seed as usize % 2];
            let mut files = original.contents(DIR);
            forge(&mut files, &mut Rng::with_seed(seed));
            let disk =
                files.iter().fold(original.clone(), |disk, (name, bytes)| disk.with_file(&path(name), Some(bytes)));
            let (machine, mut outcome) = (Machine::new().with_disk(disk), Ok(Vec::new()));
            let heap = allocation_counter::measure(|| {
                outcome = std::panic::catch_unwind(|| exercise(&machine, seed % 8 < 2));
            });
            let errors = outcome.unwrap_or_else(|_| panic!("replay with NOPEDB_SEED={seed}"));
            assert!(heap.bytes_max < MAX_HEAP_BYTES, "seed {seed} took {} bytes", heap.bytes_max);
            for error in &errors {
                let is_about_damage = matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::WritesStopped);
                assert!(is_about_damage && !error.to_string().contains("panic"), "seed {seed}: {error:?}");
            }
            refusals += u64::from(errors.iter().any(|error| error.to_string().contains("its checksum")));
        }
        // A forged manifest may name other checksums than its tables have.
        assert!(refusals <= seeds(0..ROUNDS).count() as u64 / 2 + 1, "the checksums stopped {refusals} forgeries");
    });
}

fn any_file(files: &Files, suffix: &str, rng: &mut Rng) -> String {
    rng.choice(files.keys().filter(|name| name.ends_with(suffix)).collect::<Vec<_>>()).unwrap().clone()
}

#[test]
fn a_forged_manifest_is_survived() {
    fuzz(|files, rng| mutate_envelope(files.get_mut("MANIFEST").unwrap(), rng));
}

#[test]
fn a_forged_log_is_survived() {
    fuzz(|files, rng| {
        if rng.u8(..8) == 0 {
            let name = any_file(files, ".log", rng);
            return mutate_envelope(&mut files.get_mut(&name).unwrap()[..LOG_HEADER_BYTES], rng);
        }
        // The real writer frames the record, in a scratch folder.
        let machine = Machine::new();
        let folder = Folder::open(&(Arc::new(machine.clone()) as _), Path::new("/")).unwrap().unwrap();
        folder.create_file(FileName::Manifest).unwrap().write_at(&files["MANIFEST"], 0).unwrap();
        let head = Manifest::read(&folder).unwrap().head;
        let context = crate::table::TableContext::uncached(crate::files::Files::new(folder, 0), head.seed);
        let log = Log::create(&context, head.logs[0]).unwrap();
        let mut entries = Entries::default();
        for kind in [Kind::Put, Kind::Delete, Kind::Expiring, Kind::DeleteRange, Kind::Put, Kind::DeleteRange] {
            let [key, body] = [(); 2].map(|()| key(rng.u32(..50)));
            let (space, cut) = ([rng.u8(..3)], rng.usize(..9));
            entries.push(kind, [&space, &key.as_bytes()[..cut]], [&space, body.as_bytes()]).unwrap();
        }
        let mut payload = entries.bytes().to_vec();
        mutate(&mut payload, rng);
        log.append(&payload, &mut Record::default()).unwrap();
        files.extend(machine.disk().contents("/"));
    });
}

/// Where the parts of a table lie, by its footer.
pub(super) struct TableLayout {
    footer: Range<usize>,
    pub(super) data_bytes: usize,
    /// The index and the two filters.
    sections: [Range<usize>; 3],
    salt: [u8; 8],
}

impl TableLayout {
    pub(super) fn of(table: &[u8]) -> Self {
        let (rest, footer_len) = table.split_last_chunk().unwrap();
        let footer = rest.len() - u32::from_le_bytes(*footer_len) as usize..rest.len();
        let body = &table[footer.start + ENVELOPE_HEAD_BYTES..];
        let meta = crate::table::TableMeta::decode(&mut Reader(body), FORMAT_VERSION).unwrap();
        let mut reader = Reader(body);
        let [.., data_bytes, index_bytes] = [(); 6].map(|()| reader.length().unwrap());
        let filters = data_bytes + index_bytes;
        let prefixes = filters + meta.shapes[0].memory_bytes() as usize;
        let sections = [data_bytes..filters, filters..prefixes, prefixes..footer.start];
        Self { footer, data_bytes, sections, salt: reader.array().unwrap() }
    }

    fn crc_salt(&self, offset: usize) -> u32 {
        (u64::from_le_bytes(self.salt) ^ offset as u64) as u32
    }
}

#[test]
fn a_forged_data_block_is_survived() {
    fuzz(forge_block);
}

pub(super) fn forge_block(files: &mut Files, rng: &mut Rng) {
    let table = files.get_mut(&any_file(files, ".sst", rng)).unwrap();
    let layout = TableLayout::of(table);
    let (mut blocks, mut start) = (Vec::new(), 0);
    while start < layout.data_bytes {
        let mut frame = Reader(&table[start + CRC_BYTES + 1..]);
        let [payload_len, _] = [(); 2].map(|()| frame.length().unwrap());
        let end = table.len() - frame.0.len() + payload_len;
        blocks.push(std::mem::replace(&mut start, end)..end);
    }
    let block = rng.choice(blocks).unwrap();
    let (crc, covered) = table[block.clone()].split_first_chunk_mut().unwrap();
    mutate(covered, rng);
    *crc = checksum(layout.crc_salt(block.start), covered).to_le_bytes();
}

#[test]
fn a_forged_index_or_table_filter_is_survived() {
    fuzz(forge_section);
}

pub(super) fn forge_section(files: &mut Files, rng: &mut Rng) {
    let name = any_file(files, ".sst", rng);
    let layout = TableLayout::of(&files[&name]);
    let part = [0, 0, 1, 2][rng.usize(..4)];
    let section = &mut files.get_mut(&name).unwrap()[layout.sections[part].clone()];
    mutate(section, rng);
    let crc = checksum(layout.crc_salt(0), section).to_le_bytes();
    // Both the footer and the manifest have the checksums, 16 bytes after the start of the salt.
    for (name, envelope) in [(&*name, layout.footer.clone()), ("MANIFEST", 0..files["MANIFEST"].len())] {
        let envelope = &mut files.get_mut(name).unwrap()[envelope];
        let salt_at = envelope.windows(8).position(|window| window == layout.salt).unwrap();
        envelope[salt_at + 16 + part * CRC_BYTES..][..CRC_BYTES].copy_from_slice(&crc);
        reseal_envelope(envelope);
    }
}

/// Only a repair without the manifest believes a footer.
#[test]
fn a_forged_footer_is_survived() {
    fuzz(|files, rng| {
        let table = files.get_mut(&any_file(files, ".sst", rng)).unwrap();
        let footer = TableLayout::of(table).footer;
        mutate_envelope(&mut table[footer], rng);
        files.get_mut("MANIFEST").unwrap().clear();
    });
}

#[test]
fn forged_bloom_filter_bytes_are_survived() {
    let mut filter = BloomFilter::with_rate(40, 0.01).unwrap();
    for number in 0..40 {
        filter.insert(key(number));
    }
    let (original, mut accepted) = (filter.to_bytes(), 0);
    for seed in seeds(0..ROUNDS) {
        let mut bytes = original.clone();
        mutate(&mut bytes, &mut Rng::with_seed(seed));
        reseal_envelope(&mut bytes);
        let heap = allocation_counter::measure(|| {
            if let Ok(mut forged) = BloomFilter::from_bytes(&bytes) {
                forged.insert("new");
                assert!(forged.contains("new"), "seed {seed}");
                accepted += 1;
            }
        });
        assert!(heap.bytes_max < MAX_HEAP_BYTES, "seed {seed}");
    }
    assert!(accepted > 0, "the checksum stopped every forgery");
}
