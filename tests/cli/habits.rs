//! What all commands have in common.

use std::fs;

use crate::support::{Ran, Sandbox, finish, numbered};

const READERS: [&str; 10] = [
    "get db a",
    "scan db",
    "count db",
    "dump db",
    "check db",
    "stats db",
    "explain db a",
    "verify db",
    "checkpoint db copy",
    "backup db backup",
];

#[test]
fn every_command_has_help_with_examples_and_a_place_in_the_manual() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("--help").text();
    let listing = help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listing.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands.filter(|&name| !name.is_empty() && name != "help").collect();
    assert_eq!(commands.len(), 21);
    let manual = include_str!("../../docs/cli.md");
    for command in commands {
        let help = sandbox.run(&format!("{command} --help")).text();
        let (options, examples) = help.split_once("Examples:").unwrap();
        assert!(examples.contains(&format!("nopedb {command}")), "{help}");
        assert!(manual.contains(&format!("`{command} ")), "{command}");
        for option in options.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(manual.contains(option.trim_end_matches([']', ','])), "{command} {option}");
        }
    }
}

#[test]
fn completions_know_the_commands_and_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Sandbox::new().run(&format!("completions {shell}")).text();
        assert!(script.contains("dedup") && script.contains("keyspace"));
    }
}

#[test]
fn only_put_load_and_dedup_create_a_database() {
    let sandbox = Sandbox::new();
    for command in READERS.iter().chain(&["delete db a", "drop db a", "compact db", "repair db copy"]) {
        sandbox.run(command).fails("db");
        assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0, "{command}");
    }
    sandbox.run("dedup db missing.txt").fails("cannot open missing.txt");
    assert!(!sandbox.path("db").exists());
}

#[test]
fn readers_change_no_file() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", "b\n").ok();
    sandbox.run("put db a 1").ok();
    let files = || {
        let paths = fs::read_dir(sandbox.path("db")).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (fs::read(&path).unwrap(), path)).collect::<std::collections::BTreeSet<_>>()
    };
    let before = files();
    for command in READERS {
        sandbox.run(command).ok();
        assert!(files() == before, "{command}");
    }
}

#[test]
fn a_second_writer_is_told_that_the_database_is_in_use() {
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    for command in ["put db a 1", "load db", "dedup db", "compact db", "repair db copy"] {
        sandbox.run(command).fails("in use");
    }
    db.put("still", "works").unwrap();
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::new();
    sandbox.write("keys", numbered(0..20_000));
    sandbox.run("load db keys").ok();
    for command in ["scan db", "dump db", "check db keys", "dedup seen keys", "stats db", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(command).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{command}");
    }
}

#[test]
fn sizes_take_units() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1 --cache-size 256MiB --filter-memory 1gb --write-buffer-size 64KiB --prefix-filter :").ok();
    sandbox.run("get db a --cache-size lots").fails("expected a size");
    sandbox.run("load new --write-buffer-size 1").exits(2);
    assert!(!sandbox.path("new").exists());
}

#[cfg(unix)]
#[test]
fn an_output_that_is_not_open_for_writing_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("keys", "a\n");
    sandbox.run("load db keys").ok();
    let printers = ["get db a", "scan db", "dump db", "check db keys", "dedup seen keys", "stats db", "verify db"];
    for command in
        printers.iter().chain(&["count db", "size --keys 1 --rate 1%", "completions bash", "--help", "--version"])
    {
        let read_only = fs::File::open(sandbox.path("keys")).unwrap();
        finish(sandbox.command(command).stdout(read_only), "").fails("cannot write the output");
    }
    sandbox.run("dedup seen keys").prints("a\n");
}

#[cfg(unix)]
#[test]
fn an_input_that_is_not_open_for_reading_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1").ok();
    for command in ["load db", "check db", "dedup db", "put db a", "delete db --keys -"] {
        let write_only = fs::File::create(sandbox.path("input")).unwrap();
        let output = sandbox.command(command).stdin(write_only).output().unwrap();
        Ran::from(output).fails("cannot read");
    }
}

#[test]
fn wait_outlasts_a_lock_or_gives_up() {
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    sandbox.run("put db a 1").fails("--wait");
    sandbox.run("put db a 1 --wait 50ms").fails("in use");

    let commands = ["put db a 1 --wait", "put db b 2 --wait 10min", "repair db copy --wait"];
    let mut waiters = commands.map(|command| sandbox.command(command).spawn().unwrap());
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(waiters[0].try_wait().unwrap().is_none());
    db.close().unwrap();
    for waiter in waiters {
        Ran::from(waiter.wait_with_output().unwrap()).ok();
    }
    sandbox.run("scan db").prints("a\t1\nb\t2\n");
}
