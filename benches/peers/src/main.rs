//! Times nopedb beside other embedded stores. README.md has the method.

mod bench;
mod chart;
mod child;
mod data;
mod digest;
mod options;
mod publish;
mod real_rows;
mod report;
mod sampling;
mod stores;
mod suites;
mod system;
mod work;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Parser;

use child::Job;
use options::{Options, Suite};

/// What this program does as the child of another run.
fn run_stage(options: &Options, stage: &str) -> Result<()> {
    let job = Job::of_this_process(options, stage)?;
    match (job.suite, stage) {
        (Suite::InUse, _) => suites::in_use::stage(&job, options),
        (Suite::Growth, "load") => suites::growth::load_stage(&job),
        (Suite::Growth, "sustain") => suites::growth::sustain_stage(&job),
        (Suite::Many, "idle") => suites::many::idle_stage(&job),
        (Suite::Many, "tables") => suites::many::tables_stage(&job, options),
        (Suite::Many, "budget") => suites::many::budget_stage(&job),
        (Suite::Churn, "long") => suites::churn::long::stage(&job, options),
        _ => bail!("no stage {stage:?}"),
    }
}

fn run(options: &Options) -> Result<()> {
    if options.no_thp {
        rustix::thread::disable_transparent_huge_pages(true)?;
    }
    if let Some(stage) = &options.stage {
        return run_stage(options, stage);
    }
    for suite in &options.suites {
        let start = Instant::now();
        let made = match suite {
            Suite::InUse => suites::in_use::run(options)?,
            Suite::Main => suites::main_table::run(options)?,
            Suite::Wide => suites::wide::run(options)?,
            Suite::Real => suites::real::run(options)?,
            Suite::Calls => suites::calls::run(options)?,
            Suite::Filters => suites::filters::run(options)?,
            Suite::Growth => suites::growth::run(options)?,
            Suite::Junk => suites::junk::run(options)?,
            Suite::Many => suites::many::run(options)?,
            Suite::Feed => suites::feed::run(options)?,
            Suite::Churn => suites::churn::run(options)?,
            Suite::Values => suites::values::run(options)?,
            Suite::Counters => suites::counters::run(options)?,
            Suite::Syncs => suites::syncs::run(options)?,
            Suite::Tasks => suites::tasks::run(options)?,
            Suite::Live => suites::live::run(options)?,
            Suite::Chart => chart::run(options)?,
        };
        ensure!(made > 0, "the options select nothing in this suite");
        eprintln!("took {:.0} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
