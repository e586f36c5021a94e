//! Making a Bloom filter of a keyspace's keys, to use apart from the store.

use super::{Keyspace, Scan, Snapshot};
use crate::error::{Error, Result};
use crate::filter::{BloomFilter, BloomSize};

impl Keyspace {
    /// A filter of the live keys with false-positive rate `rate`, to use apart from the store.
    /// It counts the keys, and then scans them.
    pub fn export_filter(&self, rate: f64) -> Result<BloomFilter> {
        // The count and the scan must see the same keys.
        let snapshot = Snapshot::new(self.clone());
        // Unlike a keyspace, a snapshot does not report that the keyspace was dropped.
        self.check()?;
        snapshot.export_filter(rate)
    }

    /// A filter of the live keys with room to grow: it keeps to `rate` until it holds `capacity` keys.
    /// It scans once, and fails if there are more keys than that already.
    ///
    /// Any filter made with the same two arguments can be joined to it:
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nopedb::Db::open(dir.path())?;
    /// db.put("ada", "")?;
    /// let mut all = db.export_filter_with_capacity(1_000, 0.01)?;
    ///
    /// let mut today = nopedb::filter::BloomFilter::with_rate(1_000, 0.01)?;
    /// today.insert("grace");
    /// all.union(&today)?;
    /// assert_eq!(all.contains_many(["ada", "grace"]), [true, true]);
    /// # Ok::<(), nopedb::Error>(())
    /// ```
    pub fn export_filter_with_capacity(&self, capacity: u64, rate: f64) -> Result<BloomFilter> {
        filter_of(self.iter(), capacity, rate)
    }
}

impl Snapshot {
    /// [`Keyspace::export_filter`] at this moment.
    pub fn export_filter(&self, rate: f64) -> Result<BloomFilter> {
        // A senseless rate is refused before the keys are counted.
        BloomSize::for_rate(1, rate)?;
        // Expired keys come back if the clock is set back, so the count is not enforced as a limit.
        let mut filter = BloomFilter::with_rate(self.len()?, rate)?;
        insert_keys(self.iter(), &mut filter)?;
        Ok(filter)
    }

    /// [`Keyspace::export_filter_with_capacity`] at this moment.
    pub fn export_filter_with_capacity(&self, capacity: u64, rate: f64) -> Result<BloomFilter> {
        filter_of(self.iter(), capacity, rate)
    }
}

fn filter_of(rows: Scan, capacity: u64, rate: f64) -> Result<BloomFilter> {
    let mut filter = BloomFilter::with_rate(capacity, rate)?;
    let count = insert_keys(rows, &mut filter)?;
    if count > capacity {
        return Err(Error::invalid(format!("the keyspace has {count} keys, more than the capacity of {capacity}")));
    }
    Ok(filter)
}

/// Returns how many keys there were.
fn insert_keys(rows: Scan, filter: &mut BloomFilter) -> Result<u64> {
    let mut keys = rows.keys();
    let mut count = 0;
    while let Some(key) = keys.next_ref()? {
        filter.insert(key);
        count += 1;
    }
    Ok(count)
}
