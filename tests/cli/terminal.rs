//! What a terminal is sent. util-linux's `script` provides the terminal.

use crate::support::{BINARY, Sandbox, finish, installed, numbered};

const HOSTILE: &str = "a\u{1b}]0;title\u{7}\u{9b}31m\u{7f}\u{202e}\rz";

fn on_terminal(sandbox: &Sandbox, arguments: &str) -> String {
    let mut script = sandbox.program("script", "--quiet /dev/null --command");
    script.arg(format!("stty cols 100 rows 30; \"$NOPEDB\" {arguments}")).env("NOPEDB", BINARY).env("TERM", "xterm");
    finish(script.env("SHELL", "/bin/sh"), "").text().replace("\r\n", "\n")
}

#[test]
fn stored_bytes_reach_a_terminal_as_text_and_a_pipe_exactly() {
    if !installed("script", "bsdutils") {
        return;
    }
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    db.put(HOSTILE, HOSTILE).unwrap();
    db.put("k", HOSTILE).unwrap();
    db.keyspace(HOSTILE).unwrap();
    db.close().unwrap();
    sandbox.write("keys", format!("{HOSTILE}\n"));
    let commands = [
        "get db k",
        "scan db",
        "scan db --json",
        "check db keys --mark",
        "dump db",
        "check db keys",
        "dedup seen keys",
        "stats db",
        "stats db --json",
    ];
    for command in commands.iter().chain(&["get db k --keyspace other"]) {
        let shown = on_terminal(&sandbox, command);
        assert!(shown.contains("0;title"), "{command}: {shown}");
        assert!(!shown.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{7f}', '\u{202e}', '\r']), "{command}: {shown:?}");
    }
    sandbox.run("get db k -n").prints(HOSTILE);
    sandbox.feed("load copy", on_terminal(&sandbox, "dump db")).ok();
    assert_eq!(sandbox.rows("copy"), sandbox.rows("db"));
}

#[test]
fn progress_is_drawn_on_a_terminal_only() {
    if !installed("script", "bsdutils") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("keys", numbered(0..10_000));
    let shown = on_terminal(&sandbox, "load db keys");
    assert!(shown.contains("reading") && shown.contains("/s") && shown.contains(" left"), "{shown:?}");
    assert_eq!(sandbox.run("load db keys").stderr, "read 10,000 rows: 10,000 keys stored, 0 repeated a key\n");
}

#[test]
fn compact_shows_the_time_left() {
    if !installed("script", "bsdutils") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.feed("load db", numbered(0..10_000)).ok();
    let shown = on_terminal(&sandbox, "compact db");
    assert!(shown.contains("compacting") && shown.contains(" left"), "{shown:?}");
    assert_eq!(sandbox.run("compact db").stderr.lines().count(), 1);
}
