//! The handshake, and the commands that act on the connection itself.

use ochre_resp::Protocol;
use ochre_values::number::parse_i64;

use super::client::label;
use crate::REDIS_VERSION;
use crate::acl::DEFAULT_USER;
use crate::args::{Args, Keyword};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::key::DbId;
use crate::session::Replies;

commands! {
    group: "connection";

    /// Answers PONG, or the given message.
    "PING [message]" => ping { since: "1.0.0", complexity: "O(1)", flags: FAST | WHILE_SUBSCRIBED, acl: CONNECTION,
        tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Answers with the given message.
    "ECHO message" => echo { since: "1.0.0", complexity: "O(1)", flags: LOADING | STALE | FAST, acl: CONNECTION }

    /// Chooses the database for the commands that follow.
    "SELECT index:int" => select { since: "1.0.0", complexity: "O(1)", flags: LOADING | STALE | FAST, acl: CONNECTION }

    /// Logs in.
    "AUTH [username] password" => auth { since: "1.0.0", complexity: "O(1)",
        flags: NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, acl: CONNECTION }

    /// Chooses the protocol, perhaps logs in and names the connection, and describes the server.
    "HELLO [protover:int [AUTH (username password)] [SETNAME clientname]]" => hello { since: "6.0.0", complexity: "O(1)",
        flags: NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY, acl: CONNECTION }

    /// Puts the connection back as it was when it opened.
    "RESET" => reset { since: "6.2.0", complexity: "O(N) for N subscriptions and watched keys",
        flags: NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY | UNQUEUED | WHILE_SUBSCRIBED, acl: CONNECTION }

    /// Closes the connection once all replies are sent.
    "QUIT" => quit { since: "1.0.0", complexity: "O(1)", arity: -1,
        flags: NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY | UNQUEUED | WHILE_SUBSCRIBED, acl: CONNECTION,
        deprecated: ("7.2.0", "closing the socket") }
}

fn ping(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_subscribed = !cx.reply.is_resp3() && !cx.session.subscriptions.is_empty() && cx.session.script.is_none();
    match (&args[1..], is_subscribed) {
        ([], false) => cx.reply.simple("PONG"),
        ([message], false) => cx.reply.bulk(message),
        ([], true) => cx.reply.bulks(["pong", ""]),
        ([message], true) => cx.reply.bulks([b"pong", *message]),
        _ => return Err(cx.arity_error()),
    }
    Ok(())
}

fn echo(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.bulk(args[1]);
    Ok(())
}

fn select(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if crate::args::integer(args[1])? != 0 {
        cx.refuse_in_cluster(CommandError::SelectInCluster)?;
    }
    cx.db.id = cx.db_id(args[1])?;
    cx.reply.ok();
    Ok(())
}

fn auth(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match args[1..] {
        [_] if cx.config.users.default_user().takes_any_password => return Err(CommandError::NoPasswordSet.into()),
        [password] => cx.log_in(args[0], DEFAULT_USER, password)?,
        [user, password] => cx.log_in(args[0], user, password)?,
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.reply.ok();
    Ok(())
}

fn hello(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let protocol = match args.get(1).map(|version| parse_i64(version)) {
        None => cx.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(CommandError::UnsupportedProtocol.into()),
        Some(None) => return Err(CommandError::ProtocolNotInteger.into()),
    };
    let (mut rest, mut credentials, mut name) = (args.get(2..).unwrap_or_default(), None, None);
    while let [option, after @ ..] = rest {
        match (&*Keyword::of(option), after) {
            (b"AUTH", [user, password, after @ ..]) => (credentials, rest) = (Some((user, password)), after),
            (b"SETNAME", [given, after @ ..]) => {
                (name, rest) = (Some(label(given).ok_or(CommandError::ClientName)?), after)
            }
            _ => return Err(CommandError::quoting(&[b"ERR Syntax error in HELLO option '", option, b"'"]).into()),
        }
    }
    if let Some((user, password)) = credentials {
        cx.log_in(args[0], user, password)?;
    }
    if cx.session.must_authenticate(cx.config) {
        return Err(CommandError::HelloWithoutAuth.into());
    }
    if let Some(name) = name {
        cx.session.client.details().name = name;
    }
    cx.session.client.set_protocol(cx.reply, protocol);
    cx.reply.map(if cx.config.sentinel.is_some() { 6 } else { 7 });
    ["server", "redis", "version", REDIS_VERSION, "proto"].into_iter().for_each(|word| cx.reply.bulk(word));
    cx.reply.integer(protocol as i64);
    cx.reply.bulk("id");
    cx.reply.integer(cx.session.client.id.0);
    if cx.config.sentinel.is_some() {
        cx.reply.field("mode").bulk("sentinel");
        cx.reply.field("modules").array(0);
        return Ok(());
    }
    let role = if cx.config.standing.is_replica { "replica" } else { "master" };
    ["mode", super::info::mode(cx), "role", role, "modules"].into_iter().for_each(|word| cx.reply.bulk(word));
    cx.reply.array(0);
    Ok(())
}

fn reset(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let session = &mut *cx.session;
    session.discard();
    session.stop_listening(cx.engine);
    session.set_reads_replicas(false);
    (session.replies, session.is_unusual) = (Replies::On, true);
    session.client.collect_mail(cx.reply);
    session.client.set_protocol(cx.reply, Protocol::Resp2);
    session.become_user(cx.config.users.default_user());
    session.is_authenticated = !cx.config.needs_login;
    session.no_coalesce = false;
    (session.no_touch, cx.db.touches, cx.db.id) = (false, true, DbId::default());
    let mut details = session.client.details();
    (details.name, details.no_evict) = (String::new(), false);
    cx.reply.simple("RESET");
    Ok(())
}

fn quit(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.session.is_closing = true;
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_password_binds_new_connections_until_they_give_it() {
        transcript(
            r#"
            > CONFIG SET requirepass secret
            OK
            > PING
            PONG
            2> GET k
            (error) NOAUTH Authentication required.
            2> AUTH wrong
            (error) WRONGPASS invalid username-password pair or user is disabled.
            2> AUTH stranger secret
            (error) WRONGPASS invalid username-password pair or user is disabled.
            2> HELLO 3 AUTH default secret
            {"server": "redis", "version": "8.8.0", "proto": (integer) 3, "id": (integer) 2, "mode": "standalone", "role": "master", "modules": []}
            2> GET k
            (nil)
            2> RESET
            RESET
            2> GET k
            (error) NOAUTH Authentication required.
            2> QUIT
            OK
            (closed)
        "#,
        );
    }
}
