//! One program using one database, with the model of what it has been told.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::follower::Follower;
use super::history::{KEYS, Op, Settings, Write, stepped};
use super::model::{Model, Promise};
use super::saboteur::Saboteur;
use super::write::existing;
use crate::env::Env;
use crate::simulation::machine::{Fault, Machine};
use crate::{Db, Durability, Error, ErrorKind, Repaired, Snapshot};

/// Two levels deep, so that creating the database has to create a parent.
pub(crate) const DIR: &str = "/data/db";
pub(crate) const REPAIRED: &str = "/repaired";

/// Repairs the database at [`DIR`] into [`REPAIRED`].
pub(crate) fn repair(machine: &Machine) -> crate::Result<Repaired> {
    Db::repair_with(Db::options().env(Arc::new(machine.clone())), DIR.as_ref(), REPAIRED.as_ref())
}

/// Why an operation did not go through.
pub(crate) enum Failure {
    /// The database reported an error, which is right only after a fault.
    Reported(Error),
    /// The database gave a wrong answer, which is never right.
    Wrong(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Reported(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Reported(error) => write!(f, "{error:?}"),
            Self::Wrong(text) => f.write_str(text),
        }
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Failure::Wrong(otherwise())) }
}

/// Reads all of `db` by scans and by gets, and returns it if it is one of `allowed`.
pub(crate) fn read_one_of(db: &Db, allowed: &[Model], now_ms: u64) -> Outcome<Model> {
    let found = Model::read(db)?;
    ensure(allowed.iter().any(|state| state.same_as(&found, now_ms)), || {
        format!(
            "none of {} allowed states; against the oldest:\n{}",
            allowed.len(),
            found.difference(&allowed[0], now_ms)
        )
    })?;
    check_gets(db, &db.snapshot(), &found, now_ms)?;
    Ok(found)
}

fn check_gets(db: &Db, snapshot: &Snapshot, model: &Model, now_ms: u64) -> Outcome {
    for name in model.keyspaces() {
        let snapshot = snapshot.keyspace(&existing(db, name)?)?;
        let (len, expected) = (snapshot.len()?, model.keys(name, now_ms).len() as u64);
        ensure(len == expected, || format!("{name} counts {len} keys, not {expected}"))?;
        for key in KEYS.iter() {
            let (found, expected) = (snapshot.get(key)?, model.get(name, key, now_ms));
            ensure(found.as_deref() == expected.map(AsRef::as_ref), || {
                format!("get {name}/{key} is not {expected:?}")
            })?;
        }
    }
    Ok(())
}

#[derive(Clone)]
pub(crate) struct Checkpoint {
    path: String,
    holds: Model,
    acknowledged: bool,
    /// For a backup, what it may hold until this update of it is done.
    earlier: Vec<Model>,
    /// Whether an earlier update was acknowledged.
    has_existed: bool,
}

impl Checkpoint {
    pub(crate) fn unfinished(self) -> Self {
        Self { acknowledged: false, ..self }
    }

    fn allowed(&self) -> Vec<Model> {
        self.earlier.iter().filter(|_| !self.acknowledged).chain([&self.holds]).cloned().collect()
    }

    /// An unfinished checkpoint may be missing or refuse to open, but may not pass for a smaller database.
    pub(crate) fn check(&self, machine: &Machine) -> Outcome {
        let exists = machine.open_dir(self.path.as_ref()).is_ok();
        match stepped(machine).create_if_missing(exists).open(&self.path) {
            Ok(db) => read_one_of(&db, &self.allowed(), machine.now_ms()).map(drop),
            Err(error) if self.acknowledged || self.has_existed => Err(error.into()),
            Err(_) => Ok(()),
        }
    }
}

pub(crate) struct Process {
    pub(crate) machine: Machine,
    pub(crate) saboteur: Arc<Saboteur>,
    pub(crate) db: Option<Db>,
    durability: Durability,
    /// What reads show.
    pub(crate) model: Model,
    pub(crate) promise: Promise,
    pub(crate) checkpoint: Option<Checkpoint>,
    snapshot: Option<(Snapshot, Model)>,
    backup: Option<Checkpoint>,
    reader: Option<(Db, Model)>,
}

