//! Learns which node serves each slot, and keeps that up to date.
//!
//! CLUSTER SLOTS gives the owners, at the endpoints that the cluster wants clients to use. CLUSTER NODES adds the nodes
//! that own nothing yet. A redirection is followed only to one of those *members*, since a script can reply with any
//! error, and the proxy would take a client's password to the address in it.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ochre_resp::{ReplyScanner, Value, encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::address::{Address, Server, ServerId};
use crate::plan::{Credentials, Place, Placement, Plan};
use crate::service::Service;
use crate::wire::{Dial, Stream};

/// How to reach a cluster.
pub struct Cluster {
    pub seeds: Vec<Address>,
    /// For the proxy's own questions. No client's command runs under them.
    pub credentials: Option<Credentials>,
    /// How long a node may be silent while it owes a reply.
    pub timeout: Option<Duration>,
}

pub struct Watcher {
    source: Source,
    service: Arc<Service>,
}

#[derive(PartialEq)]
pub(crate) struct SlotMap {
    /// For each slot an index among the plan's servers, or [`NO_OWNER`].
    owners: Vec<u16>,
    /// The nodes that have not failed, under each of their names.
    members: HashSet<ServerId>,
}

const SLOTS: usize = 16384;
const NO_OWNER: u16 = u16::MAX;
const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two questions, however many doubts there are.
const REST: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(2);
/// Enough for a cluster in which no two neighbouring slots have one owner.
const MAX_REPLY_BYTES: usize = 64 << 20;

impl Watcher {
    /// Asks the seeds in turn. Fails with the reason of each if none tells the slots.
    pub async fn start(cluster: Cluster, dial: Dial) -> io::Result<Self> {
        let mut source = Source { known: Vec::new(), cluster, dial, connection: None };
        let mut failures = Vec::new();
        for seed in source.cluster.seeds.clone() {
            match source.ask(&seed).await {
                Ok(plan) => {
                    info!("The cluster has {} primaries with slots", plan.servers.len());
                    return Ok(Self { source, service: Service::new(plan) });
                }
                Err(error) => failures.push(format!("{seed}: {error}")),
            }
        }
        Err(io::Error::other(failures.join("; ")))
    }

    pub fn service(&self) -> Arc<Service> {
        Arc::clone(&self.service)
    }

    /// Never ends.
    pub async fn run(mut self) {
        let mut failures = 0;
        loop {
            sleep(REST).await;
            let pause = if (1..=self.source.known.len()).contains(&failures) { REST } else { PERIOD };
            let is_in_doubt = timeout(pause, self.service.doubts.raised.notified()).await.is_ok();
            let informant = self.service.doubts.informant.lock().take();
            // The node that was asked so far may be the one that is cut off.
            let usual = self.source.connection.as_ref().filter(|_| !is_in_doubt).map(|(address, _)| address.clone());
            let node = informant.or(usual).unwrap_or_else(|| self.source.any_node());
            match self.source.ask(&node).await {
                Ok(plan) => {
                    failures = 0;
                    self.adopt(plan);
                }
                Err(error) => {
                    failures += 1;
                    if failures == 2 * self.source.known.len() + 1 {
                        warn!("No node tells the cluster's slots. The last was {node}: {error}");
                    } else {
                        debug!("Cannot ask {node} for the slots: {error}");
                    }
                }
            }
        }
    }

    fn adopt(&self, plan: Plan) {
        let old = self.service.plan();
        // A node that has left the cluster knows no owner.
        if plan.servers.is_empty() || (old.servers == plan.servers && old.slots() == plan.slots()) {
            return;
        }
        for server in plan.servers.iter().filter(|server| !old.servers.contains(server)) {
            info!("{} serves slots now", server.address);
        }
        self.service.publish(plan);
    }
}

impl SlotMap {
    #[inline]
    pub(crate) fn owner(&self, place: Place) -> u16 {
        self.owners[usize::from(place.0)]
    }

    pub(crate) fn has_member(&self, server: ServerId) -> bool {
        self.members.contains(&server)
    }
}

struct Source {
    cluster: Cluster,
    dial: Dial,
    /// The primaries and replicas of the last answer that had any.
    known: Vec<Address>,
    connection: Option<(Address, Box<dyn Stream>)>,
}

impl Source {
    fn any_node(&self) -> Address {
        let nodes = Vec::from_iter(self.known.iter().chain(&self.cluster.seeds));
        nodes[fastrand::usize(..nodes.len())].clone()
    }

    async fn ask(&mut self, node: &Address) -> io::Result<Plan> {
        let kept = self.connection.take().filter(|(address, _)| address == node);
        let exchange = async {
            let mut stream = match kept {
                Some((_, stream)) => stream,
                None => self.log_in(node).await?,
            };
            let mut replies = Vec::new();
            for subcommand in ["SLOTS", "NODES"] {
                let mut request = Vec::new();
                encode::command(&mut request, &["CLUSTER", subcommand]);
                replies.push(exchange(&mut stream, &request).await?);
            }
            io::Result::Ok((stream, replies))
        };
        let (stream, replies) = timeout(PATIENCE, exchange).await.map_err(|_| io::ErrorKind::TimedOut)??;
        let layout = Layout::read(node, &replies[0], &replies[1]);
        let Layout { servers, slots, nodes } =
            layout.ok_or_else(|| io::Error::other("its list of slots is malformed"))?;
        if !nodes.is_empty() {
            (self.known, self.connection) = (nodes, Some((node.clone(), stream)));
        }
        Ok(Plan { version: 0, servers, placement: Placement::Cluster(slots), timeout: self.cluster.timeout })
    }

