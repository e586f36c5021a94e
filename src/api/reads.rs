//! The read methods that a keyspace and a snapshot have in common.

use std::time::SystemTime;

use super::Explanation;
use crate::clock::CallTime;
use crate::encoding::{Value, check_key};
use crate::engine::Engine;
use crate::error::Result;
use crate::keys::{HashedKey, KeyspaceId};
use crate::metrics::Count;
use crate::table::{Io, TableContext};
use crate::tree::{Answer, Lookup, Place, ReadStateRef, Tracer, Verdict};

/// How many keys of a batched read are in flight at once.
const GROUP_KEYS: usize = 64;

/// What [`try_get`](crate::Keyspace::try_get) could tell without touching a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    /// The key is certainly not stored.
    Absent,
    /// The key's value.
    Found(Value),
    /// Only a read can tell; call `get` where it is fine to block.
    NeedsIo,
}

/// Point reads of one keyspace, in one state and at one time.
pub(super) struct Reads<'a> {
    context: &'a TableContext,
    keyspace: &'a KeyspaceId,
    state: ReadStateRef<'a>,
    time: CallTime<'a>,
}

impl<'a> Reads<'a> {
    #[inline(always)]
    pub(super) fn new(engine: &'a Engine, keyspace: &'a KeyspaceId, state: ReadStateRef<'a>) -> Self {
        Self { context: engine.context(), keyspace, state, time: CallTime::new(engine.clock(), None) }
    }

    /// The same, with rows expiring as of `time_ms`.
    pub(super) fn at_time(engine: &'a Engine, keyspace: &'a KeyspaceId, state: ReadStateRef<'a>, time_ms: u64) -> Self {
        Self { time: CallTime::new(engine.clock(), Some(time_ms)), ..Self::new(engine, keyspace, state) }
    }

