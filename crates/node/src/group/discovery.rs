//! Each node answers as a sentinel of its own group, so that clients which know Sentinel find the leader.

use ochre_config::Primary;
use ochre_consensus::{Member, Status};
use ochre_resp::Value;

use super::Driver;
use super::commands::id_text;

type Fields = Vec<(&'static str, String)>;

impl Driver {
    pub(super) fn discover(&self, subcommand: &[u8], name: Option<&[u8]>) -> Value {
        let config = self.engine.config();
        let status = self.current().filter(|_| name.is_none_or(|name| name == config.raft_group));
        let leader = status.as_ref().and_then(|status| Some((status, status.leading_member()?)));
        let name = String::from_utf8_lossy(&config.raft_group);
        let voters = |status: &Status, except, fields: &dyn Fn(&Member) -> Fields| {
            let others = status.members.iter().filter(|member| member.is_voter && Some(member.id) != except);
            Value::Array(others.map(|member| map(fields(member))).collect())
        };
        match (subcommand, &status, leader) {
            (b"get-master-addr-by-name", _, Some((_, leader))) => {
                Value::Array(parts(&leader.address).map(Value::bulk).into())
            }
            (b"get-master-addr-by-name", ..) => Value::NullArray,
            (b"masters", ..) => {
                Value::Array(leader.iter().map(|(status, it)| map(primary(&name, status, it))).collect())
            }
            (_, None, _) => Value::Error("ERR No such master with that name".into()),
            (b"master", _, Some((status, leader))) => map(primary(&name, status, leader)),
            (b"master", ..) => Value::Error("ERR this node knows no leader".into()),
            (b"sentinels", Some(status), _) => {
                voters(status, Some(status.id), &|it| node(&id_text(it.id), "sentinel", it))
            }
            (_, Some(status), _) => voters(status, status.leader, &|member| replica(status, member)),
        }
    }

    /// Some clients wait for this event instead of asking again.
    pub(super) fn announce(&self, old: Option<&str>, new: &str) {
        let (name, [old, new]) =
            (&self.engine.config().raft_group, [old.unwrap_or(new), new].map(|it| parts(it).join(" ")));
        self.engine.publish_event("+switch-master", &format!("{} {old} {new}", String::from_utf8_lossy(name)));
    }
}

fn parts(address: &str) -> [String; 2] {
    address.parse().map(|Primary { host, port }| [host, port.to_string()]).unwrap_or_default()
}

fn node(name: &str, role: &str, member: &Member) -> Fields {
    let ([ip, port], down) = (parts(&member.address), if member.fault.is_some() { "s_down," } else { "" });
    vec![
        ("name", name.into()),
        ("ip", ip),
        ("port", port),
        ("runid", id_text(member.id)),
        ("flags", format!("{down}{role}")),
    ]
}

fn primary(name: &str, status: &Status, leader: &Member) -> Fields {
    let voters = status.members.iter().filter(|member| member.is_voter).count();
    let (mut fields, others) = (node(name, "master", leader), voters.saturating_sub(1).to_string());
    fields.extend([
        ("role-reported", "master".into()),
        ("config-epoch", status.term.to_string()),
        ("num-slaves", others.clone()),
        ("num-other-sentinels", others),
        ("quorum", (voters / 2 + 1).to_string()),
    ]);
    fields
}

fn replica(status: &Status, member: &Member) -> Fields {
    let (mut fields, leader) = (node(&member.address, "slave", member), status.leading_member());
    let [host, port] = leader.map_or(["?".into(), "0".into()], |leader| parts(&leader.address));
    fields.extend([
        ("role-reported", "slave".into()),
        ("master-link-status", if leader.is_some() { "ok" } else { "err" }.into()),
        ("master-host", host),
        ("master-port", port),
        ("slave-priority", "100".into()),
        ("slave-repl-offset", member.matched_index.unwrap_or(0).to_string()),
    ]);
    fields
}

fn map(fields: Fields) -> Value {
    Value::map(fields.into_iter().map(|(name, value)| (name, Value::bulk(value))))
}
