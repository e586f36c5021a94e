//! The commit pipeline, driven from one thread by its tickets.

use std::time::{Duration, Instant};

use super::*;
use crate::engine::pipeline::{Pipeline, Ticket};
use crate::engine::status::Status;
use crate::error::{ErrorKind, Result};
use crate::memtable::{BatchSize, Memtable};
use crate::metrics::Total;
use crate::options::Durability::{self, Logged, Synced};
use crate::simulation::machine::Gate;

struct Rig {
    machine: Machine,
    parts: Recovered,
    pipeline: Pipeline,
}

impl Rig {
    fn new() -> Self {
        let machine = Machine::new();
        let parts = created(&machine);
        let status = Arc::new(Status::new(DIR.as_ref(), false));
        let metrics = parts.context.metrics.clone();
        let pipeline = Pipeline::new(empty_memtable(&parts), parts.logs.last().cloned(), status, metrics);
        Self { machine, parts, pipeline }
    }

    fn commit(&self, key: &str, durability: Durability) -> Result<Ticket> {
        self.pipeline.take_turn()?.commit(&put(key), durability)
    }

    fn visible_writes(&self) -> usize {
        let memtable = self.pipeline.take_last_turn().memtable().clone();
        memtable.entries_between(0, memtable.visible.load().end).count()
    }

    fn writes_after(&self, crash: Crash) -> usize {
        recovered_after(&self.machine, crash).replayed_writes
    }
}

fn empty_memtable(parts: &Recovered) -> Arc<Memtable> {
    parts.memtables.allocate(16 << 10, BatchSize::default(), 0).unwrap()
}

#[test]
fn a_logged_write_is_done_and_visible_at_once_with_no_sync() {
    let rig = Rig::new();
    assert!(matches!(rig.commit("a", Logged).unwrap().poll(), Some(Ok(()))));
    assert_eq!((rig.visible_writes(), rig.writes_after(Crash::Kill), rig.writes_after(Crash::LOSE_ALL)), (1, 1, 0));
}

#[test]
fn synced_writes_stay_hidden_until_one_sync_serves_them_all() {
    let rig = Rig::new();
    let syncs = || rig.parts.context.metrics.total(Total::Syncs);
    let syncs_before = syncs();
    let [first, second, third] = ["a", "b", "c"].map(|key| rig.commit(key, Synced).unwrap());
    assert!(first.poll().is_none() && rig.pipeline.last_ticket().poll().is_none());
    assert_eq!(rig.visible_writes(), 0);

    rig.pipeline.wait(second).unwrap();
    assert!([first, third, rig.pipeline.last_ticket()].iter().all(|ticket| matches!(ticket.poll(), Some(Ok(())))));
    assert_eq!((syncs() - syncs_before, rig.visible_writes(), rig.writes_after(Crash::LOSE_ALL)), (1, 3, 3));
}

#[test]
fn a_logged_write_behind_a_hidden_one_joins_its_group() {
    let rig = Rig::new();
    let (synced, logged) = (rig.commit("a", Synced).unwrap(), rig.commit("b", Logged).unwrap());
    assert!(logged.poll().is_none() && rig.visible_writes() == 0);
    rig.pipeline.wait(logged).unwrap();
    assert!(synced.poll().is_some() && rig.commit("c", Logged).unwrap().poll().is_some());
    assert_eq!((rig.visible_writes(), rig.writes_after(Crash::Kill), rig.writes_after(Crash::LOSE_ALL)), (3, 3, 2));
}

#[test]
fn logged_writers_that_compete_share_a_system_call_that_holds_no_turn() {
    let rig = Rig::new();
    let gate = Gate::shut(&rig.machine, 1, |call| call.action == Action::Write);
    let turn = rig.pipeline.take_turn().unwrap();
    std::thread::scope(|scope| {
        let write = |key: u32| rig.pipeline.wait(rig.commit(&key.to_string(), Logged).unwrap()).unwrap();
        let mut writers = vec![scope.spawn(move || write(0))];
        while rig.pipeline.contenders() == 0 {
            std::thread::yield_now();
        }
        drop(turn);
        gate.await_calls(1);
        // The first is held in its system call, and the turn is free for all the others.
        writers.extend((1..32).map(|key| scope.spawn(move || write(key))));
        while rig.pipeline.take_last_turn().memtable().key_count() < 32 {
            std::thread::yield_now();
        }
        assert!(rig.visible_writes() == 0 && !writers.iter().any(|writer| writer.is_finished()));
        let (_, calls) = rig.machine.record(|| {
            drop(gate);
            writers.into_iter().for_each(|writer| writer.join().unwrap());
        });
        // The one that was held may count too.
        assert!(matches!(calls.len(), 1 | 2) && calls.iter().all(|call| call.action == Action::Write));
    });
    assert_eq!((rig.visible_writes(), rig.writes_after(Crash::Kill)), (32, 32));
    assert!(rig.commit("alone again", Logged).unwrap().poll().is_some());
}

#[test]
fn after_a_failed_group_no_write_joins_until_the_memtable_is_replaced() {
    let rig = Rig::new();
    rig.pipeline.wait(rig.commit("kept", Synced).unwrap()).unwrap();
    let tickets = ["a", "b"].map(|key| rig.commit(key, Synced).unwrap());
    let once = std::sync::Mutex::new(Some(Fault::NoSpace));
    rig.machine.intercept(move |call| once.lock().unwrap().take_if(|_| call.action == Action::Write));
    for ticket in tickets {
        assert!(rig.pipeline.wait(ticket).unwrap_err().is_out_of_space());
    }
    assert!(rig.pipeline.has_failed_writes() && rig.commit("c", Synced).is_err());

    let (mut turn, clean) = (rig.pipeline.take_turn().unwrap(), empty_memtable(&rig.parts));
    turn.drain().unwrap();
    clean.copy_from(turn.memtable());
    turn.replace_memtable(clean);
    drop(turn);
    rig.pipeline.wait(rig.commit("d", Synced).unwrap()).unwrap();
    assert_eq!((rig.visible_writes(), rig.writes_after(Crash::LOSE_ALL)), (2, 2));
}

#[test]
fn a_failed_sync_ends_all_turns() {
    let rig = Rig::new();
    let ticket = rig.commit("a", Synced).unwrap();
    rig.machine.intercept(|call| (call.action == Action::Sync).then_some(Fault::Refused));
    assert_eq!(rig.pipeline.wait(ticket).unwrap_err().kind(), ErrorKind::WritesStopped);
    rig.machine.stop_intercepting();
    assert!(rig.pipeline.take_turn().is_err());
    assert_eq!(rig.visible_writes(), 0);
}

#[test]
fn a_reservation_lets_only_its_holder_write() {
    let rig = Rig::new();
    rig.pipeline.take_turn().unwrap().reserve_until(Instant::now() + Duration::from_secs(3600));
    assert!(rig.pipeline.take_turn_unless_reserved().is_none());
    std::thread::scope(|scope| {
        let other = scope.spawn(|| rig.pipeline.take_turn().unwrap().memtable().key_count());
        (0..50).for_each(|number| drop(rig.commit(&number.to_string(), Logged).unwrap()));
        rig.pipeline.end_reservation();
        assert_eq!(other.join().unwrap(), 50);
    });
}
