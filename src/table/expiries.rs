//! When expiry makes a file worth rewriting.

/// Gathers the deadlines of a file's entries as it is written.
#[derive(Default)]
pub(crate) struct Expiries {
    total_bytes: u64,
    /// The deadline and size of each entry that expires.
    expiring: Vec<(u64, u64)>,
}

impl Expiries {
    #[inline]
    pub(crate) fn add(&mut self, deadline_ms: Option<u64>, bytes: u64) {
        self.total_bytes += bytes;
        self.expiring.extend(deadline_ms.map(|deadline| (deadline, bytes)));
    }

    /// `u64::MAX` if nothing expires.
    pub(crate) fn first_deadline_ms(&self) -> u64 {
        self.expiring.iter().map(|&(deadline, _)| deadline).min().unwrap_or(u64::MAX)
    }

    /// When a quarter of the file will have expired or, if less ever does, when the last entry
    /// will. A file with under a thirty-second to gain is never worth rewriting: `u64::MAX`.
    pub(crate) fn reclaim_at_ms(&mut self) -> u64 {
        self.expiring.sort_unstable();
        let mut expired_bytes = 0;
        for &(deadline, bytes) in &self.expiring {
            expired_bytes += bytes;
            if expired_bytes * 4 >= self.total_bytes {
                return deadline;
            }
        }
        self.expiring
            .last()
            .filter(|_| expired_bytes * 32 >= self.total_bytes)
            .map_or(u64::MAX, |&(deadline, _)| deadline)
    }
}
