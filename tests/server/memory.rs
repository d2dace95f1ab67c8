//! `maxmemory` with the real allocator: the count, eviction under load, and giving memory back.

use ochre_testkit::{Client, Peer, Server, wait_until};

use crate::{Connection, in_parallel, ochre};

const MB: usize = 1 << 20;

fn store(client: &mut Client, prefix: &str, keys: std::ops::Range<usize>, len: usize) {
    let value = "v".repeat(len);
    for batch in Vec::from_iter(keys).chunks(500) {
        let replies = client.pipeline(batch.iter().map(|n| ["SET".to_owned(), format!("{prefix}{n}"), value.clone()]));
        replies.iter().for_each(|reply| assert_eq!(reply.text(), "OK"));
    }
}

#[test]
fn used_memory_follows_the_allocator_up_and_down() {
    let server = ochre().start();
    let mut client = server.client();
    let figures = |client: &mut Client| ["used_memory", "allocator_allocated"].map(|name| client.figure(name));
    let before = figures(&mut client);
    [10, 100, 1100, 5000].into_iter().for_each(|len| store(&mut client, &format!("{len}:"), 0..10_000, len));
    let [used, allocated] = [0, 1].map(|index| figures(&mut client)[index] - before[index]);
    assert!(used > 60 * MB && used.abs_diff(allocated) < 3 * MB, "{used} against {allocated}");
    client.ok("FLUSHALL");
    wait_until(|| client.figure("used_memory") < before[0] + 2 * MB);
}

#[test]
fn concurrent_writers_stay_within_the_limit_and_the_log_has_each_eviction() {
    for policy in ["allkeys-lru", "allkeys-adaptive"] {
        let mut server = ochre().args(["--maxmemory-policy", policy, "--appendonly", "yes"]).start();
        let mut client = server.client();
        let limit = client.figure("used_memory") + 8 * MB;
        client.ok(&format!("CONFIG SET maxmemory {limit}"));
        in_parallel(4, |writer, _| store(&mut server.client(), &format!("{writer}:"), 0..8000, 900));
        wait_until(|| client.figure("used_memory") < client.figure("mem_not_counted_for_evict") + limit + MB / 4);
        client.ok("CONFIG SET maxmemory 0");
        let keys = client.run("DBSIZE").integer() as usize;
        assert_eq!(keys + client.figure("evicted_keys"), 32_000);

        client.send(["SHUTDOWN"]);
        server.wait_for_exit();
        let reloaded = ochre().args(["--appendonly", "yes", "--dir"]).args([server.dir()]).start();
        assert_eq!(reloaded.client().run("DBSIZE").integer() as usize, keys);
    }
}

#[test]
fn evicting_one_large_value_is_enough_though_it_is_freed_later() {
    let server = ochre().args(["--maxmemory-policy", "volatile-ttl"]).start();
    let mut client = server.client();
    client.run(&format!("SETRANGE large {} x", 64 * MB));
    client.run("EXPIRE large 1000");
    client.pipeline((0..1000).map(|n| ["SETEX".to_owned(), format!("small{n}"), "9000".into(), "v".into()]));
    // With every key in the sample, the choice is exact.
    client.ok(&format!("CONFIG SET maxmemory-samples 64 maxmemory {}", 32 * MB));
    wait_until(|| client.figure("used_memory") < 32 * MB);
    assert_eq!((client.run("DBSIZE").integer(), client.figure("evicted_keys")), (1000, 1));
}

#[test]
fn the_working_memory_of_a_script_evicts_nothing() {
    let server = ochre().args(["--maxmemory-policy", "allkeys-lru", "--hz", "500"]).start();
    let mut client = server.client();
    store(&mut client, "key", 0..1000, 100);
    let limit = client.figure("used_memory") + 24 * MB;
    client.ok(&format!("CONFIG SET maxmemory {limit}"));
    let script = "local t = {} for i = 1, 1e6 do t[i] = {i} end return #t";
    assert_eq!(client.call(["EVAL", script, "0"]).integer(), 1_000_000);
    client.ok("SET other value");
    assert_eq!(client.figure("evicted_keys"), 0);
}

