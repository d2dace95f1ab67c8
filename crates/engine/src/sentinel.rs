//! What the engine and a sentinel need from each other. The engine serves a sentinel's clients, and holds no keys.

use std::sync::Arc;

use ochre_config::Config;
use ochre_resp::Value;

use crate::engine::Engine;
use crate::pubsub::Scope;

/// It is called with no lock held.
pub trait Sentinel: Send + Sync {
    /// Answers SENTINEL, ROLE or PUBLISH. It hands the worker off before it blocks.
    fn call(&self, words: &[&[u8]]) -> Value;
    /// The fields of its section of INFO.
    fn report(&self) -> Vec<(String, String)>;
}

impl Engine {
    /// Call this once, before any client connects, if [`Config::sentinel`] is set.
    pub fn attach_sentinel(&self, sentinel: Arc<dyn Sentinel>) {
        assert!(self.sentinel.set(sentinel).is_ok(), "an engine has one sentinel");
    }

    /// Sends one of a sentinel's events to the subscribers.
    pub fn publish_event(&self, channel: &str, message: &str) {
        self.broker.publish(Scope::Channel, channel.as_bytes(), message.as_bytes());
    }

    /// The parameters and the users, as a rewritten file must state them.
    pub fn config_to_write(&self) -> Config {
        let mut config = Config::clone(&self.config());
        // A cluster node has its role from nodes.conf.
        config.replicaof.take_if(|_| config.cluster_enabled);
        config.users = self.users().declarations(&config);
        config
    }
}
