//! The events of a group, in Redis's words: `TYPE NAME HOST PORT`, then `@ GROUP HOST PORT` for all but a primary.

use ochre_config::LogLevel;

use crate::address::Address;
use crate::group::Group;
use crate::world::World;

/// Whom an event is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Primary,
    Replica(&'a Address),
    /// With its id.
    Peer(&'a str, &'a Address),
}

impl Group {
    pub(crate) fn announce(&self, world: &mut World, name: &'static str, subject: Subject<'_>) {
        self.announce_text(world, name, self.describe(world, subject));
    }

    pub(crate) fn announce_with(&self, world: &mut World, name: &'static str, subject: Subject<'_>, detail: &str) {
        self.announce_text(world, name, format!("{} {detail}", self.describe(world, subject)));
    }

    /// An event that is logged as a warning also goes to the notification script.
    pub(crate) fn announce_text(&self, world: &mut World, name: &'static str, text: String) {
        let (level, script) = (level_of(name), &self.settings.notification_script);
        if level == LogLevel::Warning && !script.is_empty() {
            world.schedule_script(vec![script.clone(), name.into(), text.clone().into()]);
        }
        world.publish(level, name, text);
    }

    /// Tells the script for clients that the primary moves. `role` is `leader` or `observer`.
    pub(crate) fn reconfigure_clients(&self, world: &mut World, role: &str, from: &Address, to: &Address) {
        if !self.settings.reconfiguration_script.is_empty() {
            let mut words = vec![self.settings.reconfiguration_script.clone()];
            words.extend([&*self.name, role, "start"].map(Vec::from));
            words.extend([from, to].iter().flat_map(|it| [world.shown(&it.host), it.port.to_string()]).map(Vec::from));
            world.schedule_script(words);
        }
    }

    fn describe(&self, world: &World, subject: Subject<'_>) -> String {
        let group = format!("{} {}", self.name, world.spaced(&self.primary.address));
        match subject {
            Subject::Primary => format!("master {group}"),
            Subject::Replica(at) => format!("slave {} {} @ {group}", replica_name(world, at), world.spaced(at)),
            Subject::Peer(id, at) => format!("sentinel {id} {} @ {group}", world.spaced(at)),
        }
    }
}

pub(crate) fn replica_name(world: &World, address: &Address) -> String {
    let (host, port) = (world.shown(&address.host), address.port);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn level_of(name: &str) -> LogLevel {
    match &name[1..] {
        "role-change" => LogLevel::Verbose,
        "reboot" | "convert-to-slave" | "fix-slave-config" => LogLevel::Notice,
        "failover-state-send-slaveof-noone" | "failover-state-wait-promotion" => LogLevel::Notice,
        name if name.starts_with("slave") || name.starts_with("sentinel") => LogLevel::Notice,
        _ => LogLevel::Warning,
    }
}
