//! How long a client of other keys waits while a huge value is read, computed on or freed.
//!
//! The figure is the longest wait of a probe, from the command's start until its reply is read and all memory is freed.
//! One late wake-up would decide that, so ochre takes three rounds, each beside an idle control, and the medians count.
//! The peers, whose stalls are far above such noise and would take most of the time, take one.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Client, Server, encode};

use super::load::{Fill, Request};
use super::report::{Table, Verdict};
use super::rounds::Rounds;
use super::{Bench, CONTESTANTS};

const MAX_ADDED_MS: f64 = 10.0;
const ROUNDS: [u16; 3] = [3, 1, 1];
const PROBED_KEYS: usize = 256;
/// One in so many of them shares the big key's shard.
const NEIGHBOUR_SPACING: usize = 15;
/// The probe takes these in turn, so that it meets every worker.
const PROBE_CONNECTIONS: usize = 4;
/// The probe and the reader rest this long between steps, which leaves the two cores to each other and to the server.
const REST: Duration = Duration::from_micros(100);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_CONTROL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(120);

/// Data, and what is done to it.
struct Subject {
    name: &'static str,
    /// A request that is sent [`FILL_REQUESTS`] times, with this many copies of its last words.
    fill: (&'static str, &'static str, usize),
    /// Each with its command, and how the reply starts.
    actions: &'static [(&'static str, &'static str, &'static str)],
    /// Whether [`REMOVALS`] follow.
    is_one_key: bool,
}

const FILL_REQUESTS: u32 = 100_000;
const SUBJECTS: &[Subject] = &[
    Subject {
        name: "2M-field hash",
        fill: ("HSET big", "field:@:###### value:######", 20),
        actions: &[("HGETALL", "HGETALL big", "*4000000\r")],
        is_one_key: true,
    },
    Subject {
        name: "2M-member set",
        fill: ("SADD big", "member:@:######", 20),
        actions: &[
            ("SMEMBERS", "SMEMBERS big", "*2000000\r"),
            ("SUNION", "SUNION big big", "*2000000\r"),
            ("SORT", "SORT big ALPHA", "*2000000\r"),
        ],
        is_one_key: true,
    },
    Subject {
        name: "2M-member sorted set",
        fill: ("ZADD big", "######.@ member:@:######", 20),
        actions: &[
            ("ZRANGE", "ZRANGE big 0 -1 WITHSCORES", "*4000000\r"),
            ("ZUNIONSTORE", "ZUNIONSTORE {big}:union 1 big WEIGHTS 2", ":2000000\r"),
        ],
        is_one_key: true,
    },
    Subject {
        name: "1M keys",
        fill: ("MSET", "key:@:###### value", 10),
        actions: &[("KEYS", "KEYS key:*", "*1000000\r")],
        is_one_key: false,
    },
];
const REMOVALS: &[(&str, &str, &str)] =
    &[("deleted", "DEL big", ":1\r"), ("expired", "PEXPIRE big 10", ":1\r"), ("overwritten", "SET big small", "+OK")];

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "The longest wait of a client of {PROBED_KEYS} other keys, in ms, on two cores. For ochre, medians of {} rounds.",
        ROUNDS[0]
    );
    let mut table = Table::new(title, &[&CONTESTANTS, &["ochre, idle"]]);
    for subject in SUBJECTS {
        let row = |action: &str| format!("{}, {action}", subject.name);
        let actions = subject.actions.iter().chain(REMOVALS.iter().filter(|_| subject.is_one_key));
        let actions = Vec::from_iter(actions.copied().filter(|(action, ..)| bench.wants(&row(action))));
        if actions.is_empty() {
            continue;
        }
        eprintln!("probing beside {}", subject.name);
        let mut waits = Vec::new();
        // Each server ends after its turn, so that its clean-up does not take a core from the next.
        for (index, server) in bench.start_contestants(&bench.cores.both(), &[])?.into_iter().enumerate() {
            waits.push(take_turn(&server, subject, &actions, ROUNDS[index]).context(CONTESTANTS[index])?);
        }
        for (index, (action, ..)) in actions.iter().enumerate() {
            let [ochre, idle] = waits[0][index];
            let figures = [ochre, waits[1][index][0], waits[2][index][0], idle].map(|ms| format!("{ms:.1}"));
            table.add(&row(action), figures, Verdict::at_most(idle + MAX_ADDED_MS, ochre));
        }
    }
    Ok(table)
}

