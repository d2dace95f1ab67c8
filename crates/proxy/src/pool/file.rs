//! nutcracker.yml.

use std::time::Duration;

use super::hash::Hash;
use super::ring::Distribution;
use super::yaml::{self, Content, FileError, Node};
use super::{Ejection, Member, Pool};
use crate::address::Address;
use crate::plan::MAX_SERVERS;

/// A server's name leaves out this port, memcached's.
const UNNAMED_PORT: u16 = 11211;
const SWITCH: [(&str, bool); 2] = [("true", true), ("false", false)];

pub fn read_pools(text: &str) -> Result<Vec<Pool>, FileError> {
    pools(text).map_err(|error| error.naming_no_break_space(text))
}

fn pools(text: &str) -> Result<Vec<Pool>, FileError> {
    let entries = match yaml::parse(text)? {
        Some(Node { content: Content::Map(entries), .. }) if !entries.is_empty() => entries,
        other => return Err(FileError::new(other.map_or(1, |node| node.line), "the name of a pool is expected")),
    };
    let mut pools = Vec::<Pool>::new();
    for (name, Node { line, content }) in entries {
        let Content::Map(entries) = content else {
            return Err(FileError::new(line, format!("the pool {name:?} needs settings, indented below its name")));
        };
        let pool = Settings { name, line, entries }.into_pool()?;
        if let Some(other) = pools.iter().find(|other| other.listen == pool.listen) {
            let reason = format!("the pools {:?} and {:?} both listen on {}", other.name, pool.name, pool.listen);
            return Err(FileError::new(line, reason));
        }
        pools.push(pool);
    }
    Ok(pools)
}

/// Those of a pool that have not been read yet.
struct Settings {
    name: String,
    line: usize,
    entries: Vec<(String, Node)>,
}

impl Settings {
    fn into_pool(mut self) -> Result<Pool, FileError> {
        let milliseconds = |text: &str| number(text).map(|count| Duration::from_millis(count.into()));
        let switch = |text: &str| one_of(&SWITCH, text);
        let listen = self.take("listen", listener)?;
        let members = self.take_node("servers").map(members).transpose()?;
        let is_redis = self.take("redis", switch)?.unwrap_or(false);
        let ejects = self.take("auto_eject_hosts", switch)?.unwrap_or(false);
        let ejection = Ejection {
            failure_limit: self.take("server_failure_limit", number)?.unwrap_or(2),
            duration: self.take("server_retry_timeout", milliseconds)?.unwrap_or(Duration::from_secs(30)),
        };
        let backlog = self.take("backlog", number)?.unwrap_or(512);
        let max_clients = self.take("client_connections", number)?.filter(|&count| count > 0);
        let hash = self.take("hash", |text| one_of(&Hash::NAMES, text))?.unwrap_or(Hash::Fnv1a64);
        let tag = |text: &str| text.as_bytes().try_into().map_err(|_| r#"must be two characters, as in "{}""#.into());
        let hash_tag = self.take("hash_tag", tag)?;
        let distribution = self.take("distribution", |text| one_of(&Distribution::NAMES, text))?;
        let timeout = self.take("timeout", milliseconds)?.filter(|timeout| !timeout.is_zero());
        let password = self.take("redis_auth", |text| Ok(text.as_bytes().to_vec()))?;
        let db = self.take("redis_db", number)?.unwrap_or(0);
        let connections = self.take("server_connections", positive)?.unwrap_or(1) as usize;
        for without_effect in ["preconnect", "tcpkeepalive"] {
            self.take(without_effect, switch)?;
        }

        let Self { name, line, entries } = self;
        if let Some((unknown, node)) = entries.first() {
            return Err(FileError::new(node.line, format!("{unknown:?} is not a setting of a pool")));
        }
        let lacks = |what: &str| FileError::new(line, format!("the pool {name:?} lacks {what}"));
        if !is_redis {
            return Err(lacks("'redis: true', so it is for memcached, whose protocol ochre does not speak"));
        }
        let (listen, mode) = listen.ok_or_else(|| lacks("'listen'"))?;
        let members = members.ok_or_else(|| lacks("'servers'"))?;
        Ok(Pool {
            name,
            listen,
            mode,
            backlog,
            max_clients: max_clients.map(|count| count as usize),
            ejection: ejects.then_some(ejection),
            members,
            hash,
            hash_tag,
            distribution: distribution.unwrap_or(Distribution::Ketama),
            timeout,
            password,
            db,
            connections,
        })
    }

    fn take_node(&mut self, key: &str) -> Option<Node> {
        let index = self.entries.iter().position(|(name, _)| name == key)?;
        Some(self.entries.remove(index).1)
    }

    fn take<T>(&mut self, key: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, FileError> {
        self.take_node(key).map(|node| read_text(&node, key, read)).transpose()
    }
}

fn read_text<T>(node: &Node, key: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T, FileError> {
    let outcome = match &node.content {
        Content::Text(text) if text.is_empty() => Err("has no value".into()),
        Content::Text(text) => read(text),
        _ => Err("must be one value; put it in quotes if it has brackets or braces".into()),
    };
    outcome.map_err(|reason| FileError::new(node.line, format!("{key}: {reason}")))
}

fn number(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|&number| i32::try_from(number).is_ok());
    number.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {}", i32::MAX))
}

fn positive(text: &str) -> Result<u32, String> {
    Some(number(text)?).filter(|&number| number > 0).ok_or_else(|| "0 is not allowed".into())
}

fn one_of<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let names = || Vec::from_iter(choices.iter().map(|&(name, _)| name)).join(", ");
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    choice.map(|&(_, value)| value).ok_or_else(|| format!("{text:?} is not one of {}", names()))
}

/// `host:port`, or a path and perhaps its permissions.
fn listener(text: &str) -> Result<(Address, Option<u32>), String> {
    let Some((path, mode)) = text.rsplit_once(' ').filter(|_| text.starts_with('/')) else {
        return Ok((text.parse()?, None));
    };
    let bits = u32::from_str_radix(mode, 8).ok().filter(|&bits| bits <= 0o777);
    Ok((path.trim_end().parse()?, Some(bits.ok_or_else(|| format!("{mode:?} are not permissions such as 0660"))?)))
}

fn members(list: Node) -> Result<Vec<Member>, FileError> {
    let refuse = |reason: &str| Err(FileError::new(list.line, format!("servers: {reason}")));
    let items = match &list.content {
        Content::List(items) if items.len() > MAX_SERVERS => return refuse(&format!("more than {MAX_SERVERS}")),
        Content::List(items) if !items.is_empty() => items,
        _ => return refuse("must be a list of lines such as '- 127.0.0.1:6379:1'"),
    };
    let mut members = items.iter().map(|item| read_text(item, "servers", member)).collect::<Result<Vec<_>, _>>()?;
    members.sort_by(|one, other| (one.name.len(), &one.name).cmp(&(other.name.len(), &other.name)));
    if let Some(twins) = members.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return refuse(&format!("two are named {:?}", twins[0].name));
    }
    if members.iter().try_fold(0_u32, |sum, member| sum.checked_add(member.weight)).is_none() {
        return refuse(&format!("the weights add up to more than {}", u32::MAX));
    }
    Ok(members)
}

