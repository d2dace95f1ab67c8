//! Users and renamed commands as files declare them: `user` and `rename-command` lines, and the ACL file.

use std::collections::BTreeSet;
use std::path::Path;

use ochre_config::{Config, Declaration};

use super::{DEFAULT_USER, RuleError, User, Users};
use crate::command::Names;
use crate::engine::Engine;

/// Who may do what, and by which names, when a server starts.
pub struct Policy {
    users: Users,
    names: Option<[Names; 2]>,
}

impl Policy {
    /// `file_lines` are those of `aclfile`. An error says where and why, and repeats no password.
    pub fn new(config: &Config, file_lines: &[Declaration]) -> Result<Self, String> {
        if let (Some(line), Some(_)) = (config.users.first(), &config.aclfile) {
            return Err(format!("{}: users belong either here or in aclfile, not in both", line.place));
        }
        let lines = if config.aclfile.is_some() { file_lines } else { &config.users };
        let users = Users::declared(config, lines, None).map_err(|errors| errors.join(" "))?;
        Ok(Self { users, names: Names::renamed(config)? })
    }
}

impl Engine {
    /// Call this once, before any client connects.
    pub fn adopt(&self, Policy { users, names }: Policy) {
        if users.default_user().takes_any_password && !self.config().requirepass.is_empty() {
            tracing::warn!("requirepass has no effect, since the default user is declared with nopass");
        }
        // Sessions keep references to these.
        names.into_iter().for_each(|names| _ = self.names.set(Box::leak(Box::new(names))));
        self.set_users(users);
    }
}

impl Users {
    /// Users that are in `old` too keep their connections.
    pub(crate) fn declared(config: &Config, lines: &[Declaration], old: Option<&Self>) -> Result<Self, Vec<String>> {
        let (mut users, mut errors, mut seen) = (Self::of(config), Vec::new(), BTreeSet::new());
        for Declaration { words, place } in lines {
            match declared_user(config, words) {
                Ok(_) if !seen.insert(&words[0]) => {
                    errors.push(format!("{place}: Duplicate user '{}'.", words[0].escape_ascii()));
                }
                Ok(user) => users.insert(user),
                Err(error) => errors.push(format!("{place}: {error}.")),
            }
        }
        for old in old.iter().flat_map(|old| old.all()) {
            let Some(new) = users.get(&old.name) else { continue };
            let mut user = User::clone(new);
            user.id = old.id;
            users.insert(user);
        }
        errors.truncate(MAX_ERRORS);
        if errors.is_empty() { Ok(users) } else { Err(errors) }
    }

    /// The `user` lines for a configuration file. Those of `config` that still hold are kept as they were written.
    pub(crate) fn declarations(&self, config: &Config) -> Vec<Declaration> {
        let implied = Self::of(config).default_user().declaration();
        let declare = |user: &User| {
            let words = user.declaration();
            let holds = |line: &&Declaration| {
                line.words.first() == words.first()
                    && declared_user(config, &line.words).is_ok_and(|declared| declared.declaration() == words)
            };
            let new = (*user.name != *DEFAULT_USER || words != implied).then(|| words.clone());
            config.users.iter().find(holds).cloned().or(new.map(|words| Declaration { words, place: String::new() }))
        };
        self.all().filter(|_| config.aclfile.is_none()).filter_map(|user| declare(user)).collect()
    }

    pub(crate) fn save(&self, engine: &Engine, path: &Path) -> std::io::Result<()> {
        let lines = self.all().flat_map(|user| user.line().into_iter().chain([b'\n']));
        engine.host.write_acl_file(path, &Vec::from_iter(lines))
    }
}

const MAX_ERRORS: usize = 20;

fn declared_user(config: &Config, words: &[Vec<u8>]) -> Result<User, String> {
    let Some((name, rules)) = words.split_first().filter(|(name, _)| User::is_good_name(name)) else {
        return Err("'user' must be followed by a name without spaces".into());
    };
    let mut user = User::new(name, config.acl_pubsub_default);
    match user.apply(rules, config.acl_pubsub_default) {
        Ok(()) => Ok(user),
        Err((error @ RuleError::UnknownName, rule)) => {
            Err(format!("Error in applying operation '{}': {}", RuleError::shown(&rule).escape_ascii(), error.text()))
        }
        // Any other word may be a password that lacks its `>`.
        Err((error, rule)) => {
            let is_start =
                |word: &Vec<u8>| rule.strip_prefix(&word[..]).is_some_and(|it| matches!(it, [] | [b' ', ..]));
            let number = rules.iter().position(is_start).unwrap_or(0) + 1;
            let hint = if rule == b"#" { " (a comment needs a line of its own)" } else { "" };
            Err(format!("rule {number}: {}{hint}", error.text()))
        }
    }
}
