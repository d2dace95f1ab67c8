//! Sequences of keys whose popularity follows Zipf's law, with an exponent of 0.9.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trace {
    /// The last sixth of each period reads keys that are never read again, as many as the cache holds.
    Scans,
    /// In each period other keys are the popular ones.
    Jumps,
    /// With every tenth request a new key becomes the most popular, and the others move down a rank.
    Drift,
}

const POPULAR_KEYS: u32 = 500_000;
const PERIOD: u32 = 300_000;
const PERIODS: u32 = 8;
/// No key is as high as this.
pub(super) const KEY_LIMIT: usize = (POPULAR_KEYS * PERIODS) as usize;

impl Trace {
    pub(super) const ALL: [Self; 3] = [Self::Scans, Self::Jumps, Self::Drift];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Scans => "scans",
            Self::Jumps => "jumps",
            Self::Drift => "drift",
        }
    }

    pub(super) fn keys(self) -> Vec<u32> {
        let (zipf, mut rng) = (ochre_testkit::Zipf::new(POPULAR_KEYS, 0.9), fastrand::Rng::with_seed(1));
        let key = |index: u32| {
            let rank = zipf.draw(&mut rng);
            match self {
                Self::Scans if index % PERIOD >= PERIOD / 6 * 5 => POPULAR_KEYS + index,
                Self::Scans => rank,
                Self::Jumps => rank + index / PERIOD * POPULAR_KEYS,
                Self::Drift => POPULAR_KEYS + index / 10 - rank,
            }
        };
        (0..PERIOD * PERIODS).map(key).collect()
    }
}
