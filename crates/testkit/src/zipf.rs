//! Skewed popularity.

use fastrand::Rng;

/// Draws ranks from zero on, each with a chance in proportion to `(rank + 1)^-exponent`.
pub struct Zipf {
    running_totals: Vec<f64>,
}

impl Zipf {
    pub fn new(ranks: u32, exponent: f64) -> Self {
        let add = |total: &mut f64, rank| {
            *total += f64::from(rank).powf(-exponent);
            Some(*total)
        };
        Self { running_totals: (1..=ranks).scan(0.0, add).collect() }
    }

    pub fn draw(&self, rng: &mut Rng) -> u32 {
        let point = rng.f64() * self.running_totals.last().expect("there is a rank");
        self.running_totals.partition_point(|&total| total < point) as u32
    }
}
