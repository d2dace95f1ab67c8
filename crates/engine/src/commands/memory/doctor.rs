//! MEMORY DOCTOR, which says in words what fills the memory and what to do.

use std::fmt::{self, Display};

use ochre_config::MaxmemoryPolicy;
use ochre_values::Kind;

use crate::args::Args;
use crate::context::Context;
use crate::error::Outcome;
use crate::host::Memory;
use crate::survey::{self, BigKey, Group, LARGE_BYTES};

const MIB: u64 = 1 << 20;
/// How many prefixes and keys are listed.
const LISTED: usize = 5;
/// Memory is nearly full from this share of its limit.
const FULL_PERCENT: u64 = 90;
/// A volatile policy has little to choose from below this share of keys with a TTL.
const FEW_TTLS_PERCENT: u64 = 25;
/// A key is huge from this size, or from a tenth of the data.
const HUGE_KEY_BYTES: u64 = 100 * MIB;
/// No key, prefix or set of buffers is a finding below this size, whatever its share.
const NOTABLE_BYTES: u64 = MIB;
/// Less than this between the resident and the used size is the process's own overhead.
const NOTABLE_WASTE_BYTES: u64 = 64 * MIB;
const MAX_QUOTED_LEN: usize = 128;

pub(super) fn doctor(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let memory = cx.engine.host.memory();
    let (mut groups, mut big_keys, mut omission) = (Vec::new(), Vec::new(), None);
    // The command has Redis's flags, which allow it to nearly all.
    if !cx.may_read_all_keys(&args) {
        omission = Some("Keys and prefixes are left out, since you may not see them all.");
    } else if cx.is_nested {
        omission = Some("Keys and prefixes are left out inside a transaction or a script, where others would wait.");
    } else {
        (groups, big_keys) = (survey::groups(cx)?, survey::largest_above(cx, LARGE_BYTES, LISTED)?);
    }
    let buffers = cx.engine.clients.all().into_iter().map(|client| {
        let details = client.details();
        ((details.input_bytes + details.output_bytes + details.queued_bytes) as u64, client.id.0)
    });
    let (keys, expiring_keys) = survey::key_counts(cx);
    let case = Case {
        memory,
        limit_bytes: cx.config.maxmemory,
        policy: cx.config.maxmemory_policy,
        keys: keys as u64,
        expiring_keys: expiring_keys as u64,
        buffers: buffers.collect(),
        groups,
        big_keys,
        omission,
    };
    cx.reply.verbatim(case.to_string());
    Ok(())
}

struct Case {
    memory: Memory,
    limit_bytes: u64,
    policy: MaxmemoryPolicy,
    keys: u64,
    expiring_keys: u64,
    /// The bytes in each client's buffers, and its ID.
    buffers: Vec<(u64, u64)>,
    groups: Vec<Group>,
    big_keys: Vec<BigKey>,
    omission: Option<&'static str>,
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, limit) = (self.memory.allocated_bytes, self.limit_bytes);
        write!(f, "{} in use, with {}. ", size(used), counted(self.keys, "key"))?;
        match limit {
            0 => writeln!(f, "There is no maxmemory.")?,
            _ => writeln!(f, "That is {}% of maxmemory ({}, {}).", percent(used, limit), size(limit), self.policy)?,
        }
        let findings = self.limit().into_iter().chain(self.huge_keys()).chain(self.lasting_prefixes());
        let findings = Vec::from_iter(findings.chain(self.client_buffers()).chain(self.fragmentation()));
        writeln!(
            f,
            "\n{}",
            if findings.is_empty() { "Nothing needs attention.".into() } else { findings.join("\n\n") }
        )?;
        for (rank, Group { prefix, tally }) in self.groups.iter().take(LISTED).enumerate() {
            let heading = if rank == 0 { "\nThe largest prefixes (MEMORY PREFIXES):\n" } else { "" };
            let (keys, lasting) = (counted(tally.keys, "key"), percent(tally.keys_without_ttl, tally.keys));
            let prefix = if prefix.is_empty() { "no common prefix".into() } else { quoted(prefix) };
            writeln!(f, "{heading}  {prefix}: {} in {keys}, {lasting}% without a TTL", size(tally.bytes))?;
        }
        for (rank, key) in self.big_keys.iter().enumerate() {
            let heading = if rank == 0 { "\nThe largest keys (TOPKEYS BIG):\n" } else { "" };
            writeln!(
                f,
                "{heading}  {} in database {}: {}, {}",
                quoted(&key.name),
                key.db,
                key.kind.name(),
                extent(key)
            )?;
        }
        self.omission.into_iter().try_for_each(|omission| writeln!(f, "\n{omission}"))
    }
}

