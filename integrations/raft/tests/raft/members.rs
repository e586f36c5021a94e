//! Adding and removing nodes, and what a node that comes by a snapshot knows.

use crate::support::{Cluster, eventually};

async fn voters(cluster: &Cluster, node: u64) -> String {
    cluster.status(node).await["voters"].as_object().unwrap().keys().map(String::as_str).collect()
}

#[tokio::test]
async fn a_retry_gets_its_first_reply_after_a_failover_a_restart_and_a_snapshot() {
    let mut cluster = Cluster::start(3, &["--max-log=4KiB"]).await;
    let assert_remembered = async |cluster: &Cluster, node| {
        assert_eq!(cluster.ask_with_id(node, "POST /claim/name", "1", "ada").await, (200, "won".into()));
        assert_eq!(cluster.ask_with_id(node, "POST /claim/name", "2", "ada").await, (409, "taken".into()));
        assert_eq!(cluster.ask_with_id(node, "POST /increment/count", "3", "").await, (200, "1".into()));
        assert_eq!(cluster.ask_with_id(node, "POST /claim/name", "1", "bo").await.0, 422);
    };
    assert_remembered(&cluster, 1).await;

    let leader = cluster.leader().await;
    cluster.kill(leader).await;
    assert_remembered(&cluster, leader % 3 + 1).await;
    cluster.start_node(leader).await;
    for id in 1..=3 {
        cluster.kill(id).await;
        cluster.start_node(id).await;
    }
    assert_remembered(&cluster, 1).await;

    for id in 1..=3 {
        eventually("a purge", async || {
            cluster.ok(1, "PUT /keys/filler", &"x".repeat(1000)).await;
            cluster.status(id).await["purged"].as_u64()
        })
        .await;
    }
    cluster.start_node(4).await;
    cluster.ok(2, "PUT /nodes/4", &cluster.address(4).to_string()).await;
    assert!(!cluster.folder(4).join("state/0").exists(), "it came by a snapshot");
    // The leader is among those that go.
    for id in 1..=3 {
        cluster.ok(4, &format!("DELETE /nodes/{id}"), "").await;
        eventually("a leader that stays", async || (cluster.status(4).await["leader"].as_u64()? > id).then_some(()))
            .await;
        cluster.kill(id).await;
    }
    assert_eq!(voters(&cluster, 4).await, "4");
    assert_remembered(&cluster, 4).await;
}

#[tokio::test]
async fn a_change_that_would_harm_the_cluster_is_rejected() {
    let (mut cluster, other) = (Cluster::start(1, &[]).await, Cluster::start(2, &[]).await);
    cluster.start_node(2).await;
    let address = |id| cluster.address(id).to_string();
    // Were it tried, this too would lead only to the test's own proxy.
    let not_loopback = format!("0.0.0.0:{}", cluster.address(2).port());
    for (line, body, cause) in [
        ("PUT /nodes/3", address(2), "this is node 2"),
        ("PUT /nodes/3", address(3), "cannot add node 3"),
        ("PUT /nodes/1", address(2), "a member already"),
        ("PUT /nodes/2", other.address(2).to_string(), "not of the sender"),
        ("PUT /nodes/2", not_loopback, "takes TLS"),
        ("PUT /nodes/2", "user@localhost".into(), "not HOST:PORT"),
        ("DELETE /nodes/1", String::new(), "no majority"),
    ] {
        let (status, answer) = cluster.ask(1, line, &body).await;
        assert!(status >= 400 && answer.contains(cause), "{line} {body}: {answer}");
    }
    for _ in 0..2 {
        cluster.ok(1, "PUT /nodes/2", &address(2)).await;
        assert_eq!(voters(&cluster, 1).await, "12");
    }
    for _ in 0..2 {
        cluster.ok(1, "DELETE /nodes/2", "").await;
        assert_eq!(voters(&cluster, 1).await, "1");
    }
    assert!(cluster.ask(1, "PUT /nodes/2", &address(2)).await.1.contains("an empty folder"));
}

#[tokio::test]
async fn while_a_node_is_down_no_other_can_be_removed_and_the_log_is_still_purged() {
    let mut cluster = Cluster::start(3, &["--max-log=16KiB"]).await;
    cluster.ok(1, "PUT /keys/row", "old").await;
    cluster.kill(3).await;
    assert!(cluster.ask(1, "DELETE /nodes/2", "").await.1.contains("no majority"));
    let leader = cluster.leader().await;
    let missed = cluster.status(leader).await["applied"].as_u64().unwrap() + 50;
    eventually("a purge", async || {
        cluster.ok(1, "PUT /keys/row", &"x".repeat(1000)).await;
        (cluster.status(leader).await["purged"].as_u64()? > missed).then_some(())
    })
    .await;
    cluster.ok(1, "PUT /keys/row", "new").await;
    cluster.start_node(3).await;
    eventually("the row", async || (cluster.ask(3, "GET /keys/row?local", "").await.1 == "new").then_some(())).await;
}

#[tokio::test]
async fn a_node_of_another_cluster_at_a_members_address_is_kept_apart() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.ok(1, "PUT /keys/row", "ours").await;
    cluster.kill(3).await;
    std::fs::remove_dir_all(cluster.folder(3)).unwrap();
    cluster.options = vec!["--cluster=other".into()];
    cluster.start_node(3).await;
    // It would be the majority's second member, if it were let in.
    assert!(cluster.ask(1, "DELETE /nodes/2", "").await.1.contains("no majority"));
    cluster.ok(1, "PUT /keys/row", "still ours").await;
    assert!(cluster.status(3).await["leader"].is_null());
}
