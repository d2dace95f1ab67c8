//! Tests that read like a session in redis-cli.
//!
//! | Line | Meaning |
//! | --- | --- |
//! | `> GET k` | sends an inline command, and expects the lines that follow as its output |
//! | `2> GET k` | the same on another connection |
//! | `2>` | sends nothing, and expects what has arrived meanwhile |
//! | `@advance 501ms` | moves the clock, which starts at 1,700,000,000 s |
//! | `@housekeeping` | runs a pass of the housekeeper |
//! | `@disconnect 2` | closes a connection |
//! | `@quietly > GET k` | performs another line, and ignores its output |
//! | `@journal` | expects the journal since the last such line, a command to a line |
//!
//! The server takes 1000 bytes of memory, and each key one more.
//!
//! Each reply is one line: `OK`, `"text"`, `(integer) 1`, `(double) 1.5`, `(true)`, `(nil)`, `(error) ERR ...`,
//! `[a, b]`, `{key: value}`.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Duration;

use ochre_config::{Access, Config};

use crate::{Encoder, Engine, Host, Housekeeper, Lane, Next, Peer, Sequencer, Session};

#[track_caller]
pub(crate) fn transcript(script: &str) {
    let mut terminal = Terminal::new();
    let mut lines = script.lines().map(str::trim).filter(|line| !line.is_empty()).peekable();
    let is_action = |line: &str| line.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['>', '@']);
    while let Some(action) = lines.next() {
        let expected: Vec<_> = std::iter::from_fn(|| lines.next_if(|line| !is_action(line))).collect();
        assert_eq!(terminal.act(action), expected, "after `{action}`");
    }
}

/// An engine with a manual clock, for tests that compute their commands.
pub(crate) struct Terminal {
    clock: Arc<Clock>,
    pub(crate) engine: Arc<Engine>,
    lane: Lane,
    sessions: BTreeMap<String, (Session, Vec<u8>)>,
    pub(crate) sequencer: Sequencer,
    encoder: Encoder,
}

struct Clock {
    counter: quanta::Clock,
    hands: Arc<quanta::Mock>,
    engine: OnceLock<Weak<Engine>>,
}

impl Host for Clock {
    fn wall_time(&self) -> Duration {
        Duration::from_secs(1_700_000_000) + self.monotonic_time()
    }

    fn monotonic_time(&self) -> Duration {
        Duration::from_nanos(self.hands.value())
    }

    fn cycle_counter(&self) -> quanta::Clock {
        self.counter.clone()
    }

    fn used_bytes(&self) -> u64 {
        let engine = self.engine.get().and_then(Weak::upgrade);
        let keys = |engine: &Engine| engine.key_count().unsigned_abs();
        1000 + engine.map_or(0, |engine| keys(&engine) + engine.overhead_bytes())
    }

    fn sleep(&self, duration: Duration) {
        self.hands.increment(duration);
    }
}

impl Terminal {
    pub(crate) fn new() -> Self {
        Self::with(Config::default())
    }

    pub(crate) fn in_cluster() -> Self {
        Self::with(Config { cluster_enabled: true, databases: 1, ..Config::default() })
    }

    fn with(config: Config) -> Self {
        let (counter, hands) = quanta::Clock::mock();
        let clock = Arc::new(Clock { counter, hands, engine: OnceLock::new() });
        let engine = Engine::new(Config { enable_debug_command: Access::Yes, ..config }, clock.clone());
        clock.engine.get_or_init(|| Arc::downgrade(&engine));
        let (lane, sequencer) = (Lane::new(&engine), Sequencer::start(&engine).unwrap());
        Self { clock, engine, lane, sessions: BTreeMap::new(), sequencer, encoder: Encoder::default() }
    }

    /// Performs one line of a transcript, and returns its output.
    pub(crate) fn act(&mut self, action: &str) -> Vec<String> {
        match action.split_once(' ').unwrap_or((action, "")) {
            ("@advance", time) => self.clock.sleep(Duration::from_millis(time.trim_end_matches("ms").parse().unwrap())),
            ("@housekeeping", _) => while Housekeeper::new(&self.engine).pass().is_zero() {},
            ("@quietly", action) => _ = self.act(action),
            ("@disconnect", name) => drop(self.sessions.remove(&format!("{name}>")).unwrap()),
            ("@journal", _) => {
                let mut stream = Vec::new();
                self.sequencer.cut().for_each(|unit| self.encoder.encode(unit, &mut stream));
                return show_all(&stream).iter().map(|command| command.replace(['[', ']', '"', ','], "")).collect();
            }
            (prompt, command) => return self.send(prompt, command),
        }
        Vec::new()
    }

    fn send(&mut self, prompt: &str, command: &str) -> Vec<String> {
        assert!(prompt.ends_with('>'), "`{prompt}` is not an action");
        let (session, input) = self.sessions.entry(prompt.into()).or_insert_with(|| {
            (Session::new(&self.engine, &mut self.lane, Peer::default(), Waker::noop().clone()).unwrap(), Vec::new())
        });
        input.extend_from_slice(format!("{command}\n").as_bytes());
        let progress = session.execute(&mut self.lane, input);
        input.drain(..progress.consumed);
        let mut output = Vec::new();
        while session.has_output() && progress.next != Next::Abort {
            let mut slices = [IoSlice::new(&[])];
            session.output(&mut slices);
            output.extend_from_slice(&slices[0]);
            let len = slices[0].len();
            session.sent(&mut self.lane, len);
        }
        let closed = matches!(progress.next, Next::Finish | Next::Abort).then(|| "(closed)".to_owned());
        show_all(&output).into_iter().chain(closed).collect()
    }
}

fn show_all(mut wire: &[u8]) -> Vec<String> {
    std::iter::from_fn(|| (!wire.is_empty()).then(|| show(&mut wire))).collect()
}

fn show(wire: &mut &[u8]) -> String {
    let line = wire.split_off(..memchr::memchr(b'\r', wire).unwrap() + 2).unwrap();
    let text = String::from_utf8_lossy(&line[1..line.len() - 2]);
    let len = text.parse::<usize>();
    match (line[0], len) {
        (b'+', _) => text.into(),
        (b'-', _) => format!("(error) {text}"),
        (b':', _) => format!("(integer) {text}"),
        (b'#', _) => format!("({})", text == "t"),
        (b',', _) => format!("(double) {text}"),
        (b'$' | b'=', Ok(len)) => format!("\"{}\"", wire.split_off(..len + 2).unwrap()[..len].escape_ascii()),
        (b'%', Ok(len)) => {
            format!("{{{}}}", Vec::from_iter((0..len).map(|_| show(wire) + ": " + &show(wire))).join(", "))
        }
        (_, Ok(len)) => format!("[{}]", Vec::from_iter((0..len).map(|_| show(wire))).join(", ")),
        _ => "(nil)".into(),
    }
}
