//! Input past the limits, with the process held to 2 GB of address space.

use crate::support::{Ran, Sandbox, assert_refused};

/// Runs `nopedb` with `arguments` on what the shell command `source` prints.
fn capped(sandbox: &Sandbox, source: &str, arguments: &str) -> Ran {
    // `letters` prints a line without end, or as many bytes of it as it is asked for.
    let letters = r#"letters() { tr '\0' A </dev/zero | head -c "${1:-1T}"; }"#;
    sandbox.shell(&format!("{letters}\n{{ {source}; }} | (ulimit -v 2000000; exec nopedb {arguments})"))
}

#[track_caller]
fn assert_stops(source: &str, arguments: &str, message: &str) {
    let ran = capped(&Sandbox::new(), source, arguments).fails(message);
    assert!(ran.stderr.len() < 500, "{} bytes of message", ran.stderr.len());
}

#[test]
fn an_endless_line_is_refused() {
    for command in ["load db", "load db --format jsonl", "load db --format ldb", "dedup db", "put db a"] {
        assert_stops("letters", command, "longer than the limit");
    }
    let dump = r#"echo '{"nopedb_dump":1,"keyspaces":["default"]}'; letters"#;
    assert_stops(dump, "load db", "line 2: the line is longer than the limit");
}

#[test]
fn an_endless_row_or_item_is_refused() {
    assert_stops("echo key; letters", "load db --format csv", "line 2: the row is longer than the limit");
    assert_stops("echo key; letters", "load db --delimiter space", "line 2: the row is longer than the limit");
    assert_stops(r#"printf '["a", "'; letters"#, "load db --format jsonl", "item 2: cannot read: the item is longer");
}

#[test]
fn an_endless_key_file_is_refused() {
    assert_stops("yes", "delete db --keys -", "split the list");
}

#[test]
fn an_object_of_200_mb_is_refused_for_its_fields() {
    let object = r#"printf '{'; yes '"a":1,' | tr -d '\n' | head -c 198M; echo '"key":1}'"#;
    assert_stops(object, "load db --format jsonl", "more than 1048576 fields");
}

#[test]
fn an_object_of_200_mb_loads_when_it_has_few_fields() {
    let sandbox = Sandbox::new();
    let object = r#"printf '{"key":"a","value":"1","other":"'; letters 200M; echo '"}'"#;
    capped(&sandbox, object, "load db --format jsonl").ok();
    sandbox.run("scan db").prints("a\t1\n");
}

#[test]
fn a_message_does_not_repeat_a_long_input() {
    let dump = r#"echo '{"nopedb_dump":1,"keyspaces":[]}'"#;
    assert_stops(&format!(r#"{dump}; printf '{{"'; letters 1M; echo '":1}}'"#), "load db", "unknown field");
    assert_stops(&format!(r#"{dump}; printf '{{"keyspace":"'; letters 1M; echo '"}}'"#), "load db", "no keyspace");
    assert_stops("seq -s , -f c%g 50000; echo 1", "load db --key id", "and 49970 more");
}

#[test]
fn a_header_must_end_within_the_first_mebibyte() {
    let header = format!("id,{}\n1,2\n", "name,".repeat(300_000));
    for options in ["", "--key id", "--key other", "--no-header"] {
        assert_refused("a.csv", &header, options, &["line 1: the first row is longer than the limit of 1 MiB"]);
    }
}

#[test]
fn several_huge_lines_are_in_memory_one_at_a_time() {
    let sandbox = Sandbox::new();
    let objects = r#"for key in 1 2 3 4 5 6 7 8; do printf '{"key":%s,"other":"' $key; letters 260M; echo '"}'; done"#;
    capped(&sandbox, objects, "load db --format jsonl").ok().says("8 keys stored");
    let lines = "letters 33M; echo; echo 1";
    capped(&sandbox, lines, "delete db --keys -").ok().says("1 stored and now deleted, 1 absent");
}
