//! When expiry makes a file worth rewriting.

/// Rows that all expire within this time of each other are left until the last has. A rewrite before
/// that would copy rows that are about to go.
pub(crate) const RECLAIM_PATIENCE_MS: u64 = 10_000;
/// An even number, so that halving keeps the samples evenly spaced.
const MAX_SAMPLES: usize = 2048;

/// Gathers the deadlines of a file's entries as it is written, in bounded memory.
#[derive(Default)]
pub(crate) struct Expiries {
    total_bytes: u64,
    expiring_bytes: u64,
    /// The earliest deadline and the latest.
    span_ms: Option<(u64, u64)>,
    /// The deadlines at evenly spaced bytes of the entries that expire.
    samples: Vec<u64>,
    /// The samples are `1 << stride_bits` bytes apart.
    stride_bits: u32,
}

impl Expiries {
    #[inline]
    pub(crate) fn add(&mut self, deadline_ms: Option<u64>, bytes: u64) {
        self.total_bytes += bytes;
        let Some(deadline_ms) = deadline_ms else { return };
        self.expiring_bytes += bytes;
        let (first, last) = self.span_ms.unwrap_or((deadline_ms, deadline_ms));
        self.span_ms = Some((first.min(deadline_ms), last.max(deadline_ms)));
        while (self.samples.len() as u64) << self.stride_bits < self.expiring_bytes {
            self.samples.push(deadline_ms);
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.stride_bits += 1;
            }
        }
    }

    /// `u64::MAX` if nothing expires.
    pub(crate) fn first_deadline_ms(&self) -> u64 {
        self.span_ms.map_or(u64::MAX, |(first, _)| first)
    }

    /// When a quarter of the file will have expired. If less ever does, or if the rest follows soon, it is
    /// when the last entry will. A file with under a thirty-second to gain is never worth rewriting: `u64::MAX`.
    pub(crate) fn reclaim_at_ms(&mut self) -> u64 {
        let Some((_, last_ms)) = self.span_ms.filter(|_| self.expiring_bytes * 32 >= self.total_bytes) else {
            return u64::MAX;
        };
        self.samples.sort_unstable();
        let quarter = (self.total_bytes.div_ceil(4) - 1) >> self.stride_bits;
        let quarter_ms = self.samples.get(quarter as usize).copied();
        quarter_ms.filter(|&quarter_ms| last_ms - quarter_ms > RECLAIM_PATIENCE_MS).unwrap_or(last_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For 100,000 rows, of which each `every`th expires at some time within `span_ms`.
    fn reclaim_at_ms(every: u64, span_ms: u64) -> u64 {
        let (mut expiries, mut rng) = (Expiries::default(), fastrand::Rng::with_seed(1));
        (0..100_000).for_each(|row| expiries.add((row % every == 0).then(|| rng.u64(..=span_ms)), 100));
        assert!(expiries.samples.len() < MAX_SAMPLES);
        expiries.reclaim_at_ms()
    }

    #[test]
    fn a_file_is_due_at_a_quarter_unless_the_rest_follows_soon() {
        assert!((210_000..290_000).contains(&reclaim_at_ms(1, 1_000_000)));
        assert!((450_000..550_000).contains(&reclaim_at_ms(2, 1_000_000)));
        assert!(reclaim_at_ms(10, 1_000_000) > 999_000);
        assert_eq!(reclaim_at_ms(1, 5_000), 5_000);
        assert_eq!(reclaim_at_ms(50, 5_000), u64::MAX);
    }
}