/// For each action, the longest wait during it and during the control.
fn take_turn(
    server: &Server,
    subject: &Subject,
    actions: &[(&str, &str, &str)],
    rounds: u16,
) -> anyhow::Result<Vec<[f64; 2]>> {
    let (head, element, copies) = subject.fill;
    let elements = (0..copies).map(|copy| format!(" {}", element.replace('@', &copy.to_string())));
    let words = head.to_owned() + &String::from_iter(elements);
    let fill =
        Fill::once(Request { words: &words, reply: if subject.is_one_key { ":" } else { "+OK" } }, FILL_REQUESTS);
    fill.send_to(server)?;
    let (mut probe, mut operator) = (Probe::new(server), server.client());
    operator.set_timeout(PATIENCE);
    let measure = |&(_, command, reply): &(&str, &str, &str)| {
        let mut controls = Vec::new();
        let waits = Rounds::<1>::play(rounds, |_| {
            if subject.is_one_key && ["none", "string"].contains(&operator.run("TYPE big").text()) {
                // In ochre a COPY would share its memory with the original, and leave nothing to free.
                operator.run("DEL big");
                fill.send_to(server)?;
            }
            let keys_left = command.starts_with("PEXPIRE").then(|| operator.run("DBSIZE").integer() - 1);
            let start = Instant::now();
            let wait_ms = probe.longest_wait_ms(|| {
                drain(server, command, reply)?;
                settle(&mut operator, keys_left)
            })?;
            let length = if rounds > 1 { start.elapsed().min(MAX_CONTROL) } else { Duration::ZERO };
            controls.push(probe.longest_wait_ms(|| {
                thread::sleep(length);
                Ok(())
            })?);
            Ok(wait_ms)
        })?;
        controls.sort_by(f64::total_cmp);
        Ok([waits.medians()[0], controls[controls.len() / 2]])
    };
    actions.iter().map(measure).collect()
}

struct Probe {
    connections: [Client; PROBE_CONNECTIONS],
    keys: Vec<String>,
}

impl Probe {
    fn new(server: &Server) -> Self {
        let key = |n| if n % NEIGHBOUR_SPACING == 0 { format!("{{big}}:{n}") } else { format!("other:{n}") };
        let keys = Vec::from_iter((0..PROBED_KEYS).map(key));
        let mut connections = [(); PROBE_CONNECTIONS].map(|()| server.client());
        connections.iter_mut().for_each(|connection| connection.set_timeout(PATIENCE));
        connections[0].pipeline(keys.iter().map(|key| ["SET", key, "0"]));
        Self { connections, keys }
    }

    /// Sends one request at a time while `work` runs.
    fn longest_wait_ms(&mut self, work: impl FnOnce() -> anyhow::Result<()> + Send) -> anyhow::Result<f64> {
        thread::scope(|scope| {
            let (work, mut longest) = (scope.spawn(work), Duration::ZERO);
            for (turn, key) in self.keys.iter().cycle().enumerate() {
                let start = Instant::now();
                let reply = self.connections[turn % PROBE_CONNECTIONS].try_call(["INCR", key])?.value;
                longest = longest.max(start.elapsed());
                ensure!(!reply.is_error(), "the probe failed: {reply}");
                if work.is_finished() {
                    break;
                }
                thread::sleep(REST);
            }
            work.join().expect("the work does not panic").map(|()| longest.as_secs_f64() * 1e3)
        })
    }
}

/// Runs a command and reads its reply, of which only the start is looked at.
fn drain(server: &Server, command: &str, expected: &str) -> anyhow::Result<()> {
    let mut stream = TcpStream::connect(server.address())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&[encode(command.split(' ')), encode(["PING"])].concat())?;
    let (mut buffer, mut last) = (vec![0; 256 << 10], vec![0; expected.len()]);
    stream.read_exact(&mut last)?;
    ensure!(last == expected.as_bytes(), "the reply to `{command}` starts with {}", last.escape_ascii());
    const END: &[u8] = b"+PONG\r\n";
    while !last.ends_with(END) {
        let len = stream.read(&mut buffer)?;
        ensure!(len > 0, "the connection closed during `{command}`");
        last.drain(..last.len().saturating_sub(END.len()));
        last.extend_from_slice(&buffer[len.saturating_sub(END.len())..len]);
        thread::sleep(REST);
    }
    Ok(())
}

/// Waits until nothing is left to free and, if that is given, so many keys are left.
fn settle(operator: &mut Client, keys_left: Option<i64>) -> anyhow::Result<()> {
    let start = Instant::now();
    loop {
        thread::sleep(POLL_INTERVAL);
        if keys_left.is_none_or(|keys| operator.run("DBSIZE").integer() == keys)
            && operator.run("INFO memory").text().contains("lazyfree_pending_objects:0\r")
        {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "the value is still there after {PATIENCE:?}");
    }
}
