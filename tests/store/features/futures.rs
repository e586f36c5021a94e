//! The async calls on real runtimes. The simulation has the cases that need a hand on the files.

use nopedb::{Batch, Db, ErrorKind};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::support::*;

#[test]
fn tasks_claim_write_and_read_on_one_thread_or_many() {
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let options = Db::options().write_buffer_size(16 * KIB).cache_size(0);
        let (dir, db) = fresh(options.clone());
        let task = |db: Db, number: u64| async move {
            let has_won = db.put_if_absent_async(key(number / 4), value(number / 4)).await.unwrap();
            let mut batch = Batch::new();
            batch.put(key(1000 + number), value(1000 + number));
            db.write_async(batch).await.unwrap();
            for number in [number / 4, 1000 + number] {
                assert_eq!(db.get_async(key(number)).await.unwrap().unwrap(), value(number));
            }
            has_won
        };
        let all = async { JoinSet::from_iter((0..1000).map(|number| task(db.clone(), number))).join_all().await };
        let won = runtime.build().unwrap().block_on(all);
        assert_eq!(won.into_iter().filter(|&has_won| has_won).count(), 250);

        // No worker keeps the database open.
        drop(db);
        assert_holds(&options.open(dir.path()).unwrap(), &numbered((0..250).chain(1000..2000)));
    }
}

#[test]
fn a_read_only_database_reads_on_the_pool_and_refuses_writes() {
    let (dir, db) = fresh(logged());
    db.ingest(numbered(0..100)).unwrap();
    let db = reopen(db, &dir, Db::options().read_only(true));
    assert_eq!(block_on(db.get_async(key(7))).unwrap().unwrap(), value(7));
    assert_refused(block_on(db.put_if_absent_async(key(7), "")), ErrorKind::ReadOnly);
    assert_refused(block_on(db.write_async(Batch::new())), ErrorKind::ReadOnly);
    assert_refused(block_on(db.get_async([0; 65_536])), ErrorKind::InvalidInput);
}
