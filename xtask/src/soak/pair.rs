//! The soak's two servers, and what an operator does to them.

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ochre_testkit::{PATIENCE, Server, Value};

use super::clients::{Crowd, call, connect};
use super::forms::{LIBRARY, LONGEST_TTL_MS};

const BOTH: &str = "--workers 2 --enable-debug-command yes --repl-diskless-sync-delay 0 --repl-backlog-size 4mb";
const PRIMARY: &str =
    "--appendonly yes --auto-aof-rewrite-percentage 0 --maxmemory-policy allkeys-lru --notify-keyspace-events KEA";
/// Small, so that a small leak shows.
const LIMIT_BYTES: usize = 40 << 20;
/// What must happen, and the field of INFO that counts it.
const EVENTS: [(&str, &str); 7] = [
    ("saves", "rdb_saves"),
    ("rewrites", "aof_rewrites"),
    ("evictions", "evicted_keys"),
    ("expired keys", "expired_keys"),
    ("expired fields", "expired_subkeys"),
    ("partial syncs", "sync_partial_ok"),
    ("full syncs", "sync_full"),
];

pub(super) const NAMES: [&str; 2] = ["primary", "replica"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Chore {
    Save,
    CutAtPrimary,
    Rewrite,
    SaveReplica,
    CutAtReplica,
    FullSync,
}

pub(super) const CHORES: [Chore; 6] =
    [Chore::Save, Chore::CutAtPrimary, Chore::Rewrite, Chore::SaveReplica, Chore::FullSync, Chore::CutAtReplica];

pub(super) struct Pair {
    pub(super) primary: Server,
    pub(super) replica: Server,
    events_at_start: [u64; EVENTS.len()],
}

impl Pair {
    pub(super) fn start(ochre: &Path) -> anyhow::Result<Self> {
        let builder = Server::ochre(ochre).args(BOTH.split(' '));
        let primary = builder.clone().args(PRIMARY.split(' ')).args(["--maxmemory", &LIMIT_BYTES.to_string()]);
        let (primary, replica) = (primary.try_start()?, builder.try_start()?);
        let mut pair = Self { primary, replica, events_at_start: Default::default() };
        let mut client = connect(pair.primary.address())?;
        call(&mut client, &["FUNCTION", "LOAD", LIBRARY])?;
        // Even a short run is at the limit throughout.
        let page = "v".repeat(3000);
        for number in 0..LIMIT_BYTES / page.len() {
            call(&mut client, &["SET", &format!("page:{number}"), &page])?;
        }
        pair.follow()?;
        pair.await_replica()?;
        for (at_start, (_, field)) in pair.events_at_start.iter_mut().zip(EVENTS) {
            *at_start = client.try_figure(field)? as u64;
        }
        Ok(pair)
    }

    pub(super) fn addresses(&self) -> [SocketAddr; 2] {
        [self.primary.address(), self.replica.address()]
    }

    pub(super) fn perform(&self, chore: Chore, crowd: &Crowd) -> anyhow::Result<()> {
        for server in [&self.primary, &self.replica] {
            let info = ask(server, "INFO persistence")?;
            let failure = info.text().lines().find(|line| line.ends_with("status:err"));
            ensure!(failure.is_none(), "INFO says {}", failure.unwrap_or_default());
        }
        match chore {
            Chore::Save => ask(&self.primary, "BGSAVE SCHEDULE").map(drop),
            Chore::SaveReplica => ask(&self.replica, "BGSAVE SCHEDULE").map(drop),
            Chore::Rewrite => ask(&self.primary, "BGREWRITEAOF").map(drop),
            Chore::CutAtPrimary => ask(&self.primary, "CLIENT KILL TYPE replica").map(drop),
            Chore::CutAtReplica => ask(&self.replica, "CLIENT KILL TYPE master").map(drop),
            Chore::FullSync => {
                // The sync would wipe out any difference.
                crowd.hold(|| self.compare())?;
                ask(&self.replica, "REPLICAOF NO ONE")?;
                ask(&self.replica, "SET stray write")?;
                self.follow()
            }
        }
    }

    /// What the primary has counted since the soak began.
    pub(super) fn events(&self) -> anyhow::Result<Vec<(&'static str, u64)>> {
        let mut client = connect(self.primary.address())?;
        let count = |(&(name, field), at_start)| Ok((name, client.try_figure(field)? as u64 - at_start));
        EVENTS.iter().zip(self.events_at_start).map(count).collect()
    }

    /// The digest of both servers. No client may be writing.
    pub(super) fn compare(&self) -> anyhow::Result<String> {
        thread::sleep(Duration::from_millis(LONGEST_TTL_MS));
        let start = Instant::now();
        loop {
            let before = digest(&self.primary)?;
            self.await_replica()?;
            let copy = digest(&self.replica)?;
            // Expiry and eviction may still have been at work.
            if digest(&self.primary)? == before {
                ensure!(copy == before, "the primary's digest is {before}, and the replica's {copy}");
                return Ok(before);
            }
            ensure!(start.elapsed() < PATIENCE, "the primary's data keeps changing without clients");
        }
    }

    pub(super) fn digest_after_restart(&mut self) -> anyhow::Result<String> {
        connect(self.primary.address())?.try_send_raw("SHUTDOWN NOSAVE\r\n")?;
        let status = self.primary.wait_for_exit();
        ensure!(status.success(), "the primary shut down with {status}");
        self.primary.restart(&["--maxmemory", "0"]);
        digest(&self.primary)
    }

    /// For each server, whether it runs and how its log ends.
    pub(super) fn last_words(&mut self) -> String {
        let words = |(server, name): (&mut Server, _)| {
            let state = server.exit_status().map_or("is running".to_owned(), |status| format!("ended with {status}"));
            let log = server.log();
            let tail = Vec::from_iter(log.lines().skip(log.lines().count().saturating_sub(8)));
            format!("the {name} {state}, and its log ends:\n{}\n", tail.join("\n"))
        };
        [&mut self.primary, &mut self.replica].into_iter().zip(NAMES).map(words).collect()
    }

    fn follow(&self) -> anyhow::Result<()> {
        ask(&self.replica, &format!("REPLICAOF 127.0.0.1 {}", self.primary.port())).map(drop)
    }

    /// Until it has applied all that the primary has done so far.
    fn await_replica(&self) -> anyhow::Result<()> {
        let mut client = connect(self.primary.address())?;
        // WAIT is for the connection's own writes, and these leave the data as it was.
        for command in [&["MULTI"][..], &["SET", "mark", ""], &["DEL", "mark"], &["EXEC"]] {
            call(&mut client, command)?;
        }
        ensure!(call(&mut client, &["WAIT", "1", "9000"])? == Value::Integer(1), "the replica has not caught up");
        Ok(())
    }
}

pub(super) fn ask(server: &Server, line: &str) -> anyhow::Result<Value> {
    call(&mut connect(server.address())?, &Vec::from_iter(line.split(' ')))
}

fn digest(server: &Server) -> anyhow::Result<String> {
    let digest = ask(server, "DEBUG DIGEST")?.text().to_owned();
    ensure!(digest.contains(|digit| digit != '0'), "a server is empty");
    Ok(digest)
}
