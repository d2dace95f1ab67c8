//! A contestant that is set up for a workload: its server, its data and its clients.

use std::time::Duration;

use anyhow::ensure;
use ochre_testkit::{Authority, Server, free_port};

use super::Bench;
use super::load::Load;
use super::rounds::rate_by;
use super::speed::CONNECTIONS;
use super::subscribers::Subscribers;
use super::workloads::{Setting, Workload};
use crate::machine::cpu_time;

/// All that a key's eight digits can name. At most a hundredth of them are present in a server that evicts.
const ALL_NUMBERS: u32 = 100_000_000;

pub(super) struct Stand {
    server: Server,
    load: Load,
    subscribers: Option<Subscribers>,
}

impl Stand {
    pub(super) fn set_up(bench: &Bench, contestant: usize, workload: &Workload) -> anyhow::Result<Self> {
        let has_two_workers = workload.setting == Setting::TwoWorkers && bench.binary_of(contestant).is_some();
        let cores = &bench.cores.both()[..=usize::from(has_two_workers)];
        let start = |more: &[String]| {
            let arguments = workload.arguments.iter().copied().chain(more.iter().map(String::as_str));
            let server = bench.start_contestant(contestant, cores, &Vec::from_iter(arguments))?;
            workload.data.iter().try_for_each(|fill| fill.send_to(&server))?;
            anyhow::Ok(server)
        };
        if workload.setting == Setting::Tls {
            let (authority, port) = (Authority::new("benchmark"), free_port());
            let server = start(&authority.server_args(&authority.issue("server"), port))?;
            let config = authority.client_config(Some(&authority.issue("client")));
            return Ok(Self { load: Load::connect_to(port, Some(&config), CONNECTIONS)?, server, subscribers: None });
        }
        let server = start(&[])?;
        let subscribers = match workload.setting {
            Setting::Subscribers(count) => Some(Subscribers::connect(&server, count, workload.request)?),
            _ => None,
        };
        Ok(Self { load: Load::connect(&server, CONNECTIONS)?, server, subscribers })
    }

    /// One turn: requests per second of the server's CPU time.
    pub(super) fn rate(&mut self, workload: &Workload, depth: usize, turn: Duration) -> anyhow::Result<f64> {
        let Self { server, load, subscribers } = self;
        let must_evict = workload.setting == Setting::Evicting;
        let evictions = || if must_evict { server.client().try_figure("evicted_keys") } else { Ok(0.0) };
        let (before, mut requests) = (evictions()?, 0);
        let mut run = |duration| match subscribers {
            Some(subscribers) => subscribers.listen_for(duration, load, depth),
            None if must_evict => load.run_for(duration, workload.request, ALL_NUMBERS, depth),
            None => load.run_for(duration, workload.request, workload.data[0].numbers, depth),
        };
        let rate = rate_by(|| cpu_time(server), turn, |duration| run(duration).inspect(|count| requests += count))?;
        let evicted = evictions()? - before;
        ensure!(!must_evict || evicted >= requests as f64 / 2.0, "{requests} writes evicted only {evicted} keys");
        Ok(rate)
    }
}
