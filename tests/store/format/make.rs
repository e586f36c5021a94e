//! The code that made `tests/format/v2`. It writes to `target/tmp/format`, and leaves the committed files alone:
//!
//! `cargo test --test store format::make -- --ignored`

use std::error::Error;
use std::path::Path;
use std::task::{Context, Poll, Waker};
use std::{fs, thread};

use nopedb::filter::RibbonFilter;
use nopedb::{Db, Options, Result};

use super::scripts::{self, Step};
use super::writes::{SHORT_TTL, Write, batch_of, commit, load};
use super::{copy_files, fixture};
use crate::support::block_on;

/// Returns the database still open. Its backups go to `dir` with the extension `backup`.
fn run(steps: Vec<Step>, dir: &Path) -> Result<Db> {
    let mut db = Db::open(dir)?;
    let reopen = |db: &Db, options: Options| db.close().and_then(|()| options.open(dir));
    for step in steps {
        match step {
            Step::Reopen(options) => db = reopen(&db, options)?,
            Step::KeepChanges => db = reopen(&db, Db::options().keep_changes(1 << 20))?,
            Step::Outlive => {
                // An open database would use the quiet time to merge its runs.
                db.close()?;
                thread::sleep(2 * SHORT_TTL);
                db = Db::open(dir)?;
            }
            Step::Commit(writes) => commit(&db, &writes)?,
            Step::Together(writes) => commit_together(&db, &writes)?,
            Step::Load(writes) => load(&db, &writes)?,
            Step::Upkeep(call) => call(&db)?,
            Step::Backup => db.backup(dir.with_extension("backup"))?,
        }
    }
    Ok(db)
}

fn commit_together(db: &Db, writes: &[Write]) -> Result<()> {
    let mut pending = Vec::new();
    for write in writes.chunks(1) {
        let mut future = Box::pin(db.write_async(batch_of(db, write)?));
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result?,
            Poll::Pending => pending.push(future),
        }
    }
    pending.into_iter().try_for_each(block_on)
}

/// The oldest position, and that after each commit, one to a line.
fn positions(db: &Db) -> Result<String> {
    let oldest = db.oldest_position().expect("it keeps changes");
    let mut lines = format!("{oldest}\n");
    for change in db.changes_since(oldest)? {
        lines += &format!("{}\n", change?.position());
    }
    Ok(lines)
}

#[test]
#[ignore = "makes fixtures, and tests nothing"]
fn fixtures() -> Result<(), Box<dyn Error>> {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("format");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    let scratch = tempfile::tempdir()?;

    // A close would flush the log, since that deletes ranges.
    let db = run(scripts::db(), &scratch.path().join("db"))?;
    copy_files(&scratch.path().join("db"), &out.join("db"));
    fs::write(out.join("positions.txt"), positions(&db)?)?;

    run(scripts::db_compacting(), &out.join("db-compacting"))?.close()?;
    run(scripts::checkpoint(), &scratch.path().join("split"))?.checkpoint(out.join("checkpoint"))?;
    run(scripts::db_zstd(), &out.join("db-zstd"))?.close()?;
    run(scripts::backup(), &scratch.path().join("original"))?.close()?;
    copy_files(&scratch.path().join("original.backup"), &out.join("backup"));

    // The write changes no row, so the test of version 1 knows them all.
    copy_files(&fixture("v1/db-busy"), &out.join("db-upgraded"));
    let upgraded = Db::open(out.join("db-upgraded"))?;
    upgraded.keyspace("space 129")?.put("name", "space 129")?;
    upgraded.close()?;

    fs::write(out.join("ribbon.bin"), RibbonFilter::from_keys(scripts::filter_keys(), 0.003)?.to_bytes())?;
    Ok(())
}
