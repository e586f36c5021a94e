//! Prometheus's format, from the command and from the `warden` example's server.

#[path = "../../examples/warden/http.rs"]
mod http;
#[path = "../../examples/warden/store.rs"]
mod store;

use std::time::Duration;

use crate::support::{Sandbox, finish, installed, numbered};

fn assert_promtool_accepts(sandbox: &Sandbox, metrics: &str) {
    if installed("promtool", "prometheus") {
        finish(&mut sandbox.program("promtool", "check metrics"), metrics).ok();
    }
}

fn figure(metrics: &str, name: &str) -> u64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
}

#[test]
fn stats_prints_prometheus_format() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", numbered(0..1_000)).ok();
    let metrics = sandbox.run("stats db --prometheus").text();
    assert_eq!(figure(&metrics, "nopedb_entries"), 1_000);
    assert_eq!(sandbox.stats()["disk_bytes"], figure(&metrics, "nopedb_disk_bytes"));
    assert_promtool_accepts(&sandbox, &metrics);
    sandbox.run("stats db --prometheus --json").exits(2);
}

#[test]
fn warden_serves_its_metrics() {
    const USERS: u64 = 1_000;
    let sandbox = Sandbox::new();
    let db = sandbox.open("db");
    db.ingest((0..USERS).map(|user| (http::id_of(user).to_be_bytes(), ""))).unwrap();
    let users = db.clone();
    let store = move |action, id| store::answer(users.clone(), action, id);
    let metrics = move || db.stats().to_prometheus();
    let load = http::Load { users: USERS, duration: Duration::from_millis(300), visitors: 150 };
    let served = http::serve_and_load(load, store, metrics).unwrap();

    let gets = figure(&served.metrics, "nopedb_gets_total");
    assert_eq!(gets, served.found + served.not_found + 3 * load.visitors, "at {} a second", served.per_second());
    assert_eq!(figure(&served.metrics, "nopedb_commits_total"), 2 * load.visitors, "in {:?}", served.visits);
    assert_promtool_accepts(&sandbox, &served.metrics);
}
