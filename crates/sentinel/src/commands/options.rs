//! SENTINEL SET, CONFIG and DEBUG.

use std::sync::Arc;

use ochre_config::LogLevel;
use ochre_resp::Value;
use ochre_values::glob;

use super::{Outcome, Reply, ok};
use crate::events::Subject;
use crate::sentinel::Sentinel;
use crate::settings::{self, Refusal};
use crate::step::Action;

const LOG_LEVELS: [LogLevel; 5] =
    [LogLevel::Debug, LogLevel::Verbose, LogLevel::Notice, LogLevel::Warning, LogLevel::Nothing];
const SCRIPTS_DENIED: &str = "ERR Reconfiguration of scripts path is denied for security reasons. Check the \
                              deny-scripts-reconfig configuration directive in your Sentinel configuration";
const CONFIG_USAGE: &str = "ERR Only SENTINEL CONFIG GET <param> [<param> <param> ...] / SET <param> <value> \
                            [<param> <value> ...] are supported.";

impl Sentinel {
    /// As in Redis, the options before a bad one stay set.
    pub(super) fn set(&mut self, name: &[u8], mut words: &[&[u8]]) -> Outcome {
        let name = Arc::clone(&self.group(name)?.name);
        while let [option, rest @ ..] = words {
            let count = if option.eq_ignore_ascii_case(b"rename-command") { 2 } else { 1 };
            let values;
            (values, words) = rest.split_at_checked(count).ok_or_else(|| unknown("SET", option))?;
            self.set_one(&name, option, values)?;
        }
        Ok(self.once_stored(ok()))
    }

    pub(super) fn config(&mut self, action: &[u8], words: &[&[u8]]) -> Outcome {
        match &*action.to_ascii_lowercase() {
            b"get" => Ok(Reply::Now(self.config_get(words))),
            b"set" if words.len() >= 2 => self.config_set(words),
            _ => Err(CONFIG_USAGE.into()),
        }
    }

    pub(super) fn debug(&mut self, pairs: &[&[u8]]) -> Result<Value, Vec<u8>> {
        if pairs.is_empty() {
            let periods = self.world.timing.by_name();
            return Ok(Value::map(periods.map(|(name, it)| (name, Value::bulk(it.to_string())))));
        }
        self.world.tick_by(self.world.now);
        for pair in pairs.chunks(2) {
            let period = self.world.timing.by_name().find(|(name, _)| pair[0].eq_ignore_ascii_case(name.as_bytes()));
            let (Some((_, period)), [name, value]) = (period, pair) else { return Err(unknown("DEBUG", pair[0])) };
            *period = settings::span(value).map_err(|_| invalid("DEBUG", name, value))?;
        }
        Ok(ok())
    }

    fn set_one(&mut self, name: &str, option: &[u8], values: &[&[u8]]) -> Result<(), Vec<u8>> {
        let (world, group) = (&mut self.world, self.groups.get_mut(name).expect("the caller has found it"));
        let (lower, old_login) = (option.to_ascii_lowercase(), group.settings.login.clone());
        let outcome = match (&*lower, values) {
            (b"notification-script" | b"client-reconfig-script", _) if !world.settings.allows_new_scripts => {
                return Err(SCRIPTS_DENIED.into());
            }
            (_, [command, new_name]) => group.settings.rename(command, new_name),
            (b"quorum", _) => settings::count(values[0]).map(|quorum| group.settings.quorum = quorum),
            _ => group.settings.set(&lower, values[0], &world.environment),
        };
        outcome.map_err(|refusal| match refusal {
            Refusal::UnknownOption => unknown("SET", option),
            Refusal::Expected(_) => invalid("SET", option, if values.len() == 1 { values[0] } else { b"" }),
            Refusal::NotExecutable => {
                let kind = if lower == b"notification-script" { "Notification" } else { "Client reconfiguration" };
                format!("ERR {kind} script seems non existing or non executable").into()
            }
        })?;
        world.revisions.note_change();
        if group.settings.login != old_login {
            group.nodes_mut().for_each(|node| node.close(world));
        }
        let shown = if lower == b"auth-pass" { "******".into() } else { values.join(&b' ') };
        let detail = [option, &shown].join(&b' ');
        group.announce_with(world, "+set", Subject::Primary, &String::from_utf8_lossy(&detail));
        Ok(())
    }

    fn options(&self) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
        self.world
            .settings
            .listed()
            .into_iter()
            .chain([("loglevel", self.world.environment.log_level.to_string().into())])
    }

    fn config_get(&self, patterns: &[&[u8]]) -> Value {
        let mut rest = Vec::from_iter(self.options());
        let mut found = Vec::new();
        for pattern in patterns {
            found.extend(rest.extract_if(.., |(name, _)| glob::matches_ignoring_case(pattern, name.as_bytes())));
        }
        Value::map(found.into_iter().map(|(name, value)| (name, Value::Bulk(value))))
    }

    /// Sets all or none.
    fn config_set(&mut self, words: &[&[u8]]) -> Outcome {
        let (mut settings, mut level, mut seen) =
            (self.world.settings.clone(), self.world.environment.log_level, Vec::new());
        for pair in words.chunks(2) {
            let refuse = |lead: &str, tail: &str| [lead.as_bytes(), b" argument '", pair[0], tail.as_bytes()].concat();
            let option =
                self.options().map(|(name, _)| name).find(|name| pair[0].eq_ignore_ascii_case(name.as_bytes()));
            let option = option.ok_or_else(|| refuse("ERR Invalid", "' to SENTINEL CONFIG SET"))?;
            if seen.contains(&option) {
                return Err(refuse("ERR Duplicate", "' to SENTINEL CONFIG SET"));
            }
            seen.push(option);
            let value = *pair.get(1).ok_or_else(|| refuse("ERR Missing", "' value"))?;
            let is_good = if option == "loglevel" {
                let named = LOG_LEVELS.into_iter().find(|it| value.eq_ignore_ascii_case(it.to_string().as_bytes()));
                named.map(|named| level = named).is_some()
            } else {
                settings.set(option.as_bytes(), value).is_ok()
            };
            if !is_good {
                return Err([b"ERR Invalid value '", value, b"' to SENTINEL CONFIG SET '", pair[0], b"'"].concat());
            }
        }
        if settings.peer_login != self.world.settings.peer_login {
            self.contacts.close_all(&mut self.world);
        }
        (self.world.settings, self.world.environment.log_level) = (settings, level);
        self.world.actions.push(Action::SetLogLevel(level));
        Ok(self.once_stored(ok()))
    }
}

fn unknown(subcommand: &str, option: &[u8]) -> Vec<u8> {
    [b"ERR Unknown option or number of arguments for SENTINEL ", subcommand.as_bytes(), b" '", option, b"'"].concat()
}

fn invalid(subcommand: &str, option: &[u8], value: &[u8]) -> Vec<u8> {
    [b"ERR Invalid argument '", value, b"' for SENTINEL ", subcommand.as_bytes(), b" '", option, b"'"].concat()
}
