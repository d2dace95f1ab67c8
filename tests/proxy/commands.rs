//! Through the proxy, a cluster answers as one server does.

use std::collections::BTreeSet;
use std::thread;

use ochre_testkit::{Client, Server, ServerBuilder, Value, wait_until};

use crate::shards::Shards;
use crate::{converse, fill, keys, ochre, proxy_for_cluster, redis, with_keys};

#[test]
fn a_cluster_of_redis_is_one_server() {
    let Some(redis) = redis() else { return };
    is_one_server(&redis, &redis);
}

#[test]
fn a_cluster_of_ochre_is_one_server() {
    is_one_server(&ochre(), &ochre());
}

fn is_one_server(node: &ServerBuilder, single: &ServerBuilder) {
    let shards = Shards::start(node);
    let proxy = proxy_for_cluster(&shards.nodes[0]).args(["--workers", "2"]).start();
    answers_like(&proxy, &single.start());
    keeps_each_clients_order(&proxy);
    covers_the_keyspace(&proxy);
    runs_transactions(&proxy);
    blocks_one_client_only(&proxy, &shards);
    passes_messages(&proxy);
    converse(
        &mut proxy.client(),
        r"RENAME {a}x {b}x => -CROSSSLOT Keys in request don't hash to the same slot
          SELECT 1 => -ERR the proxy has only database 0
          CONFIG SET maxmemory 1 => -ERR the proxy does not pass on 'config|set'...
          CLIENT TRACKING ON => -ERR the proxy does not pass on 'client|tracking'...
          WAIT 1 0 => -ERR the proxy does not pass on 'wait'...
          CLUSTER SLOTS => -ERR This instance has cluster support disabled
          SCAN x => -ERR invalid cursor",
    );
    let info = proxy.client().run("INFO");
    let fields = ["redis_version", "redis_mode", "cluster_enabled", "proxy_servers"].map(|name| info.info_field(name));
    assert_eq!(fields, ["8.8.0", "standalone", "0", "3"].map(Some));
}

const SCRIPT: &str = r"PING ; PING hello ; PING a b ; ECHO x ; SELECT 0 ; NOSUCH x ; GET ; CLIENT NOSUCH ; HELLO 4 ; HELLO x
    HELLO 2 SETNAME ; CLIENT GETNAME ; CLIENT SETNAME me ; CLIENT GETNAME ; CLIENT SETINFO lib-name x ; AUTH x ; AUTH a b c
    FLUSHALL ; RANDOMKEY ; SET a 1 ; RANDOMKEY ; KEYS * ; MSET a 1 b 2 c 3 {a}x 4 ; MSET a 1 b ; MGET c no a {a}x a b
    EXISTS a a b no ; TOUCH a c no ; DBSIZE ; DEL a no b a ; UNLINK c {a}x ; DBSIZE ; HSET h f 1 ; HGETALL h ; GET h
    ZADD {z}1 1.5 m ; ZUNIONSTORE {z}2 1 {z}1 ; ZSCORE {z}2 m ; ZUNION 5 {z}1 ; OBJECT ENCODING h ; MGET h no
    XADD s 1-1 f v ; XREAD STREAMS s 0 ; XREAD BLOCK 1 STREAMS s $ ; BLPOP no 0.001 ; SCRIPT FLUSH ; SCRIPT LOAD return(7)
    EVAL return(KEYS) 2 {a}1 {a}2 ; EVAL return(1) 0 ; COMMAND GETKEYS MSET a 1 b 2 ; ACL WHOAMI ; EXEC ; DISCARD ; UNWATCH
    MULTI ; MULTI ; WATCH a ; INCR a ; PING ; HGET a f ; BLPOP {a}l 0 ; UNWATCH ; EXEC ; MULTI ; EXEC ; MULTI ; INCR a ; GET ; EXEC
    WATCH a ; MULTI ; INCR a ; DISCARD ; WATCH a ; INCR a ; MULTI ; INCR a ; EXEC ; WATCH a ; MULTI ; INCR a ; EXEC
    UNSUBSCRIBE ; PUNSUBSCRIBE x ; SUBSCRIBE a ; PSUBSCRIBE p* ; SSUBSCRIBE a ; SSUBSCRIBE b ; SUBSCRIBE a ; PING ; PING x ; GET a
    SUNSUBSCRIBE b ; UNSUBSCRIBE no ; UNSUBSCRIBE ; SUNSUBSCRIBE ; PUNSUBSCRIBE p* ; GET a ; SUBSCRIBE b ; RESET ; GET no ; QUIT";

/// The same pipeline gets the same bytes.
fn answers_like(proxy: &Server, single: &Server) {
    let commands = Vec::from_iter(SCRIPT.lines().flat_map(|line| line.split(" ; ")).map(str::trim));
    for is_resp3 in [false, true] {
        let [through, direct] = [proxy, single].map(|server| {
            let mut client = if is_resp3 { server.client().resp3() } else { server.client() };
            client.pipeline(commands.iter().map(|command| command.split(' ')))
        });
        for ((command, through), direct) in commands.iter().zip(through).zip(direct) {
            assert_eq!(through, direct, "{command}, in RESP3: {is_resp3}");
        }
    }
    let mut client = proxy.client();
    let digest = client.run("SCRIPT LOAD return(8)");
    for key in ["a", "b", "c"] {
        assert_eq!(client.call(["EVALSHA", digest.text(), "1", key]).integer(), 8);
    }
    assert_eq!(client.call(["SCRIPT", "EXISTS", digest.text(), &"0".repeat(40)]).to_string(), "[:1, :0]");
}

