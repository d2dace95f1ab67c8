//! The FAILOVER command, from the pause of writes to the choice of the new primary.

use std::time::Duration;

use ochre_config::Primary;
use ochre_engine::{FailoverPlan, ReplicaPhase, ReplicaStatus};

pub struct Failover {
    plan: FailoverPlan,
    deadline: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    HandOver(Primary),
    GiveUp,
}

impl Failover {
    pub fn new(now: Duration, plan: FailoverPlan) -> Self {
        Self { deadline: plan.timeout.map(|timeout| now.saturating_add(timeout)), plan }
    }

    /// The last write ends at `offset`.
    pub fn step(&self, now: Duration, offset: u64, replicas: &[ReplicaStatus]) -> Verdict {
        let is_ready = |replica: &&ReplicaStatus| {
            replica.phase == ReplicaPhase::Online
                && replica.confirms
                && replica.offset >= offset
                && self.plan.target.as_ref().is_none_or(|target| target.is(&replica.address))
        };
        match (replicas.iter().find(is_ready), &self.plan.target) {
            (Some(replica), _) => Verdict::HandOver(replica.address.clone()),
            _ if self.deadline.is_none_or(|deadline| now < deadline) => Verdict::Wait,
            (None, Some(target)) if self.plan.is_forced => Verdict::HandOver(target.clone()),
            (None, _) => Verdict::GiveUp,
        }
    }
}
