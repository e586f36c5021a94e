//! The commands, each beside its arguments.

mod check;
mod compact;
mod dedup;
mod delete;
mod dump;
mod filter;
mod load;
mod maintenance;
mod one_key;
mod scan;
mod size;
mod stats;
mod watch;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::output::{Output, show_log_records};

/// How a command ended, short of an error.
pub enum Outcome {
    Done,
    NotFound,
    Damaged,
}

/// Load, look up, de-duplicate, inspect and move the data of a nopedb database
#[derive(Parser)]
#[command(name = "nopedb", version, max_term_width = 120)]
#[command(after_help = "Examples:
  nopedb load db users.csv --key email --value name
  nopedb get db ada@example.com
  nopedb check db candidates.txt --absent
  tail -f urls.log | nopedb dedup seen

Exit status: 0 success, 1 not found (get) or damage found (verify, repair), 2 any other error.")]
pub struct Cli {
    /// Tell on standard error what the database does: recovery, flushes, compactions, stalls and failures
    #[arg(long, global = true, display_order = 101)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Put(one_key::Put),
    Get(one_key::Get),
    Delete(delete::Delete),
    Drop(delete::DropKeyspace),
    Scan(scan::Scan),
    Count(scan::Count),
    Watch(watch::Watch),
    Load(load::Load),
    Dump(dump::Dump),
    Check(check::Check),
    Dedup(dedup::Dedup),
    #[command(subcommand)]
    Filter(filter::Filter),
    Stats(stats::Stats),
    Explain(one_key::Explain),
    Verify(maintenance::Verify),
    Repair(maintenance::Repair),
    Compact(compact::Compact),
    Checkpoint(maintenance::Checkpoint),
    Backup(maintenance::Backup),
    Size(size::Size),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(nopedb completions bash)")]
    Completions {
        /// The shell to complete for
        shell: Shell,
    },
}

impl Cli {
    pub fn run(self) -> Result<Outcome> {
        if self.verbose {
            show_log_records();
        }
        self.command.run()
    }
}

impl Command {
    fn run(self) -> Result<Outcome> {
        match self {
            Self::Get(command) => return command.run(),
            Self::Verify(command) => return command.run(),
            Self::Repair(command) => return command.run(),
            Self::Put(command) => command.run(),
            Self::Delete(command) => command.run(),
            Self::Drop(command) => command.run(),
            Self::Scan(command) => command.run(),
            Self::Count(command) => command.run(),
            Self::Watch(command) => command.run(),
            Self::Load(command) => command.run(),
            Self::Dump(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Dedup(command) => command.run(),
            Self::Filter(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Compact(command) => command.run(),
            Self::Checkpoint(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Size(command) => command.run(),
            Self::Completions { shell } => print_completions(shell),
        }?;
        Ok(Outcome::Done)
    }
}

fn print_completions(shell: Shell) -> Result<()> {
    // Buffered, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nopedb", &mut script);
    Output::report(String::from_utf8(script)?)
}
