//! Commands give back the space of what they replace or delete before they exit.

use std::fs;

use crate::support::Sandbox;

/// A write buffer that is larger than the rows, and one that is far smaller.
const WRITE_BUFFERS: [&str; 2] = ["--memory 1MiB", "--memory 16KiB"];

/// About 300 KB of rows that do not compress.
fn write_rows(sandbox: &Sandbox, name: &str, prefix: &str) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || String::from_iter((0..100).map(|_| random.alphanumeric()));
    let rows: String = (0..3_000).map(|number| format!("{prefix}{number:05},{}\n", value())).collect();
    sandbox.write(name, format!("key,value\n{rows}"));
}

fn table_bytes(sandbox: &Sandbox) -> u64 {
    let paths = fs::read_dir(sandbox.path("db")).unwrap().map(|entry| entry.unwrap().path());
    let tables = paths.filter(|path| path.extension().is_some_and(|extension| extension == "sst"));
    tables.map(|path| path.metadata().unwrap().len()).sum()
}

#[track_caller]
fn assert_within_bound(sandbox: &Sandbox, live_bytes: u64, after: &str) {
    let bytes = table_bytes(sandbox);
    assert!(bytes <= live_bytes * 14 / 10, "{bytes} bytes for {live_bytes} live ones, after {after}");
}

#[test]
fn loading_the_same_file_again_and_again_takes_no_more_space() {
    for memory in WRITE_BUFFERS {
        let sandbox = Sandbox::new();
        write_rows(&sandbox, "rows.csv", "a");
        let load = format!("load db rows.csv {memory}");
        sandbox.run(&load).ok();
        let live_bytes = table_bytes(&sandbox);
        for round in 2..=19 {
            sandbox.run(&load).ok();
            assert_within_bound(&sandbox, live_bytes, &format!("round {round} of {load}"));
        }
        assert_eq!(sandbox.rows("db").len(), 3_000);
    }
}

#[test]
fn deleting_frees_space() {
    let removals = ["delete db --prefix b -k other", "delete db --keys keys -k other", "drop db other"];
    for memory in WRITE_BUFFERS {
        for removal in removals {
            let sandbox = Sandbox::new();
            write_rows(&sandbox, "a.csv", "a");
            write_rows(&sandbox, "b.csv", "b");
            sandbox.run(&format!("load db a.csv {memory}")).ok();
            let live_bytes = table_bytes(&sandbox);
            sandbox.run(&format!("load db b.csv -k other {memory}")).ok();
            sandbox.run(&format!("compact db {memory}")).ok();
            sandbox.write("keys", sandbox.run("scan db -k other --keys-only").text());

            let removal = format!("{removal} {memory}");
            sandbox.run(&removal).ok();
            assert_within_bound(&sandbox, live_bytes, &removal);
            assert_eq!(sandbox.rows("db").len(), 3_000);
        }
    }
}
