//! The soak's clients. Each is a thread that plays one role until it is dismissed, or fails.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use fastrand::Rng;
use ochre_testkit::{Client, Value};

use super::forms::{Form, MIX, READS, VISITS, WAITS};

/// A reply that takes longer is a hang.
const MAX_WAIT: Duration = Duration::from_secs(10);
const WRITERS: usize = 4;
const FORMS_PER_PIPELINE: usize = 16;
/// Between two steps of each of the other roles.
const PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Crowd {
    primary: SocketAddr,
    replica: SocketAddr,
    rate: u32,
    is_dismissed: AtomicBool,
    /// A client shares this for each step.
    floor: RwLock<()>,
    /// The forms that have been answered without an error.
    succeeded: Mutex<HashSet<&'static str>>,
    longest_wait_us: AtomicU64,
    commands: AtomicU64,
    /// On the primary, and on the replica.
    messages: [AtomicU64; 2],
    relays: AtomicU64,
    fills: AtomicU64,
    visits: AtomicU64,
}

type Role = fn(&Crowd, &mut Rng) -> anyhow::Result<()>;

impl Crowd {
    pub(super) fn new([primary, replica]: [SocketAddr; 2], rate: u32) -> Self {
        let [longest_wait_us, commands, relays, fills, visits] = Default::default();
        let (is_dismissed, floor, succeeded, messages) = Default::default();
        Self {
            primary,
            replica,
            rate,
            is_dismissed,
            floor,
            succeeded,
            longest_wait_us,
            commands,
            messages,
            relays,
            fills,
            visits,
        }
    }

