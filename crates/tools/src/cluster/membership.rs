//! `ochre cluster create`, `add-node` and `del-node`.

use std::io::Write;

use anyhow::{Context, bail, ensure};

use super::plan::{self, Weight};
use super::view::{Node, View, settle};
use super::{SLOTS, check, moving, wait_until};
use crate::client::{Access, Address, Client, bytes};

/// With fewer, the loss of one leaves no majority to replace it.
const MIN_PRIMARIES: usize = 3;

pub(super) fn create(
    addresses: &[Address],
    replicas: usize,
    access: &Access,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let (count, primaries) = (addresses.len(), addresses.len() / replicas.saturating_add(1));
    ensure!(
        primaries >= MIN_PRIMARIES,
        "{count} nodes with {replicas} replicas each are fewer than {MIN_PRIMARIES} primaries"
    );
    ensure!(primaries <= SLOTS.into(), "there are more primaries than slots");
    let (mut clients, mut nodes) = (Vec::new(), Vec::<Node>::new());
    for address in addresses {
        let (client, node) = newcomer(address, access)?;
        ensure!(nodes.iter().all(|other| other.id != node.id), "{address} is named twice");
        clients.push(client);
        nodes.push(node);
    }

    let roles = plan::roles(&Vec::from_iter(clients.iter().map(|client| &*client.ip)), primaries);
    let bounds = |place: usize| place * usize::from(SLOTS) / primaries;
    for (place, (client, _)) in clients.iter_mut().zip(&roles).filter(|(_, role)| role.is_none()).enumerate() {
        client.run(&format!("CLUSTER ADDSLOTSRANGE {} {}", bounds(place), bounds(place + 1) - 1))?;
        // A node that has been in a cluster keeps its epoch and refuses this. Any clash is then resolved on the bus.
        _ = client.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", place + 1));
    }
    for index in 1..count {
        // Gossip would spread the news too, but takes seconds.
        for other in (0..index).take(8) {
            let meet = meeting(&clients[other], &nodes[other]);
            clients[index].run(&meet)?;
        }
    }
    settle(&mut clients, |view| view.0.len() == count)?;
    for (client, primary) in clients.iter_mut().zip(&roles).filter_map(|(client, role)| Some((client, (*role)?))) {
        client.run(&format!("CLUSTER REPLICATE {}", nodes[primary].id))?;
    }
    settle(&mut clients, |view| view.primaries().count() == primaries)?;
    for client in &mut clients {
        wait_until(
            "the cluster is up",
            || Ok(client.field("CLUSTER INFO", "cluster_state")?.as_deref() == Some("ok")),
        )?;
    }
    check::run(&addresses[0], access, out).map(drop)
}

/// `primary` is there for a replica, and names whose unless that is to be chosen.
pub(super) fn add(
    address: &Address,
    member: &Address,
    primary: Option<Option<&str>>,
    access: &Access,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let ((mut client, node), mut member) = (newcomer(address, access)?, Client::connect(member, access)?);
    let view = View::of(&mut member)?;
    ensure!(view.myself().id != node.id, "{address} cannot join itself");
    let primary =
        primary.map(|name| name.map_or_else(|| loneliest(&view, None), |name| view.find(name))).transpose()?;
    if let Some(primary) = primary {
        ensure!(primary.is("master"), "{} is a replica itself", primary.address);
    } else {
        // Functions are on every primary, and no slot brings them along.
        let libraries = member.run("FUNCTION DUMP")?;
        client.call([&b"FUNCTION"[..], b"RESTORE", bytes(&libraries), b"REPLACE"])?;
    }
    let mut clients = view.connect(access)?;
    for (other, node) in clients.iter().zip(view.0.iter().filter(|node| node.is_up())).take(8) {
        client.run(&meeting(other, node))?;
    }
    clients.push(client);
    settle(&mut clients, |view| view.0.iter().any(|other| other.id == node.id))?;
    let Some(primary) = primary else {
        return Ok(writeln!(out, "{address} is a primary without slots. 'ochre cluster rebalance' gives it some.")?);
    };
    clients.last_mut().expect("it was just added").run(&format!("CLUSTER REPLICATE {}", primary.id))?;
    settle(&mut clients, |view| view.replicas_of(primary).any(|other| other.id == node.id))?;
    Ok(writeln!(out, "{address} is a replica of {}.", primary.address)?)
}