impl Process {
    pub(crate) fn new(machine: Machine, saboteur: Arc<Saboteur>, promise: Promise) -> Self {
        let (durability, model) = (Durability::Synced, Model::default());
        Self {
            machine,
            saboteur,
            db: None,
            durability,
            model,
            promise,
            checkpoint: None,
            snapshot: None,
            backup: None,
            reader: None,
        }
    }

    /// Performs `op`. Until this returns only the weaker promise `meanwhile` holds.
    pub(crate) fn perform(&mut self, op: &Op, meanwhile: &mut Promise) -> Outcome {
        let now_ms = self.machine.now_ms();
        let Some(db) = self.db.clone() else {
            let Op::Open(settings) = op else { unreachable!("{op:?} needs an open database") };
            return self.open(*settings);
        };
        match op {
            Op::Open(_) => unreachable!("the database is open"),
            Op::Write(write) => return self.write(&db, write, meanwhile),
            Op::Switch(durability) => {
                (self.db, self.durability) = (Some(db.with_durability(*durability)), *durability);
                return Ok(());
            }
            Op::Checkpoint { hard_links } => return self.make_checkpoint(&db, *hard_links),
            Op::Backup => return self.update_backup(&db),
            Op::Refresh => return self.refresh_reader(&db),
            Op::Snapshot => return self.renew_snapshot(&db),
            Op::Read => return read_one_of(&db, std::slice::from_ref(&self.model), now_ms).map(drop),
            Op::Follow => return self.follow(&db),
            Op::Step => return Ok(db.step().map(drop)?),
            Op::WaitIdle => return Ok(db.wait_idle()?),
            Op::Close => {
                (self.db, self.snapshot) = (None, None);
                db.close()
            }
            Op::Sync => db.sync(),
            Op::Flush => db.flush(),
            Op::Compact => db.compact(),
            Op::CompactRange(keyspace, range) => existing(&db, keyspace)?.compact_range(range.clone()),
            Op::Tick(ms) => {
                self.machine.advance_clock(*ms);
                db.tick()
            }
        }?;
        self.promise.make_durable();
        Ok(())
    }

    /// What a writable open shows is durable from then on, as later writes build on it.
    fn open(&mut self, settings: Settings) -> Outcome {
        let had_struck = self.saboteur.has_struck();
        let db = settings.options(&self.machine).open(DIR)?;
        self.model = read_one_of(&db, self.promise.allowed(), self.machine.now_ms())?;
        self.follow(&db)?;
        self.promise = Promise::exactly(self.model.clone());
        // An open that meets a full disk may not have stored that changes are kept.
        if had_struck == self.saboteur.has_struck() && !self.saboteur.disk_is_full.load(Relaxed) {
            self.promise.follower =
                db.oldest_position().map(|_| Follower { position: db.position(), holds: self.model.clone() });
        }
        (self.db, self.durability) = (Some(db), settings.durability);
        Ok(())
    }

    /// From then on no crash may take what the follower has seen.
    fn follow(&mut self, db: &Db) -> Outcome {
        if let Some(follower) = &self.promise.follower {
            self.promise.follower = follower.after_following(db, &self.model, self.machine.now_ms())?;
        }
        Ok(())
    }

    /// Opens read-only, which must show an allowed state, pass `verify` and change nothing.
    pub(crate) fn inspect(&self) -> Outcome {
        let (outcome, changes) =
            self.machine.record_writes(|| match stepped(&self.machine).read_only(true).open(DIR) {
                Ok(db) => {
                    read_one_of(&db, self.promise.allowed(), self.machine.now_ms()).and(Ok(db.verify().map(drop)?))
                }
                Err(error) if self.was_never_created(&error) => Ok(()),
                Err(error) => Err(error.into()),
            });
        ensure(changes.is_empty(), || format!("a read-only open changed {}", changes[0].path.display())).and(outcome)
    }

