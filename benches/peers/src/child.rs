//! Measuring in a child process, whose memory and threads are then one engine's own, and which can be killed.
//!
//! The child is this program again, started with `--stage`. It prints its figures as TSV, then an empty line, and
//! waits to be killed with its databases still open.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::options::{Options, Suite};
use crate::report::Table;
use crate::stores::{Class, Engine};

/// What a child is to measure.
pub struct Job<'a> {
    pub suite: Suite,
    pub stage: &'a str,
    pub engine: Engine,
    pub class: Class,
    pub rows: u64,
    pub folder: &'a Path,
}

impl<'a> Job<'a> {
    /// The job that this process was started for.
    pub fn of_this_process(options: &'a Options, stage: &'a str) -> Result<Self> {
        let (&engine, &class) = options.engines.first().zip(options.classes.first()).context("no engine or class")?;
        Ok(Self {
            suite: options.suites[0],
            stage,
            engine,
            class,
            rows: options.rows.context("no rows")?,
            folder: &options.dir,
        })
    }

    /// Runs the job in a child, adds to `table` those of its figures that are wanted, and kills it.
    pub fn run(&self, options: &Options, table: &mut Table) -> Result<()> {
        let mut child = Command::new(std::env::current_exe()?)
            .args([&argument(self.suite), "--stage", self.stage, "--engines", &argument(self.engine)])
            .args(["--classes", &argument(self.class), "--rows", &self.rows.to_string()])
            .args(options.rounds.map(|rounds| format!("--rounds={rounds}")))
            .args(options.seconds.map(|seconds| format!("--seconds={}", seconds.as_secs_f64())))
            .args(options.keys.iter().map(|&shape| format!("--keys={}", argument(shape))))
            .args(options.only.iter().map(|row| format!("--only={row}")))
            .args(options.skip.iter().map(|row| format!("--skip={row}")))
            .args(options.no_thp.then_some("--no-thp"))
            .args(["--round-ms", &options.round_ms.to_string(), "--dir"])
            .arg(self.folder)
            .arg("--out")
            .arg(&options.out)
            .arg("--real")
            .arg(&options.real)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("piped above"));
        let lines: Vec<String> = output.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        child.kill()?;
        child.wait()?;
        ensure!(!lines.is_empty(), "the {} stage of {} failed", self.stage, self.engine.name());
        table.extend_from_tsv(&lines.join("\n"))?;
        options.keep_wanted(table);
        Ok(())
    }
}

/// How the command line spells `value`.
fn argument(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}

/// Gives the parent its figures. Returns only if the parent is gone.
pub fn report_and_wait(table: &Table) -> Result<()> {
    println!("{}", table.tsv());
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
