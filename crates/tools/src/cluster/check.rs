//! `ochre cluster check`.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::ensure;

use super::SLOTS;
use super::view::{Node, View, describe};
use crate::Verdict;
use crate::client::{Access, Address, Client};

pub(super) fn run(address: &Address, access: &Access, out: &mut dyn Write) -> anyhow::Result<Verdict> {
    let view = View::of(&mut Client::connect(address, access)?)?;
    for primary in view.primaries() {
        let keys = Client::connect(&primary.address, access).and_then(|mut client| client.integer("DBSIZE"));
        let (keys, slots) = (keys.map_or("?".into(), |keys| keys.to_string()), &primary.slots);
        let Node { address, id, .. } = primary;
        writeln!(out, "{address:<22} {id:.12}  {keys} keys in {} slots  {}", slots.len(), describe(slots))?;
        for Node { address, id, .. } in view.replicas_of(primary) {
            writeln!(out, "  {address:<20} {id:.12}  replica")?;
        }
    }
    let faults = faults(&view, access);
    faults.iter().try_for_each(|fault| writeln!(out, "Fault: {fault}."))?;
    if faults.is_empty() {
        writeln!(out, "All {} nodes agree, and all {SLOTS} slots are served.", view.0.len())?;
    }
    Ok(if faults.is_empty() { Verdict::Sound } else { Verdict::Faulty })
}

/// For work that could make a fault worse.
pub(super) fn require_sound(view: &View, access: &Access) -> anyhow::Result<()> {
    let faults = faults(view, access);
    ensure!(faults.is_empty(), "nothing was moved, since {}", faults.join("; and "));
    Ok(())
}

fn faults(view: &View, access: &Access) -> Vec<String> {
    let mut faults = Vec::new();
    for node @ Node { address, id, .. } in &view.0 {
        let own = node.is_up().then(|| Client::connect(address, access).and_then(|mut client| View::of(&mut client)));
        faults.extend(match own {
            None => Some(format!("the node {id:.12} at {address} is down, or has not joined yet")),
            Some(Err(error)) => Some(format!("{error:#}")),
            Some(Ok(own)) if own.myself().id != *id => Some(format!("{address} is no longer the node {id:.12}")),
            Some(Ok(own)) if !own.myself().open_slots.is_empty() => {
                let slots = describe(&own.myself().open_slots);
                Some(format!(
                    "{address} is in the middle of moving slot {slots}, which 'redis-cli --cluster fix' finishes"
                ))
            }
            Some(Ok(own)) if own.layout() != view.layout() => {
                Some(format!("{address} and {} disagree on the nodes or their slots", view.myself().address))
            }
            Some(Ok(_)) => None,
        });
    }
    let served = BTreeSet::from_iter(view.primaries().flat_map(|node| node.slots.iter().copied()));
    let unserved = Vec::from_iter((0..SLOTS).filter(|slot| !served.contains(slot)));
    faults.extend((!unserved.is_empty()).then(|| format!("no node has slot {}", describe(&unserved))));
    faults
}