impl Case {
    fn limit(&self) -> Option<String> {
        let (used, policy) = (self.memory.allocated_bytes, self.policy);
        if self.limit_bytes == 0 {
            let share = percent(self.memory.resident_bytes, self.memory.system_bytes);
            return (share >= 75).then(|| {
                format!(
                    "The server holds {share}% of the machine's RAM and has no limit. Set maxmemory before the \
                    system kills it."
                )
            });
        }
        let is_full = percent(used, self.limit_bytes) >= FULL_PERCENT;
        let expiring = percent(self.expiring_keys, self.keys);
        if policy == MaxmemoryPolicy::NoEviction && is_full {
            let when = if used > self.limit_bytes { "Memory is full" } else { "Memory is nearly full" };
            Some(format!(
                "{when}, and under noeviction writes fail with OOM at the limit. Delete keys or raise \
                maxmemory. If this is a cache, set maxmemory-policy to an allkeys policy."
            ))
        } else if policy.to_string().starts_with("volatile") && self.keys > 0 && expiring < FEW_TTLS_PERCENT {
            Some(format!(
                "Only {expiring}% of the keys have a TTL, and {policy} evicts no others. Once those are gone, \
                writes fail with OOM at the limit. Give keys a TTL, or choose an allkeys policy."
            ))
        } else {
            None
        }
    }

    fn huge_keys(&self) -> impl Iterator<Item = String> {
        let least = (self.data_bytes() / 10).clamp(NOTABLE_BYTES, HUGE_KEY_BYTES);
        self.big_keys.iter().filter(move |key| key.bytes as u64 >= least).map(|key| {
            let trim = match key.kind {
                Kind::List => "trim it with LTRIM, ",
                Kind::Stream => "trim it with XTRIM, ",
                Kind::SortedSet => "trim it with ZREMRANGEBYRANK, ",
                Kind::Hash => "give its fields a TTL with HEXPIRE, ",
                Kind::String | Kind::Bloom | Kind::Set => "",
            };
            let (name, share) = (quoted(&key.name), percent(key.bytes as u64, self.data_bytes()));
            format!(
                "One key holds {share}% of the data: the {} {name} in database {}, {}. Remove it with UNLINK, \
                {trim}or split it.",
                key.kind.name(),
                key.db,
                extent(key)
            )
        })
    }

    fn lasting_prefixes(&self) -> impl Iterator<Item = String> {
        let least = (self.data_bytes() / 4).max(NOTABLE_BYTES);
        self.groups.iter().filter_map(move |Group { prefix, tally }| {
            // A prefix is not to blame for a few big keys that happen to have it.
            let big = self.big_keys.iter().filter(|key| key.name.starts_with(prefix)).map(|key| key.bytes as u64);
            let lasting = percent(tally.keys_without_ttl, tally.keys);
            (tally.bytes.saturating_sub(big.sum()) >= least && lasting >= 90).then(|| {
                let whose = if prefix.is_empty() {
                    "with no common prefix".into()
                } else {
                    format!("under {}", quoted(prefix))
                };
                let share = percent(tally.bytes, self.data_bytes());
                format!(
                    "Keys {whose} hold {share}% of the data, and {lasting}% of them have no TTL. If they are not \
                    meant to stay, write them with a TTL, and EXPIRE or UNLINK those that are there."
                )
            })
        })
    }

    fn client_buffers(&self) -> Option<String> {
        let (total, (most, id)) = (self.buffers.iter().map(|(bytes, _)| bytes).sum(), *self.buffers.iter().max()?);
        (total >= (self.memory.allocated_bytes / 10).max(NOTABLE_BYTES)).then(|| {
            format!(
                "Clients' buffers hold {}, and client {id} has the most, {}. See CLIENT LIST ID {id}, end it with \
                CLIENT KILL ID {id}, and set client-output-buffer-limit or maxmemory-clients.",
                size(total),
                size(most)
            )
        })
    }

