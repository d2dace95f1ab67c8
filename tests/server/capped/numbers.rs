//! Extreme values for every integer that COMMAND DOCS describes.

use std::collections::BTreeSet;

use ochre_testkit::Value;
use ochre_testkit::workload::forms;

use super::Capped;

const EXTREMES: &str = "-9223372036854775808 -9223372036854775807 -4000000000 1000000000 2147483647 4294967296 \
    4611686018427387903 9223372036854775807 18446744073709551615";
/// What these are asked for is to wait, or to disturb other clients. The first is RESTORE.
const LEFT_OUT: [&str; 6] = ["restore-asking", "wait", "waitaof", "psync", "client|pause", "client|kill"];
/// What the syntax alone does not say about a valid request.
const REPAIRS: [(&str, &str); 12] = [
    ("zrange key 1 1 LIMIT", "zrange key 1 1 BYSCORE LIMIT"),
    ("zrangestore key key 1 1 LIMIT", "zrangestore key key 1 1 BYSCORE LIMIT"),
    ("zrangebylex key 1 1", "zrangebylex key - +"),
    ("zrevrangebylex key 1 1", "zrevrangebylex key + -"),
    ("MAXLEN 1 LIMIT", "MAXLEN ~ 1 LIMIT"),
    ("xsetid key 1 ENTRIESADDED $", "xsetid key 9 ENTRIESADDED $"),
    ("xgroup create key 1", "xgroup create key 2"),
    ("restore key $ 1", "restore key $ \0\0\x0b\0\0\0\0\0\0\0\0\0 REPLACE"),
    ("restore key 1 1", "restore key 1 \0\0\x0b\0\0\0\0\0\0\0\0\0 REPLACE"),
    ("VALUE 1 JITTER", "VALUE 1 EX 1 JITTER"),
    ("METRICS 1", "METRICS 1 CPU"),
    ("METRICS $", "METRICS $ CPU"),
];
/// With a 1 in each place, some form of these fails for a reason other than the number.
const FAILING: &str = "bf.loadchunk bf.scandump client|tracking eval eval_ro evalsha evalsha_ro fcall fcall_ro hello \
    hotkeys|start xsetid";
/// Stands for the number under test.
const BLANK: &str = "$";

#[test]
fn every_count_and_offset() {
    let mut capped = Capped::start();
    let (docs, mut tried, mut refused) = (capped.bystander.run("COMMAND DOCS"), 0, BTreeSet::new());
    let mut commands = docs.pairs();
    commands.extend(commands.clone().iter().filter_map(|(_, docs)| docs.get("subcommands")).flat_map(Value::pairs));
    // A number in place of a host is an address, which the server would dial. Two groups need a cluster or a database.
    commands.retain(|(_, docs)| !names_a_host(docs) && !matches!(field(docs, "group"), Some("cluster" | "origin")));
    for (name, docs) in commands.into_iter().filter(|(name, _)| !LEFT_OUT.contains(&name.text())) {
        let group = docs.get("group").unwrap().text();
        for words in requests(children(docs)) {
            let form = format!("{} {}", name.text().replace('|', " "), words.join(" "));
            let form = REPAIRS.iter().fold(form, |form, (old, new)| form.replace(old, new));
            for number in ["1"].into_iter().chain(EXTREMES.split(' ')) {
                let (mut client, line) = (capped.server.client(), form.replace(BLANK, number));
                let setup = ["SELECT 2", "DEL key", "HOTKEYS STOP"].into_iter().chain(forms(fixture(group)));
                client.pipeline(setup.map(|line| line.split(' ')));
                match client.try_call(line.split(' ')) {
                    Ok(reply) if number == "1" && reply.value.is_error() => _ = refused.insert(name.text()),
                    Ok(_) => {}
                    Err(error) => assert!(
                        form.contains("rand") && capped.bystander.run("PING").text() == "PONG",
                        "{line}: {error}"
                    ),
                }
            }
            capped.assert_serves(&form);
            tried += 1;
        }
    }
    // A form that fails even with a small number may never get as far as using a large one.
    assert_eq!(Vec::from_iter(refused).join(" "), FAILING);
    assert!(tried > 200, "{tried}");
}

fn names_a_host(docs: &Value) -> bool {
    matches!(field(docs, "name"), Some("host" | "ip")) || children(docs).iter().any(names_a_host)
}

fn fixture(group: &str) -> &'static str {
    match group {
        "string" | "bitmap" | "cache" => "SET key 1",
        "hash" => "HSET key 1 1",
        "set" => "SADD key 1 2",
        "sorted-set" | "geo" => "GEOADD key 1 1 1 2 2 2",
        "stream" => "XADD key 1 1 1; XADD key 2 1 1; XGROUP CREATE key 1 0; XREADGROUP GROUP 1 1 STREAMS key >",
        "bf" => "",
        _ => "RPUSH key 1 2",
    }
}

fn children(docs: &Value) -> &[Value] {
    docs.get("arguments").map_or(&[], Value::items)
}

fn field<'a>(argument: &'a Value, name: &str) -> Option<&'a str> {
    argument.get(name).map(Value::text)
}

/// For each integer among `arguments`, the fewest words that have a blank in its place.
fn requests(arguments: &[Value]) -> Vec<Vec<String>> {
    let around = |(at, argument): (usize, &Value)| {
        let (before, after) = (required(&arguments[..at]), required(&arguments[at + 1..]));
        blanked(argument).into_iter().map(move |words| [before.clone(), words, after.clone()].concat())
    };
    arguments.iter().enumerate().flat_map(around).collect()
}

fn blanked(argument: &Value) -> Vec<Vec<String>> {
    let forms = match field(argument, "type").unwrap() {
        "integer" | "unix-time" => vec![vec![BLANK.to_owned()]],
        "block" => requests(children(argument)),
        "oneof" => children(argument).iter().flat_map(blanked).collect(),
        _ if ["threshold", "start", "stop"].contains(&field(argument, "name").unwrap()) => vec![vec![BLANK.to_owned()]],
        _ => Vec::new(),
    };
    forms.into_iter().map(|words| with_token(argument, words)).collect()
}

fn required(arguments: &[Value]) -> Vec<String> {
    let is_optional = |argument: &Value| {
        argument.get("flags").is_some_and(|flags| flags.items().iter().any(|flag| flag.text() == "optional"))
    };
    arguments.iter().filter(|argument| !is_optional(argument)).flat_map(plain).collect()
}

fn plain(argument: &Value) -> Vec<String> {
    let words = match (field(argument, "type").unwrap(), field(argument, "name").unwrap()) {
        ("pure-token", _) => Vec::new(),
        ("block", _) => required(children(argument)),
        ("oneof", _) => plain(&children(argument)[0]),
        ("key", _) => vec!["key".into()],
        (_, "encoding") => vec!["u8".into()],
        (_, "error_rate") => vec!["0.01".into()],
        _ => vec!["1".into()],
    };
    with_token(argument, words)
}

fn with_token(argument: &Value, words: Vec<String>) -> Vec<String> {
    field(argument, "token").map(str::to_owned).into_iter().chain(words).collect()
}
