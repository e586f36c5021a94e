//! `load` in general, and its lines and JSON Lines formats.

use std::fs;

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
    sandbox.feed("load db --key id", "id\n1\n").fails("--format csv");
    sandbox.feed("load db --delimiter ;", "id\n1\n").fails("--format csv");
    sandbox.run("load db book.xlsx").fails("save the sheet as CSV");
    sandbox.run("load db .").fails("is a folder");
}

#[test]
fn json_fields_are_stored_as_written() {
    let sandbox = Sandbox::new();
    let lines = [
        r#"{"id": "007", "v": "a\n\u00e9", "other": 1}"#,
        "",
        r#"{"v": 1.50, "ID": 12345678901234567890123}"#,
        r#"{"id": true, "v": {"b": [1, null]}}"#,
    ];
    sandbox.write("rows.JSONL", format!("\u{feff}{}", lines.join("\r\n")));
    sandbox.run("load db rows.JSONL --key id --value v").ok();
    sandbox.run("scan db").prints("007\ta\né\n12345678901234567890123\t1.50\ntrue\t{\"b\": [1, null]}\n");
}

#[test]
fn bad_json_gives_its_line_and_cause() {
    let cases: [(&[u8], &str); 7] = [
        (br#"{"name": 1, "age": 2}"#, r#"no field "key" for --key; the fields are "name", "age""#),
        (br#"{"key": null}"#, "is null"),
        (br#"{"key": 1, "key": 2}"#, "both field 1 and field 2"),
        (br#"{"key": "a",}"#, "trailing comma"),
        (br#"{"key": "\ud800"}"#, "bad JSON"),
        (b"[", "jq -c"),
        (b"{\"key\": \"\xe9\"}", "--encoding"),
    ];
    for (line, cause) in cases {
        let input = [b"{\"key\": \"a\"}\n", line].concat();
        Sandbox::new().feed("load db --format jsonl", input).fails("line 2").says(cause);
    }
}
