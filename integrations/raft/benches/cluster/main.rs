//! Real processes on loopback. docs/raft.md has the figures.

mod catch_up;
#[path = "../../tests/raft/support/client.rs"]
mod client;
mod cluster;
mod compare;
mod etcd;
#[path = "../../tests/raft/support/ports.rs"]
mod ports;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    case: Case,
    /// Cargo passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(clap::Subcommand)]
enum Case {
    /// Claims, misses and failovers, beside the `etcd` on the PATH
    Etcd(compare::Arguments),
    /// New nodes join a large database while writes go on
    CatchUp(catch_up::Arguments),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Arguments::parse().case {
        Case::Etcd(arguments) => compare::run(arguments).await,
        Case::CatchUp(arguments) => catch_up::run(arguments).await,
    }
}
