//! Handing out slots.

use ochre_values::number::parse_i64;

use super::{Keys, Outcome, shown};
use crate::cluster::Cluster;
use crate::file::MAX_EPOCH;
use crate::id::NodeId;
use crate::node::{Key, ME};
use crate::slots::{SLOTS, SlotSet};
use crate::step::{Action, Millis};

const ONLY_PRIMARIES: &str = "Please use SETSLOT only with masters.";
const TARGET_IS_REPLICA: &str = "Target node is not a master";

impl Cluster {
    /// Gives an epoch above which another node can take slots from this one. For `time`, or until [`Self::transfer`], no
    /// collision raises this node's own: it would win the slots back after both had dropped their keys.
    pub fn offer(&mut self, now: Millis, time: Millis) -> u64 {
        self.offers_until = now.saturating_add(time);
        self.record.current_epoch
    }

    /// Whether most of the primaries have spoken since `time`.
    pub fn hears_majority_since(&self, time: Millis) -> bool {
        self.voters().filter(|(key, node)| *key == ME || node.heard_at >= time).count() >= self.quorum()
    }

    /// Makes a node the owner of some slots. If that is this one, it takes an epoch above `floor` and all that it knows.
    /// Otherwise the keys that it still has in them go.
    pub fn transfer(
        &mut self,
        now: Millis,
        slots: &SlotSet,
        (owner, floor): (&NodeId, u64),
        actions: &mut Vec<Action>,
    ) -> Outcome {
        self.act(now, actions, |this| {
            this.offers_until = 0;
            let owner = this.named(owner.as_bytes())?;
            if this.me().is_replica() {
                return Err("This node is a replica".into());
            } else if !this.record.nodes[owner].is_primary() {
                return Err(TARGET_IS_REPLICA.into());
            }
            if owner == ME {
                this.raise_current_epoch(floor.min(MAX_EPOCH));
                this.record.nodes[ME].config_epoch = this.next_epoch();
            } else {
                slots.iter().for_each(|slot| this.drop_keys_of(slot));
            }
            slots.iter().for_each(|slot| this.hand_slot(slot, owner));
            this.promise();
            Ok(())
        })
    }

    /// Call this once the data is loaded. A primary takes each slot in which it has keys and which has no owner. Its keys in
    /// another node's slot go, unless it is importing that: they are left over from a move, and could come back to life.
    pub fn account_for(&mut self, now: Millis, keys: &mut dyn Keys, actions: &mut Vec<Action>) {
        self.act(now, actions, |this| {
            if this.me().is_replica() || keys.is_empty() {
                return;
            }
            let is_foreign = |slot: &u16| this.owner(*slot) != Some(ME) && !this.record.importing.contains_key(slot);
            let strays = SlotSet::from_iter((0..SLOTS).filter(is_foreign).filter(|&slot| keys.has_any_in(slot)));
            let strays = strays.without(&this.lost_slots);
            let free = strays.iter().filter(|&slot| this.owner(slot).is_none()).count();
            for slot in strays.iter() {
                match this.owner(slot) {
                    Some(_) => this.drop_keys_of(slot),
                    None => this.assign(slot, Some(ME)),
                }
            }
            if !strays.is_empty() {
                let foreign = strays.len() - free;
                this.note(format!(
                    "This node takes {free} free slots in which it has keys, and deletes its keys in {foreign} of others"
                ));
                this.touch();
            }
        });
    }

    /// Each range takes `width` words.
    pub(super) fn add_slots(&mut self, args: &[&[u8]], width: usize) -> Outcome {
        let slots = self.read_slots(args, width, false)?;
        if self.me().is_replica() {
            return Err("Please use ADDSLOTS only with masters.".into());
        }
        for slot in slots.iter() {
            self.record.importing.remove(&slot);
            self.assign(slot, Some(ME));
        }
        Ok(())
    }

    pub(super) fn delete_slots(&mut self, args: &[&[u8]], width: usize) -> Outcome {
        for slot in self.read_slots(args, width, true)?.iter() {
            self.record.importing.remove(&slot);
            self.assign(slot, None);
        }
        Ok(())
    }

