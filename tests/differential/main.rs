//! Sends the same commands to ochre and to Redis, and expects the same bytes.
//!
//! The commands are generated from the table that ochre itself reports, so a new command joins without a change here.
//! One that cannot be compared must be listed, with the reason, in [`scope`].
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `OCHRE_DIFF_SEED` | The seed of the first episode. Each further episode takes the next number. |
//! | `OCHRE_DIFF_EPISODES` | How many episodes to run. |
//! | `OCHRE_DIFF_ONLY` | Groups and commands to draw from, such as `list,sort`. |
//! | `OCHRE_DIFF_ALL=1` | Go on after a difference, and report all distinct ones by command. |
//! | `OCHRE_DIFF_SUBJECT` | `redis` or `valkey`, to take ochre's place and so test this test. |

mod acl;
mod campaign;
mod command;
mod command_info;
mod edge_cases;
mod encoded;
mod generate;
mod judge;
mod listeners;
mod pair;
mod payloads;
mod safety;
mod scope;
mod scripts;
mod streams;
mod table;
mod unpredictable;
mod words;

use std::env;

use ochre_testkit::{Peer, Server, ServerBuilder};

use campaign::Campaign;
use command::{Command, Episode, Step};
use pair::Pair;

/// The groups of Redis's own table that the harness is proven on.
const PEER_GROUPS: &str =
    "string,hash,list,set,sorted-set,generic,transactions,pubsub,connection,dbsize,swapdb,flushdb";

#[test]
fn random_commands_get_the_replies_of_redis() {
    let Some(mut pair) = subject().and_then(Pair::start) else { return };
    if let Some(campaign) = run_campaign(&mut pair, campaign::DEFAULT_EPISODES) {
        let gaps = campaign.gaps();
        assert!(gaps.is_empty(), "teach words.rs about these commands, or list them in scope.rs:\n{}", gaps.join("\n"));
    }
}

/// Plays the episodes that the environment asks for. Returns the campaign if it was at least of the default length.
fn run_campaign(pair: &mut Pair, default_episodes: u64) -> Option<Campaign<'_>> {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect("the variable holds a number"));
    let only = env::var("OCHRE_DIFF_ONLY").ok().or(env::var("OCHRE_DIFF_SUBJECT").ok().map(|_| PEER_GROUPS.to_owned()));
    let first_seed = number("OCHRE_DIFF_SEED").unwrap_or(1);
    let episodes = number("OCHRE_DIFF_EPISODES").unwrap_or(default_episodes);

    let mut campaign = Campaign::new(pair, only.as_deref());
    let differences = campaign.run(first_seed..first_seed + episodes, number("OCHRE_DIFF_ALL") == Some(1));
    assert!(differences.is_empty(), "{} differences:\n\n{}", differences.len(), differences.join("\n"));
    (episodes >= default_episodes).then_some(campaign)
}

#[test]
fn the_harness_tells_redis_from_valkey_but_not_from_redis() {
    for peer in Peer::ALL {
        let Some(mut pair) = peer_as_subject(peer).and_then(Pair::start) else { return };
        let differences = Campaign::new(&mut pair, Some("string,hash,set,sorted-set")).run(1..100, true);
        // Valkey gives its own name to HELLO, which proves little.
        let differs = differences.iter().any(|report| peer == Peer::Redis || !report.starts_with("hello"));
        assert_eq!(differs, peer == Peer::Valkey, "{peer}: {}", differences.join("\n"));
    }
}

#[test]
fn the_harness_notices_data_that_no_reply_showed() {
    let Some(mut pair) = peer_as_subject(Peer::Redis).and_then(Pair::start) else { return };
    let mut subject = pair.clients().into_iter().nth(1).unwrap();
    let steps = vec![Step { connection: 0, command: Command::parse("HSET key field value") }];
    let episode = Episode { depth: 1, steps };
    for tampering in ["HSET key field other", "EXPIRE key 900", "HEXPIRE key 900 FIELDS 1 field", "COPY key key DB 9"] {
        let outcome = pair.play(&episode, &mut |_, _| assert!(!subject.run(tampering).is_error()));
        assert!(outcome.is_err_and(|difference| difference.is_aftermath), "{tampering}");
    }
}

/// The server under test.
fn subject() -> Option<ServerBuilder> {
    let Ok(name) = env::var("OCHRE_DIFF_SUBJECT") else {
        return Some(Server::ochre(env!("CARGO_BIN_EXE_ochre")).args([
            "--workers",
            "2",
            "--enable-debug-command",
            "yes",
        ]));
    };
    peer_as_subject(Peer::ALL.into_iter().find(|peer| peer.name() == name).expect("the subject is redis or valkey"))
}

/// A peer that notices time-outs promptly, and sorts by bytes whatever the locale.
fn peer_as_subject(peer: Peer) -> Option<ServerBuilder> {
    Some(Server::peer(peer)?.args(["--hz", "500", "--locale-collate", "C", "--enable-debug-command", "yes"]))
}
