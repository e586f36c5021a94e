//! Calls drawn ahead of time with their right answers, then played against a store under the clock.
//!
//! A script is short enough to stay in the processor's nearest caches between being drawn and being played.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::model::Model;
use super::zipf::Zipf;
use crate::data::{Data, Packed, absent_id, shuffled, stored_id};
use crate::digest;
use crate::stores::{MANY, Session, Span, Store};

const MAX_STEPS: usize = 256;
const MAX_BYTES: usize = 16 << 10;

/// Adds one operation's calls to a script.
pub type Mix = fn(&mut Script);

#[derive(Clone, Copy, Debug)]
enum Call {
    Get,
    GetMany,
    GetInSnapshot,
    Put,
    Claim,
    ClaimMany,
    Swap,
    Transact,
    Scan(usize),
    ScanBack(usize),
    ScanPrefix,
}

struct Step {
    call: Call,
    keys: Range<usize>,
    values: Range<usize>,
    expected: u64,
}

pub struct Script<'a> {
    pub rng: fastrand::Rng,
    model: Model<'a>,
    zipf: Zipf,
    inserted: u64,
    steps: Vec<Step>,
    keys: Packed,
    values: Packed,
}

/// Choosing ids.
impl<'a> Script<'a> {
    pub fn new(data: &'a Data, seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            model: Model::new(data),
            zipf: Zipf::new(data.rows),
            inserted: 0,
            steps: Vec::new(),
            keys: Packed::default(),
            values: Packed::default(),
        }
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.rng.u32(..100) < chance
    }

    pub fn stored(&mut self) -> u64 {
        stored_id(self.rng.u64(..self.model.data.rows))
    }

    pub fn absent(&mut self) -> u64 {
        absent_id(self.rng.u64(..self.model.data.rows))
    }

    /// A stored id by Zipfian rank, with the popular ones scattered.
    pub fn popular(&mut self) -> u64 {
        stored_id(shuffled(self.zipf.rank(&mut self.rng), self.model.data.rows))
    }

    /// An id that no earlier call chose, for the first `2 * rows` calls.
    pub fn fresh(&mut self) -> u64 {
        self.inserted += 1;
        self.inserted_id(self.inserted - 1)
    }

    /// A stored id by Zipfian rank, newest first.
    pub fn recent(&mut self) -> u64 {
        let (age, data) = (self.zipf.rank(&mut self.rng), self.model.data);
        match age.checked_sub(self.inserted) {
            None => self.inserted_id(self.inserted - 1 - age),
            Some(age) => stored_id(data.load_order(data.rows - 1 - age)),
        }
    }

    fn inserted_id(&self, number: u64) -> u64 {
        let spare_ids = 2 * self.model.data.rows;
        let spare = shuffled(number % spare_ids, spare_ids);
        stored_id(spare / 2) + 2 + spare % 2
    }
}

