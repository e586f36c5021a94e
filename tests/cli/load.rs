//! `load` in general, and of lists.

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use crate::support::{Sandbox, numbered, utf16};

#[test]
fn repeats_are_counted_and_the_last_wins() {
    let sandbox = Sandbox::new();
    let rows = "key,value\na,1\nb,2\na,3\n";
    sandbox.feed("load db --format csv", rows).ok().says("read 3 rows: 2 keys stored, 1 repeated a key");
    sandbox.run("scan db").prints("a\t3\nb\t2\n");
}

#[test]
fn a_bad_line_leaves_the_database_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", "old\n").ok();
    let tables = || fs::read_dir(sandbox.path("db")).unwrap().filter(|f| format!("{f:?}").contains(".sst")).count();
    let before = (sandbox.run("dump db").text(), tables());
    let input = numbered(0..50_000) + &"x".repeat(65_536);
    sandbox.feed("load db --keyspace new --write-buffer-size 64KiB", input).fails("line 50001").says("65");
    assert_eq!(tables(), before.1);
    sandbox.run("dump db").prints(before.0);
}

#[test]
fn a_failed_load_leaves_no_new_folder() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.run("put old a 1").ok();
    for dir in ["db", "deep/er/db/", "empty"] {
        sandbox.feed(&format!("load {dir} --hex --write-buffer-size 64KiB"), "00\n".repeat(50_000) + "zz").exits(2);
        sandbox.run(&format!("load {dir} missing.txt")).fails("cannot open");
    }
    assert!(!sandbox.path("db").exists() && !sandbox.path("deep").exists());
    assert_eq!(fs::read_dir(sandbox.path("empty")).unwrap().count(), 0);
    sandbox.feed("load absent/../old --hex", "zz").exits(2);
    sandbox.run("get old a").prints("1\n");
}

#[test]
fn a_list_reads_alike_however_it_was_saved() {
    let saved = [
        "007\ncafé\n".into(),
        "007\r\ncafé".into(),
        "\u{feff}007\r\n\r\n  \ncafé\r\n\n".into(),
        utf16("\u{feff}007\r\ncafé\r\n", u16::to_le_bytes),
        utf16("\u{feff}007\ncafé\n", u16::to_be_bytes),
    ];
    for list in saved {
        let sandbox = Sandbox::new();
        sandbox.feed("load db", &list).ok();
        sandbox.run("scan db --keys-only").prints("007\ncafé\n");
        sandbox.feed("check db --absent", &list).prints("").says("2 stored");
    }
}

#[test]
fn a_doubtful_list_is_stored_as_it_is_with_a_note() {
    let cases: [(&[u8], &str); 4] =
        [(b"caf\xe9", "--encoding"), (b"a\0b\0", "UTF-16"), (b"a\rb", "carriage return"), (b"a ", "space")];
    for (line, note) in cases {
        let sandbox = Sandbox::new();
        sandbox.feed("load db", line).ok().says("line 1").says(note);
        assert_eq!(sandbox.rows("db"), [(line.to_vec(), Vec::new())]);
    }
    let sandbox = Sandbox::new();
    sandbox.feed("load db --encoding windows-1252", b"caf\xe9\n").ok();
    sandbox.run("get db café").ok();
}

#[test]
fn options_that_the_format_would_ignore_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("load db --format lines --key id").fails("--format csv");
    sandbox.run("load db --format jsonl --delimiter ;").fails("--format csv");
    sandbox.run("load db --format csv --null").fails("--format lines");
    sandbox.run("load db --format csv --timestamped").fails("--format ldb");
    sandbox.run("load db book.xlsx").fails("save the sheet as CSV");
    sandbox.run("load db .").fails("is a folder");
}

#[test]
fn a_failed_load_spares_files_that_were_saved_meanwhile() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.command("load db --hex").spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // More than a pipe holds, so the database exists once this is written.
    input.write_all("00\n".repeat(500_000).as_bytes()).unwrap();
    let saved = ["2024.csv", "7", "LOCK.txt", "MANIFEST.bak"];
    for name in saved {
        sandbox.write(&format!("db/{name}"), "mine");
    }
    input.write_all(b"zz\n").unwrap();
    drop(input);
    assert_eq!(child.wait().unwrap().code(), Some(2));

    let mut left: Vec<_> = fs::read_dir(sandbox.path("db")).unwrap().map(|file| file.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, saved);
}

#[test]
fn replace_swaps_one_keyspace_whole_or_not_at_all() {
    let sandbox = Sandbox::new();
    sandbox.run("put db other 1").ok();
    sandbox.feed("load db --keyspace list", "a\nb\n").ok();
    sandbox.run("put db --keyspace list logged 1").ok();
    sandbox.feed("load db --keyspace list --replace --hex", "63\nzz\n").exits(2);
    sandbox.feed("load db --keyspace list --replace", "").fails("it has no rows");
    sandbox.run("scan db --keyspace list --keys-only").prints("a\nb\nlogged\n");

    sandbox.feed("load db --keyspace list --replace", "b\nc\n").ok();
    sandbox.run("scan db --keyspace list --keys-only").prints("b\nc\n");
    sandbox.run("scan db").prints("other\t1\n");
}

#[test]
fn replace_from_a_dump_swaps_the_keyspaces_that_it_lists() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --keyspace list a 1").ok();
    let (whole, list) = (sandbox.run("dump db").text(), sandbox.run("dump db --keyspace list").text());
    sandbox.run("put db --keyspace list b 2").ok();
    sandbox.run("put db c 3").ok();
    sandbox.feed("load db --replace", list).ok();
    sandbox.run("scan db --keyspace list").prints("a\t1\n");
    sandbox.run("scan db").prints("c\t3\n");
    sandbox.feed("load db --replace", &whole).ok();
    sandbox.run("dump db").prints(whole);
}

#[test]
fn ttl_is_for_rows_that_bring_no_expiry_time() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let sandbox = Sandbox::new();
    sandbox.run("put old a 1 --ttl 10days").ok();
    sandbox.run("put old b 2").ok();
    sandbox.feed("load db --ttl 3days", sandbox.run("dump old").text()).ok();
    sandbox.feed("load db --ttl 5days", "c\n").ok();

    let mut scan = sandbox.open("db").iter();
    for days in [10, 3, 5] {
        scan.next().unwrap().unwrap();
        let left = scan.expires_at().unwrap().duration_since(SystemTime::now()).unwrap();
        assert_eq!(left.div_duration_f64(DAY).round(), f64::from(days));
    }
}