#[test]
fn a_value_that_a_snapshot_still_needs_counts_as_evicted() {
    let server = ochre().args(["--maxmemory-policy", "allkeys-random", "--rdb-key-save-delay", "1000000"]).start();
    let mut client = server.client();
    store(&mut client, "key", 0..200, 100_000);
    client.run("BGSAVE");
    wait_until(|| client.figure("current_save_keys_processed") > 0);
    let limit = client.figure("used_memory") - MB;
    client.ok(&format!("CONFIG SET maxmemory {limit}"));
    client.ok("SET other value");
    assert!((1..30).contains(&client.figure("evicted_keys")), "{}", client.info("evicted_keys"));
}

#[test]
fn defragmenting_gives_memory_back_and_changes_no_value() {
    let server = ochre().args(["--enable-debug-command", "yes"]).start();
    let mut client = server.client();
    // Ten keys of each type grow side by side, so that the chunks of the one that stays pin most pages.
    let element = "e".repeat(100);
    for form in ["SET s#:@ $", "HSET h@ f# $", "RPUSH l@ $", "ZADD z@ # #$", "SADD m@ #$$", "XADD x@ 1-# f $"] {
        let command = |n: usize| {
            let line = form.replace('#', &(n / 10 + 1).to_string()).replace('@', &(n % 10).to_string());
            Vec::from_iter(line.replace('$', &element).split(' ').map(String::from))
        };
        assert!(!client.pipeline((0..50_000).map(command)).iter().any(|reply| reply.is_error()));
    }
    let doomed = client.run("KEYS *[^0]");
    client.pipeline(doomed.items().iter().map(|key| [b"DEL", key.bytes()]));
    wait_until(|| client.figure("lazyfree_pending_objects") == 0);
    let (digest, waste) = (client.run("DEBUG DIGEST"), client.figure("allocator_frag_bytes"));
    assert!(waste > 8 * MB, "only {waste} bytes are wasted");

    client.ok("CONFIG SET activedefrag yes active-defrag-ignore-bytes 1mb active-defrag-cycle-max 99");
    wait_until(|| client.figure("allocator_frag_bytes") < waste / 3);
    assert_eq!(client.run("DEBUG DIGEST"), digest);
    client.ok("MEMORY PURGE");
    wait_until(|| client.figure("allocator_rss_bytes") < 12 * MB);
}

#[test]
fn redis_cli_finds_hot_keys_by_their_frequency() {
    let Some(redis) = Peer::Redis.require() else { return };
    for policy in ["allkeys-lfu", "allkeys-adaptive"] {
        let server = ochre().args(["--maxmemory-policy", policy]).start();
        store(&mut server.client(), "key", 0..100, 1);
        server.client().pipeline([["GET", "key42"]; 500]);
        let mut cli = std::process::Command::new(redis.program("cli"));
        let output = cli.args(["-p", &server.port().to_string(), "--hotkeys"]).output().unwrap().stdout;
        let report = String::from_utf8(output).unwrap();
        assert!(report.lines().find(|line| line.starts_with("hot key found")).unwrap().contains("key42"), "{report}");
    }
}

#[test]
fn snapshots_carry_idle_times_and_frequencies_to_redis_and_back() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    for (policy, measure) in [("allkeys-lru", "IDLETIME"), ("allkeys-lfu", "FREQ")] {
        let folder = tempfile::tempdir().unwrap();
        for (turn, builder) in [ochre(), redis.clone(), ochre()].into_iter().enumerate() {
            let server = builder.args(["--maxmemory-policy", policy, "--lfu-decay-time", "0", "--dir"]);
            let server = server.args([folder.path()]).start();
            let mut client = server.client();
            if turn == 0 {
                client.ok("SET k v");
                let payload = client.run("DUMP k");
                client.call([b"RESTORE", &b"k"[..], b"0", payload.bytes(), b"REPLACE", measure.as_bytes(), b"200"]);
            }
            let figure = client.run(&format!("OBJECT {measure} k")).integer();
            assert!((200..=255).contains(&figure), "{policy}, server {turn}: {figure}");
            client.ok("SAVE");
        }
    }
}
