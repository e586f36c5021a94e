//! From and to RocksDB.

use std::fs;

use crate::support::{Ran, Sandbox, assert_reads, awkward_rows, finish, installed, numbered, script_in_manual};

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
fn the_dump_of_an_empty_database_is_recognized() {
    assert_reads("empty-dump.txt", "Keys in range: 0\n", "", "");
}

#[test]
fn a_scan_needs_its_closing_line() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", "0x61 : 0x31\n").fails("cut short");
    sandbox.feed("load db", "0x61 : 0x31\nend\n").ok();
    sandbox.run("scan db").prints("a\t1\n");
}

#[test]
fn a_ttl_counts_from_the_time_in_the_value() {
    let sandbox = Sandbox::new();
    // These times are 2,000,000,000 and 1,500,000,000 seconds after 1970.
    let scan = "0x61 : 0x3100943577\n0x62 : 0x002F6859\nend\n";
    sandbox.feed("load lasting --timestamped", scan).ok();
    sandbox.run("scan lasting").prints("a\t1\nb\t\n");
    sandbox.feed("load db --timestamped --ttl 200years", scan).ok();
    assert!(sandbox.run("scan db --json").text().contains(r#""value":"1","expires_unix_ms":8311520000000"#));
    sandbox.feed("load expired --timestamped --ttl 1h", scan).ok();
    sandbox.run("get expired b").exits(1);
    for value in ["0x31", "0x3100000000"] {
        sandbox.feed("load db --timestamped", format!("0x61 : {value}\nend\n")).fails("time of writing");
    }
}

#[test]
fn what_the_format_cannot_hold_is_refused_before_any_row() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1").ok();
    sandbox.run("put db b 2 --ttl 1day").ok();
    sandbox.run("put db c 3 --keyspace other").ok();
    assert!(sandbox.run("dump db --format ldb").fails("\"other\" with --keyspace").stdout.is_empty());
    assert!(sandbox.run("dump db --format ldb --keyspace default").fails("--no-expiry").stdout.is_empty());
    let rows = "0x61 ==> 0x31\n0x62 ==> 0x32\nKeys in range: 2\n";
    sandbox.run("dump db --format ldb --keyspace default --no-expiry").prints(rows);
}

/// Runs the manual's script, which moves the RocksDB `old` to `new`.
fn move_from_rocksdb(sandbox: &Sandbox) -> Ran {
    sandbox.shell(script_in_manual("list_column_families"))
}

#[test]
fn the_manual_moves_every_column_family() {
    if !installed("ldb", "rocksdb-tools") {
        return;
    }
    let sandbox = Sandbox::new();
    let setup = "ldb --db=old --create_if_missing put a 1
        ldb --db=old create_column_family empty
        ldb --db=old create_column_family 'all users'
        ldb --db=old --column_family='all users' put ada London";
    sandbox.shell(setup).ok();
    move_from_rocksdb(&sandbox).ok();
    let db = sandbox.open("new");
    assert_eq!(db.keyspace_names().unwrap(), ["all users", "default", "empty"]);
    assert_eq!(db.get("a").unwrap().unwrap(), "1");
    assert_eq!(db.keyspace("all users").unwrap().get("ada").unwrap().unwrap(), "London");
}

#[test]
fn the_manual_moves_a_ttl_database_without_its_timestamps() {
    if !installed("ldb", "rocksdb-tools") {
        return;
    }
    let sandbox = Sandbox::new();
    // With --ttl, this `ldb` exits with 1 even when it has done its work.
    sandbox.shell("ldb --db=old --create_if_missing --ttl batchput a 1 b ''");
    move_from_rocksdb(&sandbox).ok();
    sandbox.run("scan new").prints("a\t1\nb\t\n");
}

#[test]
fn the_manual_fails_on_a_damaged_or_missing_rocksdb() {
    if !installed("ldb", "rocksdb-tools") {
        return;
    }
    let sandbox = Sandbox::new();
    move_from_rocksdb(&sandbox).exits(1);
    sandbox.feed("load db", numbered(0..20_000)).ok();
    sandbox.shell("nopedb dump db --format ldb | ldb --db=old --create_if_missing load --hex --compact").ok();
    move_from_rocksdb(&sandbox).ok().says("20,000 keys stored");
    fs::remove_dir_all(sandbox.path("new")).unwrap();

    let mut files = fs::read_dir(sandbox.path("old")).unwrap().map(|file| file.unwrap().path());
    let table = files.find(|path| path.extension().is_some_and(|extension| extension == "sst")).unwrap();
    let mut bytes = fs::read(&table).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(table, bytes).unwrap();

    move_from_rocksdb(&sandbox).fails("Corruption").says("nothing was loaded");
    assert!(!sandbox.path("new").exists());
}
