//! What the runs hold, as the manifest and its journal store it: a series of splices.
//!
//! ```text
//! splice: run id | first place | count removed | list of table
//!                | first place | count removed | list of range tombstone
//! table:  format version | metadata | is clipped (u8) | if so: live range | its size
//! ```

use std::collections::HashMap;
use std::ops::Range;

use crate::encoding::{FORMAT_VERSION, Reader, put_list, put_varint};
use crate::keys::KeyRange;
use crate::table::{Clip, Table, TableMeta};
use crate::tree::Splice;

#[derive(Default)]
pub(super) struct RunContents {
    pub(super) tables: Vec<StoredTable>,
    pub(super) range_tombstones: Vec<KeyRange>,
}

pub(super) struct StoredTable {
    pub(super) meta: TableMeta,
    pub(super) clip: Option<Clip>,
}

impl StoredTable {
    fn range(&self) -> KeyRange {
        self.clip.as_ref().map_or_else(|| self.meta.range(), |clip| clip.range.clone())
    }
}

impl RunContents {
    pub(super) fn decode_version_1(reader: &mut Reader<'_>) -> Option<Self> {
        let tables = reader.list(|reader| Some(StoredTable { meta: TableMeta::decode(reader, 1)?, clip: None }))?;
        Some(Self { tables, range_tombstones: reader.list(KeyRange::decode)? })
    }

    pub(super) fn are_tables_in_order(&self) -> bool {
        self.tables.iter().map(StoredTable::range).is_sorted_by(|a, b| a.end <= b.start)
    }
}

pub(super) fn encode_splice(out: &mut Vec<u8>, splice: &Splice) {
    put_varint(out, splice.run_id);
    encode_places(out, &splice.table_places);
    put_list(out, splice.tables.iter(), encode_table);
    encode_places(out, &splice.range_tombstone_places);
    put_list(out, splice.range_tombstones.iter(), KeyRange::encode);
}

fn encode_places(out: &mut Vec<u8>, places: &Range<usize>) {
    put_varint(out, places.start as u64);
    put_varint(out, places.len() as u64);
}

fn encode_table(out: &mut Vec<u8>, table: &Table) {
    put_varint(out, table.meta().version.into());
    table.meta().encode(out);
    out.push(table.clip().is_some().into());
    if let Some(clip) = table.clip() {
        KeyRange::encode(out, &clip.range);
        put_varint(out, clip.data_bytes);
    }
}

/// Applies a series of splices to no runs at all. The result has each run by its id.
pub(super) fn replay(splices: &[u8]) -> Option<HashMap<u64, RunContents>> {
    let mut runs = HashMap::<u64, RunContents>::new();
    let reader = &mut Reader(splices);
    while !reader.is_empty() {
        let run = runs.entry(reader.count()?).or_default();
        replay_on(&mut run.tables, reader, decode_table)?;
        replay_on(&mut run.range_tombstones, reader, KeyRange::decode)?;
    }
    Some(runs)
}

fn replay_on<T>(items: &mut Vec<T>, reader: &mut Reader<'_>, decode: fn(&mut Reader<'_>) -> Option<T>) -> Option<()> {
    let first = reader.length()?;
    let end = first.checked_add(reader.length()?).filter(|&end| end <= items.len())?;
    items.splice(first..end, reader.list(decode)?);
    Some(())
}

fn decode_table(reader: &mut Reader<'_>) -> Option<StoredTable> {
    let version = u32::try_from(reader.count()?).ok().filter(|version| (1..=FORMAT_VERSION).contains(version))?;
    let meta = TableMeta::decode(reader, version)?;
    let clip = match reader.u8()? {
        0 => None,
        1 => Some(Clip { range: KeyRange::decode(reader)?, data_bytes: reader.count()? }),
        _ => return None,
    };
    let lies_in_file = |clip: &Clip| !clip.range.is_empty() && meta.range().encloses(&clip.range);
    clip.as_ref().is_none_or(lies_in_file).then_some(StoredTable { meta, clip })
}
