//! Which loaded models must go, so that another fits.

use std::time::Instant;

/// The most memory that a model takes on its device: for weights, caches and intermediate results.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The name of its back end.
    pub device: String,
    /// What it takes there.
    pub bytes: u64,
    /// What all models together may take there.
    pub budget: u64,
}

/// A loaded model.
pub struct Tenant<'a> {
    /// Its memory.
    pub claim: &'a Claim,
    /// Whether it is answering. If so it can go only later.
    pub is_busy: bool,
    /// When it was last asked for.
    pub last_used: Instant,
}

impl Claim {
    /// The indices of the tenants that must go for this to fit its budget, as one of `most` models. Idle ones go first,
    /// and then the least recently used. A claim that is over the whole budget gets its device to itself.
    pub fn evictions(&self, tenants: &[Tenant], most: usize) -> Vec<usize> {
        let fits_without = |evicted: &[usize]| {
            let staying =
                (0..tenants.len()).filter(|index| !evicted.contains(index)).map(|index| tenants[index].claim);
            let held: u64 =
                staying.clone().filter(|claim| claim.device == self.device).map(|claim| claim.bytes).sum();
            staying.count() < most && (held == 0 || held.saturating_add(self.bytes) <= self.budget)
        };
        let mut evicted = Vec::from_iter(0..tenants.len());
        evicted.sort_by_key(|&index| (tenants[index].is_busy, tenants[index].last_used));
        // From the last that should go to the first, each stays if it can.
        for place in (0..evicted.len()).rev() {
            let spared = evicted.remove(place);
            if !fits_without(&evicted) {
                evicted.insert(place, spared);
            }
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The tenants are given from the least recently used, and the budget is 10.
    fn evictions(tenants: &[(&str, u64, bool)], bytes: u64, most: usize) -> Vec<usize> {
        let claim = |device: &str, bytes| Claim { device: device.into(), bytes, budget: 10 };
        let (claims, start) =
            (Vec::from_iter(tenants.iter().map(|&(device, bytes, _)| claim(device, bytes))), Instant::now());
        let tenant = |index: usize| Tenant {
            claim: &claims[index],
            is_busy: tenants[index].2,
            last_used: start + Duration::from_secs(index as u64),
        };
        claim("cpu", bytes).evictions(&Vec::from_iter((0..tenants.len()).map(tenant)), most)
    }

    #[test]
    fn the_least_recently_used_idle_models_go_and_no_more_than_must() {
        let (idle, busy, small) = (("cpu", 4, false), ("cpu", 4, true), ("cpu", 1, false));
        assert_eq!(evictions(&[idle, idle], 2, 9), [0; 0]);
        assert_eq!(evictions(&[idle, idle], 4, 9), [0]);
        assert_eq!(evictions(&[busy, idle], 4, 9), [1]);
        assert_eq!(evictions(&[busy, busy], 4, 9), [0]);
        assert_eq!(evictions(&[small, idle, idle], 4, 9), [1]);
        assert_eq!(evictions(&[small, idle], 11, 9), [0, 1]);
    }

    #[test]
    fn another_device_counts_only_toward_the_number_of_models() {
        let tenants = [("cuda", 9, false), ("cpu", 4, false)];
        assert_eq!(
            [evictions(&tenants, 6, 3), evictions(&tenants, 7, 3), evictions(&tenants, 1, 2)],
            [vec![], vec![1], vec![0]]
        );
    }
}
