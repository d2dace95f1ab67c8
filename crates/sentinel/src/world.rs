//! What all groups share, and their way to the driver.

use std::collections::BTreeMap;
use std::sync::Arc;

use ochre_config::LogLevel;

use crate::address::{Address, Directory, Host};
use crate::scripts::Scripts;
use crate::settings::{Environment, Settings};
use crate::step::{Action, LinkId};
use crate::store::{Epoch, Revisions};
use crate::timing::{Millis, Timing};

pub(crate) struct World {
    pub(crate) now: Millis,
    pub(crate) next_tick: Millis,
    pub(crate) actions: Vec<Action>,
    pub(crate) rng: fastrand::Rng,
    pub(crate) id: String,
    /// The latest that this sentinel has heard of, in any group.
    pub(crate) epoch: Epoch,
    /// When it last voted for a peer, in any group.
    pub(crate) voted_at: Millis,
    pub(crate) environment: Environment,
    pub(crate) settings: Settings,
    pub(crate) timing: Timing,
    pub(crate) directory: Directory,
    pub(crate) revisions: Revisions,
    pub(crate) scripts: Scripts,
    pub(crate) tilt: Tilt,
    pub(crate) crashes: Crashes,
    /// Of the links that are open.
    pub(crate) owners: BTreeMap<LinkId, Owner>,
    pub(crate) last_link: LinkId,
}

#[derive(Clone)]
pub(crate) enum Owner {
    /// A node of the group with this name.
    Group(Arc<str>),
    /// The peer with this id.
    Peer(Arc<str>),
}

/// After a stall, every silence seems long. So for a while the sentinel goes on observing, but judges nobody.
#[derive(Default)]
pub(crate) struct Tilt {
    pub(crate) since: Option<Millis>,
    pub(crate) count: u64,
}

/// What SENTINEL SIMULATE-FAILURE has asked for.
#[derive(Default)]
pub(crate) struct Crashes {
    pub(crate) after_election: bool,
    pub(crate) after_promotion: bool,
}

/// Deadlines that are closer than this share a tick, which reviews every group.
const MIN_TICK_GAP: Millis = 10;
const MAX_TICK_GAP: Millis = 500;
/// Lookups that may be under way at once.
const MAX_LOOKUPS: usize = 256;

impl World {
    /// Whether `time` has come. If not, there will be a tick when it has.
    pub(crate) fn is_due(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.tick_by(time);
        }
        time <= self.now
    }

    pub(crate) fn tick_by(&mut self, time: Millis) {
        self.next_tick = self.next_tick.min(time.max(self.now + MIN_TICK_GAP));
    }

    /// Forgets the deadlines, which the reviews of this tick will name again.
    pub(crate) fn begin_tick(&mut self) {
        self.next_tick = self.now + (self.timing.tilt_trigger / 4).clamp(MIN_TICK_GAP, MAX_TICK_GAP);
    }

    pub(crate) fn advance(&mut self, now: Millis) {
        let gap = now.saturating_sub(self.now);
        self.now += gap;
        if gap > self.timing.tilt_trigger {
            self.tilt = Tilt { since: Some(self.now), count: self.tilt.count + 1 };
            self.publish(LogLevel::Warning, "+tilt", "#tilt mode entered".into());
        } else if self.tilt.since.is_some_and(|since| self.is_due(since + self.timing.tilt_period)) {
            self.tilt.since = None;
            self.publish(LogLevel::Warning, "-tilt", "#tilt mode exited".into());
        }
    }

    pub(crate) fn is_tilted(&self) -> bool {
        self.tilt.since.is_some()
    }

    pub(crate) fn publish(&mut self, level: LogLevel, name: &'static str, text: String) {
        self.actions.push(Action::Event { name, text, level });
    }

    /// The form in which clients, nodes and peers are told of a host.
    pub(crate) fn shown(&self, host: &Host) -> String {
        if self.settings.announces_names { host.to_string() } else { self.directory.numeric(host).to_string() }
    }

    /// The host and the port, with a space between them.
    pub(crate) fn spaced(&self, address: &Address) -> String {
        format!("{} {}", self.shown(&address.host), address.port)
    }

    /// Has a name looked up, again if it is known, and says whether an answer will come.
    pub(crate) fn look_up(&mut self, host: &Host) -> bool {
        let Host::Name(name) = host else { return false };
        let wanted = &mut self.directory.wanted;
        if self.settings.resolves_names && wanted.len() < MAX_LOOKUPS && wanted.insert(name.clone()) {
            self.actions.push(Action::Resolve { host: name.clone() });
        }
        wanted.contains(name)
    }

    /// Whether a host that someone has named can be used as it is.
    pub(crate) fn knows(&self, host: &Host) -> bool {
        matches!(host, Host::Ip(_)) || self.settings.resolves_names && self.directory.ip_of(host).is_some()
    }
}
