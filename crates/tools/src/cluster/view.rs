//! A cluster as one of its nodes sees it.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::{SLOTS, wait_until};
use crate::client::{Access, Address, Client};

#[derive(Clone)]
pub(super) struct Node {
    pub(super) id: String,
    pub(super) address: Address,
    pub(super) bus_port: u16,
    flags: Vec<String>,
    /// Whose replica it is.
    pub(super) primary: Option<String>,
    /// In order.
    pub(super) slots: Vec<u16>,
    /// Those that it is moving key by key, in or out. Only the node itself shows them.
    pub(super) open_slots: Vec<u16>,
}

/// In the order of their addresses.
pub(super) struct View(pub(super) Vec<Node>);

impl Node {
    pub(super) fn is(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    pub(super) fn is_up(&self) -> bool {
        !["fail", "noaddr", "handshake"].iter().any(|flag| self.is(flag))
    }

    fn parse(line: &str) -> Option<Self> {
        let [id, address, flags, primary, _, _, _, _, slots @ ..] = &Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        let (address, bus_port) = address.split(',').next()?.split_once('@')?;
        let mut node = Self {
            id: id.escape_debug().to_string(),
            address: address.parse().ok()?,
            bus_port: bus_port.parse().ok()?,
            flags: flags.split(',').map(str::to_owned).collect(),
            primary: (*primary != "-").then(|| primary.escape_debug().to_string()),
            slots: Vec::new(),
            open_slots: Vec::new(),
        };
        let slot = |text: &str| text.parse().ok().filter(|&slot| slot < SLOTS);
        for word in slots {
            match (word.strip_prefix('['), word.split_once('-').unwrap_or((word, word))) {
                (Some(open), _) => node.open_slots.push(slot(open.split('-').next()?)?),
                (None, (first, last)) => node.slots.extend(slot(first)?..=slot(last)?),
            }
        }
        Some(node)
    }
}

impl View {
    pub(super) fn of(client: &mut Client) -> anyhow::Result<Self> {
        let (text, mut nodes) = (client.text("CLUSTER NODES")?, Vec::new());
        for line in text.lines() {
            let mut node = Node::parse(line).with_context(|| format!("{} lists a node as {line:?}", client.address))?;
            if node.is("myself") && node.address.host.is_empty() {
                node.address.host = client.ip.clone();
            }
            nodes.push(node);
        }
        ensure!(nodes.iter().any(|node| node.is("myself")), "{} does not list itself", client.address);
        nodes.sort_by_key(|node| (node.address.host.clone(), node.address.port));
        Ok(Self(nodes))
    }

    pub(super) fn myself(&self) -> &Node {
        self.0.iter().find(|node| node.is("myself")).expect("it was checked")
    }

    pub(super) fn primaries(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(|node| node.is("master"))
    }

    pub(super) fn replicas_of<'a>(&'a self, primary: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.0.iter().filter(|node| node.primary.as_ref() == Some(&primary.id))
    }

    /// By its address, or the start of its ID.
    pub(super) fn find(&self, name: &str) -> anyhow::Result<&Node> {
        let is_named = |node: &&Node| node.id.starts_with(name) || name.parse().as_ref() == Ok(&node.address);
        match Vec::from_iter(self.0.iter().filter(is_named))[..] {
            [node] => Ok(node),
            [] => bail!("the cluster has no node {name:?}: 'ochre cluster check' lists them"),
            _ => bail!("several nodes have an ID that starts with {name:?}"),
        }
    }

    /// What all nodes must agree on.
    pub(super) fn layout(&self) -> BTreeMap<&str, (&Option<String>, &[u16])> {
        self.0.iter().map(|node| (&*node.id, (&node.primary, &node.slots[..]))).collect()
    }

    /// A connection to each node that is not known to be down.
    pub(super) fn connect(&self, access: &Access) -> anyhow::Result<Vec<Client>> {
        self.0.iter().filter(|node| node.is_up()).map(|node| Client::connect(&node.address, access)).collect()
    }
}

/// Waits until all have the same view, and `is_wanted` holds for that.
pub(super) fn settle(clients: &mut [Client], is_wanted: impl Fn(&View) -> bool) -> anyhow::Result<()> {
    wait_until("the nodes agree: can each reach the others' bus ports?", || {
        let views = clients.iter_mut().map(View::of).collect::<anyhow::Result<Vec<_>>>()?;
        let is_settled =
            |view: &View| view.layout() == views[0].layout() && !view.0.iter().any(|it| it.is("handshake"));
        Ok(views.iter().all(is_settled) && is_wanted(&views[0]))
    })
}

/// The first and last of each run.
pub(super) fn ranges(slots: &[u16]) -> impl Iterator<Item = (u16, u16)> {
    slots.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1]))
}

/// For people, with no more than the first few runs.
pub(super) fn describe(slots: &[u16]) -> String {
    let show = |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
    let more = ranges(slots).nth(6).map(|_| "and more".to_owned());
    Vec::from_iter(ranges(slots).take(6).map(show).chain(more)).join(" ")
}
