//! The options that both sentinel.conf and commands set.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ochre_config::LogLevel;

use crate::address::number;
use crate::timing::{FOREVER, Millis, Timing};

/// What a sentinel needs to know of the process around it.
#[derive(Clone)]
pub struct Environment {
    /// Where peers reach it, unless `announce-port` says otherwise.
    pub port: u16,
    /// Its own `requirepass`, which it gives to peers unless there is a `sentinel-pass`.
    pub password: Vec<u8>,
    pub log_level: LogLevel,
    /// Judges the path of a script.
    pub is_executable: fn(&Path) -> bool,
}

/// Those of the sentinel as a whole. What is empty or zero is not set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) resolves_names: bool,
    pub(crate) announces_names: bool,
    pub(crate) announced_host: String,
    pub(crate) announced_port: u16,
    pub(crate) peer_login: Login,
    pub(crate) allows_new_scripts: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Login {
    pub(crate) user: Vec<u8>,
    pub(crate) password: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupSettings {
    pub(crate) quorum: usize,
    pub(crate) down_after: Millis,
    pub(crate) failover_timeout: Millis,
    pub(crate) parallel_syncs: usize,
    /// How long a primary that has restarted may go without a PONG. Zero is for ever.
    pub(crate) reboot_down_after: Millis,
    pub(crate) notification_script: Vec<u8>,
    pub(crate) reconfiguration_script: Vec<u8>,
    pub(crate) login: Login,
    /// A command, and what the nodes call it.
    pub(crate) renames: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    UnknownOption,
    /// What the value should have been.
    Expected(&'static str),
    NotExecutable,
}

pub(crate) const POSITIVE: Refusal = Refusal::Expected("a number above 0");
pub(crate) const NATURAL: Refusal = Refusal::Expected("a number, 0 or more");
pub(crate) const PORT: Refusal = Refusal::Expected("a port from 0 to 65535");

impl Settings {
    /// `option` is in lower case.
    pub(crate) fn set(&mut self, option: &[u8], value: &[u8]) -> Result<(), Refusal> {
        match option {
            b"resolve-hostnames" => self.resolves_names = switch(value)?,
            b"announce-hostnames" => self.announces_names = switch(value)?,
            b"announce-ip" => {
                let host = crate::address::Host::parse(value).map(|host| host.to_string());
                let host = host.or(value.is_empty().then(String::new));
                self.announced_host = host.ok_or(Refusal::Expected("an IP address or a host name"))?;
            }
            b"announce-port" => self.announced_port = number(value).ok_or(PORT)?,
            b"sentinel-user" => self.peer_login.user = value.into(),
            b"sentinel-pass" => self.peer_login.password = value.into(),
            _ => return Err(Refusal::UnknownOption),
        }
        Ok(())
    }

    /// The options of [`Settings::set`], with their values.
    pub(crate) fn listed(&self) -> [(&'static str, Vec<u8>); 6] {
        let switch = |is_on| Vec::from(if is_on { "yes" } else { "no" });
        [
            ("resolve-hostnames", switch(self.resolves_names)),
            ("announce-hostnames", switch(self.announces_names)),
            ("announce-ip", self.announced_host.clone().into()),
            ("announce-port", self.announced_port.to_string().into()),
            ("sentinel-user", self.peer_login.user.clone()),
            ("sentinel-pass", self.peer_login.password.clone()),
        ]
    }
}

impl GroupSettings {
    pub(crate) fn new(quorum: usize, timing: &Timing) -> Self {
        Self {
            quorum,
            down_after: timing.default_down_after,
            failover_timeout: timing.default_failover_timeout,
            parallel_syncs: 1,
            reboot_down_after: 0,
            notification_script: Vec::new(),
            reconfiguration_script: Vec::new(),
            login: Login::default(),
            renames: Vec::new(),
        }
    }

    /// `option` is in lower case.
    pub(crate) fn set(&mut self, option: &[u8], value: &[u8], environment: &Environment) -> Result<(), Refusal> {
        let script = || {
            let is_good = value.is_empty() || (environment.is_executable)(Path::new(OsStr::from_bytes(value)));
            is_good.then(|| value.to_vec()).ok_or(Refusal::NotExecutable)
        };
        match option {
            b"down-after-milliseconds" => self.down_after = span(value)?,
            b"failover-timeout" => self.failover_timeout = span(value)?,
            b"parallel-syncs" => self.parallel_syncs = count(value)?,
            b"master-reboot-down-after-period" => {
                self.reboot_down_after = number::<Millis>(value).ok_or(NATURAL)?.min(FOREVER);
            }
            b"notification-script" => self.notification_script = script()?,
            b"client-reconfig-script" => self.reconfiguration_script = script()?,
            b"auth-pass" => self.login.password = value.into(),
            b"auth-user" => self.login.user = value.into(),
            _ => return Err(Refusal::UnknownOption),
        }
        Ok(())
    }

    /// The options of [`GroupSettings::set`], with their values.
    pub(crate) fn listed(&self) -> [(&'static str, Vec<u8>); 8] {
        [
            ("down-after-milliseconds", self.down_after.to_string().into()),
            ("failover-timeout", self.failover_timeout.to_string().into()),
            ("parallel-syncs", self.parallel_syncs.to_string().into()),
            ("master-reboot-down-after-period", self.reboot_down_after.to_string().into()),
            ("notification-script", self.notification_script.clone()),
            ("client-reconfig-script", self.reconfiguration_script.clone()),
            ("auth-pass", self.login.password.clone()),
            ("auth-user", self.login.user.clone()),
        ]
    }

    /// Renaming a command to itself ends its renaming.
    pub(crate) fn rename(&mut self, command: &[u8], new_name: &[u8]) -> Result<(), Refusal> {
        if command.is_empty() || new_name.is_empty() {
            return Err(Refusal::Expected("two names"));
        }
        self.renames.retain(|(known, _)| !known.eq_ignore_ascii_case(command));
        self.renames.extend((!command.eq_ignore_ascii_case(new_name)).then(|| (command.into(), new_name.into())));
        Ok(())
    }

    /// The words of a command, under the name that the nodes know.
    pub(crate) fn command(&self, name: &str, arguments: &[&str]) -> Vec<Vec<u8>> {
        let renamed = self.renames.iter().find(|(command, _)| command.eq_ignore_ascii_case(name.as_bytes()));
        let name = renamed.map_or_else(|| name.into(), |(_, new_name)| new_name.clone());
        std::iter::once(name).chain(arguments.iter().map(|&argument| argument.into())).collect()
    }
}

pub(crate) fn switch(word: &[u8]) -> Result<bool, Refusal> {
    match &*word.to_ascii_lowercase() {
        b"yes" => Ok(true),
        b"no" => Ok(false),
        _ => Err(Refusal::Expected("yes or no")),
    }
}

pub(crate) fn count(word: &[u8]) -> Result<usize, Refusal> {
    number(word).filter(|&count| count > 0).ok_or(POSITIVE)
}

pub(crate) fn span(word: &[u8]) -> Result<Millis, Refusal> {
    number::<Millis>(word).filter(|&span| span > 0).map(|span| span.min(FOREVER)).ok_or(POSITIVE)
}
