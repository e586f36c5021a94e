//! Prefix filters.

use nopedb::{Filter, Options, Prefix, Stats};

use crate::support::*;

/// Scans 2,000 absent prefixes that lie between stored ones.
fn scan_absent_users(options: Options) -> Stats {
    let (_dir, db) = fresh(options.cache_size(0));
    let posts = |user| (0..5).map(move |post| (format!("{user:06}:{post}"), ""));
    db.ingest((0..4000).step_by(2).flat_map(posts)).unwrap();
    (0..4000).step_by(2).for_each(|user| assert_eq!(db.prefix(format!("{user:06}:")).count(), 5));
    counted(&db, || {
        for user in (1..4000).step_by(4) {
            assert!(db.prefix(format!("{user:06}:")).next().is_none());
            assert!(db.prefix(format!("{:06}:3", user + 2)).next_back().is_none());
        }
    })
}

#[test]
fn a_prefix_scan_skips_tables_without_its_prefix() {
    assert!(scan_absent_users(logged()).block_reads > 1900);
    for rule in [Prefix::Through(b':'), Prefix::Fixed(6)] {
        for filter in [Filter::Bloom { bits_per_key: 10.0 }, Filter::Ribbon { bits_per_key: 10.0 }] {
            let stats = scan_absent_users(logged().filter(filter).prefix_filter(rule));
            assert!(stats.block_reads < 120 && stats.reads_skipped > 1880, "{rule:?}: {stats}");
        }
    }
}

#[test]
fn a_table_that_only_deletes_a_prefix_is_not_skipped() {
    let (_dir, db) = fresh(logged().prefix_filter(Prefix::Through(b':')));
    db.ingest(numbered(0..2000).into_iter().chain(["a:1", "b:1"].map(|key| (key.into(), Vec::new())))).unwrap();
    db.delete("a:1").unwrap();
    db.delete_range("b".."c").unwrap();
    db.flush().unwrap();
    assert_eq!(db.prefix("a:").count() + db.prefix("b:").count(), 0);
}
