//! `watch`.

use serde_json::{Value, json};

use crate::support::Sandbox;

/// The lines, and apart from them their positions.
fn watch(sandbox: &Sandbox, options: &str) -> (Vec<Value>, Vec<String>) {
    let text = sandbox.run(&format!("watch db --once {options}")).text();
    let split = |line| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        let position = line.as_object_mut().unwrap().remove("position").unwrap();
        (line, position.as_str().unwrap().to_owned())
    };
    text.lines().map(split).unzip()
}

#[test]
fn it_prints_each_kind_of_change_and_resumes_at_a_position() {
    let sandbox = Sandbox::new();
    sandbox.run("put db a 1 --keep-changes 1MiB").ok();
    // These commands do not name the option, and must not drop the history.
    sandbox.run("put db FF 00FF --hex --keyspace jobs").ok();
    sandbox.feed("load db --format tsv --no-header", "b\tx\nc\ty\n").ok();
    sandbox.run("delete db a").ok();
    sandbox.run("delete db --from c").ok();
    sandbox.run("drop db jobs").ok();

    let (lines, positions) = watch(&sandbox, "--since oldest");
    let expected = [
        json!({"op": "put", "keyspace": "default", "key": "a", "value": "1"}),
        json!({"op": "create_keyspace", "keyspace": "jobs"}),
        json!({"op": "put", "keyspace": "jobs", "key_hex": "0xFF", "value_hex": "0x00FF"}),
        json!({"op": "put", "keyspace": "default", "key": "b", "value": "x", "more": true}),
        json!({"op": "put", "keyspace": "default", "key": "c", "value": "y"}),
        json!({"op": "delete", "keyspace": "default", "key": "a"}),
        json!({"op": "delete_range", "keyspace": "default", "start": "c"}),
        json!({"op": "drop_keyspace", "keyspace": "jobs"}),
    ];
    assert_eq!(lines, expected);
    assert_eq!((&positions[3], &sandbox.stats()["position"]), (&positions[4], &json!(positions[7])));
    assert_eq!(watch(&sandbox, &format!("--since {}", positions[4])).0, expected[5..]);
    assert!(watch(&sandbox, "").0.is_empty());

    let chosen = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| expected[place].clone()));
    assert_eq!(watch(&sandbox, "--since oldest --keyspace jobs").0, chosen(&[1, 2, 7]));
    assert_eq!(watch(&sandbox, "--since oldest --prefix c").0, chosen(&[4, 6, 7]));
    assert_eq!(watch(&sandbox, "--since oldest --prefix a --keyspace default").0, chosen(&[0, 5]));
}

#[test]
#[cfg(target_os = "linux")]
fn it_waits_for_the_changes_of_another_process() {
    use std::io::{BufRead, BufReader};

    let sandbox = Sandbox::new();
    sandbox.run("put db a 1 --keep-changes 1MiB").ok();
    let db = sandbox.open("db");
    let mut watcher = sandbox.command(&format!("watch db --since {}", db.position())).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    for key in ["b", "c", "d"] {
        db.put(key, "").unwrap();
        let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!((&line["key"], &line["position"]), (&json!(key), &json!(db.position().to_string())));
        db.flush().unwrap();
    }
    watcher.kill().unwrap();
    watcher.wait().unwrap();
}

#[test]
fn it_says_why_it_cannot_follow() {
    let sandbox = Sandbox::new();
    sandbox.run("put other a 1").ok();
    sandbox.run("watch other").fails("--keep-changes");
    sandbox.run("put db a 1 --keep-changes 1MiB").ok();
    sandbox.run("watch db --since 12").fails("not a position");
    sandbox.run(&format!("watch db --since {}", sandbox.open("other").position())).fails("another database");
}
