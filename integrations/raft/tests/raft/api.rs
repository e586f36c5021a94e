//! The HTTP interface, as the manual gives it.

use std::time::Instant;

use crate::support::{Client, Cluster, eventually};

#[tokio::test]
async fn each_route_answers_as_the_manual_says_also_on_a_follower() {
    let cluster = Cluster::start(3, &[]).await;
    let follower = cluster.leader().await % 3 + 1;
    let (long_key, long_value) = (format!("PUT /keys/{}", "k".repeat(4097)), "v".repeat(1 << 20));
    let long_batch = format!("[{}]", [r#"{"delete":"a"}"#; 10_001].join(","));
    let script = [
        ("GET /keys/name", "", 404, "absent"),
        ("POST /claim/name", "ada", 200, "won"),
        ("POST /claim/name", "bo", 409, "taken"),
        ("PUT /keys/name?if=bo", "cy", 409, "does not hold"),
        ("PUT /keys/name?if=ada", "c y+", 200, "ok"),
        ("PUT /keys/name?iff=ada", "dee", 400, "no parameter \"iff\""),
        ("PUT /keys/name?if=a&if=b", "dee", 400, "given twice"),
        ("GET /keys/name", "", 200, "c y+"),
        ("POST /increment/name", "", 422, "not a decimal number"),
        ("DELETE /keys/name?if=ada", "", 409, "does not hold"),
        ("DELETE /keys/name?if=c+y%2B", "", 200, "ok"),
        ("PUT /keys/name?if=", "dee", 409, "does not hold"),
        ("PUT /keys/a/b%2F%FF", "binary", 200, "ok"),
        ("GET /keys/a%2fb/%ff", "", 200, "binary"),
        ("POST /increment/n", "", 200, "1"),
        ("POST /increment/n?by=-3", "", 200, "-2"),
        ("POST /increment/n?by=-9223372036854775807", "", 422, "does not fit"),
        ("POST /increment/n?by=one", "", 400, "`by`"),
        ("POST /batch", r#"[{"put":"a","value":"1","ttl":"1h"},{"put":"","value":""}]"#, 400, "a key must"),
        ("GET /keys/a", "", 404, "absent"),
        ("POST /batch", r#"[{"put":"a","value":"1","ttl":"1h"},{"delete":"n"}]"#, 200, "ok"),
        ("GET /keys/a", "", 200, "1"),
        ("GET /keys/n", "", 404, "absent"),
        ("POST /batch", r#"[{"put":"a"}]"#, 400, "item 0"),
        ("POST /batch", r#"[{"\u001b":"a"}]"#, 400, r"\u{1b}"),
        ("POST /batch", &long_batch, 413, "10000 writes"),
        ("PUT /keys/a?ttl=0s", "", 400, "at least 1 ms"),
        ("PUT /keys/a?ttl=soon", "", 400, "a duration"),
        ("PUT /keys/a?ttl=500000000000y", "long", 200, "ok"),
        ("GET /keys/a", "", 200, "long"),
        ("DELETE /keys/a", "", 200, "ok"),
        (&long_key, "", 400, "4096 bytes"),
        ("GET /keys/", "", 400, "a key must"),
        ("PUT /keys/large", &long_value, 200, "ok"),
        ("GET /keys/large", "", 200, &long_value),
        ("GET /kyes/a", "", 400, "the routes are"),
    ];
    for (line, body, status, text) in script {
        let answer = cluster.ask(follower, line, body).await;
        assert!(answer.0 == status && answer.1.contains(text), "{line:.80}: {} {:.200}", answer.0, answer.1);
    }
}

#[tokio::test]
async fn a_lease_ends_and_stays_ended_under_the_next_leader() {
    let mut cluster = Cluster::start(3, &[]).await;
    let leader = cluster.leader().await;
    let follower = leader % 3 + 1;
    cluster.ok(leader, "POST /claim/long?ttl=1h", "ada").await;
    cluster.ok(leader, "POST /claim/short?ttl=100ms", "ada").await;
    cluster.ok(leader, "PUT /keys/unread?ttl=100ms", "ada").await;
    eventually("the end", async || (cluster.ask(leader, "GET /keys/short", "").await.0 == 404).then_some(())).await;
    cluster.kill(leader).await;
    assert_eq!(cluster.ask(follower, "GET /keys/short", "").await.0, 404);
    assert_eq!(cluster.ask(follower, "POST /claim/long", "bo").await.0, 409);

    // With no client writing, the leader's own ticks move time on.
    cluster.ok(follower, "PUT /keys/idle?ttl=300ms", "").await;
    cluster.ok(follower, "PUT /keys/marker", "").await;
    for (key, status) in [("marker", 200), ("idle", 404), ("unread", 404)] {
        let line = format!("GET /keys/{key}?local");
        eventually(key, async || (cluster.ask(follower, &line, "").await.0 == status).then_some(())).await;
    }
    assert_eq!(cluster.ok(follower, "POST /claim/short", "bo").await, "won");
}

#[tokio::test]
async fn a_write_costs_one_sync_on_each_node() {
    const WRITES: u64 = 200;
    let cluster = Cluster::start(3, &[]).await;
    let leader = cluster.leader().await;
    let counts = async || {
        let mut counts = Vec::new();
        for id in 1..=3 {
            let status = cluster.status(id).await;
            counts.push((status["syncs"].as_u64().unwrap(), status["term"].as_u64().unwrap()));
        }
        counts
    };
    let (start, before) = (Instant::now(), counts().await);
    let mut client = Client::new(cluster.address(leader));
    for write in 0..WRITES {
        let value = if write % 2 == 0 { "small".into() } else { "large".repeat(2000) };
        client.send(&format!("POST /claim/{write}"), None, value).await.unwrap();
    }
    let after = counts().await;
    let mut total = 0;
    for ((old_syncs, old_term), (syncs, term)) in before.into_iter().zip(after) {
        // In the background, the state's two files are synced once a second. An election takes a few syncs too.
        let background = 2 * (start.elapsed().as_secs() + 1) + 4 * (term - old_term + 1);
        assert!(syncs - old_syncs <= WRITES + background, "{} syncs", syncs - old_syncs);
        total += syncs - old_syncs;
    }
    assert!(total >= WRITES, "{total} syncs");
}
