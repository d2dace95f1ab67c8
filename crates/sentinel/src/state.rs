//! All that outlives a restart, and its form as the `sentinel` lines of sentinel.conf.

use std::collections::{BTreeMap, BTreeSet};

use ochre_config::SentinelLine;

use crate::address::{Address, Host, number};
use crate::settings::{self, Environment, GroupSettings, NATURAL, PORT, Refusal, Settings};
use crate::store::Epoch;
use crate::timing::Timing;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) id: Option<String>,
    pub(crate) epoch: Epoch,
    pub(crate) settings: Settings,
    pub(crate) groups: BTreeMap<String, GroupState>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupState {
    pub(crate) settings: GroupSettings,
    pub(crate) primary: Address,
    /// The epoch of the failover that made it the primary.
    pub(crate) config_epoch: Epoch,
    /// The last epoch in which this sentinel voted. As in Redis, the file does not say for whom.
    pub(crate) vote_epoch: Epoch,
    pub(crate) replicas: Vec<Address>,
    /// Each with its id.
    pub(crate) peers: Vec<(String, Address)>,
}

pub(crate) const ID_LEN: usize = 40;

impl State {
    /// The lines may come in any order. An error says where and why, and repeats no password.
    pub fn read(lines: &[SentinelLine], environment: &Environment) -> Result<Self, String> {
        let stage = |line: &SentinelLine| match &*line.words.first().map_or(Vec::new(), |it| it.to_ascii_lowercase()) {
            b"resolve-hostnames" => 0,
            b"monitor" => 2 - u8::from(line.is_rewritten),
            _ => 3,
        };
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|line| stage(line));
        let (mut state, mut rewritten) = (Self::default(), BTreeSet::new());
        for line in lines {
            match (stage(line), line.words.get(1)) {
                (1, Some(name)) => _ = rewritten.insert(name),
                // An included file or an option still names the primary of the first start.
                (2, Some(name)) if rewritten.contains(name) => continue,
                _ => {}
            }
            state.read_line(&line.words, environment).map_err(|reason| format!("{}: {reason}", line.place))?;
        }
        let epochs = state.groups.values().flat_map(|group| [group.config_epoch, group.vote_epoch]);
        state.epoch = epochs.fold(state.epoch, Epoch::max);
        Ok(state)
    }

    /// The words, after `sentinel`, of each line that a file must have.
    pub fn lines(&self) -> Vec<Vec<Vec<u8>>> {
        self.all_lines().into_iter().filter_map(|(is_default, words)| (!is_default).then_some(words)).collect()
    }

    /// Those that it may keep, though they only state a default.
    pub fn default_lines(&self) -> Vec<Vec<Vec<u8>>> {
        self.all_lines().into_iter().filter_map(|(is_default, words)| is_default.then_some(words)).collect()
    }

    /// A driver looks these up before the first tick, so that no node is ever known under two addresses.
    pub fn host_names(&self) -> BTreeSet<String> {
        let addresses = self.groups.values().flat_map(|group| {
            [&group.primary].into_iter().chain(&group.replicas).chain(group.peers.iter().map(|(_, address)| address))
        });
        let name = |address: &Address| if let Host::Name(name) = &address.host { Some(name.clone()) } else { None };
        addresses.filter_map(name).collect()
    }

    fn all_lines(&self) -> Vec<(bool, Vec<Vec<u8>>)> {
        let mut lines = Vec::new();
        let mut add = |is_default: bool, words: &[&[u8]]| {
            // Redis does not take an empty value for none.
            if !is_default || words.last().is_some_and(|value| !value.is_empty()) {
                lines.push((is_default, words.iter().map(|word| word.to_vec()).collect()));
            }
        };
        self.id.iter().for_each(|id| add(false, &[b"myid", id.as_bytes()]));
        add(false, &[b"current-epoch", &text(self.epoch)]);
        let denies = !self.settings.allows_new_scripts;
        add(denies, &[b"deny-scripts-reconfig", if denies { b"yes" } else { b"no" }]);
        for ((option, value), (_, default)) in self.settings.listed().iter().zip(&Settings::default().listed()) {
            add(value == default, &[option.as_bytes(), value]);
        }
        let defaults = GroupSettings::new(1, &Timing::DEFAULT).listed();
        for (name, group) in &self.groups {
            let (name, Address { host, port }) = (name.as_bytes(), &group.primary);
            add(false, &[b"monitor", name, &text(host), &text(port), &text(group.settings.quorum)]);
            for ((option, value), (_, default)) in group.settings.listed().iter().zip(&defaults) {
                add(value == default, &[option.as_bytes(), name, value]);
            }
            for (command, new_name) in &group.settings.renames {
                add(false, &[b"rename-command", name, command, new_name]);
            }
            add(false, &[b"config-epoch", name, &text(group.config_epoch)]);
            add(false, &[b"leader-epoch", name, &text(group.vote_epoch)]);
            for Address { host, port } in &group.replicas {
                add(false, &[b"known-replica", name, &text(host), &text(port)]);
            }
            for (id, Address { host, port }) in &group.peers {
                add(false, &[b"known-sentinel", name, &text(host), &text(port), id.as_bytes()]);
            }
        }
        lines
    }

    fn read_line(&mut self, words: &[Vec<u8>], environment: &Environment) -> Result<(), String> {
        let Some((option, arguments)) = words.split_first() else {
            return Err("'sentinel' must be followed by an option".into());
        };
        let (option, arguments) = (option.to_ascii_lowercase(), Vec::from_iter(arguments.iter().map(Vec::as_slice)));
        let shown = option.escape_ascii().to_string();
        let usage = usage_of(&shown).ok_or_else(|| format!("unknown option 'sentinel {shown:.80}'"))?;
        // The id of a peer was once optional, and Redis passes over a line without one.
        let is_anonymous = option == b"known-sentinel" && arguments.len() == 3;
        if arguments.len() != usage.split(' ').count() && !is_anonymous {
            let has_comment = arguments.iter().any(|word| word.starts_with(b"#"));
            let hint = if has_comment { " (a comment needs a line of its own)" } else { "" };
            return Err(format!("expected 'sentinel {shown} {usage}'{hint}"));
        }
        let outcome = match arguments[..] {
            [value] => self.read_own(&option, value),
            [name, host, port, quorum] if option == b"monitor" => self.read_monitor(name, host, port, quorum),
            _ => {
                let group = str::from_utf8(arguments[0]).ok().and_then(|name| self.groups.get_mut(name));
                let group =
                    group.ok_or_else(|| format!("no 'sentinel monitor' line has the name in 'sentinel {shown}'"))?;
                group.read(&option, &arguments[1..], &self.settings, environment)
            }
        };
        outcome.map_err(|refusal| match refusal {
            Refusal::Expected(what) => format!("bad 'sentinel {shown}': expected {what}"),
            Refusal::NotExecutable => format!("bad 'sentinel {shown}': the file is missing or not executable"),
            Refusal::UnknownOption => format!("unknown option 'sentinel {shown}'"),
        })
    }

    fn read_own(&mut self, option: &[u8], value: &[u8]) -> Result<(), Refusal> {
        match option {
            b"myid" => self.id = Some(id_of(value).filter(|id| id.len() == ID_LEN).ok_or(ID)?),
            b"current-epoch" => self.epoch = self.epoch.max(number(value).ok_or(NATURAL)?),
            b"deny-scripts-reconfig" => self.settings.allows_new_scripts = !settings::switch(value)?,
            _ => self.settings.set(option, value)?,
        }
        Ok(())
    }

    fn read_monitor(&mut self, name: &[u8], host: &[u8], port: &[u8], quorum: &[u8]) -> Result<(), Refusal> {
        let name = str::from_utf8(name).map_err(|_| Refusal::Expected("a name in UTF-8"))?;
        let quorum = settings::count(quorum).map_err(|_| Refusal::Expected("a quorum of 1 or more"))?;
        let group = GroupState::new(address(host, port, &self.settings)?, GroupSettings::new(quorum, &Timing::DEFAULT));
        let is_new = self.groups.insert(name.into(), group).is_none();
        if is_new { Ok(()) } else { Err(Refusal::Expected("a name that no other such line has")) }
    }
}

