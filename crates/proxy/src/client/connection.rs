//! Logging in, and the other commands that concern only the connection.
//!
//! A link stays logged in when a password changes, as any connection does. So a client never gains a link by having
//! the credentials that it was opened with: each login is put to a server anew. That goes for a client that gives none
//! too, since the default user may have got a password.

use std::mem;
use std::sync::Arc;

use ochre_engine::REDIS_VERSION;
use ochre_resp::{Protocol, encode};
use subtle::ConstantTimeEq;

use super::{Answer, Client, Context, Errand, NotYet, Phase};
use crate::call::Target;
use crate::class::Connection;
use crate::links::Tenancy;
use crate::merge::is_error;
use crate::plan::{Credentials, Identity, Placement, Plan};

#[derive(PartialEq)]
pub(super) enum Admission {
    Admitted,
    Refused,
    /// No server has been asked whether it needs a password.
    Unknown,
    /// None could say. The current command gets this reply, and the next asks again.
    Undecided(Vec<u8>),
}

/// What a client asks to become.
pub(super) struct Login {
    pub(super) identity: Arc<Identity>,
    is_hello: bool,
    name: Option<Vec<u8>>,
}

const WRONG_PASSWORD: &str = "WRONGPASS invalid username-password pair or user is disabled.";
const NO_PASSWORD: &str = "ERR Client sent AUTH, but no password is set";
const HELLO_WITHOUT_AUTH: &str = "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
    HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version \
    at the same time";
const BAD_NAME: &str = "ERR Client names cannot contain spaces, newlines or special characters.";

/// The state of a new connection.
pub(super) fn stranger(view: usize, plan: &Plan) -> (Identity, Admission) {
    let (credentials, db, admission) = match &plan.placement {
        Placement::Cluster(_) => (Some(Credentials::anonymous()), 0, Admission::Unknown),
        Placement::Pool { credentials: None, db, .. } => (None, *db, Admission::Admitted),
        Placement::Pool { credentials, db, .. } => (credentials.clone(), *db, Admission::Refused),
        Placement::Retired => (None, 0, Admission::Refused),
    };
    (Identity { view, credentials, db, is_resp3: false }, admission)
}

impl Client {
    #[inline]
    pub(super) fn is_admitted(&self) -> bool {
        matches!(self.admission, Admission::Admitted)
    }

    /// Holds the current command back if a server must first be asked whether it needs a password.
    pub(super) fn learn_admission(&mut self, cx: &mut Context<'_>) -> Result<(), NotYet> {
        if self.admission != Admission::Unknown {
            return Ok(());
        }
        self.traffic.go_alone()?;
        let call = self.errand_to(Target::Any(*cx.preferred), Errand::Probe);
        self.send(call, None, |out| Credentials::anonymous().encode(out), cx);
        Err(NotYet)
    }

    pub(super) fn finish_probe(&mut self, answer: Answer<'_>) {
        self.admission = match answer.reply {
            reply if !is_error(reply) => Admission::Admitted,
            reply if reply.starts_with(b"-WRONGPASS") => Admission::Refused,
            reply => Admission::Undecided(reply.to_vec()),
        };
    }

    /// With `text`, unless the real cause is that no server could be asked.
    pub(super) fn refuse_stranger(&mut self, text: impl AsRef<[u8]>) {
        if let Admission::Undecided(reply) = &mut self.admission {
            let reply = mem::take(reply);
            self.admission = Admission::Unknown;
            self.reply(|out| out.extend_from_slice(&reply));
        } else {
            self.refuse(text);
        }
    }

    /// A pool's password or database may have changed.
    pub(super) fn adopt_plan(&mut self, cx: &mut Context<'_>) {
        match cx.plan.placement {
            Placement::Cluster(_) => {}
            Placement::Retired => self.phase = Phase::Dropped,
            Placement::Pool { .. } => {
                let (identity, admission) = stranger(self.view, cx.plan);
                if !self.is_admitted() {
                    self.admission = admission;
                }
                let identity = cx.links.intern(Identity { is_resp3: self.identity.is_resp3, ..identity });
                self.assume(identity, cx);
            }
        }
    }

