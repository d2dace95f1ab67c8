//! What the nodes' replies lead to: new replicas, and corrections for those that have strayed.

use ochre_resp::Value;

use super::{Group, Seat};
use crate::hello::Hello;
use crate::link::Purpose;
use crate::report::{Report, Role};
use crate::step::LinkId;
use crate::world::World;

impl Group {
    /// Gives the hello message, if the reply is one.
    pub(crate) fn note_reply(&mut self, world: &mut World, seat: Seat, link: LinkId, value: Value) -> Option<Hello> {
        let (node, settings) = self.node_mut(seat);
        if node.messages.is(link) {
            node.messages.receive(world, &node.address, &value);
            let Value::Array(items) = &value else { return None };
            return if let [_, _, Value::Bulk(message)] = &items[..] { Hello::parse(message) } else { None };
        }
        match (node.commands.receive(world, &node.address, &value), value) {
            (Some(Purpose::Ping), value) => node.note_pong(world, settings, &value),
            (Some(Purpose::Info), value) => {
                if let (true, Value::Bulk(info)) = (node.take_info(), value) {
                    self.note_info(world, seat, info);
                }
            }
            (Some(_), _) => {}
            // Replies no longer match their commands.
            (None, _) => node.commands.close(world),
        }
        None
    }

    fn note_info(&mut self, world: &mut World, seat: Seat, info: Vec<u8>) {
        let ((node, settings), report) = (self.node_mut(seat), Report::parse(&info));
        let has_rebooted = !node.report.run_id.is_empty() && node.report.run_id != report.run_id;
        if has_rebooted && seat == Seat::Primary && settings.reboot_down_after != 0 {
            node.rebooted_at = Some(world.now);
            node.pulse.hurry();
        }
        if report.upstream != node.report.upstream {
            node.upstream_since = world.now;
        }
        let new_role = report.role.filter(|role| *role != node.role);
        new_role.into_iter().for_each(|role| (node.role, node.role_since) = (role, world.now));
        if let Some(upstream) = report.upstream.as_ref().filter(|upstream| !world.knows(&upstream.host)) {
            world.look_up(&upstream.host);
        }
        (node.report, node.info) = (report, Some((world.now, info)));

        if has_rebooted {
            self.announce(world, "+reboot", self.subject(seat));
        }
        if let Some(role) = new_role {
            let event =
                if (role == Role::Primary) == (seat == Seat::Primary) { "+role-change" } else { "-role-change" };
            self.announce_with(world, event, self.subject(seat), &format!("new reported role is {}", role.name()));
        }
        match seat {
            Seat::Primary => self.discover_replicas(world, true),
            Seat::Replica(index) => self.correct(world, index),
        }
    }

    /// Adds those that the primary has listed. A name that is not known yet waits for its lookup.
    pub(crate) fn discover_replicas(&mut self, world: &mut World, looks_up: bool) {
        for address in self.primary.report.replicas.clone() {
            if !world.knows(&address.host) {
                _ = looks_up && world.look_up(&address.host);
            } else if self.add_replica(world, address) {
                world.revisions.note_change();
                self.announce(world, "+slave", self.subject(Seat::Replica(self.replicas.len() - 1)));
            }
        }
    }

    /// A replica that is a primary, or follows another, may be right: this sentinel may have missed a failover. So it
    /// is corrected only after long enough for hello messages, or the leader's orders, to arrive.
    fn correct(&mut self, world: &mut World, index: usize) {
        let (primary, node, timing) = (&self.primary, &self.replicas[index], &world.timing);
        let is_primary_sound = primary.report.role == Some(Role::Primary)
            && primary.down_since.is_none()
            && primary.reported_at().is_some_and(|at| world.now - at < 2 * timing.info_period);
        let (event, since, wait) = match node.report.role {
            _ if world.is_tilted() || self.failover.is_some() || !is_primary_sound || !node.is_usable() => return,
            Some(Role::Primary) => ("+convert-to-slave", node.role_since, 4 * timing.hello_period),
            Some(Role::Replica) if !node.follows(world, &primary.address) => {
                ("+fix-slave-config", node.upstream_since, self.settings.failover_timeout)
            }
            _ => return,
        };
        if world.now > since.max(node.recovered_at) + wait {
            self.replicas[index].reassign(world, &self.settings, Some(&primary.address));
            self.announce(world, event, self.subject(Seat::Replica(index)));
        }
    }
}