fn member(text: &str) -> Result<Member, String> {
    let malformed = |cause: String| format!("{text:?} is not HOST:PORT:WEIGHT or /PATH:WEIGHT, then a name: {cause}");
    let (rest, name) = text.split_once([' ', '\t']).map_or((text, ""), |(rest, name)| (rest, name.trim()));
    if name.contains(char::is_whitespace) {
        return Err(malformed("a name is one word".into()));
    }
    let (place, weight) = rest.rsplit_once(':').ok_or_else(|| malformed("it has no weight".into()))?;
    let (address, weight): (Address, _) = (place.parse().map_err(malformed)?, positive(weight).map_err(malformed)?);
    let name = match &address {
        _ if !name.is_empty() => name.into(),
        Address::Tcp { host, port: UNNAMED_PORT } => host.clone(),
        Address::Tcp { .. } => place.into(),
        Address::Unix(_) => format!("{place}:"),
    };
    Ok(Member { server: address.into(), name, weight })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\
alpha:
  listen: /run/alpha.sock 0660
  redis: true
  redis_auth: 0123
  hash_tag: \"{}\"
  servers:
   - 10.0.0.1:6379:1 second
   - 10.0.0.2:11211:2
   - ::1:6379:3 third
";

    #[test]
    fn a_pool_has_its_values_as_written_and_its_servers_in_twemproxys_order() {
        let [pool] = &read_pools(CLEAN).unwrap()[..] else { panic!() };
        assert_eq!((&pool.listen, pool.mode), (&Address::Unix("/run/alpha.sock".into()), Some(0o660)));
        assert_eq!((pool.password.as_deref(), pool.hash_tag), (Some(&b"0123"[..]), Some(*b"{}")));
        let members = pool.members.iter().map(|it| format!("{} {} {}", it.name, it.server.address, it.weight));
        let expected = ["third [::1]:6379 3", "second 10.0.0.1:6379 1", "10.0.0.2 10.0.0.2:11211 2"];
        assert_eq!(Vec::from_iter(members), expected);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let texts = [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!("---\n# pools\n{}...", CLEAN.replace('\n', "  # why\n\n")),
            CLEAN.replace("true", "True").replace(" second", "   second "),
        ];
        for text in texts {
            assert!(read_pools(&text).unwrap() == read_pools(CLEAN).unwrap(), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let twice = format!("{CLEAN}{}", CLEAN.replace("alpha:", "beta:"));
        for (from, to, message) in [
            ("redis: true", "redis: false", "line 1: the pool \"alpha\" lacks 'redis: true', so it is for memcached"),
            ("redis: true", "reddis: true", "line 3: \"reddis\" is not a setting"),
            ("redis: true", "redis_auth: x", "line 4: \"redis_auth\" is given twice"),
            ("redis_auth: 0123", "redis_auth:", "line 4: redis_auth: has no value"),
            ("redis_auth: 0123", "timeout: 1s", "line 4: timeout: \"1s\" is not a whole number"),
            ("redis_auth: 0123", "hash: sha1", "line 4: hash: \"sha1\" is not one of one_at_a_time, md5"),
            ("\"{}\"", "{}", "line 5: hash_tag: must be one value; put it in quotes"),
            ("6379:1 second", "6379", "line 7: servers: \"10.0.0.1:6379\" is not HOST:PORT:WEIGHT"),
            ("6379:1 second", "6379:0", "line 7: servers: \"10.0.0.1:6379:0\" is not HOST:PORT:WEIGHT"),
            ("second", "third", "line 6: servers: two are named \"third\""),
            ("10.0.0.1:6379:1 second", "[[[[x]]]]", "line 7: a plain value is expected"),
            (
                "listen: ",
                "listen:\u{a0}",
                "line 3: mapping values are not allowed in this context; line 2 has a no-break",
            ),
            (CLEAN, "", "line 1: the name of a pool is expected"),
            (CLEAN, &twice, "line 10: the pools \"alpha\" and \"beta\" both listen on /run/alpha.sock"),
        ] {
            let error = read_pools(&CLEAN.replace(from, to)).err().expect(to).to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
