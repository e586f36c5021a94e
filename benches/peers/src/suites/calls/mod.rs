//! Counts, estimates, seeks, pages, transactions, `retain` and queues, beside the peers' nearest calls.

mod cliffs;
mod reads;
mod writes;

use anyhow::Result;

use crate::bench::Bench;
use crate::data::{Data, Keys};
use crate::options::{Options, chosen};
use crate::report::Target;
use crate::stores::{Class, Engine, Settings};

const CASES: [&str; 3] = ["reads", "writes", "cliffs"];
/// The column of nopedb's own scan, which `len` is held against.
const OWN_SCAN: &str = "nopedb, counting scan";

pub fn run(options: &Options) -> Result<usize> {
    let mut made = 0;
    for case in options.cases(&CASES, &[])? {
        let data = Data::new(Keys::Random, options.rows.unwrap_or(1_000_000));
        let engines = chosen(&options.engines, &Engine::LSMS);
        let mut bench = Bench::new(options, &format!("calls-{case}"), data, Settings::new(Class::Small), engines)?;
        let title = match case {
            "reads" => reads::measure(&mut bench).map(|()| "Counts, estimates and pages"),
            "writes" => writes::measure(&mut bench).map(|()| "Transactions, retain and queues"),
            _ => cliffs::measure(&mut bench).map(|()| "Dead rows and old snapshots in the way"),
        }?;
        made += bench.finish(title, &|row| match row {
            "len" | "len-changed" => vec![Target::Peer(OWN_SCAN, 3.0)],
            _ if row.contains("error") => vec![Target::AtMost(20.0)],
            _ => Vec::new(),
        })?;
    }
    Ok(made)
}