    pub(super) fn run_connection_command(
        &mut self,
        which: Connection,
        words: &[&[u8]],
        cx: &mut Context<'_>,
    ) -> Result<(), NotYet> {
        let protocol = self.identity.protocol();
        let is_listening = protocol == Protocol::Resp2 && !self.subscriptions.is_empty();
        match (which, &words[1..]) {
            (Connection::Auth, [user @ .., password]) if user.len() <= 1 => {
                let credentials = Credentials { user: user.first().map(|it| it.to_vec()), password: password.to_vec() };
                let login = Login { identity: Arc::clone(&self.identity), is_hello: false, name: None };
                self.log_in(login, credentials, cx)?;
            }
            (Connection::Hello, arguments) => self.hello(arguments, cx)?,
            (Connection::Quit, _) => {
                self.reply(encode::ok);
                self.phase = Phase::Closing;
            }
            (Connection::Reset, _) => {
                self.traffic.go_alone()?;
                self.own_links.drain(..).for_each(|id| _ = cx.links.close(id));
                (self.transactions, self.subscriptions, self.name) = Default::default();
                let (identity, admission) = stranger(self.view, cx.plan);
                (self.identity, self.admission) = (cx.links.intern(identity), admission);
                self.reply(|out| encode::simple(out, b"RESET"));
            }
            (Connection::Ping, text @ ([] | [_])) if is_listening => {
                self.reply(|out| encode::command(out, &[&b"pong"[..], text.first().unwrap_or(&&b""[..])]));
            }
            (Connection::Ping, []) => self.reply(|out| encode::simple(out, b"PONG")),
            (Connection::Ping | Connection::Echo, [text]) => self.reply(|out| encode::bulk(out, text)),
            (Connection::Ping, _) => self.refuse("ERR wrong number of arguments for 'ping' command"),
            (Connection::Select, [b"0"]) => self.reply(encode::ok),
            (Connection::Select, _) => self.refuse("ERR the proxy has only database 0"),
            (Connection::Id, _) => {
                let number = self.number;
                self.reply(|out| encode::integer(out, number));
            }
            (Connection::GetName, _) => match self.name.clone() {
                name if name.is_empty() => self.reply(|out| encode::null(out, protocol)),
                name => self.reply(|out| encode::bulk(out, &name)),
            },
            (Connection::SetName, [_, name]) if is_label(name) => {
                self.name = name.to_vec();
                self.reply(encode::ok);
            }
            (Connection::SetName, _) => self.refuse(BAD_NAME),
            // Nothing lists the proxy's clients, so nothing would show it.
            (Connection::SetInfo, _) => self.reply(encode::ok),
            (Connection::Auth | Connection::Echo, _) => self.refuse("ERR syntax error"),
        }
        Ok(())
    }

    pub(super) fn finish_login(&mut self, login: Login, answer: Answer<'_>, cx: &mut Context<'_>) {
        if is_error(answer.reply) {
            self.reply(|out| out.extend_from_slice(answer.reply));
        } else {
            self.admit(login, cx);
        }
    }

    fn hello(&mut self, arguments: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let Hello { protocol, credentials, name } = match Hello::parse(arguments) {
            Ok(hello) => hello,
            Err(text) => {
                self.refuse(text);
                return Ok(());
            }
        };
        let is_resp3 = protocol.map_or(self.identity.is_resp3, |protocol| protocol == Protocol::Resp3);
        let identity = cx.links.intern(Identity { is_resp3, ..Identity::clone(&self.identity) });
        let login = Login { identity, is_hello: true, name };
        if let Some(credentials) = credentials {
            return self.log_in(login, credentials, cx);
        }
        self.learn_admission(cx)?;
        if self.is_admitted() {
            self.admit(login, cx);
        } else {
            self.refuse_stranger(HELLO_WITHOUT_AUTH);
        }
        Ok(())
    }

