//! CLIENT: naming, listing and ending connections.

mod flow;
mod tracking;

use std::fmt::Write;
use std::sync::Arc;

use ochre_values::number::parse_i64;

use super::containers::{container, help};
use crate::acl::Users;
use crate::args::{Args, Keyword, count, integer};
use crate::client::{Client, ClientId, Details, Part};
use crate::command::{Command, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(tracking::commands()).chain(flow::commands())
}

commands! {
    group: "connection";

    /// Inspects and controls connections.
    "CLIENT" => container { since: "2.4.0", complexity: "That of the subcommand", arity: -2 }

    /// Gives this connection's number.
    "CLIENT|ID" => id { since: "5.0.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Gives this connection's name.
    "CLIENT|GETNAME" => getname { since: "2.6.9", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Names this connection.
    "CLIENT|SETNAME connection-name" => setname { since: "2.6.9", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE,
        acl: CONNECTION, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Records the name or version of this connection's client library.
    "CLIENT|SETINFO (LIB-NAME libname|LIB-VER libver)" => setinfo { since: "7.2.0", complexity: "O(1)",
        flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION, tips: "request_policy:all_nodes response_policy:all_succeeded" }

    /// Describes this connection in a line.
    "CLIENT|INFO" => info { since: "6.2.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE, acl: CONNECTION,
        tips: "nondeterministic_output" }

    /// Describes connections, a line each.
    "CLIENT|LIST [TYPE (NORMAL|MASTER|REPLICA|PUBSUB)] [ID client-id:int...]" => list { since: "2.4.0",
        complexity: "O(N) for N connections", flags: ADMIN | NOSCRIPT | LOADING | STALE, acl: CONNECTION,
        tips: "nondeterministic_output" }

    /// Closes the connection from an address, or all that pass some filters.
    "CLIENT|KILL (ip:port|(ID client-id:int|TYPE (NORMAL|MASTER|SLAVE|REPLICA|PUBSUB)|USER username|ADDR ip:port|\
     LADDR ip:port|SKIPME (YES|NO)|MAXAGE maxage:int)...)" => kill { since: "2.4.0", complexity: "O(N) for N connections",
        flags: ADMIN | NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Ends another connection's blocking command, as a time-out or with an error.
    "CLIENT|UNBLOCK client-id:int [TIMEOUT|ERROR]" => unblock { since: "5.0.0", complexity: "O(log N) for N connections",
        flags: ADMIN | NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Exempts this connection from being closed to save memory.
    "CLIENT|NO-EVICT (ON|OFF)" => no_evict { since: "7.0.0", complexity: "O(1)",
        flags: ADMIN | NOSCRIPT | LOADING | STALE, acl: CONNECTION }

    /// Keeps this connection's commands from marking keys as used.
    "CLIENT|NO-TOUCH (ON|OFF)" => no_touch { since: "7.2.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE,
        acl: CONNECTION }

    /// Keeps this connection's GETs from waiting under `cache-policy`, as one that many callers share should.
    "CLIENT|NO-COALESCE (ON|OFF)" => no_coalesce { since: "8.8.0", complexity: "O(1)", flags: NOSCRIPT | LOADING | STALE,
        acl: CONNECTION }

    /// Lists these subcommands.
    "CLIENT|HELP" => help { since: "5.0.0", complexity: "O(1)", flags: LOADING | STALE, acl: CONNECTION }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Normal,
    Subscriber,
    Primary,
    Replica,
}

impl Class {
    fn parse(word: &[u8]) -> Result<Self, CommandError> {
        match &*Keyword::of(word) {
            b"NORMAL" => Ok(Self::Normal),
            b"PUBSUB" => Ok(Self::Subscriber),
            b"MASTER" => Ok(Self::Primary),
            b"REPLICA" | b"SLAVE" => Ok(Self::Replica),
            _ => Err(CommandError::quoting(&[b"ERR Unknown client type '", word, b"'"])),
        }
    }

    fn of(client: &Client) -> Self {
        let details = client.details();
        match details.part {
            Part::Primary => Self::Primary,
            Part::Replica => Self::Replica,
            Part::Client if details.is_subscribed() => Self::Subscriber,
            Part::Client => Self::Normal,
        }
    }
}

/// A name that cannot break a line or a field of CLIENT LIST.
pub(super) fn label(word: &[u8]) -> Option<String> {
    word.iter().map(|&byte| byte.is_ascii_graphic().then_some(char::from(byte))).collect()
}

fn id(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.session.client.id.0);
    Ok(())
}

fn getname(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.bulk_or_null(Some(&cx.session.client.details().name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.client.details().name = label(args[2]).ok_or(CommandError::ClientName)?;
    cx.reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut details = cx.session.client.details();
    let field = match &*Keyword::of(args[2]) {
        b"LIB-NAME" => &mut details.library_name,
        b"LIB-VER" => &mut details.library_version,
        _ => return Err(CommandError::quoting(&[b"ERR Unrecognized option '", args[2], b"'"]).into()),
    };
    let refusal =
        || CommandError::quoting(&[b"ERR ", args[2], b" cannot contain spaces, newlines or special characters."]);
    *field = label(args[3]).ok_or_else(refusal)?;
    cx.reply.ok();
    Ok(())
}

fn info(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.session.publish_now(cx.db.id, cx.reply, cx.db.now_ms());
    describe_all(cx, &[Arc::clone(&cx.session.client)]);
    Ok(())
}

fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.publish_now(cx.db.id, cx.reply, cx.db.now_ms());
    let registry = &cx.engine.clients;
    let mut options = args.options(2);
    let clients = match (options.keyword().as_deref(), options.rest()) {
        (None, _) => registry.all(),
        (Some(b"TYPE"), [class]) => {
            let class = Class::parse(class)?;
            registry.all().into_iter().filter(|client| Class::of(client) == class).collect()
        }
        (Some(b"ID"), ids @ [_, ..]) => {
            let ids = ids
                .iter()
                .map(|id| parse_i64(id).ok_or(CommandError::InvalidClientId))
                .collect::<Result<Vec<_>, _>>()?;
            ids.into_iter().filter_map(|id| registry.get(ClientId(id as u64))).collect()
        }
        _ => return Err(CommandError::Syntax.into()),
    };
    describe_all(cx, &clients);
    Ok(())
}

fn describe_all(cx: &mut Context<'_>, clients: &[Arc<Client>]) {
    cx.db.expect_work(clients.len() * 100);
    cx.reply.verbatim(String::from_iter(clients.iter().map(|client| describe_client(client, cx.db.now_ms()))));
}

/// A line of CLIENT LIST.
pub(crate) fn describe_client(client: &Client, now_ms: i64) -> String {
    let mut text = String::new();
    _ = describe(&mut text, client, &client.details(), now_ms);
    text
}

fn describe(text: &mut String, client: &Client, details: &Details, now_ms: i64) -> std::fmt::Result {
    let route = client.route();
    let letters = [
        ('O', details.is_monitor),
        ('S', details.part == Part::Replica),
        ('M', details.part == Part::Primary),
        ('P', details.is_subscribed()),
        ('x', details.queued_commands.is_some()),
        ('b', details.waiter().is_some() || details.is_postponed),
        ('t', route.is_some()),
        ('R', route.as_ref().is_some_and(|route| route.is_broken)),
        ('B', route.as_ref().is_some_and(|route| route.is_broadcast)),
        ('r', details.reads_replicas),
        ('U', client.peer.ip.is_none()),
        ('e', details.no_evict),
        ('T', details.no_touch),
    ];
    let flags: String = letters.into_iter().filter_map(|(letter, applies)| applies.then_some(letter)).collect();
    let seconds_since = |ms: i64| (now_ms - ms).max(0) / 1000;
    let (peer, [sub, psub, ssub], traffic) = (&client.peer, details.subscriptions, details.traffic);
    let mail = client.mail_bytes();
    let (input, output, queued) = (details.input_bytes, details.output_bytes + mail, details.queued_bytes);
    write!(text, "id={} addr={} laddr={} fd={} ", client.id.0, peer.address, peer.local_address, peer.descriptor)?;
    write!(
        text,
        "name={} age={} idle={} ",
        details.name,
        seconds_since(client.connected_ms),
        seconds_since(details.active_ms)
    )?;
    write!(
        text,
        "flags={} db={} sub={sub} psub={psub} ssub={ssub} ",
        if flags.is_empty() { "N" } else { &flags },
        details.db
    )?;
    write!(text, "multi={} watch={} ", details.queued_commands.map_or(-1, |count| count as i64), details.watched_keys)?;
    // Buffers belong to threads, and arguments are not copied, so Redis's fields for those are zero.
    write!(
        text,
        "qbuf={input} qbuf-free=0 argv-mem=0 multi-mem={queued} rbs=0 rbp=0 obl=0 oll={} ",
        usize::from(output > 0)
    )?;
    write!(
        text,
        "omem={output} tot-mem={} events={} ",
        details.held_bytes() + mail,
        if output > 0 { "rw" } else { "r" }
    )?;
    let command = details.last_command.map_or("NULL", |command| &command.name);
    let user = String::from_utf8_lossy(details.user.as_ref().map_or(b"(superuser)", |user| &user.name))
        .replace(char::is_control, "?");
    write!(text, "cmd={command} user={user} redir={} ", tracking::redirect_id(route.as_ref()))?;
    write!(
        text,
        "resp={} lib-name={} lib-ver={} ",
        details.protocol as u8, details.library_name, details.library_version
    )?;
    writeln!(text, "tot-net-in={} tot-net-out={} tot-cmds={}", traffic.bytes_in, traffic.bytes_out, traffic.commands)
}

#[derive(Default)]
struct KillFilter<'a> {
    id: Option<ClientId>,
    class: Option<Class>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    connected_by_ms: Option<i64>,
    includes_caller: bool,
}

impl<'a> KillFilter<'a> {
    fn parse(args: Args<'a>, users: &Users, now_ms: i64) -> Result<Self, CommandError> {
        let (mut filter, mut options) = (Self::default(), args.options(2));
        while let Some(keyword) = options.keyword() {
            let value = options.value()?;
            match (&*keyword, &*Keyword::of(value)) {
                (b"ID", _) => filter.id = Some(ClientId(count(value, 1, CommandError::ClientIdNotPositive)? as u64)),
                (b"TYPE", _) => filter.class = Some(Class::parse(value)?),
                (b"ADDR", _) => filter.address = Some(value),
                (b"LADDR", _) => filter.local_address = Some(value),
                (b"USER", _) if users.get(value).is_some() => filter.user = Some(value),
                (b"USER", _) => return Err(CommandError::quoting(&[b"ERR No such user '", value, b"'"])),
                (b"SKIPME", b"YES") => filter.includes_caller = false,
                (b"SKIPME", b"NO") => filter.includes_caller = true,
                (b"MAXAGE", _) => match parse_i64(value).ok_or(CommandError::MaxAgeNotInteger)? {
                    seconds @ 1.. => filter.connected_by_ms = Some(now_ms - seconds.saturating_mul(1000)),
                    _ => return Err(CommandError::MaxAgeNotPositive),
                },
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(filter)
    }

    fn passes(&self, client: &Client, caller: ClientId) -> bool {
        (self.includes_caller || client.id != caller)
            && self.id.is_none_or(|id| id == client.id)
            && self.class.is_none_or(|class| class == Class::of(client))
            && self.address.is_none_or(|address| address == client.peer.address.as_bytes())
            && self.local_address.is_none_or(|address| address == client.peer.local_address.as_bytes())
            && self.user.is_none_or(|name| client.details().user.as_ref().is_some_and(|user| *user.name == *name))
            && self.connected_by_ms.is_none_or(|ms| client.connected_ms <= ms)
    }
}

fn kill(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_by_address = args.len() == 3;
    let filter = if is_by_address {
        KillFilter { address: Some(args[2]), includes_caller: true, ..KillFilter::default() }
    } else {
        KillFilter::parse(args, &cx.config.users, cx.db.now_ms())?
    };
    let caller = cx.session.client.id;
    let mut victims = cx.engine.clients.all();
    victims.retain(|client| filter.passes(client, caller));
    for victim in &victims {
        if victim.id == caller { cx.session.is_closing = true } else { victim.kill(cx.engine) }
    }
    match (is_by_address, victims.len()) {
        (true, 0) => return Err(CommandError::NoSuchClient.into()),
        (true, _) => cx.reply.ok(),
        (false, killed) => cx.reply.integer(killed),
    }
    Ok(())
}

fn unblock(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let fails = match args[3..] {
        [] => false,
        [reason] if reason.eq_ignore_ascii_case(b"TIMEOUT") => false,
        [reason] if reason.eq_ignore_ascii_case(b"ERROR") => true,
        [_] => return Err(CommandError::UnblockReason.into()),
        _ => return Err(CommandError::subcommand_syntax(&args).into()),
    };
    let waiter = cx.engine.clients.get(ClientId(integer(args[2])? as u64)).and_then(|client| client.details().waiter());
    let was_blocked = waiter.is_some_and(|waiter| {
        if !fails {
            return waiter.end_wait(cx.engine);
        }
        waiter.answer(cx.engine, |reply| {
            cx.db.lane.stats.calls.of(waiter.command).failed.add(1);
            cx.engine.count_error(&cx.db.lane.stats, CommandError::Unblocked.text());
            reply.error(&CommandError::Unblocked);
        })
    });
    cx.reply.integer(was_blocked);
    Ok(())
}

fn no_evict(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.client.details().no_evict = switch(args[2])?;
    cx.engine.evict_clients();
    cx.reply.ok();
    Ok(())
}

fn no_touch(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.no_touch = switch(args[2])?;
    cx.db.touches = !cx.session.no_touch;
    cx.reply.ok();
    Ok(())
}

fn no_coalesce(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.no_coalesce = switch(args[2])?;
    cx.reply.ok();
    Ok(())
}

fn switch(word: &[u8]) -> Result<bool, CommandError> {
    match &*Keyword::of(word) {
        b"ON" => Ok(true),
        b"OFF" => Ok(false),
        _ => Err(CommandError::Syntax),
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn an_unblocked_or_killed_client_takes_no_element() {
        transcript(
            r#"
            > BLPOP q 0
            2> BLPOP q 0
            3> CLIENT UNBLOCK 1 ERROR
            (integer) 1
            3> CLIENT UNBLOCK 1
            (integer) 0
            3> CLIENT KILL ID 2
            (integer) 1
            3> RPUSH q x
            (integer) 1
            3> LLEN q
            (integer) 1
            >
            (error) UNBLOCKED client unblocked via CLIENT UNBLOCK
            2>
            (closed)
        "#,
        );
    }

    #[test]
    fn an_idle_client_is_closed_unless_it_waits_for_something() {
        transcript(
            r#"
            > CONFIG SET timeout 5
            OK
            2> BLPOP q 0
            3> SUBSCRIBE news
            ["subscribe", "news", (integer) 1]
            @advance 5001ms
            @housekeeping
            >
            (closed)
            2>
            3>
        "#,
        );
    }
}
