//! A session for those who watch the server, such as its dashboard.

use std::io::IoSlice;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use ochre_config::ClientCertificates;
use ochre_resp::{Protocol, Value, encode};

use super::{Next, PROTECTED, Session, State, is_protected_from};
use crate::client::{Client, ClientId, Peer};
use crate::engine::Engine;
use crate::lane::Lane;

/// Runs commands on the calling thread, under the rules of a client: protected mode, logins, ACL and renamed commands.
///
/// It does not change what it measures. It is no client for INFO, CLIENT LIST or `maxclients`, and its commands are left
/// out of the statistics, the slow log and MONITOR. Only a failed login enters ACL LOG.
pub struct Inspector {
    session: Session,
    lane: Lane,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Inspector {
    /// Fails, with the text for the client, if protected mode shuts `peer` out.
    pub fn new(engine: &Arc<Engine>, peer: Peer) -> Result<Self, &'static str> {
        let lane = Lane::unseen(engine);
        let config = &lane.settings;
        if is_protected_from(config, &peer) {
            return Err(PROTECTED);
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let client = Arc::new(Client::new(Weak::new(), ClientId(0), peer, waker, engine.read_clock_ms()));
        let mut session = Session::with_state(
            engine,
            State::new(client, Arc::clone(config.users.default_user()), !config.needs_login),
        );
        session.state.follow_user(config);
        session.reply.protocol = Protocol::Resp3;
        Ok(Self { session, lane })
    }

    /// Whether it has yet to log in. Where every client must show a certificate, only a password stands in for one.
    pub fn needs_login(&self) -> bool {
        let (config, state) = (&self.lane.settings, &self.session.state);
        let demands_certificate =
            config.port == 0 && config.tls_port != 0 && config.tls_auth_clients == ClientCertificates::Yes;
        state.must_authenticate(config) || demands_certificate && state.user.takes_any_password
    }

    /// Whether the command exists under this name, and the user may run it.
    pub fn may_run(&self, words: &[&str]) -> bool {
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        let command = self.lane.settings.names.resolve(&words);
        !self.needs_login() && command.is_some_and(|command| self.session.state.user.permits(command, &words))
    }

    /// The reply in RESP3. There is none if a pause or a lock holds the command back until `deadline`, or if a client
    /// would have been closed; the inspector is then of no further use.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>], deadline: Instant) -> Option<Value> {
        let (mut request, mut reply) = (Vec::new(), Vec::new());
        encode::command(&mut request, words);
        loop {
            let progress = self.session.execute(&mut self.lane, &request);
            request.drain(..progress.consumed);
            self.take_output(&mut reply);
            let rest = match progress.next {
                Next::Read if !self.session.is_held() => return Value::parse(&reply).ok(),
                Next::Finish | Next::Abort => return None,
                Next::Yield => continue,
                Next::Read => None,
                Next::Wait(rest) => rest,
            };
            let left = deadline.checked_duration_since(Instant::now())?;
            thread::park_timeout(rest.map_or(left, |rest| rest.min(left)));
        }
    }

    fn take_output(&mut self, reply: &mut Vec<u8>) {
        while self.session.has_output() {
            let (mut slices, start) = ([IoSlice::new(&[]); 8], reply.len());
            let filled = self.session.output(&mut slices);
            if filled == 0 {
                return;
            }
            slices[..filled].iter().for_each(|slice| reply.extend_from_slice(slice));
            self.session.sent(&mut self.lane, reply.len() - start);
        }
    }
}
