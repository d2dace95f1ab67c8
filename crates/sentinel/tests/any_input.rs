//! One sentinel under random requests, hello messages and replies, in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use fastrand::Rng;
use ochre_config::{LogLevel, SentinelLine};
use ochre_resp::Value;
use ochre_sentinel::{Action, Environment, Input, ScriptEnd, Sentinel, State, Ticket};

/// In these, `G` stands for a group, `H` a host, `I` an id and `N` a number.
const REQUESTS: [&str; 16] = [
    "SENTINEL MONITOR G H N 1",
    "SENTINEL REMOVE G",
    "SENTINEL RESET G",
    "SENTINEL FAILOVER G",
    "SENTINEL SET G quorum N failover-timeout N auth-pass I",
    "SENTINEL SET G down-after-milliseconds N notification-script I master-reboot-down-after-period N",
    "SENTINEL DEBUG tilt-period 1 ping-period N script-retry-delay N election-timeout N",
    "SENTINEL CONFIG SET announce-ip H sentinel-pass I",
    "SENTINEL IS-MASTER-DOWN-BY-ADDR H N N I",
    "SENTINEL MASTERS",
    "SENTINEL REPLICAS G",
    "SENTINEL SENTINELS G",
    "SENTINEL PENDING-SCRIPTS",
    "PUBLISH __sentinel__:hello H , N , I , N , G , H , N , N",
    "PUBLISH __sentinel__:hello H , N , I , 0 , G , H , N , 0",
    "N G",
];
const INFOS: [&str; 2] = [
    "run_id: I \n role:master \n slave0:ip= H ,port= N",
    "role:slave \n master_host: H \n master_port: N \n master_link_down_since_seconds: N \n slave_repl_offset: N",
];

#[test]
fn it_keeps_its_promises_to_the_driver() {
    let mut events = BTreeSet::new();
    for seed in 0..200 {
        println!("seed {seed}");
        run(&mut Rng::with_seed(seed), &mut events);
    }
    for event in ["+promoted-slave", "+config-update-from", "+sentinel-invalid-addr", "-script-error", "-monitor"] {
        assert!(events.contains(event), "no run got as far as {event}");
    }
}

fn run(rng: &mut Rng, events: &mut BTreeSet<&'static str>) {
    let environment =
        Environment { port: 1, password: Vec::new(), log_level: LogLevel::Notice, is_executable: |_| true };
    let read = |lines: Vec<Vec<Vec<u8>>>| {
        let line = |words| SentinelLine { words, place: String::new(), is_rewritten: true };
        State::read(&Vec::from_iter(lines.into_iter().map(line)), &environment).unwrap()
    };
    let state = read(["resolve-hostnames yes", "deny-scripts-reconfig no"].map(|line| words(line, rng)).into());
    let mut sentinel = Sentinel::new(state, environment.clone(), rng.fork(), 0);
    // What the driver owes, the links with whether each is connected, and the requests that await their answers.
    let (mut owed, mut links, mut tickets, mut now) = (Vec::new(), BTreeMap::new(), BTreeSet::new(), 0);
    for turn in 0.. {
        let input = match rng.u8(..10) {
            _ if turn > 2000 && tickets.is_empty() => break,
            _ if turn > 2000 => owed.pop().unwrap_or_else(|| panic!("{tickets:?} are never answered")),
            0 => {
                tickets.insert(Ticket(turn));
                Input::Request { ticket: Ticket(turn), words: words(REQUESTS[rng.usize(..REQUESTS.len())], rng) }
            }
            2.. if !owed.is_empty() => owed.swap_remove(rng.usize(..owed.len())),
            _ => {
                now += rng.u64(..300);
                Input::Tick
            }
        };
        if let Input::Connected { link, .. } = &input {
            links.entry(*link).and_modify(|is_connected| *is_connected = true);
        }
        let mut actions = Vec::new();
        sentinel.step(now, input, &mut actions);
        for action in actions {
            let fails = rng.u8(..8) == 0;
            match action {
                Action::Connect { link, .. } => {
                    assert_eq!(links.insert(link, false), None);
                    owed.push(if fails {
                        Input::Closed { link }
                    } else {
                        Input::Connected { link, local_ip: IP.into() }
                    });
                }
                Action::Send { link, words } => {
                    assert!(links[&link]);
                    owed.push(Input::Reply { link, value: reply(&words[0], rng) });
                }
                Action::Close { link } => assert!(links.remove(&link).is_some()),
                Action::Answer { ticket, .. } => assert!(tickets.remove(&ticket)),
                Action::Store(draft) => {
                    assert_eq!(&read(draft.state().lines()), draft.state());
                    owed.push(if fails { Input::StoreFailed } else { Input::Stored(draft.stored()) });
                }
                Action::Resolve { host } => owed.push(Input::Resolved { host, ip: (!fails).then_some(IP.into()) }),
                Action::RunScript { script, .. } => {
                    owed.push(Input::ScriptEnded { script, end: ScriptEnd::Exited(rng.i32(0..3)) });
                }
                Action::Event { name, .. } => _ = events.insert(name),
                _ => {}
            }
        }
    }
}

const IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

fn reply(command: &[u8], rng: &mut Rng) -> Value {
    let number = |rng: &mut Rng| Value::Integer([-1, 0, 1, 1, 2, i64::MAX][rng.usize(..6)]);
    match if rng.u8(..20) == 0 { b"" } else { command } {
        b"PING" => Value::Simple("PONG".into()),
        b"SENTINEL" => Value::Array(vec![number(rng), Value::Bulk(words("I", rng).concat()), number(rng)]),
        b"" => Value::Error("BUSY".into()),
        _ => Value::Bulk(words(INFOS[rng.usize(..2)], rng).concat()),
    }
}

/// A comma joins the words beside it.
fn words(template: &str, rng: &mut Rng) -> Vec<Vec<u8>> {
    let fill = |word| {
        let choices: &[&str] = match word {
            "G" => &["a", "b"],
            "H" => &["192.0.2.1", "192.0.2.1", "::1", "name"],
            "I" => &["x", "y", "z", "*"],
            "N" => &["1", "1", "1", "2", "2", "3", "900", "0", "-1", "9223372036854775807"],
            _ => return word,
        };
        choices[rng.usize(..choices.len())]
    };
    Vec::from_iter(template.split(' ').map(fill)).join(" ").replace(" , ", ",").split(' ').map(Vec::from).collect()
}
