//! Five kinds of object, the commands for them, and what one copy of each would answer.

use ochre_testkit::Value;
use todc_utils::Specification;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Register,
    Counter,
    List,
    /// Two lists that transactions and scripts keep equal.
    Pair,
    Lock,
}

/// The state of any object is a list of numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Request {
    Read,
    Write(i64),
    /// From the first to the second. `None` is a missing key.
    Swap(Option<i64>, Option<i64>),
    Increment,
    Append(i64),
}

/// Without an answer, it may take effect at any later time.
#[derive(Clone, Debug)]
pub(crate) struct Operation(pub(crate) Request, pub(crate) Option<Vec<i64>>);

pub(crate) struct Object;

pub(crate) const KINDS: [Kind; 5] = [Kind::Register, Kind::Counter, Kind::List, Kind::Pair, Kind::Lock];

const APPEND_TO_BOTH: &str = "redis.call('RPUSH',KEYS[1],ARGV[1])return(redis.call('RPUSH',KEYS[2],ARGV[1]))";

impl Kind {
    pub(crate) fn request(self, rng: &mut fastrand::Rng, client: i64) -> Request {
        match self {
            _ if rng.u8(..3) == 0 => Request::Read,
            Self::Register if rng.bool() => Request::Write(rng.i64(0..4)),
            Self::Register => Request::Swap(Some(rng.i64(0..4)), Some(rng.i64(0..4))),
            Self::Counter => Request::Increment,
            Self::List | Self::Pair => Request::Append(rng.i64(0..1_000_000)),
            Self::Lock if rng.bool() => Request::Swap(None, Some(client)),
            Self::Lock => Request::Swap(Some(client), None),
        }
    }

    /// The last one's reply is the answer.
    pub(crate) fn commands(self, key: &str, request: Request) -> Vec<String> {
        let both = |command: &dyn Fn(&str) -> String| {
            vec!["MULTI".into(), command(key), command(&format!("{key}:twin")), "EXEC".into()]
        };
        vec![match (self, request) {
            (Self::Pair, Request::Read) => return both(&|key| format!("LRANGE {key} 0 -1")),
            (Self::Pair, Request::Append(n)) if n % 2 == 0 => return both(&|key| format!("RPUSH {key} {n}")),
            (Self::Pair, Request::Append(n)) => format!("EVAL {APPEND_TO_BOTH} 2 {key} {key}:twin {n}"),
            (Self::List, Request::Read) => format!("LRANGE {key} 0 -1"),
            (_, Request::Read) => format!("GET {key}"),
            (_, Request::Write(n)) => format!("SET {key} {n}"),
            (_, Request::Swap(Some(old), Some(new))) => format!("SET {key} {new} IFEQ {old}"),
            (_, Request::Swap(Some(old), None)) => format!("DELEX {key} IFEQ {old}"),
            (_, Request::Swap(None, new)) => format!("SET {key} {} NX", new.unwrap()),
            (_, Request::Increment) => format!("INCR {key}"),
            (_, Request::Append(n)) => format!("RPUSH {key} {n}"),
        }]
    }

    pub(crate) fn answer(self, request: Request, reply: &Value) -> Vec<i64> {
        let reply = match reply.as_items() {
            Some([one, other]) if self == Self::Pair && one == other => one,
            // No state gives this.
            Some(_) if self == Self::Pair => return vec![-1],
            _ => reply,
        };
        match (reply, request) {
            (Value::Integer(n), _) => vec![*n],
            (_, Request::Read) if reply.is_null() => Vec::new(),
            (Value::Array(items), _) => items.iter().map(|item| item.text().parse().unwrap()).collect(),
            (_, Request::Read) => vec![reply.text().parse().unwrap()],
            _ => vec![(!reply.is_null()).into()],
        }
    }
}

impl Specification for Object {
    type State = Vec<i64>;
    type Operation = Operation;

    fn init() -> Vec<i64> {
        Vec::new()
    }

    fn apply(Operation(request, answer): &Operation, state: &Vec<i64>) -> (bool, Vec<i64>) {
        let next = state.first().unwrap_or(&0) + 1;
        let (expected, state) = match *request {
            Request::Read => (state.clone(), state.clone()),
            Request::Write(n) => (vec![1], vec![n]),
            Request::Swap(old, new) if old == state.first().copied() => (vec![1], Vec::from_iter(new)),
            Request::Swap(..) => (vec![0], state.clone()),
            Request::Increment => (vec![next], vec![next]),
            Request::Append(n) => (vec![state.len() as i64 + 1], [state, &[n][..]].concat()),
        };
        (answer.as_ref().is_none_or(|answer| *answer == expected), state)
    }
}
