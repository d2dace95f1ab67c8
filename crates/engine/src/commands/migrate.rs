//! MIGRATE.
//!
//! A key must not change between its dump and its deletion, so this is the one command that keeps its locks while it waits
//! for the network. It leaves the worker first, and only the keys that share a shard with its own are held up.

use std::time::Duration;

use ochre_rdb::payload;
use ochre_resp::encode;

use crate::args::{Args, Keyword, integer};
use crate::command::commands;
use crate::command::key_spec::KeyFlags;
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::host::{Exchange, ExchangeError};

commands! {
    group: "generic";

    /// Moves keys to another server, which has them before this one deletes them.
    "MIGRATE host port:int (key|\"\") destination-db:int timeout:int [COPY] [REPLACE] \
     [AUTH password|AUTH2 username password] [KEYS key...]" => migrate { since: "2.6.0", complexity: "O(N) for N bytes",
        flags: WRITE, acl: KEYSPACE | DANGEROUS,
        keys: [at(3, RW | ACCESS | DELETE), after("KEYS", -2, RW | ACCESS | DELETE | INCOMPLETE).to_the_end()],
        exact_keys: find_keys, tips: "nondeterministic_output" }
}

#[derive(Default)]
struct Options<'a> {
    copies: bool,
    replaces: bool,
    /// The words that follow AUTH.
    login: &'a [&'a [u8]],
    /// Where the keys start, if KEYS lists them.
    first_key: Option<usize>,
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

impl<'a> Options<'a> {
    fn parse(words: &'a [&'a [u8]]) -> Result<Self, CommandError> {
        let (mut options, mut index) = (Self::default(), 6);
        while let Some(word) = words.get(index).filter(|_| options.first_key.is_none()) {
            index += 1;
            match &*Keyword::of(word) {
                b"COPY" => options.copies = true,
                b"REPLACE" => options.replaces = true,
                keyword @ (b"AUTH" | b"AUTH2") => {
                    let len = if keyword == b"AUTH" { 1 } else { 2 };
                    options.login = words.get(index..index + len).ok_or(CommandError::Syntax)?;
                    index += len;
                }
                b"KEYS" => options.first_key = Some(index),
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(options)
    }

    fn keys(&self, words: usize) -> std::ops::Range<usize> {
        self.first_key.map_or(3..4, |first| first..words)
    }
}

fn find_keys(words: &[&[u8]]) -> Vec<(usize, KeyFlags)> {
    let keys = Options::parse(words).unwrap_or_default().keys(words.len());
    let stray = Some(3).filter(|_| keys.start != 3 && !words[3].is_empty());
    stray.into_iter().chain(keys).map(|index| (index, KeyFlags::RW | KeyFlags::ACCESS | KeyFlags::DELETE)).collect()
}

fn migrate(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options::parse(args.words())?;
    if options.first_key.is_some() && !args[3].is_empty() {
        return Err(CommandError::MigrateKeyAndKeys.into());
    }
    let timeout =
        u64::try_from(integer(args[5])?).ok().filter(|&ms| ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let db = integer(args[4])?;
    let keys = args.keys(options.keys(args.len()));
    let found = Vec::from_iter(keys.filter_map(|key| Some((key, cx.db.get(key)?.clone()))));
    if found.is_empty() {
        cx.reply.simple("NOKEY");
        return Ok(());
    }

    cx.engine.host.hand_off();
    let (mut preamble, mut requests) = (Vec::new(), Vec::new());
    if !options.login.is_empty() {
        encode::command(preamble.push_mut(Vec::new()), &[&[&b"AUTH"[..]], options.login].concat());
    }
    encode::command(preamble.push_mut(Vec::new()), &["SELECT", &db.to_string()]);
    let restore: &[u8] = if cx.config.cluster_enabled { b"RESTORE-ASKING" } else { b"RESTORE" };
    for (key, entry) in &found {
        let ttl_ms = entry.deadline_ms().map_or(0, |deadline_ms| (deadline_ms - cx.db.now_ms()).max(1)).to_string();
        let words = [restore, key.name, ttl_ms.as_bytes(), &payload::dump(entry, cx.config.style()), b"REPLACE"];
        encode::command(&mut requests, &words[..4 + usize::from(options.replaces)]);
    }
    let port = integer(args[2]).ok().and_then(|port| port.try_into().ok());
    let exchange = Exchange { host: args[1], port, preamble, requests, count: found.len(), timeout };
    let (replies, failure) = cx.engine.host.exchange(exchange, cx.engine.config());

    // The keys that have arrived go, whatever became of the others.
    for ((key, _), _) in found.iter().zip(&replies).filter(|(_, reply)| reply.is_ok() && !options.copies) {
        if cx.db.delete(*key) {
            cx.db.changed(*key, Event::DEL);
            cx.db.journal(*key, |effect| _ = effect.word("DEL").word(*key));
        }
    }
    found.into_iter().for_each(|(_, entry)| crate::reclaim::entry(entry));
    match replies.into_iter().find_map(Result::err).map(ExchangeError::Refused).or(failure) {
        None => cx.reply.ok(),
        Some(ExchangeError::Refused(text)) => {
            cx.fail(&CommandError::quoting(&[b"ERR Target instance replied with error: ", &text]))
        }
        Some(ExchangeError::Writing) => cx.fail(&CommandError::MigrateWriting),
        Some(ExchangeError::Reading) => cx.fail(&CommandError::MigrateReading),
    }
    Ok(())
}
