//! Readers, scanners, writers and transactions race flush, compaction and close.
//!
//! The module starts no process and mounts nothing, so it runs under the thread sanitizer.
//! That needs the standard library's source (`rustup component add rust-src`):
//!
//! ```sh
//! RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=thread \
//!     cargo test -Zbuild-std --target x86_64-unknown-linux-gnu --test store concurrency
//! ```
//!
//! For the address sanitizer, give `-Zsanitizer=address` and leave out `-Zbuild-std`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;
use nopedb::{Batch, Db, Durability, ErrorKind, Filter, Keyspace, Options, Prefix, Probe, Result, Scan};

use crate::support::*;

const ACCOUNTS: u64 = 60;
const TOTAL: u64 = ACCOUNTS * 100;
const PAGE_ROWS: u64 = 30;
/// The race goes on until each role has taken this many turns.
const TURNS: u64 = 25;

/// What the roles share. Each keyspace has its own invariant.
struct Race {
    db: Db,
    /// Balances that add up to `TOTAL`.
    accounts: Keyspace,
    /// Rows `0..n` without a gap, each with its own value.
    journal: Keyspace,
    /// `PAGE_ROWS` rows that are replaced together and so hold one value.
    page: Keyspace,
    /// The journal rows whose writes have returned.
    acknowledged: AtomicU64,
}

type Role = fn(&Race, &mut Rng) -> Result<()>;

const ROLES: [Role; 10] = [
    Race::transfer,
    Race::transfer,
    Race::append,
    Race::replace_page,
    Race::audit,
    Race::read_journal,
    Race::read_page,
    Race::maintain,
    Race::use_a_passing_keyspace,
    Race::inspect,
];

fn total(scan: impl Iterator<Item = <Scan as Iterator>::Item>) -> Result<u64> {
    scan.map(|row| Ok(number(Some(row?.1)))).sum()
}

impl Race {
    fn new(db: Db) -> Self {
        let [accounts, journal, page] = ["accounts", "journal", "page"].map(|name| db.keyspace(name).unwrap());
        accounts.put_many_if_absent((0..ACCOUNTS).map(|account| (key(account), 100_u64.to_be_bytes()))).unwrap();
        page.put_many_if_absent((0..PAGE_ROWS).map(|row| (key(row), value(0)))).unwrap();
        let acknowledged = AtomicU64::new(journal.iter().count() as u64);
        Self { db, accounts, journal, page, acknowledged }
    }

    fn transfer(&self, random: &mut Rng) -> Result<()> {
        let (from, to) = (key(random.u64(..ACCOUNTS)), key(random.u64(..ACCOUNTS)));
        self.db.transaction(|tx| {
            let accounts = tx.keyspace(&self.accounts)?;
            let balance = number(accounts.get(&from)?);
            accounts.put(&from, (balance - balance / 2).to_be_bytes())?;
            let other = number(accounts.get(&to)?);
            accounts.put(&to, (other + balance / 2).to_be_bytes())
        })
    }

    fn append(&self, random: &mut Rng) -> Result<()> {
        let next = self.acknowledged.load(SeqCst);
        if random.bool() {
            self.journal.put(key(next), value(next))?;
        } else {
            assert!(self.journal.put_if_absent(key(next), value(next))?);
        }
        self.acknowledged.store(next + 1, SeqCst);
        Ok(())
    }

    fn replace_page(&self, random: &mut Rng) -> Result<()> {
        let version = value(random.u64(..));
        if random.u8(..8) == 0 {
            return self.page.ingest((0..PAGE_ROWS).map(|row| (key(row), &version))).map(drop);
        }
        let mut batch = Batch::new();
        batch.delete_range_in(&self.page, key(0)..);
        (0..PAGE_ROWS).for_each(|row| batch.put_in(&self.page, key(row), &version));
        self.db.write(batch)
    }

    fn audit(&self, random: &mut Rng) -> Result<()> {
        let sum = match random.u8(..5) {
            0 => total(self.accounts.iter())?,
            1 => total(self.accounts.prefix("key").rev())?,
            2 => self.accounts.get_many((0..ACCOUNTS).map(key))?.into_iter().map(number).sum(),
            3 => self.db.transaction(|tx| total(tx.keyspace(&self.accounts)?.iter()))?,
            _ => {
                let snapshot = self.db.snapshot().keyspace(&self.accounts)?;
                thread::yield_now();
                (0..ACCOUNTS).map(|account| snapshot.get(key(account)).map(number)).sum::<Result<_>>()?
            }
        };
        assert_eq!(sum, TOTAL);
        Ok(())
    }

