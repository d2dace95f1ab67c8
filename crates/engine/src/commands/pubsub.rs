//! Publishing and subscribing.

use super::containers::{container, help};
use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::journal::Audience;
use crate::pubsub::Scope;

commands! {
    group: "pubsub";

    /// Receives the messages sent to some channels.
    "SUBSCRIBE channel..." => subscribe(Scope::Channel) { since: "2.0.0", complexity: "O(N) for N channels",
        flags: DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED }

    /// Receives the messages sent to channels that match some patterns.
    "PSUBSCRIBE pattern:pattern..." => subscribe(Scope::Pattern) { since: "2.0.0", complexity: "O(N) for N patterns",
        flags: DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED }

    /// Receives the messages sent to some shard channels.
    "SSUBSCRIBE shardchannel..." => subscribe(Scope::ShardChannel) { since: "7.0.0", complexity: "O(N) for N channels",
        flags: DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED, keys: [range(1, -1, NOT_KEY)] }

    /// Leaves some channels, or all.
    "UNSUBSCRIBE [channel...]" => unsubscribe(Scope::Channel) { since: "2.0.0", complexity: "O(N) for N channels",
        flags: PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED }

    /// Leaves some patterns, or all.
    "PUNSUBSCRIBE [pattern:pattern...]" => unsubscribe(Scope::Pattern) { since: "2.0.0", complexity: "O(N) for N patterns",
        flags: PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED }

    /// Leaves some shard channels, or all.
    "SUNSUBSCRIBE [shardchannel...]" => unsubscribe(Scope::ShardChannel) { since: "7.0.0", complexity: "O(N) for N channels",
        flags: PUBSUB | NOSCRIPT | LOADING | STALE | WHILE_SUBSCRIBED, keys: [range(1, -1, NOT_KEY)] }

    /// Sends a message to a channel, and gives the number of deliveries.
    "PUBLISH channel message" => publish(Scope::Channel) { since: "2.0.0",
        complexity: "O(N+M) for N receivers and M subscribed patterns", flags: PUBSUB | LOADING | STALE | FAST | MAY_REPLICATE }

    /// Sends a message to a shard channel, and gives the number of deliveries.
    "SPUBLISH shardchannel message" => publish(Scope::ShardChannel) { since: "7.0.0", complexity: "O(N) for N receivers",
        flags: PUBSUB | LOADING | STALE | FAST | MAY_REPLICATE, keys: [at(1, NOT_KEY)] }

    /// Inspects subscriptions.
    "PUBSUB" => container { since: "2.8.0", complexity: "That of the subcommand", arity: -2 }

    /// Lists the channels that have subscribers.
    "PUBSUB|CHANNELS [pattern:pattern]" => channels(Scope::Channel) { since: "2.8.0", complexity: "O(N) for N channels",
        flags: PUBSUB | LOADING | STALE }

    /// Lists the shard channels that have subscribers.
    "PUBSUB|SHARDCHANNELS [pattern:pattern]" => channels(Scope::ShardChannel) { since: "7.0.0",
        complexity: "O(N) for N channels", flags: PUBSUB | LOADING | STALE }

    /// Counts the subscribers of some channels.
    "PUBSUB|NUMSUB [channel...]" => numsub(Scope::Channel) { since: "2.8.0", complexity: "O(N) for N channels given",
        flags: PUBSUB | LOADING | STALE }

    /// Counts the subscribers of some shard channels.
    "PUBSUB|SHARDNUMSUB [shardchannel...]" => numsub(Scope::ShardChannel) { since: "7.0.0",
        complexity: "O(N) for N channels given", flags: PUBSUB | LOADING | STALE }

    /// Counts the distinct patterns that have subscribers.
    "PUBSUB|NUMPAT" => numpat { since: "2.8.0", complexity: "O(1)", flags: PUBSUB | LOADING | STALE }

    /// Lists these subcommands.
    "PUBSUB|HELP" => help { since: "6.2.0", complexity: "O(1)", flags: LOADING | STALE }
}

