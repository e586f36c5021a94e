//! The command: what it refuses to start with, and the three processes of `local`.

use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Client, Cluster, eventually, free_ports, nopedb_raft};

#[tokio::test]
async fn a_node_does_not_start_unsafely() {
    let mut cluster = Cluster::start(1, &[]).await;
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("short"), "secret").unwrap();
    std::fs::write(dir.path().join("secret"), "a-secret-that-is-long").unwrap();
    let folder = cluster.folder(1);
    let assert_refused = async |arguments: &str, cause: &str| {
        let mut command = nopedb_raft();
        command.current_dir(&dir).args(["serve", "--stop-with-stdin"]).arg(&folder).args(arguments.split(' '));
        let output = command.stdin(Stdio::null()).output().await.unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{arguments}: {message}");
    };
    assert_refused("--id=1 --listen=127.0.0.1:0", "open").await;
    cluster.kill(1).await;
    let port = cluster.address(2).port();
    for (arguments, cause) in [
        ("--id=1 --listen=0.0.0.0:0", "not on loopback"),
        ("--id=1 --listen=0.0.0.0:0 --secret-file=secret", "not on loopback"),
        ("--id=1 --listen=0.0.0.0:0 --tls-cert=a --tls-key=b --tls-ca=c", "--secret-file"),
        ("--id=1 --listen=127.0.0.1:0 --secret-file=short", "16 to 1,024"),
        (&format!("--id=1 --listen=127.0.0.1:0 --members=1=0.0.0.0:{port}"), "takes TLS"),
        (&format!("--id=1 --listen=127.0.0.1:0 --members=2=127.0.0.1:{port}"), "lacks this node"),
        (&format!("--id=1 --listen=127.0.0.1:0 --members=1=127.0.0.1:{port},2=127.0.0.1:{port}"), "repeats"),
        ("--id=2 --listen=127.0.0.1:0", "belongs to node 1"),
    ] {
        assert_refused(arguments, cause).await;
    }
    std::fs::remove_dir_all(folder.join("log")).unwrap();
    assert_refused("--id=1 --listen=127.0.0.1:0", "lost its log").await;
}

fn signal(pid: u64, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn local_survives_its_leader_and_leaves_no_process_behind() {
    let (dir, port) = (TempDir::new().unwrap(), free_ports(3));
    let client = |id: u64| Client::new(format!("127.0.0.1:{}", port + id as u16 - 1));
    let claim = async |node, id: &str| {
        let attempt = async || client(node).send("POST /claim/ada", Some(id), "1").await.ok().filter(|it| it.0 != 503);
        eventually("an answer", attempt).await.1
    };
    let local = || {
        let mut command = nopedb_raft();
        command.args(["local", &format!("--port={port}")]).arg(dir.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for stop in [Signal::TERM, Signal::KILL] {
        let mut parent = local();
        let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
        for _ in 0..3 {
            lines.next_line().await.unwrap().expect("a node starts");
        }
        assert_eq!(claim(1, "first").await, "won");
        let leader = eventually("a leader", async || client(1).status().await.ok()?["leader"].as_u64()).await;
        signal(client(leader).status().await.unwrap()["pid"].as_u64().unwrap(), Signal::KILL);
        assert_eq!(claim(leader % 3 + 1, "second").await, "taken");

        signal(parent.id().unwrap().into(), stop);
        // The nodes share this output, so it ends only when all have exited.
        assert_eq!(lines.next_line().await.unwrap(), None);
        assert_eq!(parent.wait().await.unwrap().success(), stop == Signal::TERM);
    }

    let _taken = TcpListener::bind(("127.0.0.1", port + 1)).unwrap();
    let output = local().wait_with_output().await.unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("cannot listen"));
}
