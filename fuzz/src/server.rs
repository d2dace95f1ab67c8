//! An engine in this process, for the parsers that only commands reach. Its clock stands still.

use std::cell::RefCell;
use std::io::IoSlice;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use ochre_config::{Access, Config};
use ochre_engine::{Engine, Host, Lane, Peer, Session};
use ochre_testkit::{Value, encode};

use crate::Verdict;

pub(crate) fn call(command: impl IntoIterator<Item: AsRef<[u8]>>) -> Value {
    thread_local!(static CONNECTION: RefCell<(Session, Lane)> = RefCell::new(connect()));
    let (request, mut output) = (encode(command), Vec::new());
    CONNECTION.with_borrow_mut(|(session, lane)| {
        let mut rest = &request[..];
        while !rest.is_empty() {
            rest = &rest[session.execute(lane, rest).consumed..];
        }
        while session.has_output() {
            let mut slices = [IoSlice::new(&[])];
            session.output(&mut slices);
            output.extend_from_slice(&slices[0]);
            let len = slices[0].len();
            session.sent(lane, len);
        }
    });
    let mut rest = &output[..];
    let reply = Value::read(&mut rest, &mut Vec::new()).expect("the reply is well formed");
    assert!(rest.is_empty(), "more than one reply: {}", output.escape_ascii());
    reply
}

pub(crate) fn run(line: &str) -> Value {
    call(line.split(' '))
}

/// Runs a script that returns whether it accepts the arguments, and fails if a promise is broken.
pub(crate) fn judge(script: &str, arguments: &[&[u8]]) -> Verdict {
    let reply = call([b"EVAL", script.as_bytes(), b"0"].iter().chain(arguments));
    assert!(!reply.is_error(), "{reply}");
    Verdict::of(!reply.is_null())
}

fn connect() -> (Session, Lane) {
    let engine = Engine::new(Config { enable_debug_command: Access::Yes, ..Config::default() }, Arc::new(Stopped));
    let mut lane = Lane::new(&engine);
    (Session::new(&engine, &mut lane, Peer::default(), Waker::noop().clone()).expect("it is the only client"), lane)
}

struct Stopped;

impl Host for Stopped {
    fn wall_time(&self) -> Duration {
        Duration::from_secs(1_700_000_000)
    }
}
