//! INFO, which describes the proxy as the single server that clients take it for.

use std::fmt::Write;

use super::{Client, Context};
use crate::call::{Call, Target};
use crate::merge::{Gather, Merge};

impl Client {
    /// A server is asked too. It says whether the user may run INFO, and gives the version by which clients choose
    /// their commands.
    pub(super) fn info(&mut self, wanted: &[&[u8]], cx: &mut Context<'_>) {
        let (version, pid) = (env!("CARGO_PKG_VERSION"), std::process::id());
        let uptime = cx.now.saturating_duration_since(cx.service.started).as_secs();
        let mode = if cx.plan.slots().is_some() { "cluster" } else { "pool" };
        let mut proxy = format!("proxy_mode:{mode}\r\nproxy_servers:{}\r\n", cx.plan.servers.len());
        for (index, server) in cx.plan.servers.iter().enumerate() {
            _ = write!(proxy, "proxy_server{index}:address={}\r\n", server.address);
        }
        let server = format!(
            "redis_version:\r\nredis_mode:standalone\r\nochre_version:{version}\r\nprocess_id:{pid}\r\n\
             uptime_in_seconds:{uptime}\r\n"
        );
        let sections = [
            ("Server", server),
            ("Clients", format!("connected_clients:{}\r\n", cx.service.clients())),
            ("Persistence", "loading:0\r\n".into()),
            ("Replication", "role:master\r\n".into()),
            ("Cluster", "cluster_enabled:0\r\n".into()),
            ("Proxy", proxy),
        ];
        let names = |name: &str| wanted.iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
        let wants_all = wanted.is_empty() || ["default", "all", "everything"].into_iter().any(names);
        let chosen = sections.iter().filter(|(name, _)| wants_all || names(name));
        let mut gather = Gather::new(Merge::Info(self.identity.protocol()), 1);
        gather.text = Vec::from_iter(chosen.map(|(name, fields)| format!("# {name}\r\n{fields}"))).join("\r\n");
        let call = Call::new(self.id, self.replies.reserve_for(gather), Target::Any(*cx.preferred));
        self.send_words(call, &[b"INFO", b"server"], cx);
    }
}
