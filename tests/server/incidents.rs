//! Finding big keys and hot keys, with ochre's commands and with Redis's tools.

use std::process::Command;

use ochre_testkit::{Client, Peer, Server, Value, encode};

use crate::local::{self, Local};
use crate::{Connection, in_parallel, meanwhile, ochre};

fn field<'a>(map: &'a Value, name: &str) -> &'a Value {
    map.get(name).unwrap_or_else(|| panic!("no {name} in {map}"))
}

/// A key of each type, named `big:TYPE`, of 2000 elements.
fn plant(client: &mut Client) {
    let forms = [
        "APPEND big:string x",
        "RPUSH big:list #",
        "HSET big:hash # v",
        "SADD big:set member:#",
        "ZADD big:zset 1 #",
        "XADD big:stream * field #",
    ];
    for form in forms {
        let lines = Vec::from_iter((0..2000).map(|number| form.replace('#', &number.to_string())));
        assert!(!client.pipeline(lines.iter().map(|line| line.split(' '))).iter().any(Value::is_error));
    }
}

fn populated(keys: usize) -> (Server, Client) {
    let server = ochre().args(["--enable-debug-command", "yes"]).start();
    let mut client = server.client();
    client.ok(&format!("DEBUG POPULATE {keys} small"));
    plant(&mut client);
    (server, client)
}

#[test]
fn redis_cli_finds_the_biggest_key_of_each_type() {
    let Some(redis) = Peer::Redis.require() else { return };
    let (server, mut client) = populated(500);
    for option in ["--bigkeys", "--memkeys", "--keystats"] {
        let arguments = ["-h", "127.0.0.1", "-p", &server.port().to_string(), option];
        let output = Command::new(redis.program("cli")).args(arguments).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && output.stderr.is_empty(), "{option}: {output:?}");
        for kind in ["string", "list", "hash", "set", "zset", "stream"] {
            let size =
                if option == "--memkeys" { client.run(&format!("MEMORY USAGE big:{kind}")).integer() } else { 2000 };
            let wanted = match (option, kind) {
                ("--keystats", "string") => "\"big:string\" has 1.95K".to_owned(),
                _ => format!("\"big:{kind}\" has {size} "),
            };
            assert!(report.contains(&wanted), "{option} lacks {wanted}: {report}");
        }
    }
}

#[test]
fn big_keys_are_found_while_the_tables_grow_and_shrink() {
    let (server, mut client) = populated(20_000);
    client.run("BF.RESERVE big:MBbloom-- 0.01 100000");
    let churn = || {
        // This tag puts them in the shard of one big key, whose segments then split and merge.
        let keys = Vec::from_iter((0..8000).map(|number| format!("{{big:hash}}{number}")));
        let mut writer = server.client();
        writer.pipeline(keys.iter().map(|key| ["SET", key, "v"]));
        writer.pipeline(keys.iter().map(|key| ["DEL", key]));
    };
    meanwhile(churn, || {
        for _ in 0..20 {
            let keys = client.run("TOPKEYS BIG COUNT 7");
            let mut names = Vec::from_iter(keys.items().iter().map(|key| field(key, "key").text()));
            for (key, name) in keys.items().iter().zip(&names) {
                assert_eq!(format!("big:{}", field(key, "type").text()), *name);
                assert_eq!(field(key, "elements").integer(), if name.contains("bloom") { 0 } else { 2000 });
                assert_eq!(*field(key, "bytes"), client.run(&format!("MEMORY USAGE {name}")));
            }
            names.sort_unstable();
            names.dedup();
            assert_eq!(names.len(), 7);
        }
    });
}

#[test]
fn sampled_prefixes_are_close_and_count_each_huge_key_once() {
    let (_server, mut client) = populated(150_000);
    client.ok("DEBUG POPULATE 50000 cache/pages 100");
    (0..3).for_each(|number| _ = client.run(&format!("SETRANGE video:{number} 5000000 x")));
    let groups = client.run("MEMORY PREFIXES");
    let figures = |prefix: &str| {
        let group = groups.items().iter().find(|group| field(group, "prefix").text() == prefix).expect(prefix);
        (field(group, "keys").integer(), field(group, "bytes").integer())
    };
    assert_eq!(field(&groups.items()[0], "prefix").text(), "video:");
    assert_eq!(figures("video:"), (3, 3 * client.run("MEMORY USAGE video:0").integer()));
    // The standard deviation is under 400.
    assert!(figures("small:").0.abs_diff(150_000) < 4000, "{groups}");
    let (keys, bytes) = figures("cache/pages:");
    assert!(keys.abs_diff(50_000) < 4000, "{groups}");
    assert_eq!(bytes, keys * client.run("MEMORY USAGE cache/pages:7").integer());
}