    fn log_in(&mut self, mut login: Login, given: Credentials, cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let is_default_user = given.user.as_deref().is_none_or(|user| user == b"default");
        match &cx.plan.placement {
            Placement::Cluster(_) => {
                let credentials = Some(given.clone());
                login.identity = cx.links.intern(Identity { credentials, ..Identity::clone(&login.identity) });
                let call = self.errand_to(Target::Any(*cx.preferred), Errand::Login(login));
                self.send(call, None, |out| given.encode(out), cx);
            }
            Placement::Pool { credentials: None, .. } => self.refuse(NO_PASSWORD),
            Placement::Pool { credentials: Some(own), .. }
                if is_default_user && bool::from(own.password.ct_eq(&given.password)) =>
            {
                self.admit(login, cx);
            }
            _ => self.refuse(WRONG_PASSWORD),
        }
        Ok(())
    }

    fn admit(&mut self, Login { identity, is_hello, name }: Login, cx: &mut Context<'_>) {
        let (protocol, number) = (identity.protocol(), self.number);
        self.assume(identity, cx);
        self.admission = Admission::Admitted;
        if let Some(name) = name {
            self.name = name;
        }
        if !is_hello {
            return self.reply(encode::ok);
        }
        self.reply(|out| {
            let texts =
                |out: &mut Vec<u8>, texts: &[&str]| texts.iter().for_each(|it| encode::bulk(out, it.as_bytes()));
            encode::map(out, protocol, 7);
            texts(out, &["server", "redis", "version", REDIS_VERSION, "proto"]);
            encode::integer(out, protocol as i64);
            texts(out, &["id"]);
            encode::integer(out, number);
            texts(out, &["mode", "standalone", "role", "master", "modules"]);
            encode::array(out, 0);
        });
    }

    /// Subscriptions stay, as they do on a server. A watch is lost, which makes its transaction abort.
    fn assume(&mut self, identity: Arc<Identity>, cx: &mut Context<'_>) {
        if !Arc::ptr_eq(&mem::replace(&mut self.identity, identity), &self.identity) {
            self.transactions.may_begin = false;
            for &id in &self.own_links {
                if cx.links.all.get(id).is_some_and(|link| matches!(link.tenancy, Tenancy::Private(_))) {
                    cx.links.close(id);
                }
            }
        }
    }
}

#[derive(Default)]
struct Hello {
    protocol: Option<Protocol>,
    credentials: Option<Credentials>,
    name: Option<Vec<u8>>,
}

impl Hello {
    fn parse(arguments: &[&[u8]]) -> Result<Self, Vec<u8>> {
        let mut hello = Self::default();
        let Some((version, mut rest)) = arguments.split_first() else { return Ok(hello) };
        hello.protocol = Some(match str::from_utf8(version).ok().and_then(|text| text.parse::<i64>().ok()) {
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err("NOPROTO unsupported protocol version".into()),
            None => return Err("ERR Protocol version is not an integer or out of range".into()),
        });
        loop {
            rest = match rest {
                [] => return Ok(hello),
                [option, user, password, after @ ..] if option.eq_ignore_ascii_case(b"auth") => {
                    hello.credentials = Some(Credentials { user: Some(user.to_vec()), password: password.to_vec() });
                    after
                }
                [option, name, after @ ..] if option.eq_ignore_ascii_case(b"setname") => {
                    hello.name = Some(is_label(name).then(|| name.to_vec()).ok_or(BAD_NAME)?);
                    after
                }
                [option, ..] => return Err([b"ERR Syntax error in HELLO option '", *option, b"'"].concat()),
            };
        }
    }
}

fn is_label(name: &[u8]) -> bool {
    name.iter().all(u8::is_ascii_graphic)
}
