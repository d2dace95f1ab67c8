//! A session of HOTKEYS, which charges the time and the bytes of each command to its keys.
//!
//! While one runs, [`Conditions::PROFILED`] sends every command the observed way, and each lane adds to a share of its
//! own. Whoever locks both the engine's profile and a share locks the profile first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;

use super::for_each_use;
use super::summary::Summary;
use crate::args::Args;
use crate::command::Command;
use crate::context::Context;
use crate::engine::{Conditions, Engine};
use crate::host::CpuTime;
use crate::key::{DbId, Key};

/// What HOTKEYS START asks for.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) tracks_cpu: bool,
    pub(crate) tracks_net: bool,
    pub(crate) count: usize,
    pub(crate) sample_ratio: u32,
    /// In Unix milliseconds.
    pub(crate) ends_ms: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub(crate) plan: Plan,
    pub(crate) started_ms: i64,
    cpu_at_start: CpuTime,
    /// When it stopped, and the process's CPU time then.
    end: Option<(i64, CpuTime)>,
}

/// One lane's part of the current or the last session.
pub(crate) struct ProfileShare {
    /// `None` once the session has stopped.
    plan: Option<Plan>,
    totals: Totals,
    ticks_by_key: Summary<u64>,
    bytes_by_key: Summary<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// Of all commands with keys, sampled or not.
    pub(crate) ticks: u64,
    pub(crate) bytes: u64,
    /// What has been charged to keys.
    pub(crate) sampled_bytes: u64,
    /// What the profiling itself took.
    pub(crate) own_ticks: u64,
}

pub(crate) struct Report {
    pub(crate) profile: Profile,
    pub(crate) duration_ms: i64,
    pub(crate) cpu_user: Duration,
    pub(crate) cpu_system: Duration,
    pub(crate) totals: Totals,
    pub(crate) ticks_by_key: Vec<(Vec<u8>, u64)>,
    pub(crate) bytes_by_key: Vec<(Vec<u8>, u64)>,
}

impl Profile {
    pub(crate) fn is_active(&self) -> bool {
        self.end.is_none()
    }
}

impl Engine {
    /// The current or the last session. One whose time is up stops here.
    pub(crate) fn profile(&self, now_ms: i64) -> Option<Profile> {
        self.stop_profile_if(|plan| now_ms >= plan.ends_ms, now_ms);
        *self.profile.lock()
    }

    /// Replaces the last session with a new one, or with none. False if it is still running.
    pub(crate) fn replace_profile(&self, plan: Option<Plan>, now_ms: i64) -> bool {
        self.profile(now_ms);
        let mut profile = self.profile.lock();
        if profile.is_some_and(|profile| profile.is_active()) {
            return false;
        }
        self.lanes.read().iter().for_each(|lane| *lane.profile.lock() = None);
        *profile = plan.map(|plan| Profile { plan, started_ms: now_ms, cpu_at_start: self.host.cpu_time(), end: None });
        self.hot.set_condition(Conditions::PROFILED, plan.is_some());
        true
    }

    /// Says whether a session was running.
    pub(crate) fn stop_profile(&self, now_ms: i64) -> bool {
        self.profile(now_ms);
        self.stop_profile_if(|_| true, now_ms)
    }

