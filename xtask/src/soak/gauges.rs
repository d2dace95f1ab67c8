//! What the soak's servers hold, second by second, and whether that levels off.
//!
//! The median of the last third of the run is set against that of the middle third, so that saves and visitors, which
//! come and go, do not count.

use std::fmt;

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::clients::connect;
use super::pair::{NAMES, Pair, ask};
use crate::machine::{descriptors, resident_bytes, threads};

struct Gauge {
    name: &'static str,
    read: fn(&Server) -> anyhow::Result<f64>,
    /// Whether the last third's figure is fine after the middle third's.
    is_level: fn(f64, f64) -> bool,
}

const MEGABYTE: f64 = (1 << 20) as f64;

const GAUGES: [Gauge; 5] = [
    Gauge {
        name: "MB resident",
        read: |server| Ok(resident_bytes(server)? / MEGABYTE),
        is_level: |middle, last| last <= 1.1 * middle,
    },
    Gauge {
        name: "MB used",
        read: |server| Ok(connect(server.address())?.try_figure("used_memory")? / MEGABYTE),
        is_level: |middle, last| last <= 1.1 * middle,
    },
    // At the limit, a leak that is counted pushes keys out and leaves the used memory as it is.
    Gauge { name: "keys", read: keys, is_level: |middle, last| middle > 0.0 && last >= 0.9 * middle },
    Gauge {
        name: "threads",
        read: |server| Ok(threads(server)? as f64),
        is_level: |middle, last| last <= middle + 4.0,
    },
    Gauge {
        name: "descriptors",
        read: |server| Ok(descriptors(server)? as f64),
        is_level: |middle, last| last <= middle + 4.0,
    },
];

/// For each server and gauge, its readings.
#[derive(Default)]
pub(super) struct Gauges([[Vec<f64>; GAUGES.len()]; 2]);

impl Gauges {
    pub(super) fn read(&mut self, pair: &Pair) -> anyhow::Result<()> {
        for ((server, name), series) in [&pair.primary, &pair.replica].into_iter().zip(NAMES).zip(&mut self.0) {
            for (gauge, readings) in GAUGES.iter().zip(series) {
                readings.push((gauge.read)(server).with_context(|| format!("the {name}'s {}", gauge.name))?);
            }
        }
        Ok(())
    }

    pub(super) fn latest(&self) -> String {
        let of_server = |(name, series): (_, &[Vec<f64>; GAUGES.len()])| {
            let figures =
                GAUGES.iter().zip(series).filter_map(|(gauge, readings)| Some((readings.last()?, gauge.name)));
            format!("{name} {}", Vec::from_iter(figures.map(|(figure, unit)| format!("{figure:.0} {unit}"))).join(", "))
        };
        Vec::from_iter(NAMES.into_iter().zip(&self.0).map(of_server)).join("; ")
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (server, Gauge { name, is_level, .. }, [middle, last]) in self.thirds() {
            ensure!(
                is_level(middle, last),
                "the {server} has not levelled off: {middle:.1} {name}, and then {last:.1}"
            );
        }
        Ok(())
    }

    fn thirds(&self) -> impl Iterator<Item = (&str, &Gauge, [f64; 2])> {
        let median = |readings: &[f64], third: usize| {
            let mut part = readings[third * readings.len() / 3..(third + 1) * readings.len() / 3].to_vec();
            part.sort_by(f64::total_cmp);
            part[part.len() / 2]
        };
        NAMES.into_iter().zip(&self.0).flat_map(move |(server, series)| {
            GAUGES
                .iter()
                .zip(series)
                .map(move |(gauge, readings)| (server, gauge, [1, 2].map(|it| median(readings, it))))
        })
    }
}

impl fmt::Display for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:22}{:>14}{:>14}", "medians", "middle third", "last third")?;
        for (server, gauge, [middle, last]) in self.thirds() {
            writeln!(f, "{:22}{middle:14.1}{last:14.1}", format!("{server}, {}", gauge.name))?;
        }
        Ok(())
    }
}

/// In the first database. INFO answers even while a replica loads.
fn keys(server: &Server) -> anyhow::Result<f64> {
    let info = ask(server, "INFO keyspace")?;
    let keys = info.info_field("db0").and_then(|line| line.strip_prefix("keys=")?.split(',').next());
    Ok(keys.unwrap_or("0").parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_fails_but_warming_up_and_spikes_do_not() {
        let with_resident = |figure: fn(u32) -> u32| {
            let mut gauges = Gauges::default();
            gauges.0.iter_mut().flatten().for_each(|readings| *readings = vec![10.0; 90]);
            gauges.0[1][0] = (0..90).map(|second| figure(second).into()).collect();
            gauges.check().map_err(|error| error.to_string())
        };
        assert_eq!(with_resident(|second| if second % 20 == 5 { 500 } else { 100 + second.min(30) }), Ok(()));
        let error = "the replica has not levelled off: 145.0 MB resident, and then 175.0";
        assert_eq!(with_resident(|second| 100 + second), Err(error.to_owned()));
    }
}
