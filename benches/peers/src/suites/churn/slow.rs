//! A writer so slow that the database settles after each write buffer.

use anyhow::Result;

use super::{BOTH_ENGINES, Outcome, megabytes, scaled};
use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::report::{Row, Table, Target};
use crate::stores::{Class, Settings, Store};
use crate::work::mixes::MISS;
use crate::work::{load, timing};
use crate::{publish, system};

const WRITTEN: Row = Row::new("written", "bytes written", "MB");

const FULL_BUFFERS: u64 = 1000;
const BUFFER_BYTES: usize = 512 << 10;
/// These fit in a buffer of either engine, so that neither flushes before it is asked to.
const ROWS_PER_BUFFER: u64 = 3000;

fn targets(row: &str) -> Vec<Target> {
    vec![Target::Best(if row == WRITTEN.name { 1.3 } else { 2.0 })]
}

pub fn run(options: &Options) -> Result<Outcome> {
    let buffers = scaled(options, FULL_BUFFERS).max(1);
    let data = Data::new(Keys::Random, buffers * ROWS_PER_BUFFER);
    let settings = Settings { write_buffer_bytes: BUFFER_BYTES, ..Settings::new(Class::Small) };
    let (folder, engines) = (publish::scratch(options)?, chosen(&options.engines, &BOTH_ENGINES));
    let (mut table, mut stores) = (Table::default(), Vec::new());
    for engine in &engines {
        let store = engine.open(&folder.path().join(engine.name()), &settings)?;
        let before = system::bytes_written()?;
        load_slowly(&*store, &data)?;
        table.add(WRITTEN, engine.name(), megabytes(system::bytes_written()? - before));
        load::check_scan(&*store, &data, 0..data.ids())?;
        stores.push(store);
    }
    system::sync_disk(folder.path())?;
    system::read_into_page_cache(folder.path())?;
    let nanos = timing::take_turns(options.rounds.unwrap_or(3), &stores, |store, round| {
        timing::read_round(&**store, &data, MISS.mix, 1, round.into(), options.round())
    })?;
    for (engine, nanos) in engines.iter().zip(nanos) {
        table.add(Row { title: "get, absent, afterwards", ..MISS.row }, engine.name(), nanos);
    }
    let (rows, kibibytes) = (publish::count(data.rows), BUFFER_BYTES >> 10);
    let heading = format!("A slow writer; {rows} rows; {buffers} write buffers of {kibibytes} KiB");
    Ok(Outcome { heading, table, targets })
}

fn load_slowly(store: &dyn Store, data: &Data) -> Result<()> {
    let mut writes = load::whole_load(data, 0);
    for _ in 0..data.rows / ROWS_PER_BUFFER {
        load::write_in_batches(store, data, writes.by_ref().take(ROWS_PER_BUFFER as usize))?;
        store.settle()?;
    }
    Ok(())
}
