//! The parameters that the bus goes by.

use std::sync::Arc;

use ochre_config::{Config, EndpointType};

use crate::address::{self, Address, BUS_OFFSET};
use crate::step::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) node_timeout: Millis,
    pub(crate) ping_interval: Millis,
    /// For how long a replica may have been cut off from its primary, and still replace it.
    pub(crate) max_data_age: Option<Millis>,
    pub(crate) never_fails_over: bool,
    pub(crate) migration_barrier: usize,
    pub(crate) allows_migration: bool,
    pub(crate) needs_full_coverage: bool,
    pub(crate) endpoint_type: EndpointType,
    /// Its IP address is empty unless one is announced.
    pub(crate) address: Address,
    pub(crate) hostname: Arc<str>,
    pub(crate) human_name: Arc<str>,
    pub(crate) is_tls: bool,
    pub(crate) replicates_over_tls: bool,
}

/// Some decades. Longer periods are cut to this, so that sums of them cannot overflow.
const FOREVER: Millis = 1 << 40;

impl Settings {
    pub fn of(config: &Config) -> Self {
        let node_timeout = config.cluster_node_timeout.min(FOREVER);
        let validity = node_timeout.saturating_mul(config.cluster_replica_validity_factor.into()).min(FOREVER);
        let either = |announced, real| if announced == 0 { real } else { announced };
        Self {
            node_timeout,
            ping_interval: match config.cluster_ping_interval {
                0 => node_timeout / 2,
                interval => interval,
            },
            max_data_age: (config.cluster_replica_validity_factor > 0)
                .then_some(node_timeout + validity + 1000 * Millis::from(config.repl_ping_replica_period)),
            never_fails_over: config.cluster_replica_no_failover,
            migration_barrier: config.cluster_migration_barrier as usize,
            allows_migration: config.cluster_allow_replica_migration,
            needs_full_coverage: config.cluster_require_full_coverage,
            endpoint_type: config.cluster_preferred_endpoint_type,
            address: Address {
                ip: address::ip(&config.cluster_announce_ip).unwrap_or_default().into(),
                port: either(config.cluster_announce_port, config.port),
                tls_port: either(config.cluster_announce_tls_port, config.tls_port),
                bus_port: either(config.cluster_announce_bus_port, Self::bus_port(config).unwrap_or_default()),
            },
            hostname: address::hostname(&config.cluster_announce_hostname).unwrap_or_default().into(),
            human_name: address::human_name(&config.cluster_announce_human_nodename).unwrap_or_default().into(),
            is_tls: config.tls_cluster,
            replicates_over_tls: config.tls_replication,
        }
    }

    /// Where the bus is to listen. There is none if the clients' port is off or too high.
    pub fn bus_port(config: &Config) -> Option<u16> {
        match (config.cluster_port, if config.tls_cluster { config.tls_port } else { config.port }) {
            (0, 0) => None,
            (0, port) => port.checked_add(BUS_OFFSET),
            (port, _) => Some(port),
        }
    }
}
