//! The settings that a database stores.

use crate::support::{Sandbox, numbered};

/// Asserts the filter that a writer with no options gives to tables.
#[track_caller]
fn assert_filter(sandbox: &Sandbox, kind: &str, bits_per_key: f64) {
    sandbox.run("compact db").ok();
    let run = &sandbox.stats()["runs"][0];
    assert_eq!(run["filter"], kind);
    assert!((run["bits_per_key"].as_f64().unwrap() - bits_per_key).abs() < 1.0, "{run}");
}

#[test]
fn the_filter_holds_until_another_is_given() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db --filter ribbon --bits-per-key 20", numbered(0..20_000)).ok();
    sandbox.feed("load db", numbered(20_000..40_000)).ok();
    sandbox.feed("dedup db", "new\n").ok();
    sandbox.run("put db k v").ok();
    sandbox.run("delete db k").ok();
    assert_filter(&sandbox, "ribbon", 20.0);
}

#[test]
fn each_option_changes_only_its_own_setting() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db --filter ribbon", numbered(0..20_000)).ok();
    assert_filter(&sandbox, "ribbon", 10.0);
    let steps = [
        ("--bits-per-key 16", "ribbon", 16.0),
        ("--filter bloom", "bloom", 16.0),
        ("--filter none", "none", 0.0),
        ("--bits-per-key 6", "bloom", 6.0),
        ("--filter none", "none", 0.0),
        ("--filter ribbon", "ribbon", 10.0),
    ];
    for (option, kind, bits_per_key) in steps {
        sandbox.run(&format!("put db k v {option}")).ok();
        assert_filter(&sandbox, kind, bits_per_key);
    }
    sandbox.run("put db k v --bits-per-key 65").fails("at most 64");
    assert_filter(&sandbox, "ribbon", 10.0);
}

#[test]
fn a_prefix_filter_holds_until_it_is_ended() {
    let sandbox = Sandbox::new();
    let filter_bytes_after = |options: &str| {
        sandbox.run(&format!("compact db {options}")).ok();
        sandbox.stats()["filter_bytes"].as_u64().unwrap()
    };
    sandbox.feed("load db", numbered(0..20_000)).ok();
    let without = filter_bytes_after("");
    let with = filter_bytes_after("--prefix-filter 9");
    assert!(with > without);
    assert_eq!(filter_bytes_after(""), with);
    assert_eq!(filter_bytes_after("--prefix-filter none"), without);
    assert_eq!(filter_bytes_after(""), without);
}

#[test]
fn the_compression_holds_until_another_is_given() {
    let sandbox = Sandbox::new();
    let rows: String =
        (0..5_000).map(|id| format!("{id:05}\t{{\"state\":\"active\",\"plan\":{}}}\n", id * 7_919 % 1_000)).collect();
    sandbox.feed("load db --format tsv --no-header", rows).ok();
    let bytes_after = |options: &str| {
        sandbox.run(&format!("compact db {options}")).ok();
        sandbox.run("verify db").ok();
        sandbox.stats()["runs"][0]["disk_bytes"].as_u64().unwrap()
    };
    let [lz4, none, still_none, zstd] = ["", "--compression none", "", "--compression zstd"].map(bytes_after);
    assert!(zstd < lz4 && lz4 < none && none == still_none, "{zstd} {lz4} {none} {still_none}");
}
