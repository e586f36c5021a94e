//! `compact` of a keyspace or a range.

use crate::support::{Sandbox, numbered};

/// Two keyspaces of 20,000 keys, in many tables with Bloom filters.
fn two_keyspaces() -> Sandbox {
    let sandbox = Sandbox::new();
    for keyspace in ["default", "other"] {
        sandbox.feed(&format!("load db --memory 16KiB --keyspace {keyspace}"), numbered(0..20_000)).ok();
    }
    sandbox
}

/// Compacts without filters, so that the tables that it rewrites can be told from the others.
fn compact(sandbox: &Sandbox, options: &str) {
    sandbox.run(&format!("compact db --filter none --memory 16KiB {options}")).ok().says("compacted");
}

/// Whether a lookup just after this key meets no filter.
fn is_rewritten(sandbox: &Sandbox, keyspace: &str, number: u32) -> bool {
    let db = nopedb::Db::options().read_only(true).open(sandbox.path("db")).unwrap();
    let keyspace = db.existing_keyspace(keyspace).unwrap().unwrap();
    assert_eq!(keyspace.iter().count(), 20_000);
    let before = db.stats().reads_skipped;
    assert!((0..20).all(|suffix| !keyspace.contains(format!("key{number:07}-{suffix}")).unwrap()));
    db.stats().reads_skipped == before
}

#[test]
fn a_keyspace_is_compacted_alone() {
    let sandbox = two_keyspaces();
    compact(&sandbox, "--keyspace other");
    assert!(is_rewritten(&sandbox, "other", 10_000) && !is_rewritten(&sandbox, "default", 10_000));
    compact(&sandbox, "");
    assert!(is_rewritten(&sandbox, "default", 10_000));
}

#[test]
fn a_range_is_compacted_alone() {
    for range in ["--from key0010000 --to key0011000", "--prefix key0010", "--hex --prefix 0x6b657930303130"] {
        let sandbox = two_keyspaces();
        compact(&sandbox, range);
        assert!(is_rewritten(&sandbox, "default", 10_500), "{range}");
        assert!(!is_rewritten(&sandbox, "default", 100) && !is_rewritten(&sandbox, "other", 10_500), "{range}");
    }
}

#[test]
fn a_mistaken_choice_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("put db k v").ok();
    sandbox.run("compact db --keyspace typo").fails("no keyspace \"typo\"");
    sandbox.run("compact db --from b --to a").fails("ends before it starts");
}
