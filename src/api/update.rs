//! A keyspace's updates and counters: writes whose value is made from the stored one.

use std::io::Write;
use std::time::Duration;

use super::Keyspace;
use crate::encoding::{Entries, Value, check_key};
use crate::error::{Error, Result};

const MAX_COUNT_BYTES: usize = "-9223372036854775808".len();
/// How much of a key or a value an error quotes.
const QUOTED_BYTES: usize = 40;

impl Keyspace {
    /// Atomically replaces the value of `key` with what `change` makes of it, and returns that.
    /// `None` stands for absent on both sides. A key that was to expire keeps its deadline.
    ///
    /// If another write changes the key meanwhile, `change` runs again, so it should have no other
    /// effects. Writers of other keys go on while it runs. A new key normally costs no read.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = nopedb::Db::open(&dir)?;
    /// let append = |old: Option<&[u8]>| Some([old.unwrap_or_default(), b"ha"].concat());
    /// db.update("laugh", append)?;
    /// assert_eq!(db.update("laugh", append)?.unwrap(), "haha");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Value>> {
        self.change_value(key.as_ref(), None, &mut change)
    }

    /// [`update`](Self::update), by which a key that was absent expires after `ttl`.
    pub fn update_with_initial_ttl(
        &self,
        key: impl AsRef<[u8]>,
        ttl: Duration,
        mut change: impl FnMut(Option<&[u8]>) -> Option<Vec<u8>>,
    ) -> Result<Option<Value>> {
        self.change_value(key.as_ref(), Some(ttl), &mut change)
    }

    /// Atomically adds `by` to the count under `key`, and returns the sum. A key that was to expire
    /// keeps its deadline. Threads that increment one key share their syncs.
    ///
    /// A count is stored as decimal text, and an absent key counts as 0. Any other value, or a sum
    /// outside `i64`, is [`InvalidInput`](crate::ErrorKind::InvalidInput) and changes nothing.
    pub fn increment(&self, key: impl AsRef<[u8]>, by: i64) -> Result<i64> {
        self.add(key.as_ref(), by, None)
    }

    /// [`increment`](Self::increment), by which a key that was absent expires after `ttl`. The count
    /// so starts again `ttl` after its first increment, as a rate limit needs.
    pub fn increment_with_initial_ttl(&self, key: impl AsRef<[u8]>, by: i64, ttl: Duration) -> Result<i64> {
        self.add(key.as_ref(), by, Some(ttl))
    }

    fn change_value(
        &self,
        key: &[u8],
        initial_ttl: Option<Duration>,
        change: &mut Change<'_>,
    ) -> Result<Option<Value>> {
        let prefix = self.info.id.prefix();
        let new = self.rewrite(key, initial_ttl, |old, deadline_ms, entries| {
            let new = change(old);
            match &new {
                Some(value) => entries.put(prefix, key, value, deadline_ms)?,
                None if old.is_some() => entries.delete(prefix, key)?,
                None => {}
            }
            Ok(new)
        })?;
        Ok(new.as_deref().map(Value::from))
    }

    fn add(&self, key: &[u8], by: i64, initial_ttl: Option<Duration>) -> Result<i64> {
        self.rewrite(key, initial_ttl, |old, deadline_ms, entries| {
            let refuse = |cause: String| Error::invalid(format!("cannot increment {}: {cause}", quoted(key)));
            let parse = |text| {
                let count = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
                count.ok_or_else(|| refuse(format!("its value {} is not a 64-bit decimal integer", quoted(text))))
            };
            let count = old.map_or(Ok(0), parse)?;
            let sum = count.checked_add(by).ok_or_else(|| refuse(format!("{count} + {by} overflows 64 bits")))?;

            let mut text = [0; MAX_COUNT_BYTES];
            let mut unused = &mut text[..];
            write!(unused, "{sum}").expect("every count fits");
            let len = MAX_COUNT_BYTES - unused.len();
            entries.put(self.info.id.prefix(), key, &text[..len], deadline_ms)?;
            Ok(sum)
        })
    }

    /// Has `decide` write `key`, given its value and the deadline for its next one.
    #[inline]
    fn rewrite<T>(
        &self,
        key: &[u8],
        initial_ttl: Option<Duration>,
        mut decide: impl FnMut(Option<&[u8]>, Option<u64>, &mut Entries) -> Result<T>,
    ) -> Result<T> {
        let engine = &*self.handle.engine;
        check_key(key)?;
        engine.check_writable()?;
        let latch = self.with_hashed(key, |key| engine.latch(key));
        self.read_and_write(key, true, latch, |old, deadline_ms, entries| {
            let initial_deadline_ms = || initial_ttl.map(|ttl| self.handle.deadline_after(ttl));
            decide(old, if old.is_some() { deadline_ms } else { initial_deadline_ms() }, entries)
        })
    }
}

type Change<'a> = dyn FnMut(Option<&[u8]>) -> Option<Vec<u8>> + 'a;

fn quoted(bytes: &[u8]) -> String {
    let more = if bytes.len() > QUOTED_BYTES { "..." } else { "" };
    format!("\"{}\"{more}", bytes[..bytes.len().min(QUOTED_BYTES)].escape_ascii())
}
