//! What commands ask of the bus.

use std::time::Duration;

use ochre_cluster::{Input, NodeId, Publication, Settings};
use ochre_config::Config;
use ochre_engine::{Barrier, Endpoint, Slot};
use ochre_resp::Value;
use tracing::warn;

use super::steward::Keyspace;
use super::{Driver, max_queued_bytes, tls_config};
use crate::workers;

impl ochre_engine::Cluster for Driver {
    fn describe(&self, words: &[&[u8]], is_tls: bool) -> Result<Value, String> {
        let inner = self.inner.lock();
        let queued_bytes = |link| inner.links.get(&link).map_or(0, |handle| handle.queued_bytes());
        inner.cluster.describe(words, is_tls, &queued_bytes).map_err(|refusal| refusal.to_string())
    }

    fn is_ahead(&self) -> bool {
        let is_due = self.inner.lock().cluster.has_new_duties();
        is_due || self.applied.is_locked()
    }

    fn settle(&self, barrier: &mut Barrier<'_, '_>) {
        if !self.engine.is_loading() {
            self.apply(barrier);
        }
    }

    fn change(&self, barrier: &mut Barrier<'_, '_>, words: &[&[u8]]) -> Result<Value, String> {
        // The keys of a slot that was lost a moment ago must go before it can come back.
        self.apply(barrier);
        let outcome = self
            .drive(|cluster, now, actions| cluster.change(now, words, &mut Keyspace(&self.engine, barrier), actions));
        self.apply(barrier);
        outcome.map_err(|refusal| refusal.to_string())
    }

    fn offer(&self, time: Duration) -> u64 {
        self.drive(|cluster, now, _| cluster.offer(now, time.as_millis() as u64))
    }

    fn hears_majority(&self, time: Duration) -> bool {
        self.drive(|cluster, now, _| cluster.hears_majority_since(now.saturating_sub(time.as_millis() as u64)))
    }

    fn transfer(&self, barrier: &mut Barrier<'_, '_>, slots: &[Slot], owner: &[u8], floor: u64) -> Result<(), String> {
        let owner = NodeId::parse(owner).ok_or("Invalid node name")?;
        if self.engine.is_loading() {
            return Err("This node is loading its data".into());
        }
        let slots = slots.iter().map(|slot| slot.number()).collect();
        self.apply(barrier);
        let outcome = self.drive(|cluster, now, actions| cluster.transfer(now, &slots, (&owner, floor), actions));
        self.apply(barrier);
        outcome.map_err(|refusal| refusal.to_string())
    }

    fn await_stored(&self) -> Result<(), String> {
        let revision = self.inner.lock().cluster.promised_revision();
        if self.inner.lock().last_write.0 < revision {
            workers::hand_off();
        }
        let mut inner = self.inner.lock();
        self.written.wait_while(&mut inner, |inner| inner.last_write.0 < revision);
        inner.last_write.1.clone()
    }

    fn id(&self) -> String {
        self.inner.lock().cluster.id().to_string()
    }

    fn address_of(&self, node: &[u8]) -> Option<Endpoint> {
        let inner = self.inner.lock();
        let address = inner.cluster.address_of(&NodeId::parse(node)?).filter(|address| !address.ip.is_empty())?;
        Some(Endpoint { host: address.ip.to_string(), port: address.port, tls_port: address.tls_port })
    }

    fn owner_of(&self, slot: Slot) -> Option<String> {
        self.inner.lock().cluster.owner_of(slot.number()).map(|id| id.to_string())
    }

    fn publish(&self, is_sharded: bool, channel: &[u8], message: &[u8]) {
        match Publication::new(is_sharded, channel, message) {
            Some(publication) => self.step(Input::Publish(publication)),
            None => {
                warn!("A message of {} bytes is too long for the cluster bus, and stays on this node", message.len())
            }
        }
    }

    fn reconfigure(&self, barrier: &mut Barrier<'_, '_>) {
        let config = self.engine.config();
        match tls_config(&config) {
            Ok(tls) => _ = self.handshakes.configure(tls),
            Err(error) => warn!("The cluster bus keeps its certificates: {error}"),
        }
        self.inner.lock().max_queued_bytes = max_queued_bytes(&config);
        self.step(Input::Configured(Settings::of(&Config { cluster_port: self.port, ..Config::clone(&config) })));
        self.settle(barrier);
    }

    fn reset_counts(&self) {
        self.inner.lock().cluster.reset_counts();
    }
}
