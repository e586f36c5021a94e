//! Zipfian ranks with YCSB's skew, by the approximation that YCSB uses.

const SKEW: f64 = 0.99;

pub struct Zipf {
    count: u64,
    zeta: f64,
    eta: f64,
}

/// The sum of `rank^-SKEW` over `1..=count`, with an integral for the smooth tail.
fn zeta(count: u64) -> f64 {
    let summed = count.min(1000);
    let integral = |to: u64| (to as f64 + 0.5).powf(1.0 - SKEW) / (1.0 - SKEW);
    (1..=summed).map(|rank| (rank as f64).powf(-SKEW)).sum::<f64>() + integral(count) - integral(summed)
}

impl Zipf {
    pub fn new(count: u64) -> Self {
        let whole = zeta(count);
        Self { count, zeta: whole, eta: (1.0 - (2.0 / count as f64).powf(1.0 - SKEW)) / (1.0 - zeta(2) / whole) }
    }

    /// Rank 0 is the most frequent.
    pub fn rank(&self, rng: &mut fastrand::Rng) -> u64 {
        let uniform = rng.f64();
        let rank = match uniform * self.zeta {
            weight if weight < 1.0 => 0,
            weight if weight < 1.0 + 0.5_f64.powf(SKEW) => 1,
            _ => (self.count as f64 * (self.eta * (uniform - 1.0) + 1.0).powf(1.0 / (1.0 - SKEW))) as u64,
        };
        rank.min(self.count - 1)
    }
}
