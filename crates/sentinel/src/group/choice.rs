//! Which replica to promote.

use std::cmp::Reverse;

use super::Group;
use crate::node::Node;
use crate::report::Role;
use crate::world::World;

impl Group {
    /// The lowest priority wins, then the greatest offset, then the lowest run id.
    pub(crate) fn best_replica(&self, world: &World) -> Option<usize> {
        let rank = |node: &Node| {
            let report = &node.report;
            (report.priority, Reverse(report.offset), report.run_id.is_empty(), report.run_id.to_ascii_lowercase())
        };
        let fit = || self.replicas.iter().enumerate().filter(|(_, node)| self.is_fit(world, node));
        let recent = fit().filter(|(_, node)| self.has_recent_data(world, node)).min_by_key(|(_, node)| rank(node));
        // If the primary itself has become a replica, then no better copy will come back by waiting.
        let is_last_resort = self.primary.role == Role::Replica && self.primary.commands.is_connected();
        recent.or_else(|| fit().filter(|_| is_last_resort).min_by_key(|(_, node)| rank(node))).map(|(index, _)| index)
    }

    fn is_fit(&self, world: &World, node: &Node) -> bool {
        let timing = &world.timing;
        let validity = if self.primary.down_since.is_some() { 5 * timing.ping_period } else { 3 * timing.info_period };
        node.is_usable()
            && node.report.priority != 0
            && world.now - node.pulse.good_reply_at <= 5 * timing.ping_period
            && node.reported_at().is_some_and(|at| world.now - at <= validity)
    }

    /// Whether it lost its link no earlier than ten times `down-after-milliseconds` before the primary went down.
    fn has_recent_data(&self, world: &World, node: &Node) -> bool {
        let outage = self.primary.down_since.map_or(0, |since| world.now - since);
        node.report.link_down_time() <= outage + 10 * self.settings.down_after
    }
}
