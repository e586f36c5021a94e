//! Keeps a replica up to date with a database that another process writes.
//!
//! It starts from a checkpoint, follows the change feed, and goes on where it was after a crash.
//!
//! ```sh
//! nopedb put shop greeting hello --keep-changes 1GiB
//! cargo run --release --example replica shop shop-replica
//! ```
//!
//! Without arguments it shows the same on a database of its own.

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use nopedb::{Db, Durability, Position};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A file in the replica's folder, with the source's position that it has reached.
const POSITION_FILE: &str = "source-position";

/// Follows `source_dir` until it has had no change for `patience`.
fn replicate(source_dir: &Path, dir: &Path, patience: Duration) -> Result<Db> {
    let source = Db::options().read_only(true).open(source_dir)?;
    if !dir.exists() {
        source.checkpoint(dir)?;
    }
    let replica = Db::options().durability(Durability::Logged).keep_changes(0).create_if_missing(false).open(dir)?;
    let mut at = if dir.join(POSITION_FILE).exists() {
        fs::read_to_string(dir.join(POSITION_FILE))?.parse()?
    } else {
        // Until it is written to, a copy stands where its source did.
        store(replica.position(), dir)?
    };
    while source.wait_for_change(at, patience)? {
        for change in source.changes_since(at)? {
            let change = change?;
            replica.apply(&change)?;
            at = change.position();
        }
        // The rows go first. A crash in between only has some changes applied again, which is harmless.
        replica.sync()?;
        store(at, dir)?;
    }
    Ok(replica)
}

fn store(position: Position, dir: &Path) -> Result<Position> {
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    write!(file, "{position}")?;
    file.as_file().sync_all()?;
    file.persist(dir.join(POSITION_FILE))?;
    #[cfg(unix)]
    fs::File::open(dir)?.sync_all()?;
    Ok(position)
}

fn main() -> Result<()> {
    if let [source_dir, dir] = &Vec::from_iter(env::args_os().skip(1))[..] {
        return replicate(source_dir.as_ref(), dir.as_ref(), Duration::MAX).map(drop);
    }
    let parent = tempfile::tempdir()?;
    let (source_dir, dir) = (parent.path().join("shop"), parent.path().join("replica"));
    let db = Db::options().keep_changes(64 << 20).open(&source_dir)?;
    db.ingest((0..100_000).map(|item| (format!("item:{item:06}"), "in stock")))?;

    for day in ["monday", "tuesday"] {
        let (db, orders) = (db.clone(), db.keyspace(day)?);
        let shop = thread::spawn(move || {
            (0..500).try_for_each(|order| {
                let (item, _) = db.iter().next().expect("something is in stock")?;
                orders.put(format!("order:{order}"), &item)?;
                db.delete(item)
            })
        });
        let replica = replicate(&source_dir, &dir, Duration::from_secs(1))?;
        shop.join().expect("the shop does not panic")?;
        println!("{day}: the replica has {} items and {} orders", replica.len()?, replica.keyspace(day)?.len()?);
    }
    Ok(())
}