    fn fragmentation(&self) -> Option<String> {
        let Memory { allocated_bytes, active_bytes, resident_bytes, .. } = self.memory;
        let waste = resident_bytes.saturating_sub(allocated_bytes);
        (waste >= (allocated_bytes / 4).max(NOTABLE_WASTE_BYTES)).then(|| {
            let cause = if active_bytes.saturating_sub(allocated_bytes) > waste / 2 {
                "Most of that is fragmentation: gaps that deleted values left between live ones. New values of like \
                 sizes fill them, and a restart closes them."
            } else {
                "Most of that is free pages that the system has yet to get back. MEMORY PURGE returns them at once."
            };
            format!("The process holds {} of RAM, {} more than is in use. {cause}", size(resident_bytes), size(waste))
        })
    }

    fn data_bytes(&self) -> u64 {
        self.groups.iter().map(|group| group.tally.bytes).sum()
    }
}

/// Zero of nothing.
fn percent(part: u64, whole: u64) -> u64 {
    (part * 100 + whole / 2).checked_div(whole).unwrap_or(0)
}

fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog2() / 10).min(4) {
        0 => counted(bytes, "byte"),
        power => {
            format!("{:.1} {}B", bytes as f64 / f64::from(power * 10).exp2(), ["K", "M", "G", "T"][power as usize - 1])
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn extent(key: &BigKey) -> String {
    let bytes = size(key.bytes as u64);
    if key.kind == Kind::String { bytes } else { format!("{bytes} in {}", counted(key.elements, "element")) }
}

/// As redis-cli reads it, so that no name can pass for a line of the report or steer a terminal.
fn quoted(name: &[u8]) -> String {
    let (shown, rest) = name.split_at(name.len().min(MAX_QUOTED_LEN));
    format!("\"{}\"{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::Terminal;

    fn report(change: impl FnOnce(&mut Case)) -> String {
        let mut case = Case {
            memory: Memory::default(),
            limit_bytes: 1000 * MIB,
            policy: MaxmemoryPolicy::NoEviction,
            keys: 1000,
            expiring_keys: 100,
            buffers: vec![(100, 1)],
            groups: Vec::new(),
            big_keys: Vec::new(),
            omission: None,
        };
        (case.memory.allocated_bytes, case.memory.resident_bytes) = (500 * MIB, 550 * MIB);
        change(&mut case);
        case.to_string()
    }

    #[test]
    fn each_trouble_in_the_figures_is_named() {
        let healthy = "500.0 MB in use, with 1000 keys. That is 50% of maxmemory (1000.0 MB, noeviction).\n\n\
            Nothing needs attention.\n";
        assert_eq!(report(|_| {}), healthy);
        let full_cache = report(|case| (case.limit_bytes, case.policy) = (500 * MIB, MaxmemoryPolicy::AllKeysLru));
        for (report, finding) in [
            (full_cache, "Nothing needs attention"),
            (report(|case| case.limit_bytes = 520 * MIB), "Memory is nearly full, and under noeviction"),
            (report(|case| case.policy = MaxmemoryPolicy::VolatileTtl), "Only 10% of the keys have a TTL"),
            (report(|case| (case.limit_bytes, case.memory.system_bytes) = (0, 600 * MIB)), "92% of the machine's RAM"),
            (report(|case| case.buffers.push((80 * MIB, 7))), "client 7 has the most, 80.0 MB"),
            (report(|case| case.memory.resident_bytes = 900 * MIB), "MEMORY PURGE"),
            (report(|case| (case.memory.active_bytes, case.memory.resident_bytes) = (800 * MIB, 900 * MIB)), "gaps"),
        ] {
            assert!(report.contains(finding), "{finding}: {report}");
        }
    }

    #[test]
    fn a_huge_key_and_a_lasting_prefix_are_named_as_text() {
        let mut terminal = Terminal::new();
        terminal.act("> DEBUG POPULATE 2000 page 1000");
        terminal.act(r#"> SETRANGE "evil\r\n\x1b" 3000000 x"#);
        let report = terminal.act("> MEMORY DOCTOR").concat();
        assert!(report.contains(r#"of the data: the string \"evil\\r\\n\\x1b\" in database 0"#), "{report}");
        assert!(report.contains(r#"Keys under \"page:\" hold"#) && report.matches("Keys ").count() == 1, "{report}");
        let nested = terminal.act("> EVAL \"return redis.call('MEMORY', 'DOCTOR')\" 0").concat();
        assert!(nested.contains("left out") && !nested.contains("evil"), "{nested}");
    }
}