fn subscribe(cx: &mut Context<'_>, args: Args<'_>, scope: Scope) -> Outcome {
    if scope == Scope::ShardChannel && cx.is_nested {
        return Err(CommandError::NestedShardSubscription.into());
    }
    for topic in &args[1..] {
        cx.session.subscriptions.add(&cx.engine.broker, &cx.session.client, scope, topic);
        confirm(cx, scope, Some(topic));
    }
    cx.session.is_unusual = true;
    cx.session.client.set_subscribed(true);
    Ok(())
}

fn unsubscribe(cx: &mut Context<'_>, args: Args<'_>, scope: Scope) -> Outcome {
    let all = if args.len() == 1 { cx.session.subscriptions.topics(scope) } else { Vec::new() };
    if args.len() == 1 && all.is_empty() {
        confirm(cx, scope, None);
    }
    for topic in args[1..].iter().copied().chain(all.iter().map(|topic| &**topic)) {
        cx.session.subscriptions.remove(&cx.engine.broker, cx.session.client.id, scope, topic);
        cx.session.client.set_subscribed(!cx.session.subscriptions.is_empty());
        // Keyspace notifications are published without the channels' lock, and none may follow the confirmation.
        if !cx.is_nested {
            cx.session.client.collect_mail(cx.reply);
        }
        confirm(cx, scope, Some(topic));
    }
    Ok(())
}

fn confirm(cx: &mut Context<'_>, scope: Scope, topic: Option<&[u8]>) {
    let [channels, patterns, shard_channels] = cx.session.subscriptions.counts();
    cx.reply.push(3);
    cx.reply.bulk(&cx.command.name);
    cx.reply.bulk_or_null(topic);
    cx.reply.integer(if scope == Scope::ShardChannel { shard_channels } else { channels + patterns });
}

fn publish(cx: &mut Context<'_>, args: Args<'_>, scope: Scope) -> Outcome {
    // A group's log has messages too, which were delivered when they were new.
    cx.reply.integer(if cx.db.is_loading { 0 } else { cx.engine.broker.publish(scope, args[1], args[2]) });
    match cx.engine.cluster() {
        // The bus reaches the replicas too.
        Ok(cluster) if !cx.db.is_replaying => cluster.publish(scope == Scope::ShardChannel, args[1], args[2]),
        _ => cx.db.journal_request(args, Audience::Replicas),
    }
    Ok(())
}

fn channels(cx: &mut Context<'_>, args: Args<'_>, scope: Scope) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::subcommand_syntax(&args).into());
    }
    let mut channels = cx.engine.broker.topics(scope);
    channels.retain(|channel| args.get(2).is_none_or(|pattern| ochre_values::glob::matches(pattern, channel)));
    cx.reply.bulks(channels);
    Ok(())
}

fn numsub(cx: &mut Context<'_>, args: Args<'_>, scope: Scope) -> Outcome {
    cx.reply.array(2 * args[2..].len());
    for channel in &args[2..] {
        cx.reply.bulk(channel);
        cx.reply.integer(cx.engine.broker.subscriber_count(scope, channel));
    }
    Ok(())
}

fn numpat(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.engine.broker.topic_count(Scope::Pattern));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn messages_reach_each_kind_of_subscriber_before_its_next_reply() {
        transcript(
            r#"
            > SUBSCRIBE news
            ["subscribe", "news", (integer) 1]
            > PSUBSCRIBE n*
            ["psubscribe", "n*", (integer) 2]
            2> SSUBSCRIBE news
            ["ssubscribe", "news", (integer) 1]
            3> PUBLISH news a
            (integer) 2
            3> SPUBLISH news b
            (integer) 1
            > UNSUBSCRIBE
            ["message", "news", "a"]
            ["pmessage", "n*", "news", "a"]
            ["unsubscribe", "news", (integer) 1]
            2>
            ["smessage", "news", "b"]
            @disconnect 2
            3> PUBSUB SHARDCHANNELS
            []
            @journal
            SELECT 0
            PUBLISH news a
            SPUBLISH news b
        "#,
        );
    }

    #[test]
    fn a_subscriber_that_falls_behind_is_closed() {
        transcript(&format!(
            r#"
            > CONFIG SET client-output-buffer-limit "pubsub 100 0 0"
            OK
            2> SUBSCRIBE c
            ["subscribe", "c", (integer) 1]
            > PUBLISH c {}
            (integer) 1
            2>
            (closed)
        "#,
            "x".repeat(100)
        ));
    }
}
