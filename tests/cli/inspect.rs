//! `stats`, `explain`, `size` and the maintenance commands.

use std::fs;

use crate::support::{Sandbox, numbered};

fn two_runs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", numbered(0..20_000)).ok();
    sandbox.feed("load db", numbered([5, 15_000])).ok();
    sandbox
}

#[test]
fn stats_draws_each_run() {
    let sandbox = two_runs();
    let stats = sandbox.stats();
    assert_eq!((&stats["runs"][0]["keys"], &stats["runs"][1]["keys"]), (&2.into(), &20_000.into()));
    assert!((0.005..0.02).contains(&stats["runs"][1]["predicted_rate"].as_f64().unwrap()), "{stats}");
    let table = sandbox.run("stats db").text();
    let bars: Vec<_> = table.lines().take(3).map(|line| line.matches('█').count()).collect();
    assert_eq!(bars, [0, 1, 20], "{table}");
    assert!(table.contains("20,000   bloom"), "{table}");
}

#[test]
fn stats_tells_of_garbage_and_memory() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db --memory 64KiB", numbered(0..20_000)).ok();
    let db = nopedb::Db::options().write_buffer_size(64 << 10).open(sandbox.path("db")).unwrap();
    db.ingest(numbered(0..3_000).lines().map(|key| (key, "new"))).unwrap();
    db.close().unwrap();

    let stats = sandbox.stats();
    let figure = |name: &str| stats[name].as_u64().unwrap();
    assert!((1..figure("disk_bytes") / 2).contains(&figure("garbage_bytes")), "{stats}");
    assert!((1..=figure("memory_bytes")).contains(&figure("metadata_bytes")), "{stats}");
    let text = sandbox.run("stats db").text();
    assert!(text.contains("\ngarbage    about ") && text.contains("\nmemory     "), "{text}");
}

#[test]
fn explain_names_each_table_asked() {
    let explanation = two_runs().run("explain db key0000007").text();
    assert_eq!(explanation.matches(".sst").count(), 2, "{explanation}");
    assert!(explanation.contains("found"), "{explanation}");
}

#[test]
fn compact_leaves_one_run_with_the_chosen_filter() {
    let sandbox = two_runs();
    for filter in ["ribbon", "none", "bloom"] {
        sandbox.run(&format!("compact db --filter {filter}")).ok().says("in 1 run");
        let stats = sandbox.stats();
        assert_eq!((&stats["keys"], &stats["runs"][0]["filter"]), (&20_000.into(), &filter.into()));
    }
}

#[test]
fn a_checkpoint_is_a_database_of_its_own() {
    let sandbox = two_runs();
    sandbox.run("checkpoint db copy").ok();
    sandbox.run("delete db key0000005").ok();
    sandbox.run("get copy key0000005").ok();
    sandbox.run("checkpoint db copy").fails("copy");
}

#[test]
fn damage_is_found_and_worked_around() {
    let sandbox = Sandbox::new();
    sandbox.feed("load db", numbered(0..20_000)).ok();
    assert!(sandbox.run("verify db").text().contains("20,000 keys"));
    assert!(sandbox.run("repair db whole").text().contains("nothing was lost"));

    let mut files = fs::read_dir(sandbox.path("db")).unwrap().map(|entry| entry.unwrap().path());
    let table = files.find(|path| path.extension().is_some_and(|extension| extension == "sst")).unwrap();
    let mut bytes = fs::read(&table).unwrap();
    bytes[100] ^= 1;
    fs::write(&table, bytes).unwrap();

    sandbox.run("verify db").exits(1).says(table.file_name().unwrap().to_str().unwrap());
    // Status 1 would read as "not found".
    sandbox.run("get db key0000001").fails("damaged");
    let dump = sandbox.run("dump db").fails("damaged").stdout;
    sandbox.feed("load copy", dump).fails("cut short");
    sandbox.run("repair db fixed").exits(1);
    sandbox.run("verify fixed").ok();
    assert!((15_000..20_000).contains(&sandbox.rows("fixed").len()));
}

#[test]
fn size_plans_a_filter() {
    let sandbox = Sandbox::new();
    let plan = sandbox.run("size --keys 1000000 --rate 0.01").text();
    let bloom = nopedb::filter::BloomSize::for_rate(1_000_000, 0.01).unwrap();
    let row = plan.lines().find(|line| line.starts_with("bloom")).unwrap().replace(',', "");
    assert!(row.contains(&bloom.bytes.to_string()) && row.ends_with(&format!(" {}", bloom.probes)), "{plan}");
    assert!(plan.contains("9,585,059 bits"), "{plan}");
    sandbox.run("size --keys 1M --rate 1%").prints(plan);
    for bad in ["--keys 0 --rate 0.1", "--keys 1.5 --rate 0.1", "--keys 9 --rate 1", "--keys 9 --rate nan"] {
        sandbox.run(&format!("size {bad}")).exits(2);
    }
}
