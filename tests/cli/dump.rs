//! `dump`, and `load` of what it wrote.

use std::time::Duration;

use nopedb::Db;

use crate::support::{Sandbox, awkward_rows};

/// Every keyspace with its rows and their expiry times.
fn contents(db: &Db) -> Vec<String> {
    let mut contents = Vec::new();
    for name in db.keyspace_names().unwrap() {
        let mut scan = db.keyspace(&name).unwrap().iter();
        contents.push(name);
        while let Some(row) = scan.next() {
            let (key, value) = row.unwrap();
            contents.push(format!("{} {} {:?}", key.escape_ascii(), value.escape_ascii(), scan.expires_at()));
        }
    }
    contents
}

#[test]
fn load_gives_back_every_byte_of_every_keyspace() {
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    db.ingest(awkward_rows()).unwrap();
    db.keyspace("empty").unwrap();
    let sessions = db.keyspace("sé\"ssions").unwrap();
    sessions.put_with_ttl(b"\xff", "", Duration::from_secs(3600)).unwrap();
    sessions.put("forever", "1").unwrap();
    let expected = contents(&db);
    db.close().unwrap();
    for (copy, dump, load) in [("a", "", ""), ("b", "--hex", "--format jsonl")] {
        sandbox.feed(&format!("load {copy} {load}"), sandbox.run(&format!("dump db {dump}")).text()).ok();
        assert!(contents(&sandbox.open(copy)) == expected);
    }
}

#[test]
fn a_dump_cut_at_any_byte_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a é").ok();
    for format in ["jsonl", "ldb"] {
        let dump = sandbox.run(&format!("dump db --format {format}")).ok().stdout;
        for length in 0..dump.len() - 1 {
            sandbox.feed(&format!("load copy --format {format}"), &dump[..length]).exits(2);
            assert!(!sandbox.path("copy").exists());
        }
    }
    let dump = sandbox.run("dump db").text();
    for length in [5, 20, dump.find("{\"rows").unwrap()] {
        sandbox.feed("load copy", &dump[..length]).fails("cut short");
    }
}

#[test]
fn an_altered_dump_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", "a\nb\n").ok();
    let dump = sandbox.run("dump db").text();
    sandbox.feed("load copy", dump.replace("{\"key\":\"a\",\"value\":\"\"}\n", "")).fails("counts 2 rows, but 1");
    sandbox.feed("load copy", dump.repeat(2)).fails("line 5: the dump goes on");
    sandbox.feed("load copy", dump.replace("dump\":1", "dump\":2")).fails("format 2");
    sandbox.feed("load copy", dump.replace("\"value\"", "\"valeu\"")).fails("valeu");
}

#[test]
fn one_keyspace_can_move_under_a_new_name() {
    let sandbox = Sandbox::new();
    sandbox.run("put db --keyspace users a 1").ok();
    sandbox.run("put db b 2").ok();
    sandbox.feed("load copy --keyspace people", sandbox.run("dump db --keyspace users").text()).ok();
    sandbox.run("scan copy --keyspace people").prints("a\t1\n");
    assert_eq!(sandbox.open("copy").keyspace_names().unwrap(), ["default", "people"]);
    sandbox.feed("load copy --keyspace people", sandbox.run("dump db").text()).fails("one keyspace");
}
