//! Users, and what each may do.
//!
//! The users are one immutable map, which a change replaces inside a barrier and each lane copies with its parameters. A
//! session keeps its own user at hand, so a check takes no lock. A request is checked before it locks, and starts again if
//! it then finds that the users have changed. So nothing that a change forbids runs once that has replied.

mod declarations;
mod log;
mod selector;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ochre_config::Config;

pub use self::declarations::Policy;
pub(crate) use self::log::{Incident, Log, Reason, Setting};
pub(crate) use self::selector::{Access, Denial, Selector, is_absent};
pub(crate) use self::user::{RuleError, User};
use crate::command::Command;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::CommandError;
use crate::lane::Settings;
use crate::session::State;

#[derive(Clone)]
pub(crate) struct Users {
    by_name: BTreeMap<Arc<[u8]>, Arc<User>>,
    /// Rises with each change.
    pub(crate) version: u64,
}

pub(crate) const DEFAULT_USER: &[u8] = b"default";

impl Users {
    /// Only the default user, who may do anything, with the password of `requirepass`.
    pub(crate) fn of(config: &Config) -> Self {
        let mut users = Self { by_name: BTreeMap::new(), version: 0 };
        users.insert(User::unrestricted(DEFAULT_USER).with_password(&config.requirepass));
        users
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(name)
    }

    pub(crate) fn default_user(&self) -> &Arc<User> {
        &self.by_name[DEFAULT_USER]
    }

    /// In the order of their names.
    pub(crate) fn all(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    pub(crate) fn insert(&mut self, user: User) {
        self.by_name.insert(Arc::clone(&user.name), Arc::new(user));
    }

    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        self.by_name.remove(name).is_some()
    }

    /// What has become of a user, unless it was deleted.
    fn successor(&self, user: &User) -> Option<&Arc<User>> {
        self.get(&user.name).filter(|new| new.id == user.id)
    }
}

impl Engine {
    pub(crate) fn users(&self) -> Arc<Users> {
        Arc::clone(&self.users.lock())
    }

    fn set_users(&self, mut users: Users) {
        let mut current = self.users.lock();
        users.version = current.version + 1;
        *current = Arc::new(users);
        self.hot.config_version.fetch_add(1, Ordering::Release);
    }
}

impl State {
    pub(crate) fn become_user(&mut self, user: &Arc<User>) {
        self.is_restricted = !user.is_unrestricted();
        self.client.details().user = Some(Arc::clone(user));
        self.user = Arc::clone(user);
    }

    /// A connection whose certificate names no enabled user stays the default user's.
    pub(crate) fn log_in_by_certificate(&mut self, engine: &Engine, settings: &Settings) {
        let Some(name) = &self.client.peer.certificate_name else { return };
        match settings.users.get(name).filter(|user| user.is_enabled) {
            Some(user) => {
                self.become_user(user);
                (self.is_authenticated, self.is_unusual) = (true, false);
            }
            None => {
                let incident = Incident::new(Reason::Certificate, Setting::TopLevel, name, name);
                engine.log_incident(incident, &self.client, engine.read_clock_ms());
            }
        }
    }

    /// Takes in the changes to the session's user.
    #[inline]
    pub(crate) fn follow_user(&mut self, settings: &Settings) {
        #[cold]
        fn follow(state: &mut State, users: &Users) {
            state.users_version = users.version;
            match users.successor(&state.user) {
                _ if state.is_replaying && state.import.is_none() => {}
                Some(user) => state.become_user(user),
                None => {
                    state.become_user(&Arc::new(state.user.without_rights()));
                    state.is_closing = true;
                }
            }
        }
        if self.users_version != settings.users.version {
            follow(self, &settings.users);
        }
    }
}

