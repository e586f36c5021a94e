//! All that a manifest says apart from what the runs hold.

use std::path::Path;
use std::sync::Arc;

use super::BackupMark;
use crate::clock::{ClockRecord, ClockState};
use crate::compression::{Compression, Undecodable};
use crate::encoding::{Fields, FieldsBuilder, Reader, put_list, put_varint};
use crate::error::Result;
use crate::filter::Filter;
use crate::history::History;
use crate::keys::{Prefix, Seed};
use crate::values::ValueFileMeta;

const FILTER_TAG: u64 = 1;
const PREFIX_TAG: u64 = 2;
const CLOCK_TAG: u64 = 3;
const SETTLE_CREDIT_TAG: u64 = 4;
const UNMEASURED_TAG: u64 = 5;
const COMPRESSION_TAG: u64 = 6;
const HISTORY_TAG: u64 = 8;
const VALUE_FILES_TAG: u64 = 10;
const UNMEASURED_VALUES_TAG: u64 = 11;
const BACKUP_TAG: u64 = 12;

const RUN_DEAD_BYTES_TAG: u64 = 1;
const RUN_COMPACTION_MARK_TAG: u64 = 2;

/// The most that a count in a file may be.
const MAX_COUNT: u64 = (1 << 44) - 1;
/// Times are kept below this, over 4,000 years, so that sums of a few cannot overflow.
const MAX_TIME_US: u64 = 1 << 57;

#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) seed: Seed,
    /// Random. A checkpoint has that of its original.
    pub(crate) database_id: [u8; 16],
    /// One more in each manifest than in the one before.
    pub(crate) generation: u64,
    pub(crate) next_number: u64,
    /// Oldest first.
    pub(crate) logs: Vec<u64>,
    /// Newest first.
    pub(crate) runs: Vec<RunHead>,
    /// The sealed ones. Each log may have one more.
    pub(crate) value_files: Vec<ValueFileMeta>,
    pub(crate) settings: Settings,
    pub(crate) clock: ClockRecord,
    pub(crate) backlog: Backlog,
    pub(crate) history: Arc<History>,
    /// Only in a database that began as a backup.
    pub(crate) backup: Option<Arc<BackupMark>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RunHead {
    pub(crate) id: u64,
    pub(crate) dead_bytes: u64,
    pub(crate) compaction_mark: u64,
}

/// The options that a database remembers.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) filter: Filter,
    pub(crate) prefix_filter: Option<Prefix>,
    pub(crate) compression: Compression,
}

impl Settings {
    /// Fails if this build cannot follow them. `path` is the database's.
    pub(crate) fn supported(self, path: &Path) -> Result<Self> {
        self.compression.validate().map(|()| self).map_err(|_| Undecodable::NeedsZstd.at(path, 0))
    }
}

/// What compaction carries over from one open to the next.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// How many bytes may be rewritten only to leave fewer runs.
    pub(crate) settle_credit: u64,
    /// The most garbage that the writes since the last estimate can have made.
    pub(crate) unmeasured_bytes: u64,
    /// The same for value files.
    pub(crate) unmeasured_value_bytes: u64,
}