pub(super) fn remove(
    member: &Address,
    name: &str,
    drains: bool,
    access: &Access,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let mut member = Client::connect(member, access)?;
    let leaving = View::of(&mut member)?.find(name)?.clone();
    if !leaving.slots.is_empty() {
        ensure!(drains, "{} has {} slots: --drain moves them to the others", leaving.address, leaving.slots.len());
        moving::rebalance(&member.address, &[Weight(leaving.id.clone(), 0.0)], false, access, out)?;
    }
    let own_view = Client::connect(&leaving.address, access).and_then(|mut client| View::of(&mut client));
    if let Some(slot) = own_view.ok().and_then(|view| view.myself().open_slots.first().copied()) {
        bail!("{} is in the middle of moving slot {slot}, which 'redis-cli --cluster fix' finishes", leaving.address);
    }
    let mut view = View::of(&mut member)?;
    let orphans = Vec::from_iter(view.replicas_of(&leaving).filter(|node| node.is_up()).cloned());
    for orphan in orphans {
        let primary = loneliest(&view, Some(&leaving))?.id.clone();
        Client::connect(&orphan.address, access)?.run(&format!("CLUSTER REPLICATE {primary}"))?;
        view.0.iter_mut().filter(|node| node.id == orphan.id).for_each(|node| node.primary = Some(primary.clone()));
    }
    view.0.retain(|node| node.id != leaving.id);
    for mut client in view.connect(access)? {
        // The news may have come by gossip already.
        let forgotten = client.run(&format!("CLUSTER FORGET {}", leaving.id));
        if View::of(&mut client)?.0.iter().any(|node| node.id == leaving.id) {
            forgotten?;
        }
    }
    // Otherwise it would come back once the others no longer ban it. Its address may be another node's by now.
    let reset = Client::connect(&leaving.address, access).and_then(|mut client| {
        ensure!(View::of(&mut client)?.myself().id == leaving.id, "another node has its address");
        wait_until("its last keys are deleted", || {
            Ok(View::of(&mut client)?.myself().primary.is_some() || client.integer("DBSIZE")? == 0)
        })?;
        client.run("CLUSTER RESET SOFT")
    });
    Ok(match reset {
        Ok(_) => writeln!(out, "{} has left the cluster, and can be stopped.", leaving.address),
        Err(error) => writeln!(out, "{} is forgotten, but could not be told so: {error:#}.", leaving.address),
    }?)
}

/// A node that is free to join a cluster.
fn newcomer(address: &Address, access: &Access) -> anyhow::Result<(Client, Node)> {
    let mut client = Client::connect(address, access)?;
    let view = View::of(&mut client)?;
    ensure!(
        view.0.len() == 1 && view.myself().slots.is_empty(),
        "{address} is in a cluster already: CLUSTER RESET frees it"
    );
    ensure!(client.integer("DBSIZE")? == 0, "{address} has keys, and only an empty node can join");
    Ok((client, view.myself().clone()))
}

fn meeting(client: &Client, node: &Node) -> String {
    format!("CLUSTER MEET {} {} {}", client.ip, client.address.port, node.bus_port)
}

/// The primary with slots that has the fewest replicas.
fn loneliest<'a>(view: &'a View, except: Option<&Node>) -> anyhow::Result<&'a Node> {
    let is_fit = |node: &&Node| node.is_up() && !node.slots.is_empty() && except.is_none_or(|it| it.id != node.id);
    view.primaries().filter(is_fit).min_by_key(|node| view.replicas_of(node).count()).context("no primary has slots")
}