    async fn log_in(&mut self, node: &Address) -> io::Result<Box<dyn Stream>> {
        let mut stream = (self.dial)(node.clone()).await?;
        if let Some(credentials) = &self.cluster.credentials {
            let mut request = Vec::new();
            credentials.encode(&mut request);
            exchange(&mut stream, &request).await?;
        }
        Ok(stream)
    }
}

async fn exchange(stream: &mut Box<dyn Stream>, request: &[u8]) -> io::Result<Value> {
    stream.write_all(request).await?;
    stream.flush().await?;
    let (mut input, mut scanner) = (Vec::with_capacity(4096), ReplyScanner::new(MAX_REPLY_BYTES));
    while scanner.scan(&input).map_err(io::Error::other)?.is_none() {
        if stream.read_buf(&mut input).await? == 0 {
            return Err(io::Error::other("it closed the connection"));
        }
    }
    match Value::parse(&input).map_err(io::Error::other)? {
        Value::Error(text) if text.starts_with(b"NOAUTH") => {
            Err(io::Error::other("it wants a password: give --password, or set OCHRE_PROXY_PASSWORD"))
        }
        Value::Error(text) => Err(io::Error::other(format!("it replied {:?}", String::from_utf8_lossy(&text)))),
        value => Ok(value),
    }
}

struct Layout {
    /// In the order of their first slots, which a failover does not change.
    servers: Vec<Server>,
    slots: SlotMap,
    /// The primaries and their replicas.
    nodes: Vec<Address>,
}

impl Layout {
    fn read(asked: &Address, slots: &Value, nodes: &Value) -> Option<Self> {
        let (mut ranges, mut known) = (Vec::new(), HashSet::new());
        for range in items(slots)? {
            let [Value::Integer(first), Value::Integer(last), primary, replicas @ ..] = items(range)? else {
                return None;
            };
            let range = usize::try_from(*first).ok()?..=usize::try_from(*last).ok()?;
            known.extend(replicas.iter().chain([primary]).filter_map(|node| endpoint(asked, node)));
            ranges.extend(endpoint(asked, primary).map(|address| (range, Server::from(address))));
        }
        ranges.sort_by_key(|(range, _)| *range.start());
        let (mut servers, mut owners) = (Vec::<Server>::new(), vec![NO_OWNER; SLOTS]);
        for (range, server) in ranges {
            let index = servers.iter().position(|other| other.id == server.id).unwrap_or(servers.len());
            servers.extend((index == servers.len()).then_some(server));
            owners.get_mut(range)?.fill(u16::try_from(index).ok()?);
        }
        let lines = str::from_utf8(nodes.as_text()?).ok()?.lines();
        let names = lines.filter_map(|line| names_of_member(asked, line)).flatten();
        let members = names.chain(known.iter().cloned()).map(|address| Server::from(address).id).collect();
        Some(Self { servers, slots: SlotMap { owners, members }, nodes: Vec::from_iter(known) })
    }
}

fn items(value: &Value) -> Option<&[Value]> {
    if let Value::Array(items) = value { Some(items) } else { None }
}

fn endpoint(asked: &Address, node: &Value) -> Option<Address> {
    let [host, Value::Integer(port), ..] = items(node)? else { return None };
    let host = str::from_utf8(host.as_text().unwrap_or_default()).ok().filter(|&host| host != "?")?;
    Some(asked.named_by(host, u16::try_from(*port).ok()?))
}

/// A line of CLUSTER NODES starts with `id ip:port@bus[,hostname] flags`.
fn names_of_member(asked: &Address, line: &str) -> Option<[Address; 2]> {
    let mut fields = line.split(' ').skip(1);
    let (endpoint, rest) = fields.next()?.split_once('@')?;
    if fields.next()?.split(',').any(|flag| matches!(flag, "fail" | "noaddr" | "handshake")) {
        return None;
    }
    let (ip, port) = endpoint.rsplit_once(':')?;
    let (hostname, port) = (rest.split(',').nth(1).filter(|name| !name.is_empty()), port.parse().ok()?);
    Some([asked.named_by(ip, port), asked.named_by(hostname.unwrap_or(ip), port)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(first: i64, last: i64, host: &str, port: i64) -> Value {
        let node = Value::Array(vec![Value::bulk(host), Value::Integer(port)]);
        Value::Array(vec![Value::Integer(first), Value::Integer(last), node])
    }

    #[test]
    fn a_layout_has_owners_in_slot_order_and_members_that_have_not_failed() {
        let server = |text: &str| Server::from(text.parse::<Address>().unwrap());
        let asked = server("seed:1").address;
        let slots = Value::Array(vec![range(9, 16383, "::1", 2), range(0, 4, "", 1), range(5, 5, "?", 3)]);
        let nodes = Value::bulk("a 10.0.0.4:4@10004,new master -\nb 10.0.0.5:5@10005 master,fail -\n");
        let layout = Layout::read(&asked, &slots, &nodes).unwrap();
        assert_eq!(layout.servers, [server("seed:1"), server("[::1]:2")]);
        assert_eq!([4, 5, 8, 9].map(|slot| layout.slots.owner(Place(slot))), [0, NO_OWNER, NO_OWNER, 1]);
        let members = ["new:4", "10.0.0.4:4", "10.0.0.5:5"].map(|name| layout.slots.has_member(server(name).id));
        assert_eq!(members, [true, true, false]);
        for bad in [range(0, 16384, "a", 1), range(-1, 5, "a", 1), range(9, 3, "a", 1), Value::Null] {
            assert!(Layout::read(&asked, &Value::Array(vec![bad]), &nodes).is_none());
        }
    }
}
