//! One monitored server: its two links, and what it last said.

use std::net::IpAddr;

use ochre_resp::Value;

use crate::address::Address;
use crate::hello::HELLO_CHANNEL;
use crate::link::{Link, Pulse, Purpose};
use crate::report::{Report, Role};
use crate::settings::GroupSettings;
use crate::step::LinkId;
use crate::timing::Millis;
use crate::world::{Owner, World};

pub(crate) struct Node {
    pub(crate) address: Address,
    pub(crate) commands: Link,
    /// Subscribed to the hello channel.
    pub(crate) messages: Link,
    pub(crate) pulse: Pulse,
    /// Since when this sentinel has held it to be down.
    pub(crate) down_since: Option<Millis>,
    pub(crate) recovered_at: Millis,
    pub(crate) report: Report,
    /// The whole reply to INFO, and when it came.
    pub(crate) info: Option<(Millis, Vec<u8>)>,
    /// `None` if INFO is due at once.
    pub(crate) asked_at: Option<Millis>,
    unanswered_infos: usize,
    /// `None` if a hello is due at once.
    pub(crate) greeted_at: Option<Millis>,
    /// What it reports, or is assumed to until it has.
    pub(crate) role: Role,
    pub(crate) role_since: Millis,
    /// Since when it has named the same node as its primary.
    pub(crate) upstream_since: Millis,
    /// When it was found to have restarted, if it has not said PONG since.
    pub(crate) rebooted_at: Option<Millis>,
    pub(crate) is_script_kill_sent: bool,
    /// Its part in the failover that this sentinel leads.
    pub(crate) part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    None,
    Promoted,
    /// It was told at this time to follow the promoted one.
    Told(Millis),
    Syncing,
    Done,
}

impl Node {
    pub(crate) fn new(address: Address, role: Role, now: Millis) -> Self {
        Self {
            address,
            commands: Link::default(),
            messages: Link::default(),
            pulse: Pulse::new(now),
            down_since: None,
            recovered_at: now,
            report: Report::default(),
            info: None,
            asked_at: None,
            unanswered_infos: 0,
            greeted_at: None,
            role,
            role_since: now,
            upstream_since: now,
            rebooted_at: None,
            is_script_kill_sent: false,
            part: Part::None,
        }
    }

    /// Forgets what it reported under the last primary, but keeps the links.
    pub(crate) fn recast(&mut self, role: Role, now: Millis) {
        self.report = Report { run_id: std::mem::take(&mut self.report.run_id), ..Report::default() };
        (self.role, self.role_since, self.upstream_since, self.part) = (role, now, now, Part::None);
        (self.info, self.asked_at, self.greeted_at, self.down_since, self.rebooted_at) = Default::default();
    }

    pub(crate) fn has(&self, link: LinkId) -> bool {
        self.commands.is(link) || self.messages.is(link)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.commands.is_connected() && self.messages.is_connected()
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.commands.is_connected() && self.down_since.is_none()
    }

    pub(crate) fn reported_at(&self) -> Option<Millis> {
        self.info.as_ref().map(|(at, _)| *at)
    }

    pub(crate) fn follows(&self, world: &World, primary: &Address) -> bool {
        self.report.upstream.as_ref().is_some_and(|upstream| world.directory.are_same(upstream, primary))
    }

    /// Keeps the links open, and sends PING and INFO when they are due.
    pub(crate) fn watch(&mut self, world: &mut World, settings: &GroupSettings, owner: &Owner, info_period: Millis) {
        self.pulse.keep(world, &mut self.commands, settings.down_after, || settings.command("PING", &[]));
        // Its own hello messages should come back.
        if let Some(opened_at) = self.messages.opened_at.filter(|_| self.messages.is_connected()) {
            let timing = &world.timing;
            if world.now >= (self.messages.heard_at + 3 * timing.hello_period).max(opened_at + timing.min_link_age) {
                self.messages.close(world);
            }
        }
        self.commands.keep_open(world, &self.address, settings.down_after, owner);
        self.messages.keep_open(world, &self.address, settings.down_after, owner);
        if self.commands.is_connected()
            && self.unanswered_infos == 0
            && self.asked_at.is_none_or(|at| world.is_due(at + info_period))
        {
            self.ask_for_info(world, settings);
        }
    }

    pub(crate) fn note_connected(&mut self, world: &mut World, settings: &GroupSettings, link: LinkId, ip: IpAddr) {
        let command = |name: &str, arguments: &[&str]| settings.command(name, arguments);
        if self.commands.is(link) {
            self.commands.introduce(world, ip, &settings.login, "cmd", command);
            (self.asked_at, self.greeted_at, self.unanswered_infos) = (None, None, 0);
        } else {
            self.messages.introduce(world, ip, &settings.login, "pubsub", command);
            self.messages.send(world, Purpose::Order("SUBSCRIBE"), command("SUBSCRIBE", &[HELLO_CHANNEL]));
        }
    }

    pub(crate) fn note_closed(&mut self, world: &mut World, link: LinkId) {
        if self.commands.is(link) { self.commands.close(world) } else { self.messages.close(world) }
    }

    pub(crate) fn note_pong(&mut self, world: &mut World, settings: &GroupSettings, value: &Value) {
        self.pulse.note_reply(world.now, value);
        match value {
            Value::Simple(_) => self.rebooted_at = None,
            // Ending a script that has not written is gentler than a failover.
            Value::Error(text)
                if text.starts_with(b"BUSY") && self.down_since.is_some() && !self.is_script_kill_sent =>
            {
                self.is_script_kill_sent = true;
                self.commands.send(world, Purpose::Nothing, settings.command("SCRIPT", &["KILL"]));
            }
            _ => {}
        }
    }

    /// Whether this reply to INFO is the latest that was asked for. An earlier one may predate a change of role.
    pub(crate) fn take_info(&mut self) -> bool {
        self.unanswered_infos = self.unanswered_infos.saturating_sub(1);
        self.unanswered_infos == 0
    }

    /// Makes it a replica of `primary`, or with `None` a primary. Its clients are closed, so that they ask again.
    pub(crate) fn reassign(&mut self, world: &mut World, settings: &GroupSettings, primary: Option<&Address>) {
        let [host, port] =
            primary.map_or(["NO", "ONE"].map(String::from), |it| [world.shown(&it.host), it.port.to_string()]);
        for (name, arguments) in [
            ("MULTI", &[][..]),
            ("SLAVEOF", &[&*host, &*port]),
            ("CONFIG", &["REWRITE"]),
            ("CLIENT", &["KILL", "TYPE", "normal"]),
            ("CLIENT", &["KILL", "TYPE", "pubsub"]),
            ("EXEC", &[]),
        ] {
            self.commands.send(world, Purpose::Order(name), settings.command(name, arguments));
        }
        (self.role_since, self.upstream_since) = (world.now, world.now);
        self.ask_for_info(world, settings);
    }

    pub(crate) fn close(&mut self, world: &mut World) {
        self.commands.close(world);
        self.messages.close(world);
    }

    fn ask_for_info(&mut self, world: &mut World, settings: &GroupSettings) {
        (self.asked_at, self.unanswered_infos) = (Some(world.now), self.unanswered_infos + 1);
        self.commands.send(world, Purpose::Info, settings.command("INFO", &[]));
    }
}
