//! Taking turns, and the statistics of the results.

use std::fmt;
use std::time::Duration;

/// One rate for each of `N` contestants in each round.
pub(super) struct Rounds<const N: usize>(Vec<[f64; N]>);

impl<const N: usize> Rounds<N> {
    /// Calls `turn` with each contestant's index once a round, in a new order each time.
    pub(super) fn play(rounds: u16, mut turn: impl FnMut(usize) -> anyhow::Result<f64>) -> anyhow::Result<Self> {
        let [results] = Self::play_for_several(rounds, |contestant| Ok([turn(contestant)?]))?;
        Ok(results)
    }

    /// The same where a turn gives several figures.
    pub(super) fn play_for_several<const FIGURES: usize>(
        rounds: u16,
        mut turn: impl FnMut(usize) -> anyhow::Result<[f64; FIGURES]>,
    ) -> anyhow::Result<[Self; FIGURES]> {
        let mut order: [usize; N] = std::array::from_fn(|index| index);
        let mut results = vec![[[0.0; FIGURES]; N]; rounds.into()];
        for rates in &mut results {
            fastrand::shuffle(&mut order);
            for contestant in order {
                rates[contestant] = turn(contestant)?;
            }
        }
        Ok(std::array::from_fn(|index| Self(results.iter().map(|round| round.map(|figures| figures[index])).collect())))
    }

    pub(super) fn medians(&self) -> [f64; N] {
        std::array::from_fn(|contestant| self.spread(|figures| figures[contestant]).median)
    }

    /// Each contestant's median rate, in thousands.
    pub(super) fn thousands(&self) -> impl Iterator<Item = String> {
        self.medians().into_iter().map(|rate| format!("{:.0}", rate / 1e3))
    }

    /// Of one contestant's rate to another's in the same round.
    pub(super) fn ratio(&self, of: usize, to: usize) -> Spread {
        self.spread(|rates| rates[of] / rates[to])
    }

    fn spread(&self, figure: impl Fn(&[f64; N]) -> f64) -> Spread {
        let mut sorted: Vec<_> = self.0.iter().map(figure).collect();
        sorted.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        Spread { lower_quartile: quantile(0.25), median: quantile(0.5), upper_quartile: quantile(0.75) }
    }
}

impl Rounds<3> {
    /// Of ochre's rate to the faster peer's. Picking that peer in each round would count the noise of both against ochre.
    pub(super) fn lead(&self) -> Spread {
        std::cmp::min_by(self.ratio(0, 1), self.ratio(0, 2), |one, other| one.median.total_cmp(&other.median))
    }
}

/// One turn: the requests that `run` makes in that time, per second of `clock`.
pub(super) fn rate_by(
    clock: impl Fn() -> anyhow::Result<Duration>,
    turn: Duration,
    mut run: impl FnMut(Duration) -> anyhow::Result<u64>,
) -> anyhow::Result<f64> {
    // The previous turn was another server's, and the caches are full of it.
    run(turn / 10)?;
    let start = clock()?;
    let requests = run(turn)?;
    Ok(requests as f64 / (clock()? - start).as_secs_f64())
}

pub(super) fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
}

#[derive(Clone, Copy)]
pub(super) struct Spread {
    lower_quartile: f64,
    pub(super) median: f64,
    upper_quartile: f64,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2}-{:.2})", self.median, self.lower_quartile, self.upper_quartile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_within_rounds_cancel_drift_and_shrug_off_an_outlier() {
        let rounds = Rounds(vec![[2.0, 1.0], [30.0, 10.0], [400.0, 100.0], [1.0, 1000.0]]);
        assert_eq!(rounds.ratio(0, 1).to_string(), "2.50 (1.50-3.25)");
    }
}
