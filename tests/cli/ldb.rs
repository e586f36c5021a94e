//! From and to RocksDB.

use crate::support::{Sandbox, awkward_rows, finish, installed};

#[test]
fn rows_survive_the_real_ldb_both_ways() {
    if !installed("ldb", "rocksdb-tools") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.open("db").ingest(awkward_rows()).unwrap();
    let ours = sandbox.run("dump db --format ldb").text();
    let loaded = finish(&mut sandbox.program("ldb", "--db=rocks --create_if_missing load --hex"), &ours);
    assert_eq!(loaded.text(), "", "ldb warns of lines that it ignores");
    let theirs = finish(&mut sandbox.program("ldb", "--db=rocks dump --hex"), "").text();
    assert!(theirs == ours);
    sandbox.feed("load back --format ldb", theirs).ok();
    assert!(sandbox.rows("back") == awkward_rows());
}

#[test]
fn the_closing_count_is_checked() {
    let sandbox = Sandbox::new();
    let rows = "0x61 ==> 0x\r\n0x62 ==> 0xff\r\n";
    sandbox.feed("load db --format ldb", rows).fails("cut short");
    sandbox.feed("load db --format ldb", format!("{rows}Keys in range: 3\n")).fails("line 3").says("counts 3 rows");
    sandbox.feed("load db", format!("{rows}Keys in range: 2\n")).ok();
    sandbox.run("scan db").prints(b"a\t\nb\t\xff\n");
}

#[test]
fn a_dump_made_without_hex_is_refused() {
    Sandbox::new().feed("load db --format ldb", "cafe ==> beef\nKeys in range: 1\n").fails("line 1").says("--hex");
}

#[test]
fn what_the_format_cannot_hold_is_mentioned() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1 --ttl 1day").ok();
    sandbox.run("put db b 2 --keyspace other").ok();
    let ran = sandbox.run("dump db --format ldb").prints("0x61 ==> 0x31\nKeys in range: 1\n");
    ran.says("\"other\"").says("expiry time of 1 row");
}