impl Context<'_> {
    /// Whether the client may make a request of the right arity.
    #[inline(always)]
    pub(crate) fn is_permitted(&self, command: &Command, words: &[&[u8]]) -> bool {
        !self.session.is_restricted || self.session.user.permits(command, words)
    }

    /// Like [`Context::is_permitted`], but logs a refusal.
    #[inline]
    pub(crate) fn authorize(&mut self, command: &Command, words: &[&[u8]], setting: Setting) -> Result<(), Denial> {
        if self.is_permitted(command, words) { Ok(()) } else { self.deny(command, words, setting) }
    }

    #[cold]
    fn deny(&mut self, command: &Command, words: &[&[u8]], setting: Setting) -> Result<(), Denial> {
        if !self.db.lane.is_seen {
            return self.session.user.check(command, words);
        }
        self.session.publish_now(self.db.id, self.reply, self.db.now_ms());
        let State { user, client, .. } = &*self.session;
        user.check(command, words).inspect_err(|denial| {
            let incident = Incident::of(*denial, command, words, &user.name, setting);
            self.engine.log_incident(incident, client, self.db.now_ms());
        })
    }

    /// Where the client's own request stands.
    pub(crate) fn setting(&self) -> Setting {
        if self.session.transaction.is_some() || self.is_nested { Setting::Transaction } else { Setting::TopLevel }
    }

    /// Whether the request may read keys that it does not name.
    pub(crate) fn may_read_all_keys(&self, words: &[&[u8]]) -> bool {
        !self.session.is_restricted || self.session.user.may_read_all_keys(self.command, words)
    }

    /// `called` is the name of the command, for the log.
    pub(crate) fn log_in(&mut self, called: &[u8], name: &[u8], password: &[u8]) -> Result<(), CommandError> {
        match User::authenticate(self.config.users.get(name), password) {
            Some(user) => {
                self.session.become_user(user);
                self.session.is_authenticated = true;
                Ok(())
            }
            None => {
                self.session.publish_now(self.db.id, self.reply, self.db.now_ms());
                let incident = Incident::new(Reason::Password, self.setting(), called, name);
                self.engine.log_incident(incident, &self.session.client, self.db.now_ms());
                Err(CommandError::WrongPassword)
            }
        }
    }

    /// Puts other users in force, and closes the connections that they do not allow. Call this inside a barrier.
    pub(crate) fn replace_users(&mut self, users: Users) {
        let (engine, old) = (self.engine, self.engine.users());
        engine.set_users(users);
        self.config.refresh(engine);
        self.session.follow_user(self.config);
        let users = &self.config.users;
        let mut doomed = Vec::new();
        if old.all().any(|user| users.successor(user).is_none()) {
            doomed = engine.clients.all();
            doomed.retain(|client| client.details().user.as_ref().is_some_and(|user| users.successor(user).is_none()));
        }
        let is_narrowed = |user: &User| users.successor(user).is_some_and(|new| !new.has_channels_of(user));
        if old.all().any(|user| is_narrowed(user)) {
            for (scope, topic, client) in engine.broker.subscriptions() {
                let user = client.details().user.as_ref().and_then(|user| users.successor(user));
                doomed.extend(user.is_some_and(|user| !user.may_stay_subscribed(scope, &topic)).then_some(client));
            }
        }
        for client in doomed {
            if client.id == self.session.client.id { self.session.is_closing = true } else { client.kill(engine) }
        }
    }

    /// Why a blocked request may no longer be served, if the users have changed since it began to wait.
    pub(crate) fn reauthorize(&self, waiter: &crate::blocking::Waiter) -> Result<(), CommandError> {
        let Some((version, words)) = waiter.request.get() else { return Ok(()) };
        let users = &self.config.users;
        let user = (*version != users.version).then(|| waiter.client.details().user.clone()).flatten();
        let Some(user) = user.as_ref().and_then(|user| users.successor(user)) else { return Ok(()) };
        let words = Vec::from_iter(words.iter().map(|word| &**word));
        user.check(waiter.command, &words).map_err(|denial| {
            let incident = Incident::of(denial, waiter.command, &words, &user.name, Setting::TopLevel);
            self.engine.log_incident(incident, &waiter.client, self.db.now_ms());
            denial.error(b"NOPERM ", waiter.command, &user.name)
        })
    }
}

#[cfg(test)]
mod tests;