impl GroupState {
    pub(crate) fn new(primary: Address, settings: GroupSettings) -> Self {
        Self { settings, primary, config_epoch: 0, vote_epoch: 0, replicas: Vec::new(), peers: Vec::new() }
    }

    fn read(
        &mut self,
        option: &[u8],
        values: &[&[u8]],
        own: &Settings,
        environment: &Environment,
    ) -> Result<(), Refusal> {
        match (option, values) {
            (b"config-epoch", [epoch]) => self.config_epoch = number(epoch).ok_or(NATURAL)?,
            (b"leader-epoch", [epoch]) => self.vote_epoch = self.vote_epoch.max(number(epoch).ok_or(NATURAL)?),
            (b"known-replica" | b"known-slave", [host, port]) => self.replicas.push(address(host, port, own)?),
            (b"known-sentinel", [host, port, id]) => self.peers.push((id_of(id).ok_or(ID)?, address(host, port, own)?)),
            (b"rename-command", [command, new_name]) => self.settings.rename(command, new_name)?,
            (_, [value]) => self.settings.set(option, value, environment)?,
            _ => {}
        }
        Ok(())
    }
}

const ID: Refusal = Refusal::Expected("an id of 40 letters and digits");

pub(crate) fn id_of(word: &[u8]) -> Option<String> {
    let is_good =
        (1..=ID_LEN).contains(&word.len()) && word.iter().all(|byte| byte.is_ascii_graphic() && *byte != b',');
    is_good.then(|| String::from_utf8_lossy(word).into_owned())
}