#[test]
fn counting_hot_keys_allocates_nothing() {
    let mut client = Local::new(&local::engine());
    let keys = Vec::from_iter((0..2000).map(|number| format!("{number:0width$}", width = number % 400)));
    let requests = |key: &String| [encode(["SET", key, "value"]), encode(["GET", key])].concat();
    let pipelines = Vec::from_iter(keys.chunks(50).map(|keys| Vec::from_iter(keys.iter().flat_map(requests))));
    // The slow log would allocate whenever the machine stalls.
    client.ok("CONFIG SET slowlog-log-slower-than -1");
    let round = |client: &mut Local| {
        let allocations = pipelines.iter().map(|pipeline| {
            client.send_raw(pipeline);
            let allocations = allocation_counter::measure(|| _ = client.execute()).count_total;
            (0..100).for_each(|_| assert!(!client.read().is_error()));
            allocations
        });
        allocations.sum::<u64>()
    };
    assert!(round(&mut client) > 0, "the first round creates the keys");
    // A stall ends a batch early, and the next then has other keys. No batch needs larger buffers than this request.
    client.send_raw(&encode(["MGET"].into_iter().chain(keys[..300].iter().map(String::as_str))));
    _ = client.execute();
    assert_eq!(client.read().items().len(), 300);
    round(&mut client);
    assert_eq!(round(&mut client), 0);
}

#[test]
fn the_uses_on_all_workers_add_up() {
    let server = ochre().start();
    let mut operator = server.client();
    operator.ok("HOTKEYS START METRICS 2 CPU NET");
    in_parallel(8, |number, _| {
        let mut client = server.client();
        client.pipeline(vec![["GET", "shared"]; 10]);
        client.pipeline(vec![["GET", &number.to_string()]; 15]);
    });
    assert_eq!(field(&operator.run("TOPKEYS HOT").items()[0], "key").text(), "shared");
    let report = operator.run("HOTKEYS GET");
    assert_eq!(
        field(&report.items()[0], "by-net-bytes").items()[..2],
        [Value::bulk("shared"), Value::Integer(80 * 30)]
    );
    assert_eq!(field(&report.items()[0], "by-cpu-time-us").items().len(), 2 * 9);
}

const HOTKEYS_SCRIPT: &str = "
    ~GET; ~STOP; ~RESET; ~START; ~START x y z; ~START METRICS; ~START METRICS 1; ~START METRICS 0 CPU; ~START METRICS x
    ~START METRICS 3 CPU NET CPU; ~START METRICS 2 CPU; ~START METRICS 2 CPU cpu; ~START METRICS 2 NET NET
    ~START METRICS 1 x; ~START METRICS 1 CPU NET; ~START METRICS 1 CPU COUNT; ~START METRICS 1 CPU COUNT 65
    ~START METRICS 1 CPU DURATION 0; ~START METRICS 1 CPU SAMPLE 2147483648; ~START METRICS 1 CPU SLOTS
    ~START METRICS 1 CPU SLOTS 1 1; ~START METRICS 1 CPU COUNT 0 x; ~START METRICS 1 CPU x COUNT 0
    ~START METRICS 2 x CPU SAMPLE 3; ~GET; ~START; ~RESET; ~STOP; ~STOP; ~GET
    ~START METRICS 2 NET CPU COUNT 1 COUNT 4 DURATION 1000; SET a 12345; GET a; GET missing; MSET b 1 cc 2222222 b 2; PING
    LPUSH a 1; EVAL return(redis.call('GET','other')) 1 declared; SPUBLISH channel 1; SELECT 1; GET a; FLUSHALL; ~GET
    ~STOP; GET a; ~GET; ~START METRICS 1 NET SAMPLE 2147483647; GET a; ~GET; ~STOP; ~RESET; ~GET";

#[test]
fn hotkeys_answers_as_redis_does_apart_from_times() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let servers = [ochre().start(), redis.start()];
    for protocol in ["2", "3"] {
        let mut clients = servers.each_ref().map(Server::client);
        clients.iter_mut().for_each(|client| _ = client.call(["HELLO", protocol]));
        for line in ochre_testkit::workload::forms(&HOTKEYS_SCRIPT.replace('~', "HOTKEYS ")) {
            let [ours, theirs] = clients.each_mut().map(|client| without_times(&client.run(line)));
            assert_eq!(ours, theirs, "{line}");
        }
    }
}

fn without_times(reply: &Value) -> String {
    let Some([report]) = reply.as_items() else { return reply.to_string() };
    let show = |(name, value): (&Value, &Value)| {
        let is_time = name.text().ends_with("-us") || name.text().ends_with("-ms");
        format!("{name}: {}", if is_time { value.as_items().is_some().to_string() } else { value.to_string() })
    };
    format!("map: {}, {:?}", matches!(report, Value::Map(_)), Vec::from_iter(report.pairs().into_iter().map(show)))
}
