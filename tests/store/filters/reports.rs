//! What `stats`, `explain` and `export_filter` tell.

use nopedb::{Db, Filter, Verdict};

use super::{load_even, miss_odd};
use crate::support::*;

fn last_verdict(db: &Db, key: impl AsRef<[u8]>) -> Verdict {
    db.explain(key).unwrap().steps.pop().unwrap().verdict
}

#[test]
fn stats_describe_each_run_and_predict_its_rate() {
    for filter in [Filter::Bloom { bits_per_key: 7.0 }, Filter::Ribbon { bits_per_key: 7.0 }] {
        let (dir, db) = fresh(logged().write_buffer_size(MIB).filter(filter));
        load_even(&db, 200_000);
        let stats = miss_odd(&db, 200_000);
        let [run] = &stats.runs[..] else { panic!("{stats}") };
        assert_eq!((run.keys, run.disk_bytes), (200_000, table_bytes(dir.path())));
        assert_eq!((run.reads_skipped, run.false_positives), (stats.reads_skipped, stats.false_positives));
        assert!(run.tables >= 1 && (run.bits_per_key - 7.0).abs() < 0.35, "{stats}");
        assert!((run.observed_rate().unwrap() / run.predicted_rate - 1.0).abs() < 0.15, "{stats}");
        let table = stats.to_string().replace(',', "");
        assert!(table.contains(run.filter) && table.contains(&run.reads_skipped.to_string()), "{table}");
    }
}

#[test]
fn a_snapshot_reports_the_files_it_pins_until_it_is_dropped() {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..5000)).unwrap();
    let (snapshot, full) = (db.snapshot(), table_bytes(dir.path()));
    db.delete_range(key(0)..).unwrap();
    db.compact().unwrap();
    assert_eq!(db.stats().pinned_bytes, full);
    drop(snapshot);
    eventually("the tables are gone", || db.stats().pinned_bytes + table_bytes(dir.path()) == 0);
}

#[test]
fn explain_gives_each_verdict() {
    let (_dir, db) = fresh(logged());
    load_even(&db, 20_000);
    db.delete(key(2)).unwrap();
    db.delete_range(key(4)..key(5)).unwrap();
    db.put_with_ttl(key(6), "", MOMENT).unwrap();
    outlive(MOMENT);
    let verdicts = [0, 2, 4, 6, 99_999].map(|number| last_verdict(&db, key(number)));
    assert_eq!(
        verdicts,
        [Verdict::Found, Verdict::Deleted, Verdict::RangeDeleted, Verdict::Expired, Verdict::OutOfRange]
    );

    let stats = miss_odd(&db, 19_999);
    let misses = Vec::from_iter((0..19_999).map(|number| last_verdict(&db, key(2 * number + 1))));
    let count = |verdict| misses.iter().filter(|&found| *found == verdict).count() as u64;
    assert_eq!(
        (count(Verdict::FilterSaidNo), count(Verdict::FalsePositive)),
        (stats.reads_skipped, stats.false_positives)
    );

    let explanation = db.explain(key(0)).unwrap();
    assert_eq!(explanation.steps[0].verdict, Verdict::NotInMemtable);
    assert!(explanation.found() && explanation.to_string().contains(".sst"), "{explanation}");
}

#[test]
fn explain_does_not_blame_a_filter_that_is_not_there() {
    let (_dir, db) = fresh(logged().filter(Filter::None));
    load_even(&db, 10);
    assert_eq!(last_verdict(&db, key(1)), Verdict::NotInTable);
}

#[test]
fn an_exported_filter_holds_the_live_keys_of_its_keyspace() {
    let (_dir, db) = fresh(small());
    put_numbered(&db, 0..20_000);
    db.delete_range(key(10_000)..).unwrap();
    db.keyspace("other").unwrap().ingest(numbered(20_000..30_000)).unwrap();
    let filter = db.export_filter(0.01).unwrap();
    assert!((0..10_000).all(|number| filter.contains(key(number))));
    assert!((10_000..30_000).filter(|&number| filter.contains(key(number))).count() < 300);
}

#[test]
fn a_filter_exported_with_room_keeps_its_rate_when_additions_are_joined() {
    let (_dir, db) = fresh(small());
    db.ingest(numbered(0..5_000)).unwrap();
    let today = db.keyspace("today").unwrap();
    today.ingest(numbered(5_000..20_000)).unwrap();

    let mut filter = db.export_filter_with_capacity(20_000, 0.01).unwrap();
    filter.union(&today.export_filter_with_capacity(20_000, 0.01).unwrap()).unwrap();
    assert!((0..20_000).all(|number| filter.contains(key(number))));
    assert!((20_000..40_000).filter(|&number| filter.contains(key(number))).count() < 300);

    let error = db.snapshot().export_filter_with_capacity(4_999, 0.01).unwrap_err();
    assert_eq!(error.to_string(), "the keyspace has 5000 keys, more than the capacity of 4999");
}
