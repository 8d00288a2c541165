//! How long to wait before another try.

use std::time::Duration;

/// As good as for ever, and still safe to add to a time.
pub(crate) const FAR: Duration = Duration::from_hours(24 * 365 * 30);

/// Waits that double, with jitter so that consumers do not retry in step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Between tries to reach a database or a broker.
    pub const OUTAGE: Self = Self {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(5),
    };

    /// The shorter of two, step by step.
    pub fn min(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            longest: self.longest.min(other.longest),
        }
    }

    /// The wait after this many failures in a row: between half and all of the doubled step.
    pub fn after(self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        let half = self.first.saturating_mul(factor).min(self.longest).min(FAR) / 2;
        half + half.mul_f64(fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_and_varies() {
        fastrand::seed(1);
        for (failures, step) in [(1, 100), (2, 200), (4, 800), (7, 5000), (u32::MAX, 5000)] {
            let step = Duration::from_millis(step);
            let waits: Vec<_> = (0..50).map(|_| Backoff::OUTAGE.after(failures)).collect();
            assert!(waits.iter().all(|wait| (step / 2..=step).contains(wait)));
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