    fn read_journal(&self, random: &mut Rng) -> Result<()> {
        let Some(newest) = self.acknowledged.load(SeqCst).checked_sub(1) else { return Ok(()) };
        for row in [newest, random.u64(..=newest)] {
            assert_eq!(self.journal.get(key(row))?.as_deref(), Some(&value(row)[..]), "row {row}");
            assert!(!matches!(self.journal.try_get(key(row))?, Probe::Absent), "row {row}");
        }
        let first = newest.saturating_sub(40);
        let mut next = first;
        for row in self.journal.range(key(first)..) {
            assert_eq!(*row?.0, *key(next));
            next += 1;
        }
        assert!(next > newest, "the scan lacks row {next}");
        Ok(())
    }

    fn read_page(&self, random: &mut Rng) -> Result<()> {
        assert!(self.page.contains(key(random.u64(..PAGE_ROWS)))?);
        let rows = self.page.iter().collect::<Result<Vec<_>>>()?;
        assert!(rows.len() as u64 == PAGE_ROWS && rows.iter().all(|row| row.1 == rows[0].1));
        Ok(())
    }

    fn maintain(&self, random: &mut Rng) -> Result<()> {
        match random.u8(..6) {
            0 => self.db.compact(),
            1 => self.db.sync(),
            _ => self.db.flush(),
        }
    }

    fn use_a_passing_keyspace(&self, random: &mut Rng) -> Result<()> {
        self.db.drop_keyspace("passing")?;
        let passing = self.db.keyspace("passing")?;
        assert!(passing.iter().next().transpose()?.is_none());
        passing.put_with_ttl(key(random.u64(..)), "", HOUR)
    }

    fn inspect(&self, random: &mut Rng) -> Result<()> {
        assert!(self.page.explain(key(0))?.found());
        self.db.stats();
        if random.bool() {
            return self.db.verify().map(drop);
        }
        let parent = folder();
        self.db.checkpoint(parent.path().join("copy"))?;
        let copy = logged().read_only(true).open(parent.path().join("copy")).unwrap();
        assert_eq!(total(copy.keyspace("accounts").unwrap().iter()).unwrap(), TOTAL);
        Ok(())
    }

    /// Plays every role on its own thread, and closes the database under them.
    fn run(&self, seed: u64) {
        let finished = AtomicU64::new(0);
        on_threads(ROLES.len() as u64, |index| {
            let _stop_the_others = CloseOnDrop(&self.db);
            let mut random = Rng::with_seed(seed << 8 | index);
            for turn in 1.. {
                if let Err(error) = ROLES[index as usize](self, &mut random) {
                    return assert_eq!(error.kind(), ErrorKind::Closed, "role {index}: {error}");
                }
                if turn == TURNS && finished.fetch_add(1, SeqCst) + 1 == ROLES.len() as u64 {
                    return self.db.close().unwrap();
                }
                thread::yield_now();
            }
        });
    }
}

/// Ends the race when a role panics.
struct CloseOnDrop<'a>(&'a Db);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.close();
    }
}

fn race(options: Options) {
    let dir = folder();
    let mut acknowledged = 0;
    for seed in 0..3 {
        let race = Race::new(options.open(dir.path()).unwrap());
        assert_holds(&race.journal, &numbered(0..acknowledged));
        assert_eq!(total(race.accounts.iter()).unwrap(), TOTAL);
        race.run(seed);
        acknowledged = race.acknowledged.into_inner();
    }
}

#[test]
fn with_tiny_buffers_and_a_cache_that_keeps_evicting() {
    race(tiny().cache_size(32 * KIB).prefix_filter(Prefix::Fixed(3)));
}

#[test]
fn with_synced_writes_and_capped_ribbon_filters() {
    race(small().durability(Durability::Synced).filter(Filter::Ribbon { bits_per_key: 10.0 }).filter_memory(KIB));
}

#[test]
fn with_default_sizes() {
    race(logged());
}

#[test]
fn values_stay_intact_while_other_threads_evict_their_blocks() {
    let (_dir, db) = fresh(logged().cache_size(256 * KIB));
    db.ingest(numbered(0..10_000)).unwrap();
    on_threads(4, |seed| {
        let mut random = Rng::with_seed(seed);
        for _ in 0..50 {
            let held =
                Vec::from_iter((0..200).map(|_| random.u64(..10_000)).map(|row| (row, db.get(key(row)).unwrap())));
            assert!(held.into_iter().all(|(row, found)| *found.unwrap() == *value(row)));
        }
    });
}
