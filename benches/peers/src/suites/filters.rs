//! Read calls per miss, as the kernel counts them, beside RocksDB at equal filter bytes.

use std::time::Duration;

use anyhow::Result;

use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::publish;
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Engine, Filter, Settings, Store};
use crate::system;
use crate::work::mixes::NEW_MISS;
use crate::work::script::Script;
use crate::work::{load, timing};

type WithBits = fn(f64) -> Filter;

pub const KINDS: [(&str, WithBits); 2] = [("Bloom", Filter::Bloom), ("Ribbon", Filter::Ribbon)];
pub const SWEEP_BITS: [u8; 5] = [4, 7, 10, 13, 16];

/// The sweep divides rows and write buffer by this, which keeps the shape of the trees.
const SWEEP_SCALE: u64 = 4;
const MAX_MISSES: u64 = 2_000_000;

/// The names of the two rows for one filter: its reads, and its stored bits.
pub fn row_names(kind: &str, bits: u8) -> [String; 2] {
    let kind = kind.to_lowercase();
    [format!("{kind}-{bits}"), format!("{kind}-{bits}-bits")]
}

pub fn run(options: &Options) -> Result<usize> {
    let rows = options.rows.unwrap_or(5_000_000);
    // With next to no cache, every false positive is a read.
    let settings = Settings { cache_bytes: 1 << 20, ..Settings::new(Class::Small) };
    let scaled = Settings { write_buffer_bytes: settings.write_buffer_bytes / SWEEP_SCALE as usize, ..settings };
    let mut measured = 0;
    for case in options.cases(&["base", "large", "sweep"], &[])? {
        let (rows, settings, widths): (_, _, &[u8]) = match case {
            "base" => (rows, settings, &[10]),
            "large" => (rows * 5, settings, &[10]),
            _ => (rows / SWEEP_SCALE, scaled, &SWEEP_BITS),
        };
        let table = measure_all(options, &Data::new(Keys::Random, rows), settings, widths)?;
        let heading = format!(
            "Reads per miss; {} rows; {} MiB write buffer",
            publish::count(rows),
            settings.write_buffer_bytes >> 20
        );
        let targets = |row: &str| if row.ends_with("-10") { vec![Target::Best(2.0)] } else { Vec::new() };
        measured += publish::table(options, &format!("filters-{case}"), &heading, &table, &targets)?;
    }
    Ok(measured)
}

fn measure_all(options: &Options, data: &Data, settings: Settings, widths: &[u8]) -> Result<Table> {
    let mut table = Table::default();
    for (kind, filter) in KINDS {
        for &bits in widths {
            let [reads_name, bits_name] = row_names(kind, bits);
            let title = format!("{kind}, {bits} bits a key asked for");
            let reads_row = Row::new(&reads_name, &title, "reads per 100 misses");
            let bits_row = Row::new(&bits_name, &title, "stored bits a key");
            if !options.wants(reads_row) {
                continue;
            }
            for engine in chosen(&options.engines, &[Engine::Nopedb, Engine::Rocksdb]) {
                let settings = Settings { filter: filter(bits.into()), ..settings };
                let (reads, stored_bits) = measure(options, engine, data, &settings)?;
                table.add(reads_row, engine.name(), 100.0 * reads);
                table.add(bits_row, engine.name(), stored_bits);
            }
        }
    }
    Ok(table)
}

/// Reads per miss and stored bits a key: after a load, or after a full compaction if that makes fewer reads.
fn measure(options: &Options, engine: Engine, data: &Data, settings: &Settings) -> Result<(f64, f64)> {
    let folder = publish::scratch(options)?;
    let store = engine.open(folder.path(), settings)?;
    load::by_batches(&*store, data, 0)?;
    let loaded = count(&*store, data)?;
    if !engine.gets_full_compaction() {
        return Ok(loaded);
    }
    store.compact()?;
    let compacted = count(&*store, data)?;
    Ok(if compacted.0 < loaded.0 { compacted } else { loaded })
}

/// Reads per miss and stored bits a key, once the store has settled.
fn count(store: &dyn Store, data: &Data) -> Result<(f64, f64)> {
    store.settle()?;
    // This also brings in every table's filter and index.
    load::check_sample(store, data, 0)?;
    let misses = MAX_MISSES.min(data.rows * 3 / 2);
    let mut script = Script::new(data, 1);
    timing::play(store, &mut script, NEW_MISS, misses / 20, Duration::MAX)?;
    let reads =
        system::read_calls_during(|| timing::play(store, &mut script, NEW_MISS, misses, Duration::MAX).map(drop))?;
    Ok((reads as f64 / misses as f64, store.filter_bytes()? as f64 * 8.0 / data.rows as f64))
}