    #[inline(always)]
    fn lookup<Trace: Tracer>(&self, wants_value: bool, trace: Trace) -> Lookup<'_, Trace> {
        Lookup { context: self.context, state: &self.state, time: &self.time, wants_value, trace }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: &[u8], wants_value: bool, io: Io, trace: impl Tracer) -> Result<Answer> {
        self.begin_get(key)?;
        self.lookup(wants_value, trace).get(&self.keyspace.hashed(self.context.seed, key, &mut Vec::new()), io)
    }

    #[inline(always)]
    fn begin_get(&self, key: &[u8]) -> Result<()> {
        check_key(key)?;
        self.context.count(Count::Gets, 1);
        Ok(())
    }

    /// Without `wants_value`, a found key's value is left empty.
    #[inline(always)]
    pub(super) fn get(&self, key: &[u8], wants_value: bool) -> Result<Option<Value>> {
        self.begin_get(key)?;
        self.finish_get(key, wants_value)
    }

    /// A [`get`](Self::get) of a key that has been checked and counted.
    #[inline(always)]
    pub(super) fn finish_get(&self, key: &[u8], wants_value: bool) -> Result<Option<Value>> {
        self.lookup(wants_value, no_trace).get_value(&self.keyspace.hashed(self.context.seed, key, &mut Vec::new()))
    }

    pub(super) fn try_get(&self, key: &[u8]) -> Result<Probe> {
        Ok(match self.find(key, true, Io::Never, no_trace)? {
            Answer::Absent => Probe::Absent,
            Answer::Found { value, .. } => Probe::Found(value),
            Answer::Separated { .. } | Answer::NeedsIo => Probe::NeedsIo,
        })
    }

    pub(super) fn try_contains(&self, key: &[u8]) -> Result<Option<bool>> {
        Ok(match self.find(key, false, Io::Never, no_trace)? {
            Answer::NeedsIo => None,
            answer => Some(!matches!(answer, Answer::Absent)),
        })
    }

    pub(super) fn expires_at(&self, key: &[u8]) -> Result<Option<SystemTime>> {
        Ok(match self.find(key, false, Io::Wait, no_trace)? {
            Answer::Found { deadline_ms: Some(deadline_ms), .. } => self.time.converter().system_time(deadline_ms),
            _ => None,
        })
    }

    pub(super) fn explain(&self, key: &[u8]) -> Result<Explanation> {
        let explanation = std::cell::RefCell::new(Explanation::default());
        let trace = |place: Place<'_>, verdict| explanation.borrow_mut().add(self.state.view, &place, verdict);
        self.find(key, false, Io::Wait, trace)?;
        Ok(explanation.into_inner())
    }

    /// Looks up all `keys`, and returns what `convert` makes of each value, in the order asked.
    pub(super) fn get_many<T>(
        &self,
        keys: impl Iterator<Item: AsRef<[u8]>>,
        wants_value: bool,
        convert: impl Fn(Option<Value>) -> T,
    ) -> Result<Vec<T>> {
        let mut results = Vec::with_capacity(keys.size_hint().0);
        let mut keys = keys.peekable();
        let mut group = Vec::with_capacity(GROUP_KEYS);
        let mut buffers = [const { Vec::new() }; GROUP_KEYS];
        while keys.peek().is_some() {
            group.clear();
            group.extend(keys.by_ref().take(GROUP_KEYS));
            group.iter().try_for_each(|key| check_key(key.as_ref()))?;
            let hashed = group
                .iter()
                .zip(&mut buffers)
                .map(|(key, buffer)| self.keyspace.hashed(self.context.seed, key.as_ref(), buffer));
            let start = results.len();
            results.resize_with(start + group.len(), || convert(None));
            let mut found = |place, value| results[start + place] = convert(Some(value));
            self.get_stored(&hashed.collect::<Vec<_>>(), wants_value, &mut found)?;
        }
        Ok(results)
    }

    /// Gives `found` the place and the value of each of `keys` that is present. They have their keyspace in front.
    pub(super) fn get_stored(
        &self,
        keys: &[HashedKey<'_>],
        wants_value: bool,
        found: &mut dyn FnMut(usize, Value),
    ) -> Result<()> {
        self.context.count(Count::Gets, keys.len() as u64);
        let mut answers = [const { None }; GROUP_KEYS];
        for (start, group) in (0..).step_by(GROUP_KEYS).zip(keys.chunks(GROUP_KEYS)) {
            self.lookup(wants_value, no_trace).get_many(group, &mut answers)?;
            for (place, answer) in (start..).zip(&mut answers[..group.len()]).filter(|(_, answer)| answer.is_some()) {
                if let Some(value) = answer.take().and_then(Answer::into_value) {
                    found(place, value);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
pub(super) fn no_trace(_: Place<'_>, _: Verdict) {}

/// Expands to the public read methods, for a type that has `read` and `scan`.
macro_rules! read_methods {
    () => {
        /// The value of `key`. An absent key normally costs a few filter checks and no read.
        #[inline]
        pub fn get(&self, key: impl AsRef<[u8]>) -> $crate::Result<Option<$crate::Value>> {
            self.find(key.as_ref(), true)
        }

        /// Whether `key` is stored. The answer is exact, and the value is not copied.
        #[inline]
        pub fn contains(&self, key: impl AsRef<[u8]>) -> $crate::Result<bool> {
            Ok(self.find(key.as_ref(), false)?.is_some())
        }

        /// This is not generic, so that the whole path is compiled as one function.
        fn find(&self, key: &[u8], wants_value: bool) -> $crate::Result<Option<$crate::Value>> {
            self.read(
                #[inline(always)]
                |reads| reads.get(key, wants_value),
            )
        }

        /// The values of `keys` at one moment, in the order asked. Faster than a loop of gets, as
        /// cache misses and device reads overlap.
        pub fn get_many(
            &self,
            keys: impl IntoIterator<Item: AsRef<[u8]>>,
        ) -> $crate::Result<Vec<Option<$crate::Value>>> {
            self.read(|reads| reads.get_many(keys.into_iter(), true, |value| value))
        }

        /// [`get_many`](Self::get_many) without copying the values.
        pub fn contains_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> $crate::Result<Vec<bool>> {
            self.read(|reads| reads.get_many(keys.into_iter(), false, |value| value.is_some()))
        }

        /// A [`get`](Self::get) that never touches a file, and so may run on an event loop. A
        /// table's filter is loaded by the first `get` that needs it.
        pub fn try_get(&self, key: impl AsRef<[u8]>) -> $crate::Result<$crate::Probe> {
            self.read(|reads| reads.try_get(key.as_ref()))
        }

        /// A [`contains`](Self::contains) that never touches a file. `None` if only a read can tell.
        pub fn try_contains(&self, key: impl AsRef<[u8]>) -> $crate::Result<Option<bool>> {
            self.read(|reads| reads.try_contains(key.as_ref()))
        }

        /// When `key` expires, by the system clock as it stands now. `None` if the key is absent or
        /// never expires.
        pub fn expires_at(&self, key: impl AsRef<[u8]>) -> $crate::Result<Option<::std::time::SystemTime>> {
            self.read(|reads| reads.expires_at(key.as_ref()))
        }

        /// The exact number of keys. [`Scan::len`](crate::Scan::len) counts those of a range, and says what
        /// that costs.
        pub fn len(&self) -> $crate::Result<u64> {
            self.iter().len()
        }

        /// About how many keys and bytes lie in `range`, in microseconds and without reading a data block. On a
        /// settled database it is within 20%, give or take the rows of a block at each end, which are at most a
        /// few hundred. Expired rows count until compaction removes them.
        ///
        /// Like a scan, it first sorts what has been written since the last one, and loads the indexes that it needs.
        pub fn estimate<K: AsRef<[u8]>>(&self, range: impl $crate::KeyBounds<K>) -> $crate::Result<$crate::Estimate> {
            self.range(range).estimate()
        }

        /// Whether there is no key.
        pub fn is_empty(&self) -> $crate::Result<bool> {
            Ok(self.iter().keys().next_ref()?.is_none())
        }

        /// Looks `key` up, and tells what each memtable and run had to say.
        pub fn explain(&self, key: impl AsRef<[u8]>) -> $crate::Result<$crate::Explanation> {
            self.read(|reads| reads.explain(key.as_ref()))
        }

        /// All rows, in key order.
        pub fn iter(&self) -> $crate::Scan {
            self.range(..)
        }

        /// The rows whose keys lie in `range`, in key order. A reversed range is empty.
        pub fn range<K: AsRef<[u8]>>(&self, range: impl $crate::KeyBounds<K>) -> $crate::Scan {
            self.scan(|id| id.range(&range), false)
        }

        /// The rows whose keys start with `prefix`, in key order.
        pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> $crate::Scan {
            self.scan(|id| id.starting_with(prefix.as_ref()), true)
        }
    };
}
pub(super) use read_methods;
