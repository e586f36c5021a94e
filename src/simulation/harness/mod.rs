//! Runs a seeded history and crashes it after every change to the disk.
//!
//! A history runs once. The disk is copied at each change; each copy is crashed in several ways and
//! handed to a new process, which must open it and find a state that the promise allows. Some of
//! those processes go on writing and are crashed in turn, during their recovery as well.

mod follower;
mod history;
mod model;
mod process;
mod saboteur;
mod survey;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;

use super::machine::{Crash, Disk, Machine, Moment, START_MS};
use crate::ErrorKind;
pub(crate) use history::stepped;
use history::{Draw, Op, Settings, Write};
pub(crate) use model::Model;
use model::Promise;
use process::{Checkpoint, Failure, Process};
pub(crate) use process::{DIR, REPAIRED, repair};
pub(crate) use saboteur::{Injection, Saboteur, Site};

/// One recovery in so many is itself crashed at every step.
const NESTING_ODDS: u8 = 24;
/// One operation in so many ends in a crash from which the history itself goes on.
const RESTART_ODDS: u8 = 25;
/// One operation in so many starts a burst of batches, in which the flushes fall behind.
const BURST_ODDS: u8 = 80;
/// The shorter histories are run again for each call that can fail, and a burst has very many.
const MIN_OPS_FOR_BURSTS: usize = 100;
const BURST_BATCHES: usize = 12;
const OPS_AFTER_FAULT: usize = 3;

/// What went wrong, after the steps that led there.
type Checked = Result<(), String>;

/// The same fields give the same run.
pub(crate) struct History {
    pub(crate) seed: u64,
    pub(crate) ops: usize,
    /// How many crashes are tried at each moment. With an injection they start once it has struck.
    pub(crate) crashes_per_moment: usize,
    pub(crate) saboteur: Arc<Saboteur>,
}

impl History {
    /// The number of crashes that were recovered from, or an account of the first failure.
    pub(crate) fn run(&self) -> Result<u64, String> {
        let machine = Machine::boot(Disk::default(), START_MS, self.seed);
        self.saboteur.attach(&machine, true);
        let process = Process::new(machine, self.saboteur.clone(), Promise::exactly(Model::default()));
        let mut run = Run::new(process, self.seed, self.crashes_per_moment, true);
        let replay = format!("replay with NOPEDB_SEED={} (fault: {:?})", self.seed, self.saboteur.injection);
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.history(self.ops))) {
            Ok(Ok(())) => Ok(run.crashes),
            Ok(Err(failure)) => Err(format!("{}\n{replay}", run.account(&failure))),
            Err(_) => Err(format!("{}\n{replay}", run.account("a panic"))),
        }
    }
}

struct Run {
    process: Process,
    /// Draws the operations. Crashes have their own generator, so that checking them alters no history.
    ops_rng: Rng,
    crash_rng: Rng,
    crashes_per_moment: usize,
    is_outermost: bool,
    has_bursts: bool,
    /// Whether the open handle may report errors.
    is_hurt: bool,
    /// How many batches of a burst are still to come.
    burst: usize,
    trace: Vec<Op>,
    /// Where in the trace the process was restarted, and how.
    restarts: Vec<(usize, Crash)>,
    crashes: u64,
}

impl Run {
    fn new(process: Process, seed: u64, crashes_per_moment: usize, is_outermost: bool) -> Self {
        let mut ops_rng = Rng::with_seed(!seed);
        let (crash_rng, trace, restarts) = (ops_rng.fork(), Vec::new(), Vec::new());
        Self {
            process,
            ops_rng,
            crash_rng,
            crashes_per_moment,
            is_outermost,
            has_bursts: false,
            is_hurt: false,
            burst: 0,
            trace,
            restarts,
            crashes: 0,
        }
    }

    fn history(&mut self, ops: usize) -> Checked {
        self.has_bursts = ops >= MIN_OPS_FOR_BURSTS;
        let saboteur = self.process.saboteur.clone();
        for _ in 0..ops {
            self.random_step()?;
            if saboteur.has_struck() {
                (0..OPS_AFTER_FAULT).try_for_each(|_| self.random_step())?;
                return self.reopen_after_fault();
            }
        }
        self.check_checkpoint(&self.process.machine.disk(), self.process.checkpoint.clone())
    }

