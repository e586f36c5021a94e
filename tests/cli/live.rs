//! Commands beside a writer, and `backup`.

use crate::support::{Ran, Sandbox};

#[test]
fn every_reading_command_works_while_another_process_writes() {
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    db.put("a", "1").and_then(|()| db.flush()).unwrap();
    db.put("b", "2").unwrap();
    sandbox.run("get db b").prints("2\n");
    sandbox.run("scan db --keys-only").prints("a\nb\n");
    sandbox.run("count db").prints("2\n");
    sandbox.feed("check db", "b\nc\n").prints("b\n");
    let others = ["dump db", "stats db", "explain db a", "verify db", "filter export db out --rate 0.01"];
    for command in others.iter().chain(&["checkpoint db copy", "backup db backup"]) {
        sandbox.run(command).ok();
    }
    assert_eq!([sandbox.rows("copy"), sandbox.rows("backup")], [sandbox.rows("db"), sandbox.rows("db")]);
    db.put("still", "works").unwrap();
}

#[test]
fn a_scan_can_feed_a_writer_of_the_same_database() {
    let sandbox = Sandbox::new();
    let script = "set -eo pipefail; seq 50000 | nopedb load db
        nopedb scan db --keys-only | nopedb dedup db -k seen | wc -l | tr -d ' '
        nopedb scan db --keys-only | nopedb delete db --keys -
        nopedb count db";
    sandbox.shell(script).prints("50000\n0\n");
}

#[test]
fn backup_updates_its_destination_and_refuses_any_other() {
    let sandbox = Sandbox::new();
    for command in ["put db a 1", "backup db backup", "put db b 2", "delete db a", "backup db backup", "put other c 3"]
    {
        sandbox.run(command).ok();
    }
    sandbox.run("scan backup").prints("b\t2\n");
    sandbox.run("backup db other").fails("another database");
    sandbox.run("backup db db").fails("not made by a backup");
    sandbox.run("backup db .").fails("not empty");
    sandbox.run("backup missing new").fails("no database");
    assert!(!sandbox.path("LOCK").exists() && !sandbox.path("new").exists());

    let holder = sandbox.open("backup");
    sandbox.run("backup db backup").fails("--wait");
    let waiter = sandbox.command("backup db backup --wait").spawn().unwrap();
    holder.put("mine", "").and_then(|()| holder.close()).unwrap();
    Ran::from(waiter.wait_with_output().unwrap()).fails("has been written to");
}
