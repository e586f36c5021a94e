//! Seeks straight after a load, while the engine has yet to sort, flush and compact it.

use anyhow::Result;

use super::{Case, Source, Trial};
use crate::report::{Row, Target};
use crate::stores::{Class, Engine};
use crate::work::load;
use crate::work::mixes::SEEK_PUT;
use crate::work::script::{Mix, Script};
use crate::work::timing::{self, timed};

pub const AFTER_PUTS: Case = Case {
    name: "after-puts",
    title: "straight after single puts",
    engines: &Engine::LSMS,
    class: Class::Tuned,
    source: Source::Shaped,
    rows: 1_000_000,
    seconds: 10.0,
    measure: after_puts,
    targets: |row| if row == SEEK_PUT.row.name { vec![Target::Best(3.0)] } else { Vec::new() },
};
pub const AFTER_BATCH: Case = Case {
    name: "after-batch",
    title: "straight after one batch",
    engines: &[Engine::Nopedb, Engine::Rocksdb, Engine::Fjall, Engine::Lmdb],
    rows: 5_000_000,
    measure: after_batch,
    targets: |row| if row == SEEK.name { vec![Target::Peer(Engine::Lmdb.name(), 1.0)] } else { Vec::new() },
    ..AFTER_PUTS
};

const PUTS: Row = Row::nanos("puts", "the puts before");
const BATCH: Row = Row::nanos("batch", "the batch, per row");
const FIRST_SEEK: Row = Row::new("first-seek", "the first seek and 10 rows", "ms");
const SEEK: Row = Row::nanos("seek", "seek and 10 rows, with that first one");
const SEEK_AND_TEN: Mix = |script| script.scan(Script::absent, 10);

/// Every engine makes as many calls, so that each spreads the work that it had put off over the same number.
const ROWS_PER_CALL: u64 = 5;

fn after_puts(trial: &mut Trial) -> Result<()> {
    let (data, store) = (trial.data, trial.open()?);
    let mut script = Script::new(data, 1);
    let (loading, ()) = timed(|| load::by_puts(&*store, data))?;
    let nanos = timing::play(&*store, &mut script, SEEK_PUT.mix, data.rows / ROWS_PER_CALL, trial.length)?;
    trial.record(SEEK_PUT.row, nanos);
    trial.record(PUTS, loading / data.rows as f64);
    Ok(())
}

fn after_batch(trial: &mut Trial) -> Result<()> {
    let (data, store) = (trial.data, trial.open()?);
    let mut script = Script::new(data, 1);
    // The seeks are made before the rows of the batch are freed, which would give the engine time.
    load::each_batch(data, data.rows, load::whole_load(data, 0), |keys, values| {
        let (writing, ()) = timed(|| store.session().write_batch(keys, values))?;
        let (_, first) = script.play(&*store, SEEK_AND_TEN, 1)?;
        let (seeks, rest) =
            timing::play_for(&*store, &mut script, SEEK_AND_TEN, data.rows / ROWS_PER_CALL, trial.length)?;
        trial.record(SEEK, (first + rest).as_nanos() as f64 / (1 + seeks) as f64);
        trial.record(FIRST_SEEK, first.as_secs_f64() * 1e3);
        trial.record(BATCH, writing / data.rows as f64);
        Ok(())
    })
}
