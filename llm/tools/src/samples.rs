//! The mean and spread of a stream of numbers.

/// A running mean and spread, by Welford's method.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    count: usize,
    mean: f64,
    squared_deviations: f64,
}

impl Samples {
    pub(crate) fn push(&mut self, sample: f64) {
        self.count += 1;
        let deviation = sample - self.mean;
        self.mean += deviation / self.count as f64;
        self.squared_deviations += deviation * (sample - self.mean);
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their mean.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// Their sample standard deviation; 0 for a single one.
    pub fn deviation(&self) -> f64 {
        (self.squared_deviations / (self.count.max(2) - 1) as f64).sqrt()
    }

    pub(crate) fn standard_error(&self) -> f64 {
        self.deviation() / (self.count as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deviation_is_that_of_a_sample() {
        let mut samples = Samples::default();
        samples.push(2.0);
        assert_eq!((samples.mean(), samples.deviation()), (2.0, 0.0));
        samples.push(4.0);
        samples.push(6.0);
        assert_eq!((samples.mean(), samples.deviation()), (4.0, 2.0));
    }
}