    pub(crate) fn profile_report(&self, now_ms: i64) -> Option<Report> {
        let profile = self.profile(now_ms)?;
        let (mut totals, mut rankings) = (Totals::default(), [BTreeMap::new(), BTreeMap::new()]);
        for lane in self.lanes.read().clone() {
            let copy = |share: &ProfileShare| (share.totals, [share.ticks_by_key.copy(), share.bytes_by_key.copy()]);
            let Some((part, lists)) = lane.profile.lock().as_ref().map(copy) else { continue };
            totals.ticks += part.ticks;
            totals.bytes += part.bytes;
            totals.sampled_bytes += part.sampled_bytes;
            totals.own_ticks += part.own_ticks;
            for (ranking, list) in rankings.iter_mut().zip(lists) {
                list.into_iter().for_each(|(identity, amount)| *ranking.entry(identity).or_insert(0) += amount);
            }
        }
        let [ticks_by_key, bytes_by_key] = rankings.map(|ranking| {
            let mut ranking = Vec::from_iter(ranking.into_iter().map(|(identity, amount)| (identity.name, amount)));
            ranking.sort_by_key(|&(_, amount)| Reverse(amount));
            ranking.truncate(profile.plan.count);
            ranking
        });
        let (ended_ms, cpu) = profile.end.unwrap_or_else(|| (now_ms, self.host.cpu_time()));
        Some(Report {
            profile,
            duration_ms: (ended_ms - profile.started_ms).max(0),
            cpu_user: cpu.user.saturating_sub(profile.cpu_at_start.user),
            cpu_system: cpu.system.saturating_sub(profile.cpu_at_start.system),
            totals,
            ticks_by_key,
            bytes_by_key,
        })
    }

    fn stop_profile_if(&self, is_due: impl FnOnce(&Plan) -> bool, now_ms: i64) -> bool {
        let mut profile = self.profile.lock();
        let Some(profile) = profile.as_mut().filter(|profile| profile.is_active() && is_due(&profile.plan)) else {
            return false;
        };
        profile.end = Some((now_ms.min(profile.plan.ends_ms), self.host.cpu_time()));
        self.hot.set_condition(Conditions::PROFILED, false);
        self.lanes.read().iter().for_each(|lane| lane.profile.lock().iter_mut().for_each(|share| share.plan = None));
        true
    }
}

impl Context<'_> {
    /// Shares out the cost of a command that has run among its keys. As in Redis, their database plays no part.
    #[cold]
    pub(crate) fn charge_keys(&mut self, command: &Command, args: Args<'_>, ticks: u64, reply_bytes: usize) {
        let mut keys = SmallVec::<[Key<'_>; 8]>::new();
        for_each_use(command, args, |key, _| keys.push(key));
        if keys.is_empty() || self.db.is_loading {
            return;
        }
        let lane = self.db.lane;
        let mut guard = lane.profile.lock();
        if guard.is_none() {
            drop(guard);
            let profile = self.engine.profile.lock();
            guard = lane.profile.lock();
            *guard = profile.filter(Profile::is_active).map(|profile| ProfileShare {
                plan: Some(profile.plan),
                totals: Totals::default(),
                ticks_by_key: Summary::default(),
                bytes_by_key: Summary::default(),
            });
        }
        let Some(ProfileShare { plan: Some(plan), totals, ticks_by_key, bytes_by_key }) = &mut *guard else { return };
        if self.db.now_ms() >= plan.ends_ms {
            drop(guard);
            self.engine.profile(self.db.now_ms());
            return;
        }
        let bytes = (request_bytes(&args) + reply_bytes) as u64;
        totals.ticks += ticks;
        totals.bytes += bytes;
        if self.rng.u32(..plan.sample_ratio) == 0 {
            let [ticks_each, bytes_each] = [ticks, bytes].map(|amount| (amount / keys.len() as u64).max(1));
            totals.sampled_bytes += bytes_each * keys.len() as u64;
            let metrics = [(plan.tracks_cpu, ticks_by_key, ticks_each), (plan.tracks_net, bytes_by_key, bytes_each)];
            for (_, summary, each) in metrics.into_iter().filter(|(is_tracked, ..)| *is_tracked) {
                for &key in &keys {
                    summary.count(DbId::default(), key, each, self.rng).into_iter().for_each(|sum| *sum += each);
                }
            }
        }
        let start = self.db.lap_start;
        self.db.restart_lap();
        totals.own_ticks += self.db.lap_start.saturating_sub(start);
    }
}

/// The length of a request in RESP.
fn request_bytes(words: &[&[u8]]) -> usize {
    let header = |len: usize| len.max(1).ilog10() as usize + "$0\r\n".len();
    header(words.len()) + words.iter().map(|word| header(word.len()) + word.len() + "\r\n".len()).sum::<usize>()
}