    pub(super) fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        seed: u64,
    ) -> Vec<ScopedJoinHandle<'scope, anyhow::Result<()>>> {
        let roles: [(&str, Role, usize); 8] = [
            ("a writer", Self::write, WRITERS),
            ("a client that blocks", |crowd, rng| crowd.send_now_and_then(crowd.primary, WAITS, rng), 2),
            ("a reader of the replica", |crowd, rng| crowd.send_now_and_then(crowd.replica, READS, rng), 1),
            ("a subscriber", |crowd, _| crowd.subscribe(crowd.primary), 1),
            ("a subscriber of the replica", |crowd, _| crowd.subscribe(crowd.replica), 1),
            ("a relay", |crowd, _| crowd.relay(), 1),
            ("a user of leases", Self::read_through, 2),
            ("a visitor", Self::visit, 1),
        ];
        let mut rng = Rng::with_seed(seed);
        let clients = roles.into_iter().flat_map(|(name, role, count)| std::iter::repeat_n((name, role), count));
        let start = |(name, role): (&'static str, Role)| {
            let mut rng = rng.fork();
            scope.spawn(move || role(self, &mut rng).context(name))
        };
        clients.map(start).collect()
    }

    pub(super) fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
    }

    /// Runs `work` while no client takes a step.
    pub(super) fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        let _floor = self.floor.write().expect("a client does not panic");
        work()
    }

    pub(super) fn commands(&self) -> u64 {
        self.commands.load(Relaxed)
    }

    pub(super) fn longest_wait(&self) -> Duration {
        Duration::from_micros(self.longest_wait_us.load(Relaxed))
    }

    /// What the clients have done. It fails if a form has met nothing but its expected error, or was never drawn.
    pub(super) fn events(&self) -> anyhow::Result<Vec<(&'static str, u64)>> {
        let succeeded = self.succeeded.lock().expect("a client does not panic");
        for form in MIX.iter().map(|&(_, list)| list).chain([WAITS, READS]).flat_map(Form::all_in) {
            ensure!(succeeded.contains(form.text), "`{}` never succeeded", form.text);
        }
        let counts = [
            ("commands", &self.commands),
            ("messages", &self.messages[0]),
            ("messages on the replica", &self.messages[1]),
            ("relays", &self.relays),
            ("fills", &self.fills),
            ("visits", &self.visits),
        ];
        Ok(counts.map(|(name, count)| (name, count.load(Relaxed))).into())
    }

    /// Takes steps until the end. Each says how long after its start the next may come.
    fn repeat(&self, mut step: impl FnMut() -> anyhow::Result<Duration>) -> anyhow::Result<()> {
        while !self.is_dismissed.load(Relaxed) {
            let floor = self.floor.read().expect("the conductor does not panic");
            let (start, period) = (Instant::now(), step()?);
            drop(floor);
            thread::sleep(period.saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    fn write(&self, rng: &mut Rng) -> anyhow::Result<()> {
        let groups = Vec::from_iter(MIX.iter().map(|&(weight, list)| (weight, Form::all_in(list))));
        let lots = Vec::from_iter(groups.iter().flat_map(|(weight, forms)| (0..*weight).map(move |_| forms)));
        let mut client = connect(self.primary)?;
        call(&mut client, &["HELLO", if rng.bool() { "3" } else { "2" }])?;
        self.repeat(|| {
            let draw = |_| {
                let forms = lots[rng.usize(..lots.len())];
                &forms[rng.usize(..forms.len())]
            };
            let forms = Vec::from_iter((0..FORMS_PER_PIPELINE).map(draw));
            let commands = self.exchange(&mut client, &forms, rng)?;
            Ok(Duration::from_secs((WRITERS * commands) as u64) / self.rate)
        })
    }

    fn send_now_and_then(&self, address: SocketAddr, list: &'static str, rng: &mut Rng) -> anyhow::Result<()> {
        let (mut client, forms) = (connect(address)?, Form::all_in(list));
        self.repeat(|| self.exchange(&mut client, &[&forms[rng.usize(..forms.len())]], rng).map(|_| PAUSE))
    }

    fn subscribe(&self, address: SocketAddr) -> anyhow::Result<()> {
        let mut client = connect(address)?;
        for command in [["SUBSCRIBE", "news:0"], ["PSUBSCRIBE", "news:*"], ["SSUBSCRIBE", "shard"]] {
            client.try_send_raw(ochre_testkit::encode(command))?;
        }
        self.repeat(|| {
            client.try_send_raw("PING\r\n")?;
            loop {
                let reply = read(&mut client)?;
                match reply.as_items().and_then(|items| items.first()?.as_bytes()) {
                    Some(b"pong") => return Ok(PAUSE),
                    Some(b"message" | b"pmessage" | b"smessage") => {
                        _ = self.messages[usize::from(address == self.replica)].fetch_add(1, Relaxed)
                    }
                    Some(b"subscribe" | b"psubscribe" | b"ssubscribe") => {}
                    None if address == self.replica && reply.to_string().starts_with("-LOADING") => return Ok(PAUSE),
                    _ => bail!("it got {reply}"),
                }
            }
        })
    }

    /// Passes a number to a client that waits without a time-out, and to a subscriber. Neither may miss one.
    fn relay(&self) -> anyhow::Result<()> {
        let (mut sender, mut waiter, mut listener) =
            (connect(self.primary)?, connect(self.primary)?, connect(self.primary)?);
        call(&mut listener, &["SUBSCRIBE", "relay"])?;
        self.repeat(|| {
            let number = self.relays.fetch_add(1, Relaxed).to_string();
            waiter.try_send_raw("BLPOP relay 0\r\n")?;
            for (command, receiver) in [("PUBLISH", &mut listener), ("RPUSH", &mut waiter)] {
                call(&mut sender, &[command, "relay", &number])?;
                let reply = read(receiver).with_context(|| format!("after {command}"))?;
                let last = reply.as_items().and_then(|items| items.last()?.as_bytes());
                ensure!(last == Some(number.as_bytes()), "{command} of {number} brought {reply}");
            }
            Ok(PAUSE)
        })
    }

    fn read_through(&self, rng: &mut Rng) -> anyhow::Result<()> {
        let mut client = connect(self.primary)?;
        self.repeat(|| {
            let key = &format!("c:{}", rng.u8(..50));
            let reply = call(&mut client, &["CACHE.GET", key, "LEASE", "100", "REFRESH", "200"])?;
            let Some([_, _, token]) = reply.as_items() else { bail!("CACHE.GET gave {reply}") };
            if let Some(token) = token.as_bytes().map(str::from_utf8).transpose()? {
                let command: &[&str] = match rng.u8(..8) {
                    0 => &["CACHE.RELEASE", key, token],
                    1 => &["CACHE.FILL", key, token, "ABSENT", "PX", "300"],
                    _ => &["CACHE.FILL", key, token, "VALUE", key, "PX", "1000", "JITTER", "20"],
                };
                let is_stored = call(&mut client, command)? == Value::Integer(1) && command[0] == "CACHE.FILL";
                self.fills.fetch_add(is_stored.into(), Relaxed);
            }
            Ok(PAUSE)
        })
    }

    fn visit(&self, rng: &mut Rng) -> anyhow::Result<()> {
        let forms = Form::all_in(VISITS);
        self.repeat(|| {
            let (mut client, mut wire) = (connect(self.primary)?, Vec::new());
            forms[rng.usize(..forms.len())].write(rng, &mut wire);
            client.try_send_raw(&wire[..if rng.u8(..3) == 0 { rng.usize(..wire.len()) } else { wire.len() }])?;
            thread::sleep(Duration::from_millis(rng.u64(..10)));
            self.visits.fetch_add(1, Relaxed);
            Ok(PAUSE)
        })
    }

    /// Sends the forms as one pipeline and checks the replies. Returns the number of commands.
    fn exchange(&self, client: &mut Client, forms: &[&Form], rng: &mut Rng) -> anyhow::Result<usize> {
        let mut wire = Vec::new();
        let counts = Vec::from_iter(forms.iter().map(|form| form.write(rng, &mut wire)));
        let start = Instant::now();
        client.try_send_raw(wire)?;
        for (form, &count) in forms.iter().zip(&counts) {
            let mut has_succeeded = true;
            for _ in 0..count {
                if let Some(error) = error_in(&read(client).with_context(|| format!("`{}`", form.text))?) {
                    let is_expected =
                        form.expected_error.is_some_and(|start| error.bytes().starts_with(start.as_bytes()));
                    ensure!(is_expected, "`{}` gave {error}", form.text);
                    has_succeeded = false;
                }
            }
            self.succeeded.lock().expect("a client does not panic").extend(has_succeeded.then_some(form.text));
        }
        self.longest_wait_us.fetch_max(start.elapsed().as_micros() as u64, Relaxed);
        let commands = counts.iter().sum();
        self.commands.fetch_add(commands as u64, Relaxed);
        Ok(commands)
    }
}

pub(super) fn connect(address: SocketAddr) -> anyhow::Result<Client> {
    let mut client = Client::connect(address).context("cannot connect")?;
    client.set_timeout(MAX_WAIT);
    Ok(client)
}

/// A reply that is no error.
pub(super) fn call(client: &mut Client, command: &[&str]) -> anyhow::Result<Value> {
    client.try_send_raw(ochre_testkit::encode(command))?;
    let reply = read(client).with_context(|| format!("`{}`", command.join(" ")))?;
    ensure!(!reply.is_error(), "`{}` gave {reply}", command.join(" "));
    Ok(reply)
}

fn read(client: &mut Client) -> anyhow::Result<Value> {
    match client.try_read() {
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => bail!("no reply within {MAX_WAIT:?}"),
        outcome => Ok(outcome?.value),
    }
}

/// Also one among the replies of a transaction.
fn error_in(reply: &Value) -> Option<&Value> {
    if reply.is_error() { Some(reply) } else { reply.as_items()?.iter().find_map(error_in) }
}
