//! Runs part of a test in a process of its own, to kill it or to measure it alone.
//!
//! The child is this test binary, told to run the current test. The test begins with
//! `if let Some(dir) = child::folder() { ... }`, which only the child enters.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{self, ChildStdout, Command, Stdio};
use std::{env, io, thread};

const FOLDER: &str = "NOPEDB_TEST_CHILD_FOLDER";
/// Tells the child's words from those of the test harness.
const MARK: &str = "child says: ";

/// In a child, the folder to work in.
pub fn folder() -> Option<PathBuf> {
    env::var_os(FOLDER).map(PathBuf::from)
}

/// Sends a line to the parent. Panics if the parent is gone, which ends an endless child.
pub fn say(line: impl std::fmt::Display) {
    println!("{MARK}{line}");
}

/// Tells the parent that the work is done, then waits to be killed, closing nothing.
pub fn await_kill() -> ! {
    say("ready");
    io::stdin().lines().for_each(drop);
    process::exit(1)
}

/// A running child. Dropping it kills it.
pub struct Child {
    process: process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn start(dir: &Path) -> Self {
        Self::spawn(Command::new(env::current_exe().unwrap()), dir)
    }

    pub fn start_with_descriptor_limit(dir: &Path, limit: u32) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#)).arg(env::current_exe().unwrap());
        Self::spawn(shell, dir)
    }

    /// Starts a child and waits until it calls [`await_kill`].
    pub fn ready(dir: &Path) -> Self {
        let mut child = Self::start(dir);
        assert_eq!(child.hear().as_deref(), Some("ready"));
        child
    }

    fn spawn(mut command: Command, dir: &Path) -> Self {
        command.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(FOLDER, dir);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// The next line that the child said, or `None` once it has ended.
    pub fn hear(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(MARK)?.1.to_owned()))
    }

    /// Sends SIGKILL to a child that must still be running.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        assert_eq!(self.process.wait().unwrap().code(), None, "the child ended by itself");
    }

    /// Waits for a child whose last act is `say("passed")`.
    pub fn assert_passes(mut self) {
        assert_eq!(self.hear().as_deref(), Some("passed"));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
