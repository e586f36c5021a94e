//! `check`.

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanCount;

use crate::database::{Database, KeyOptions};
use crate::input::{InputOptions, Purpose, key_batches};
use crate::output::{Output, Progress, say};
use crate::quantity::{counted, percent};

/// Print the input lines that are stored keys, then how many reads the filters saved
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb check blocked addresses.txt
  cut -f1 orders.tsv | nopedb check customers --absent
  coproc nopedb check blocked --mark")]
pub struct Check {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    input: InputOptions,
    /// Print the lines that are not stored keys instead
    #[arg(long, short = 'v')]
    absent: bool,
    /// Print every line, after "stored", "absent" or "skipped" and a tab
    #[arg(long, conflicts_with = "absent")]
    mark: bool,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let source = self.input.open()?;
        let db = self.database.read()?;
        let keyspace = self.keys.existing_keyspace(&db)?;
        let mut output = Output::new()?;
        let progress = if output.is_terminal() { Progress::hidden() } else { source.progress("checking") };
        let (mut asked, mut found) = (0, 0);
        let input = source.start(&progress).with_context(|| self.input.name())?;
        for keys in key_batches(input, self.keys.hex, Purpose::Check)? {
            let keys = keys.with_context(|| self.input.name())?;
            let stored = keys.look_up(&keyspace)?;
            if self.mark {
                keys.print_marked(&stored, &mut output)?;
            } else {
                keys.print((0..keys.len()).filter(|&index| stored[index] != self.absent), &mut output)?;
            }
            output.flush()?;
            asked += keys.len() as u64;
            found += stored.iter().filter(|&&stored| stored).count() as u64;
        }
        drop(progress);

        let stats = db.stats();
        let (checked, absent) = (counted(asked, "line"), HumanCount(asked - found));
        say(format_args!("checked {checked}: {} stored, {absent} absent", HumanCount(found)));
        say(format_args!(
            "reads skipped: {}, false positives: {} (rate {}), ruled out by key range: {}",
            HumanCount(stats.reads_skipped),
            HumanCount(stats.false_positives),
            stats.observed_rate().map_or("unknown".into(), percent),
            HumanCount(stats.out_of_range),
        ));
        Ok(())
    }
}
