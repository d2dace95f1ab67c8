//! `ochre cluster rebalance`. Between ochre nodes slots move atomically, and to or from any other key by key.

use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ochre_resp::Value;

use super::check;
use super::plan::{self, Move, Weight};
use super::view::{Node, View, describe, ranges, settle};
use crate::client::{Access, Address, Client, bytes, items, printable};

/// The source and the target of a move.
struct Ends<'a> {
    nodes: [&'a Node; 2],
    clients: [Client; 2],
    access: &'a Access,
}

/// Each job ends in a short pause of writes, and a failure undoes only that job.
const SLOTS_PER_JOB: usize = 1024;
const KEYS_PER_MIGRATE: usize = 100;
const MIGRATE_TIMEOUT_MS: &str = "60000";

pub(super) fn rebalance(
    address: &Address,
    weights: &[Weight],
    is_dry_run: bool,
    access: &Access,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let view = View::of(&mut Client::connect(address, access)?)?;
    check::require_sound(&view, access)?;
    let primaries = Vec::from_iter(view.primaries());
    let mut shares = Vec::from_iter(primaries.iter().map(|node| (&node.slots[..], 1.0)));
    for Weight(name, weight) in weights {
        let id = &view.find(name)?.id;
        shares[primaries.iter().position(|node| node.id == *id).with_context(|| format!("{name} is no primary"))?].1 =
            *weight;
    }
    ensure!(shares.iter().any(|(_, weight)| *weight > 0.0), "no primary would be left to have the slots");
    let moves = plan::moves(&shares);
    for Move { from, to, slots } in &moves {
        let [from, to] = [from, to].map(|&index| &primaries[index].address);
        writeln!(out, "{} slots from {from} to {to}: {}", slots.len(), describe(slots))?;
    }
    if moves.is_empty() || is_dry_run {
        return Ok(writeln!(
            out,
            "{}",
            if moves.is_empty() { "Each primary has its share." } else { "Nothing was moved." }
        )?);
    }

    let total = moves.iter().map(|it| it.slots.len() as u64).sum();
    let bar = ProgressBar::new(total)
        .with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} slots, {eta} left  {msg}")?);
    for Move { from, to, slots } in &moves {
        let nodes = [primaries[*from], primaries[*to]];
        let clients = [Client::connect(&nodes[0].address, access)?, Client::connect(&nodes[1].address, access)?];
        bar.set_message(format!("{} to {}", nodes[0].address, nodes[1].address));
        Ends { nodes, clients, access }.transfer(slots, &bar).inspect_err(|_| bar.abandon())?;
    }
    bar.finish_and_clear();
    settle(&mut view.connect(access)?, |_| true)?;
    Ok(writeln!(out, "{total} slots have moved.")?)
}

impl Ends<'_> {
    fn transfer(&mut self, slots: &[u16], bar: &ProgressBar) -> anyhow::Result<()> {
        let mut is_atomic = true;
        for client in &mut self.clients {
            is_atomic &= client.field("INFO server", "ochre_version")?.is_some();
        }
        for slots in slots.chunks(if is_atomic { SLOTS_PER_JOB } else { 1 }) {
            if is_atomic { self.move_whole(slots, bar) } else { self.move_keys(slots[0]) }?;
            bar.inc(slots.len() as u64);
        }
        Ok(())
    }

    fn move_whole(&mut self, slots: &[u16], bar: &ProgressBar) -> anyhow::Result<()> {
        let ([source, _], target) = (&mut self.clients, &self.nodes[1].id);
        let spans = Vec::from_iter(ranges(slots).map(|(first, last)| format!("{first}-{last}"))).join(" ");
        source.run(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {} NODE {target}", spans.replace('-', " ")))?;
        let mut name = None;
        loop {
            // The newest comes first.
            let jobs = source.run("CLUSTER GETSLOTMIGRATIONS")?;
            let is_ours = |job: &&Value| {
                field(job, "slot_ranges") == spans && *name.get_or_insert(field(job, "name")) == field(job, "name")
            };
            let job = items(&jobs)
                .iter()
                .find(is_ours)
                .with_context(|| format!("{} has forgotten the move", source.address))?;
            match &*field(job, "state") {
                "success" => return Ok(()),
                "failed" | "cancelled" => {
                    bail!("slots {} stay on {}: {}", describe(slots), source.address, field(job, "message"))
                }
                _ => bar.tick(),
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn move_keys(&mut self, slot: u16) -> anyhow::Result<()> {
        let ([source, target], [from, to]) = (&mut self.clients, self.nodes);
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.id))?;
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.id))?;
        let (port, user) = (to.address.port.to_string(), self.access.user.as_deref().unwrap_or("default"));
        let login = self.access.password.iter().flat_map(|password| ["AUTH2", user, password]);
        let start =
            ["MIGRATE", &to.address.host, &port, "", "0", MIGRATE_TIMEOUT_MS].into_iter().chain(login).chain(["KEYS"]);
        let start = Vec::from_iter(start);
        loop {
            let keys = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} {KEYS_PER_MIGRATE}"))?;
            if items(&keys).is_empty() {
                break;
            }
            let moved = source.call(start.iter().map(|word| word.as_bytes()).chain(items(&keys).iter().map(bytes)));
            moved
                .with_context(|| format!("slot {slot} is left half moved, which 'redis-cli --cluster fix' finishes"))?;
        }
        target.run(&format!("CLUSTER SETSLOT {slot} NODE {}", to.id))?;
        // A source that has heard of the loss of its last slot is a replica by now, and refuses this.
        let told = source.run(&format!("CLUSTER SETSLOT {slot} NODE {}", to.id)).map(drop);
        told.or_else(|error| View::of(source)?.myself().primary.as_ref().map(drop).ok_or(error))
    }
}

/// Of a map, which RESP2 has as an array.
fn field(map: &Value, name: &str) -> String {
    let pair = items(map).as_chunks().0.iter().find(|[key, _]| bytes(key) == name.as_bytes());
    pair.map(|[_, value]| printable(bytes(value))).unwrap_or_default()
}