    pub(super) fn flush_slots(&mut self, keys: &mut dyn Keys) -> Outcome {
        if !keys.is_empty() {
            return Err("DB must be empty to perform CLUSTER FLUSHSLOTS.".into());
        }
        self.vacate(ME);
        Ok(())
    }

    pub(super) fn set_slot(&mut self, slot: &[u8], action: &[u8], rest: &[&[u8]], keys: &mut dyn Keys) -> Outcome {
        if self.me().is_replica() {
            return Err(ONLY_PRIMARIES.into());
        }
        let slot = read_slot(slot)?;
        let (is_own, was_migrating) = (self.owner(slot) == Some(ME), self.record.migrating.contains_key(&slot));
        let primary = |key: Key| Some(key).filter(|&key| self.record.nodes[key].is_primary()).ok_or(TARGET_IS_REPLICA);
        let partner = |name| -> Outcome<Key> {
            Ok(primary(self.named(name).map_err(|_| format!("I don't know about node {}", shown(name)))?)?)
        };
        match (&action.to_ascii_lowercase()[..], rest) {
            (b"migrating", [_]) if !is_own => return Err(format!("I'm not the owner of hash slot {slot}").into()),
            (b"migrating", [name]) => _ = self.record.migrating.insert(slot, partner(name)?),
            (b"importing", [_]) if is_own => return Err(format!("I'm already the owner of hash slot {slot}").into()),
            (b"importing", [name]) => _ = self.record.importing.insert(slot, partner(name)?),
            (b"stable", []) => _ = (self.record.migrating.remove(&slot), self.record.importing.remove(&slot)),
            (b"node", [name]) => {
                let owner = primary(self.named(name)?)?;
                if is_own && owner != ME && keys.has_any_in(slot) {
                    let cause = "while I still hold keys for this hash slot";
                    return Err(format!("Can't assign hashslot {slot} to a different node {cause}.").into());
                }
                if self.record.migrating.contains_key(&slot) && !keys.has_any_in(slot) {
                    self.record.migrating.remove(&slot);
                }
                if owner == ME && self.record.importing.contains_key(&slot) {
                    self.bump_epoch();
                }
                self.hand_slot(slot, owner);
            }
            _ => return Err("Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP".into()),
        }
        self.touch();
        // A reshard sends SETSLOT to every primary for every slot, and only those that are to have keys in it need wait for
        // their disks. After a crash, the others learn of the slot from its owner.
        if self.owner(slot) == Some(ME) || self.record.importing.contains_key(&slot) || is_own && !was_migrating {
            self.promise();
        }
        Ok(())
    }

    fn hand_slot(&mut self, slot: u16, owner: Key) {
        let was_own = self.owner(slot) == Some(ME);
        self.assign(slot, Some(owner));
        if owner == ME {
            self.record.importing.remove(&slot);
        } else if was_own && !self.me().is_voter() && self.settings.allows_migration {
            self.follow(owner);
        }
    }

    /// Single slots are all read before any is checked, and ranges one by one, which decides between two errors.
    fn read_slots(&self, args: &[&[u8]], width: usize, need_owners: bool) -> Outcome<SlotSet> {
        if width == 1 {
            args.iter().try_for_each(|word| read_slot(word).map(drop))?;
        }
        let mut slots = SlotSet::default();
        for range in args.chunks_exact(width) {
            let (start, end) = (read_slot(range[0])?, read_slot(range[width - 1])?);
            if start > end {
                return Err(format!("start slot number {start} is greater than end slot number {end}").into());
            }
            for slot in start..=end {
                if self.owner(slot).is_some() != need_owners {
                    let state = if need_owners { "unassigned" } else { "busy" };
                    return Err(format!("Slot {slot} is already {state}").into());
                } else if !slots.insert(slot) {
                    return Err(format!("Slot {slot} specified multiple times").into());
                }
            }
        }
        Ok(slots)
    }
}

fn read_slot(word: &[u8]) -> Outcome<u16> {
    let slot = parse_i64(word).and_then(|slot| u16::try_from(slot).ok()).filter(|&slot| slot < SLOTS);
    slot.ok_or("Invalid or out of range slot".into())
}