    /// Once the cause is gone, the same handle has to take writes again, unless an outcome was in
    /// doubt. A reopened database always has to.
    fn reopen_after_fault(&mut self) -> Checked {
        self.process.saboteur.disk_is_full.store(false, Relaxed);
        if let Some(db) = &self.process.db {
            let is_stopped = db.health().is_err_and(|error| error.kind() == ErrorKind::WritesStopped);
            if is_stopped && !self.process.saboteur.may_have_left_doubt() {
                return Err(format!("writing has stopped for no need: {:?}", db.health()));
            }
            self.is_hurt = is_stopped;
            let write = self.draw().write();
            for op in [Op::Write(write), Op::Flush, Op::WaitIdle, Op::Close] {
                self.step(op)?;
            }
        }
        self.open_and_write(1)
    }

    fn open_and_write(&mut self, writes: usize) -> Checked {
        let settings = Settings::draw(&mut self.ops_rng);
        self.step(Op::Open(settings))?;
        for _ in 0..writes {
            let write = self.draw().write();
            self.step(Op::Write(write))?;
        }
        Ok(())
    }

    fn draw(&mut self) -> Draw<'_> {
        Draw { rng: &mut self.ops_rng, model: &self.process.model, now_ms: self.process.machine.now_ms() }
    }

    fn random_step(&mut self) -> Checked {
        let starts_burst = self.ops_rng.u8(..BURST_ODDS) == 0 && self.has_bursts;
        self.burst = if starts_burst { BURST_BATCHES } else { self.burst.saturating_sub(1) };
        let op = match self.process.db {
            Some(_) if self.burst > 0 => Op::Write(Write::Batch(self.draw().edits())),
            Some(_) => self.draw().op(),
            None => Op::Open(Settings::draw(&mut self.ops_rng)),
        };
        let (mut moments, meanwhile) = self.step(op)?;
        if self.ops_rng.u8(..RESTART_ODDS) == 0 && !moments.is_empty() {
            let disk = moments.swap_remove(self.ops_rng.usize(..moments.len())).disk;
            let crash = Crash::any(&mut self.ops_rng);
            self.process = restart(&self.process, &disk, meanwhile, crash, &mut self.ops_rng);
            self.process.saboteur.attach(&self.process.machine, true);
            self.restarts.push((self.trace.len(), crash));
        }
        Ok(())
    }

    /// Performs `op` and tries crashes within and after it. Returns its moments and what held during them.
    fn step(&mut self, op: Op) -> Result<(Vec<Moment>, Promise), String> {
        let saboteur = self.process.saboteur.clone();
        let struck_before = saboteur.has_struck();
        if let Op::Open(_) = op {
            self.is_hurt = self.is_outermost && saboteur.disk_is_full.load(Relaxed);
        }
        self.trace.push(op.clone());
        let mut meanwhile = self.process.promise.clone();
        let (outcome, moments) = self.process.machine.clone().record(|| self.process.perform(&op, &mut meanwhile));
        self.is_hurt |= saboteur.has_struck() && !struck_before;
        if let Some(survey) = saboteur.survey.as_ref().filter(|_| self.is_outermost) {
            survey.lock().unwrap().note(&op, &moments, self.process.db.as_ref());
        }
        match outcome {
            Ok(()) => {}
            Err(Failure::Reported(error))
                if self.is_hurt && matches!(error.kind(), ErrorKind::Io | ErrorKind::WritesStopped) =>
            {
                // Reads go on, and show nothing of a write that failed.
                if self.process.db.is_some() {
                    let read = self.process.perform(&Op::Read, &mut meanwhile);
                    read.map_err(|failure| format!("reading after {error}: {failure}"))?;
                }
            }
            Err(failure) => return Err(failure.to_string()),
        }
        if saboteur.injection.is_none() || saboteur.has_struck() {
            self.try_crashes(&op, &moments, &meanwhile)?;
        }
        Ok((moments, meanwhile))
    }

    fn try_crashes(&mut self, op: &Op, moments: &[Moment], meanwhile: &Promise) -> Checked {
        let checkpoint = self.process.checkpoint.clone().filter(|_| matches!(op, Op::Checkpoint { .. } | Op::Backup));
        let unfinished = checkpoint.clone().map(Checkpoint::unfinished);
        // The last moment is the disk as it is now, to which the stronger promise applies.
        for (number, Moment { disk, action, path }) in moments.iter().enumerate().rev().skip(1).rev() {
            let checked = self.crash(disk, meanwhile).and_then(|()| self.check_checkpoint(disk, unfinished.clone()));
            checked
                .map_err(|failure| format!("after its change {number}, {action:?} {}: {failure}", path.display()))?;
        }
        if moments.is_empty()
            && !matches!(op, Op::Write(_) | Op::Follow | Op::Sync | Op::Flush | Op::Tick(_) | Op::Close)
        {
            return Ok(());
        }
        let (disk, promise) = (self.process.machine.disk(), self.process.promise.clone());
        let checked = self.crash(&disk, &promise).and_then(|()| self.check_checkpoint(&disk, checkpoint));
        checked.map_err(|failure| format!("after it returned: {failure}"))
    }

    fn crash(&mut self, disk: &Disk, promise: &Promise) -> Checked {
        for _ in 0..self.crashes_per_moment {
            let rng = &mut self.crash_rng;
            let crash = Crash::any(rng);
            let nests = self.is_outermost && rng.u8(..NESTING_ODDS) == 0;
            let process = restart(&self.process, disk, promise.clone(), crash, rng);
            process.saboteur.attach(&process.machine, false);
            let mut next = Run::new(process, rng.u64(..), nests.into(), false);
            let inspected = match rng.u8(..) {
                0..64 => next.process.inspect(),
                64..68 => next.process.repair(),
                _ => Ok(()),
            };
            inspected
                .map_err(|failure| format!("a read-only open or a repair: {failure}"))
                .and_then(|()| next.open_and_write(if nests { 2 } else { 0 }))
                .map_err(|failure| format!("{crash:?}, and then\n{}", next.account(&failure)))?;
            self.crashes += 1 + next.crashes;
        }
        Ok(())
    }

    fn check_checkpoint(&mut self, disk: &Disk, checkpoint: Option<Checkpoint>) -> Checked {
        let Some(checkpoint) = checkpoint.filter(|_| self.crashes_per_moment > 0) else { return Ok(()) };
        let crash = Crash::any_power_cut(&mut self.crash_rng);
        let machine = Machine::boot(disk.after(crash, &mut self.crash_rng), self.process.machine.now_ms(), 0);
        checkpoint.check(&machine).map_err(|failure| format!("{crash:?}, and then in the checkpoint: {failure}"))
    }

    fn account(&self, failure: &str) -> String {
        let mut text = String::new();
        for (number, op) in self.trace.iter().enumerate() {
            if let Some((_, crash)) = self.restarts.iter().find(|(at, _)| *at == number) {
                text += &format!("      cut short by {crash:?}\n");
            }
            text += &format!("{number:4}: {:.200}\n", format!("{op:?}"));
        }
        text + failure
    }
}

/// The process that comes up when `old` suffers `crash` with its disk as `disk`.
fn restart(old: &Process, disk: &Disk, mut promise: Promise, crash: Crash, rng: &mut Rng) -> Process {
    // Eviction loses bytes only where a sync has failed.
    if matches!(crash, Crash::PowerCut { .. }) || (crash == Crash::KillAndEvict && old.saboteur.has_struck()) {
        promise.lose_cache();
    }
    let machine = Machine::boot(disk.after(crash, rng), old.machine.now_ms(), rng.u64(..));
    if matches!(crash, Crash::PowerCut { .. }) && rng.bool() {
        machine.reset_uptime();
    }
    Process::new(machine, old.saboteur.clone(), promise)
}
