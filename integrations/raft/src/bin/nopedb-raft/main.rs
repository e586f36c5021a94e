//! The `nopedb-raft` command. A module imports only from those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `address`, `identity`, `security` | where and who nodes are, and who may talk to them |
//! | `message` | what nodes send each other |
//! | `peers` | sending it |
//! | `node`, `members` | a running node, and adding and removing others |
//! | `rpc`, `api` | answering peers, and reading clients' requests |
//! | `http` | the listener and its limits |
//! | `serve`, `local` | the two commands |

mod address;
mod api;
mod http;
mod identity;
mod local;
mod members;
mod message;
mod node;
mod peers;
mod rpc;
mod security;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rustix::fs::Mode;
use tokio::signal::unix::{SignalKind, signal};

/// A replicated key-value store: nopedb under openraft.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Start a cluster of three processes on this machine, and stop them at Ctrl-C
    Local(local::Arguments),
    /// Run one node
    Serve(Box<serve::Arguments>),
}

// Raft takes one step at a time, so more threads would only pass its messages between cores. Files are
// written on other threads.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn,nopedb_raft=info"))
        .format(|out, record| {
            let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
            writeln!(out, "{now} {} {}", record.level(), record.args())
        })
        .init();
    match run(command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nopedb-raft: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    match command {
        Command::Local(arguments) => local::run(arguments, stop).await,
        Command::Serve(arguments) => serve::run(*arguments, stop).await,
    }
}