impl Head {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.seed.0.to_le_bytes());
        put_varint(out, self.next_number);
        put_list(out, self.logs.iter().copied(), put_varint);
        out.extend(self.database_id);
        put_varint(out, self.generation);
        put_list(out, self.runs.iter(), RunHead::encode);

        let mut fields = FieldsBuilder::default();
        fields.add(FILTER_TAG, |out| encode_filter(self.settings.filter, out));
        fields.add(PREFIX_TAG, |out| Prefix::encode(self.settings.prefix_filter, out));
        fields.add(CLOCK_TAG, |out| encode_clock(self.clock, out));
        fields.add_number(SETTLE_CREDIT_TAG, Some(self.backlog.settle_credit.min(MAX_COUNT)));
        fields.add_number(UNMEASURED_TAG, Some(self.backlog.unmeasured_bytes.min(MAX_COUNT)));
        fields.add(COMPRESSION_TAG, |out| out.push(self.settings.compression.codec() as u8));
        fields.add(HISTORY_TAG, |out| self.history.encode(out));
        if !self.value_files.is_empty() {
            fields.add(VALUE_FILES_TAG, |out| put_list(out, self.value_files.iter(), ValueFileMeta::encode));
            fields.add_number(UNMEASURED_VALUES_TAG, Some(self.backlog.unmeasured_value_bytes.min(MAX_COUNT)));
        }
        if let Some(mark) = &self.backup {
            fields.add(BACKUP_TAG, |out| mark.encode(out));
        }
        fields.finish(out);
    }

    /// Version 1 has only the fields up to the logs. It gets no runs here.
    pub(super) fn decode(reader: &mut Reader<'_>, version: u32) -> Option<Self> {
        let seed = Seed(reader.u64()?);
        // The seed is as random as an id, and stays the same over read-only opens.
        let database_id = u128::from(seed.0).to_le_bytes();
        let mut head = Self {
            seed,
            next_number: reader.count()?,
            logs: reader.list(Reader::count).filter(|logs| logs.is_sorted_by(|a, b| a < b))?,
            database_id,
            history: Arc::new(History::new(database_id)),
            backup: None,
            generation: 0,
            runs: Vec::new(),
            value_files: Vec::new(),
            settings: Settings::default(),
            clock: ClockRecord::default(),
            backlog: Backlog { settle_credit: MAX_COUNT, unmeasured_bytes: MAX_COUNT, unmeasured_value_bytes: 0 },
        };
        if version == 1 {
            return Some(head);
        }
        head.database_id = reader.array()?;
        head.generation = reader.count()?;
        head.runs = reader.list(RunHead::decode)?;
        let fields = Fields::decode(reader)?;
        head.settings.filter = fields.get(FILTER_TAG, decode_filter)?.unwrap_or_default();
        head.settings.prefix_filter = fields.get(PREFIX_TAG, Prefix::decode)?.flatten();
        head.settings.compression =
            fields.get(COMPRESSION_TAG, |reader| Compression::from_byte(reader.u8()?))?.unwrap_or_default();
        head.clock = fields.get(CLOCK_TAG, decode_clock)?.unwrap_or_default();
        head.backlog.settle_credit = fields.number(SETTLE_CREDIT_TAG)?.unwrap_or(0);
        head.backlog.unmeasured_bytes = fields.number(UNMEASURED_TAG)?.unwrap_or(0);
        let history = fields.get(HISTORY_TAG, |reader| History::decode(reader, head.database_id))?;
        head.history = Arc::new(history.unwrap_or_else(|| History::new(head.database_id)));
        head.value_files = fields.get(VALUE_FILES_TAG, ValueFileMeta::decode_list)?.unwrap_or_default();
        head.backlog.unmeasured_value_bytes = fields.number(UNMEASURED_VALUES_TAG)?.unwrap_or(0);
        head.backup = fields.get(BACKUP_TAG, BackupMark::decode)?.map(Arc::new);
        head.runs.iter().all(|run| run.id < head.next_number).then_some(head)
    }
}

impl RunHead {
    fn encode(out: &mut Vec<u8>, run: &Self) {
        put_varint(out, run.id);
        let mut fields = FieldsBuilder::default();
        fields.add_number(RUN_DEAD_BYTES_TAG, Some(run.dead_bytes.min(MAX_COUNT)));
        fields.add_number(RUN_COMPACTION_MARK_TAG, Some(run.compaction_mark).filter(|&mark| mark != 0));
        fields.finish(out);
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let id = reader.count()?;
        let fields = Fields::decode(reader)?;
        let dead_bytes = fields.number(RUN_DEAD_BYTES_TAG)?.unwrap_or(0);
        Some(Self { id, dead_bytes, compaction_mark: fields.number(RUN_COMPACTION_MARK_TAG)?.unwrap_or(0) })
    }
}

fn encode_filter(filter: Filter, out: &mut Vec<u8>) {
    out.push(match filter {
        Filter::None => 0,
        Filter::Bloom { .. } => 1,
        Filter::Ribbon { .. } => 2,
    });
    out.extend(filter.bits_per_key().to_le_bytes());
}

fn decode_filter(reader: &mut Reader<'_>) -> Option<Filter> {
    let (kind, bits_per_key) = (reader.u8()?, f64::from_le_bytes(reader.array()?));
    let filter = match kind {
        0 => Filter::None,
        1 => Filter::Bloom { bits_per_key },
        2 => Filter::Ribbon { bits_per_key },
        _ => return None,
    };
    filter.validate().is_ok().then_some(filter)
}

fn encode_clock(ClockRecord { state, proven_us }: ClockRecord, out: &mut Vec<u8>) {
    let times = [state.skew_us, state.steady_since_us, state.offset_us, state.unproven_us, proven_us];
    out.extend(times.map(i64::to_le_bytes).as_flattened());
}

fn decode_clock(reader: &mut Reader<'_>) -> Option<ClockRecord> {
    let mut time = || reader.i64().filter(|time| time.unsigned_abs() < MAX_TIME_US);
    let state = ClockState { skew_us: time()?, steady_since_us: time()?, offset_us: time()?, unproven_us: time()? };
    (state.unproven_us >= 0).then_some(ClockRecord { state, proven_us: time()? })
}