    /// A crash is no damage, so a repair must save an allowed state and report no loss.
    pub(crate) fn repair(&self) -> Outcome {
        let copy = self.machine.with_disk(self.machine.disk());
        let repaired = match repair(&copy) {
            Err(error) if self.was_never_created(&error) => return Ok(()),
            repaired => repaired?,
        };
        ensure(repaired.losses.is_empty(), || format!("it reports {:?}", repaired.losses))?;
        read_one_of(&stepped(&copy).open(REPAIRED)?, self.promise.allowed(), self.machine.now_ms()).map(drop)
    }

    fn was_never_created(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::NotADatabase && self.promise.allowed()[0].same_as(&Model::default(), 0)
    }

    fn write(&mut self, db: &Db, write: &Write, meanwhile: &mut Promise) -> Outcome {
        let now_ms = self.machine.now_ms();
        let mut after = self.model.clone();
        let expected = write.apply_to_model(&mut after, now_ms);
        // A write that changes nothing, such as a lost claim, promises nothing.
        let changes = !after.same_as(&self.model, now_ms);
        if changes {
            meanwhile.attempt(after.clone());
            self.promise.attempt(after.clone());
        }
        if let Write::DropKeyspace(_) = write {
            self.snapshot = None;
        }
        let answers = write.apply_to_db(db, &self.machine).inspect_err(|error| {
            // Only a write that stops the database is in doubt. No crash may bring any other back.
            if changes && error.kind() != ErrorKind::WritesStopped {
                self.promise.withdraw();
            }
        })?;
        ensure(answers == expected, || format!("answered {answers:?}, not {expected:?}"))?;
        if changes {
            self.model = after;
            self.promise.acknowledge();
            if self.durability == Durability::Synced || matches!(write, Write::Load { .. }) {
                self.promise.make_durable();
            }
        }
        Ok(())
    }

    fn make_checkpoint(&mut self, db: &Db, hard_links: bool) -> Outcome {
        let checkpoint = self.checkpoint.insert(self.new_copy());
        self.saboteur.refuse_links.store(!hard_links, Relaxed);
        db.checkpoint(&checkpoint.path)?;
        checkpoint.acknowledged = true;
        Ok(())
    }

    fn new_copy(&self) -> Checkpoint {
        let path = format!("/backups/{:x}", self.machine.random());
        Checkpoint { path, holds: self.model.clone(), acknowledged: false, earlier: Vec::new(), has_existed: false }
    }

    fn update_backup(&mut self, db: &Db) -> Outcome {
        let mut backup = self.new_copy();
        if let Some(last) = self.backup.take() {
            backup.earlier = last.allowed();
            backup.has_existed = last.acknowledged || last.has_existed;
            backup.path = last.path;
        }
        let updated = db.backup(&backup.path);
        backup.acknowledged = updated.is_ok();
        self.checkpoint = Some(backup.clone());
        self.backup = Some(backup);
        Ok(updated?)
    }

    fn refresh_reader(&mut self, db: &Db) -> Outcome {
        let now_ms = self.machine.now_ms();
        // A write that is in doubt may be in the log.
        if db.health().is_err() {
            return Ok(());
        }
        let reader = match self.reader.take() {
            Some((reader, shown)) => {
                read_one_of(&reader, &[shown], now_ms)?;
                reader.refresh().map(|()| reader)?
            }
            None => stepped(&self.machine).read_only(true).open(DIR)?,
        };
        let shown = read_one_of(&reader, std::slice::from_ref(&self.model), now_ms)?;
        self.reader = Some((reader, shown));
        Ok(())
    }

    fn renew_snapshot(&mut self, db: &Db) -> Outcome {
        match self.snapshot.replace((db.snapshot(), self.model.clone())) {
            Some((snapshot, model)) => check_gets(db, &snapshot, &model, self.machine.now_ms()),
            None => Ok(()),
        }
    }
}

impl Drop for Process {
    // The process dies: its handle must not close the database.
    fn drop(&mut self) {
        self.machine.intercept(|_| Some(Fault::Refused));
    }
}
