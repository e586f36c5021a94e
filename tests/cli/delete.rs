//! `delete` of many rows, and `drop`.

use crate::support::{Sandbox, finish};

const KEYS: &str = "a\nb1\nb2\nb3\nc\n";

fn loaded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", KEYS).ok();
    sandbox.feed("load db --keyspace other", KEYS).ok();
    sandbox
}

#[test]
fn a_range_goes_from_one_keyspace() {
    let cases = [
        ("--prefix b", "a\nc\n"),
        ("--from b2 --to c", "a\nb1\nc\n"),
        ("--from b3", "a\nb1\nb2\n"),
        ("--to b2", "b2\nb3\nc\n"),
        ("--prefix b --from b2", "a\nb1\nc\n"),
        ("--hex --prefix 62", "a\nc\n"),
        ("--all", ""),
    ];
    for (rows, left) in cases {
        let sandbox = loaded();
        sandbox.run(&format!("delete db --keyspace other {rows}")).prints("");
        sandbox.run("scan db --keyspace other --keys-only").prints(left);
        sandbox.run("scan db --keys-only").prints(KEYS);
    }
}

#[test]
fn a_doubtful_choice_deletes_nothing() {
    let sandbox = loaded();
    for rows in ["", "a --prefix b", "a --all", "--all --to c", "--keys - --prefix b", "--null", "--from c --to a"] {
        sandbox.run(&format!("delete db {rows}")).exits(2);
    }
    for bounds in ["--prefix", "--from", "--to c --from"] {
        finish(sandbox.command(&format!("delete db {bounds}")).arg(""), "").fails("give --all");
    }
    sandbox.feed("delete db --keys - --hex", "61\nzz\n").fails("line 2");
    sandbox.run("scan db --keys-only").prints(KEYS);
}

#[test]
fn a_key_file_is_read_like_any_list() {
    let sandbox = loaded();
    sandbox.write("gone.txt", "\u{feff}# Unblocked\r\nc\r\n\r\nnever\r\na");
    sandbox.run("delete db --keys gone.txt --comment #").ok().says("3 lines: 2 stored and now deleted, 1 absent");
    sandbox.feed("delete db --keys - --null", "b1\0").ok();
    sandbox.run("scan db --keys-only").prints("b2\nb3\n");
}

#[test]
fn a_key_file_removes_lines_too_long_for_a_key() {
    let sandbox = loaded();
    let line = "x".repeat(75_000);
    sandbox.feed("dedup db", &line).ok();
    sandbox.feed("delete db --keys -", &line).ok();
    sandbox.run("scan db --keys-only").prints(KEYS);
}

#[cfg(unix)]
#[test]
fn the_keys_may_come_from_a_scan_of_the_same_database() {
    let sandbox = loaded();
    sandbox.shell("nopedb scan db --keys-only | grep b | nopedb delete db --keys -").ok();
    sandbox.run("scan db --keys-only").prints("a\nc\n");
}

#[test]
fn drop_removes_a_keyspace_that_exists() {
    let sandbox = loaded();
    sandbox.run("drop db othre").fails(r#"the keyspaces are "default", "other""#);
    sandbox.run("drop db default").fails("--all");
    sandbox.run("drop db other").prints("");
    sandbox.run("count db --keyspace other").fails("no keyspace");
    sandbox.run("scan db --keys-only").prints(KEYS);
}