/// Adding calls.
impl Script<'_> {
    pub fn get(&mut self, choose: fn(&mut Self) -> u64) {
        let id = choose(self);
        let expected = self.read(id);
        self.end_step(Call::Get, expected);
    }

    pub fn get_many(&mut self, choose: fn(&mut Self) -> u64) {
        self.read_several(Call::GetMany, MANY, choose);
    }

    pub fn get_in_snapshot(&mut self, count: usize) {
        self.read_several(Call::GetInSnapshot, count, Self::stored);
    }

    pub fn put(&mut self, choose: fn(&mut Self) -> u64) {
        let id = choose(self);
        self.push_key(id);
        self.push_new_value(id);
        self.end_step(Call::Put, 0);
    }

    /// Puts a stored row as it already is, so that the scripts of other threads stay right.
    pub fn rewrite(&mut self) {
        self.push_stored_row();
        self.end_step(Call::Put, 0);
    }

    pub fn get_then_put(&mut self, choose: fn(&mut Self) -> u64) {
        let id = choose(self);
        let expected = self.read(id);
        self.end_step(Call::Get, expected);
        self.push_key(id);
        self.push_new_value(id);
        self.end_step(Call::Put, 0);
    }

    pub fn claim(&mut self, choose: fn(&mut Self) -> u64) {
        let won = self.push_claim(choose);
        self.end_step(Call::Claim, won);
    }

    pub fn claim_many(&mut self, choose: fn(&mut Self) -> u64) {
        let expected = (0..MANY).fold(0, |all, _| digest::then(all, self.push_claim(choose)));
        self.end_step(Call::ClaimMany, expected);
    }

    pub fn swap(&mut self) {
        let id = self.push_stored_row();
        self.push_new_value(id);
        self.end_step(Call::Swap, 1);
    }

    pub fn transact(&mut self, count: usize) {
        let mut expected = 0;
        for _ in 0..count {
            let id = self.stored();
            expected = digest::then(expected, self.read(id));
            self.push_new_value(id);
        }
        self.end_step(Call::Transact, expected);
    }

    pub fn scan(&mut self, choose: fn(&mut Self) -> u64, limit: usize) {
        let id = choose(self);
        self.push_key(id);
        let expected = self.model.scan(id..self.model.data.ids(), limit);
        self.end_step(Call::Scan(limit), expected);
    }

    pub fn scan_back(&mut self, limit: usize) {
        let id = self.stored();
        self.push_key(id);
        let expected = self.model.scan((0..=id).rev(), limit);
        self.end_step(Call::ScanBack(limit), expected);
    }

    /// Scans the rows that share the first `len` bytes of a stored key.
    pub fn scan_prefix(&mut self, len: usize) {
        let (id, data) = (self.stored(), self.model.data);
        let mut prefix = data.key(id);
        prefix.truncate(len);
        let matches = |id: &u64| data.key(*id).starts_with(&prefix);
        let first = (0..id).rev().take_while(matches).last().unwrap_or(id);
        let expected = self.model.scan((first..data.ids()).take_while(matches), usize::MAX);
        self.keys.push(|out| out.extend_from_slice(&prefix));
        self.end_step(Call::ScanPrefix, expected);
    }

    fn push_key(&mut self, id: u64) {
        self.keys.push(|out| self.model.data.push_key(id, out));
    }

    fn push_stored_row(&mut self) -> u64 {
        let (id, data) = (self.stored(), self.model.data);
        let version = self.model.version(id).expect("loaded rows stay stored");
        self.push_key(id);
        self.values.push(|out| data.push_value(id, version, out));
        id
    }

    fn push_new_value(&mut self, id: u64) {
        let version = self.model.write(id);
        self.values.push(|out| self.model.data.push_value(id, version, out));
    }

    fn push_claim(&mut self, choose: fn(&mut Self) -> u64) -> u64 {
        let id = choose(self);
        let wins = self.model.version(id).is_none();
        self.push_key(id);
        if wins {
            self.push_new_value(id);
        } else {
            self.values.push(|out| self.model.data.push_value(id, u8::MAX, out));
        }
        u64::from(wins)
    }

    fn read(&mut self, id: u64) -> u64 {
        self.push_key(id);
        self.model.get(id)
    }

    fn read_several(&mut self, call: Call, count: usize, choose: fn(&mut Self) -> u64) {
        let mut expected = 0;
        for _ in 0..count {
            let id = choose(self);
            expected = digest::then(expected, self.read(id));
        }
        self.end_step(call, expected);
    }

    fn end_step(&mut self, call: Call, expected: u64) {
        let (keys, values) = self.steps.last().map_or((0, 0), |step| (step.keys.end, step.values.end));
        self.steps.push(Step { call, keys: keys..self.keys.count(), values: values..self.values.count(), expected });
    }
}

/// Playing.
impl Script<'_> {
    /// Draws up to `limit` operations and plays them. Returns how many, and the time that the store took.
    pub fn play(&mut self, store: &dyn Store, mix: Mix, limit: u64) -> Result<(u64, Duration)> {
        self.steps.clear();
        self.keys.clear();
        self.values.clear();
        let mut operations = 0;
        while operations < limit
            && self.steps.len() < MAX_STEPS
            && self.keys.byte_len() + self.values.byte_len() < MAX_BYTES
        {
            mix(self);
            operations += 1;
        }
        let (keys, values) = (self.keys.slices(), self.values.slices());
        let start = Instant::now();
        let mut session = store.session();
        for step in &self.steps {
            let keys = &keys[step.keys.clone()];
            let answer = perform(&mut *session, step.call, keys, &values[step.values.clone()])?;
            ensure!(answer == step.expected, "wrong answer to {:?} at key {}", step.call, keys[0].escape_ascii());
        }
        drop(session);
        Ok((operations, start.elapsed()))
    }
}

#[inline]
fn perform(session: &mut dyn Session, call: Call, keys: &[&[u8]], values: &[&[u8]]) -> Result<u64> {
    match call {
        Call::Get => session.get(keys[0]),
        Call::GetMany => {
            // Not `ABSENT`, so that an answer left out is a wrong one.
            let mut digests = [u64::MAX; MANY];
            session.get_many(keys, &mut digests)?;
            Ok(digests.into_iter().fold(0, digest::then))
        }
        Call::GetInSnapshot => session.get_in_snapshot(keys),
        Call::Put => session.put(keys[0], values[0]).map(|()| 0),
        Call::Claim => session.claim(keys[0], values[0]).map(u64::from),
        Call::ClaimMany => Ok(session.claim_many(keys, values)?.into_iter().map(u64::from).fold(0, digest::then)),
        Call::Swap => session.swap(keys[0], values[0], values[1]).map(u64::from),
        Call::Transact => session.transact(keys, values),
        Call::Scan(limit) => session.scan(Span::From(keys[0]), limit),
        Call::ScanBack(limit) => session.scan(Span::BackFrom(keys[0]), limit),
        Call::ScanPrefix => session.scan(Span::Prefix(keys[0]), usize::MAX),
    }
}