fn keeps_each_clients_order(proxy: &Server) {
    let run = |number: usize| {
        let (mut client, mut commands, mut expected) = (proxy.client(), Vec::new(), Vec::new());
        for step in 0..3000 {
            let (key, count) = (format!("count:{number}:{}", step % 10), step / 10 + 1);
            commands.extend([["INCR".into(), key.clone()], ["ECHO".into(), step.to_string()], ["GET".into(), key]]);
            expected.extend([Value::Integer(count), Value::bulk(step.to_string()), Value::bulk(count.to_string())]);
        }
        assert!(client.pipeline(commands) == expected);
    };
    thread::scope(|scope| (0..4).for_each(|number| _ = scope.spawn(move || run(number))));
}

pub(crate) fn scan_all(client: &mut Client) -> BTreeSet<String> {
    scan_watching(client, |_| {})
}

/// `watch` gets the keys found so far, between any two pages.
pub(crate) fn scan_watching(client: &mut Client, mut watch: impl FnMut(&BTreeSet<String>)) -> BTreeSet<String> {
    let (mut found, mut cursor) = (BTreeSet::new(), 0);
    loop {
        let page = client.run(&format!("SCAN {cursor} MATCH key:* COUNT 50"));
        found.extend(page.items()[1].items().iter().map(|key| key.text().to_owned()));
        // Many clients keep a cursor in 64 bits.
        cursor = page.items()[0].text().parse::<u64>().unwrap();
        if cursor == 0 {
            return found;
        }
        watch(&found);
    }
}

fn covers_the_keyspace(proxy: &Server) {
    let (mut client, keys) = (proxy.client(), keys(3000));
    converse(&mut client, "FLUSHDB => +OK");
    fill(&mut client, &keys);
    assert_eq!(client.call(with_keys("MGET", &keys)).items(), Vec::from_iter(keys.iter().map(Value::bulk)));
    assert_eq!(scan_all(&mut client), BTreeSet::from_iter(keys.clone()));
    assert_eq!((client.run("DBSIZE").integer(), client.run("KEYS *").items().len()), (3000, 3000));
    assert_eq!(client.call(with_keys("DEL", &keys)).integer(), 3000);
}

fn runs_transactions(proxy: &Server) {
    let (mut client, mut other) = (proxy.client(), proxy.client());
    converse(
        &mut client,
        "MULTI => +OK
         SET {a}t 1 => +QUEUED
         SET {b}t 1 => -CROSSSLOT...
         DBSIZE => -ERR the proxy does not pass on 'dbsize' in a transaction
         EXEC => -EXECABORT...
         EXISTS {a}t {b}t => :0
         WATCH {a}t => +OK
         WATCH {b}t => -CROSSSLOT...
         MULTI => +OK
         INCR {a}t => +QUEUED",
    );
    converse(&mut other, "SET {a}t 5 => +OK");
    converse(&mut client, "EXEC => *-1 \n WATCH {a}t => +OK \n UNWATCH => +OK \n WATCH {a}u => +OK");
    converse(&mut other, "SET {a}t 6 => +OK");
    converse(&mut client, "MULTI => +OK \n INCR {a}t => +QUEUED \n EXEC => [:7]");
}

fn blocks_one_client_only(proxy: &Server, shards: &Shards) {
    let (mut waiter, mut other, mut node) = (proxy.client(), proxy.client(), shards.nodes[2].client());
    waiter.send_raw("BLPOP {a}q 0\r\nPING\r\n");
    wait_until(|| node.info("blocked_clients") == "1");
    converse(&mut other, "GET {a}no => $-1 \n RPUSH {a}q job => :1");
    converse(&mut waiter, "=> [\"{a}q\", \"job\"] \n => +PONG");

    waiter.send(["BLPOP", "{a}q", "0"]);
    wait_until(|| node.info("blocked_clients") == "1");
    drop(waiter);
    wait_until(|| node.info("blocked_clients") == "0");
    converse(&mut other, "RPUSH {a}q kept => :1 \n LLEN {a}q => :1");
}

pub(crate) fn passes_messages(proxy: &Server) {
    let (mut old, mut new, mut publisher) = (proxy.client(), proxy.client().resp3(), proxy.client());
    converse(
        &mut old,
        r#"SUBSCRIBE a b => ["subscribe", "a", :1]
           => ["subscribe", "b", :2]
           SSUBSCRIBE c => ["ssubscribe", "c", :1]"#,
    );
    assert!(matches!(new.run("PSUBSCRIBE a*"), Value::Push(_)));
    converse(&mut publisher, "PUBLISH a one => :2 \n PUBSUB NUMSUB a no => [\"a\", :1, \"no\", :0]");
    converse(&mut old, r#"=> ["message", "a", "one"]"#);
    assert_eq!(new.read(), Value::Push(["pmessage", "a*", "a", "one"].map(Value::bulk).into()));
    converse(&mut new, "GET no => _");
    converse(&mut publisher, "SPUBLISH c two => :1 \n PUBSUB SHARDNUMSUB c => [\"c\", :1]");
    converse(&mut old, "=> [\"smessage\", \"c\", \"two\"] \n UNSUBSCRIBE b => [\"unsubscribe\", \"b\", :1]");
    converse(&mut publisher, "PUBLISH b three => :0");
    drop((old, new));
    wait_until(|| publisher.run("PUBLISH a four").integer() == 0);
}
