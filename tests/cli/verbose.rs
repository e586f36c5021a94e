//! `--verbose`.

use crate::support::{Sandbox, finish, numbered};

#[test]
fn the_librarys_records_go_to_standard_error_only_when_asked_for() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("put db k v").ok().stderr, "");
    assert_eq!(sandbox.run("get db k").prints("v\n").stderr, "");
    for command in ["get db k --verbose", "--verbose get db k"] {
        sandbox.run(command).prints("v\n").says("INFO  ").says("1 writes recovered from logs");
    }
    sandbox.feed("load db --verbose", numbered(0..100)).ok().says("loaded 100 keys");
    sandbox.run("compact db --verbose").ok().says("(requested)").says("closed");
    sandbox.run("filter export db out --rate 1% --verbose").ok().says("opened to read");
}

#[cfg(unix)]
#[test]
fn a_folders_name_stays_text_on_one_line() {
    let sandbox = Sandbox::new();
    let ran = finish(sandbox.command("--verbose put").args(["a\n\u{1b}[31mb", "k", "v"]), "").ok();
    assert!(ran.stderr.lines().count() >= 2, "{:?}", ran.stderr);
    assert!(ran.stderr.lines().all(|line| line.contains(r"a\n\x1b[31mb")), "{:?}", ran.stderr);
}