fn usage_of(option: &str) -> Option<&'static str> {
    Some(match option {
        "monitor" => "NAME HOST PORT QUORUM",
        "down-after-milliseconds" | "failover-timeout" | "master-reboot-down-after-period" => "NAME MILLISECONDS",
        "parallel-syncs" => "NAME COUNT",
        "notification-script" | "client-reconfig-script" => "NAME PATH",
        "auth-pass" => "NAME PASSWORD",
        "auth-user" => "NAME USER",
        "rename-command" => "NAME COMMAND NEW-NAME",
        "config-epoch" | "leader-epoch" => "NAME EPOCH",
        "known-replica" | "known-slave" => "NAME HOST PORT",
        "known-sentinel" => "NAME HOST PORT ID",
        "resolve-hostnames" | "announce-hostnames" | "deny-scripts-reconfig" => "yes|no",
        "announce-ip" => "HOST",
        "announce-port" => "PORT",
        "sentinel-user" => "USER",
        "sentinel-pass" => "PASSWORD",
        "myid" => "ID",
        "current-epoch" => "EPOCH",
        _ => return None,
    })
}

fn address(host: &[u8], port: &[u8], settings: &Settings) -> Result<Address, Refusal> {
    match Host::parse(host).ok_or(Refusal::Expected("an IP address or a host name"))? {
        Host::Name(_) if !settings.resolves_names => {
            Err(Refusal::Expected("an IP address, since a host name needs 'sentinel resolve-hostnames yes'"))
        }
        host => Ok(Address { host, port: number(port).ok_or(PORT)? }),
    }
}

fn text(value: impl ToString) -> Vec<u8> {
    value.to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that starts with `+` is from an included file.
    fn read(text: &str) -> Result<State, String> {
        let line = |(index, line): (usize, &str)| SentinelLine {
            words: ochre_resp::split_words(line.trim_start_matches('+').as_bytes()).unwrap(),
            place: format!("line {}", index + 1),
            is_rewritten: !line.starts_with('+'),
        };
        let is_executable = |path: &std::path::Path| path.ends_with("good");
        let log_level = ochre_config::LogLevel::Notice;
        let environment = Environment { port: 1, password: Vec::new(), log_level, is_executable };
        State::read(&Vec::from_iter(text.split(';').enumerate().map(line)), &environment)
    }

    fn written(state: &State) -> String {
        let lines = Vec::from_iter(state.lines().iter().map(|words| words.join(&b' ')));
        String::from_utf8(lines.join(&b';')).unwrap()
    }

    #[test]
    fn every_option_is_written_as_it_was_read() {
        let id = "a".repeat(ID_LEN);
        let text = format!(
            "myid {id};current-epoch 9;deny-scripts-reconfig no;resolve-hostnames yes;announce-hostnames yes;\
             announce-ip me;announce-port 7;sentinel-user u;sentinel-pass p;monitor m db 1 2;\
             down-after-milliseconds m 3;failover-timeout m 4;parallel-syncs m 5;master-reboot-down-after-period m 6;\
             notification-script m /good;client-reconfig-script m good;auth-pass m q;auth-user m v;\
             rename-command m CONFIG x;config-epoch m 7;leader-epoch m 8;known-replica m ::1 2;known-sentinel m s 3 {id}"
        );
        assert_eq!(written(&read(&text).unwrap()), text);
        assert_eq!(read(&Vec::from_iter(text.rsplit(';')).join(";")), read(&text));
    }

    #[test]
    fn the_rewritten_address_overrules_an_included_one() {
        let state = read("+monitor m 10.0.0.1 1 2;MONITOR m 10.0.0.2 1 2;config-epoch m 4").unwrap();
        assert_eq!(written(&state), "current-epoch 4;monitor m 10.0.0.2 1 2;config-epoch m 4;leader-epoch m 0");
    }

    #[test]
    fn a_bad_line_is_named_with_its_fault() {
        for (line, fault) in [
            ("monitor m ::1 2 1", "a name that no other"),
            ("monitor n db 1 1", "resolve-hostnames yes"),
            ("monitor n ::1 65536 1", "a port"),
            ("monitor n ::1 1 0", "a quorum"),
            ("monitor n ::1:6379 2", "expected 'sentinel monitor NAME HOST PORT QUORUM'"),
            ("auth-pass secret m", "no 'sentinel monitor' line"),
            ("auth-pass m secret # why", "a comment needs"),
            ("down-after-milliseconds m 5s", "a number above 0"),
            ("notification-script m /bad", "not executable"),
            ("myid short", "an id of 40"),
            ("can-failover m yes", "unknown option 'sentinel can-failover'"),
            ("", "must be followed"),
        ] {
            let error = read(&format!("monitor m ::1 1 1;{line}")).unwrap_err();
            assert!(error.starts_with("line 2: ") && error.contains(fault) && !error.contains("secret"), "{error}");
        }
    }
}
