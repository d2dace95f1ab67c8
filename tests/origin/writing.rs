//! Write-through and write-back.

use std::thread;

use ochre_testkit::{Value, wait_until};

use crate::shop::{Shop, await_info, cached, expect};

pub(crate) fn a_write_through_is_the_database_s_to_refuse(shop: &mut Shop) {
    let server = shop.cache("write through").start();
    let mut client = server.client();
    for (line, reply, id) in [
        ("HSET product:2 price 2.5 name renamed", ":1", 2),
        ("HMSET product:300 id 300 name new", "OK", 300),
        ("HDEL product:1 price", ":1", 1),
        ("HINCRBY product:3 stock 5", ":5", 3),
        ("HDEL product:301 price", ":0", 301),
        ("HINCRBY product:3 stock -6", "ERR origin shop", 3),
        ("HINCRBY product:3 name 1", "not an integer", 3),
        ("HSET product:3 price 1 stock many", "ERR origin shop", 3),
        (&format!("HSET product:3 name {}", "x".repeat(41)), "too long", 3),
        ("HDEL product:3 name", "null", 3),
        ("HSET product:3 id 4", "key column", 3),
        ("HSET product:302 price 1", "ERR origin shop", 302),
        ("ORIGIN DELETE product:2", ":1", 2),
    ] {
        expect(&mut client, line, reply);
        assert_eq!(cached(&mut client, id), shop.row(id), "{line}");
    }
    assert_eq!(Vec::from_iter(shop.row(3).into_values()), ["3", "item 3", "5"]);
    assert!(shop.row(2).is_empty() && shop.row(300)["stock"] == "0");
    expect(&mut client, "EVAL redis.call('HSET',KEYS[1],'name','x') 1 product:3", "written through");
    let replies =
        client.pipeline(["MULTI", "SET k v", "HSET product:3 name x", "EXEC", "GET k"].map(|it| it.split(' ')));
    assert!(replies[3].text().contains("written through") && replies[4].is_null());

    let add = || {
        Vec::from_iter(
            server.client().pipeline([["HINCRBY", "product:4", "stock", "1"]; 20]).iter().map(Value::integer),
        )
    };
    let mut sums = thread::scope(|scope| [(); 4].map(|()| scope.spawn(add)).map(|it| it.join().unwrap())).concat();
    sums.sort_unstable();
    assert_eq!((sums, cached(&mut client, 4)), (Vec::from_iter(1..=80), shop.row(4)));
}

pub(crate) fn pending_changes_outlast_all_that_happens_to_the_cache(shop: &mut Shop) {
    let arguments = "--origin-flush-interval 3600000 --origin-max-pending 3 --appendonly yes --appendfsync always";
    let builder = shop.cache("write back").args(arguments.split(' '));
    let mut primary = builder.start();
    let mut client = primary.client();
    for line in
        ["HINCRBY product:1 stock 7", "HDEL product:1 price", "HSET product:300 name new", "HSET product:2 price 2.5"]
    {
        assert!(!client.run(line).is_error(), "{line}");
    }
    expect(&mut client, "HSET product:3 price 1", "origin-max-pending");
    expect(&mut client, "HSET product:1 colour red", "has no column 'colour'");
    let evict = "CONFIG SET maxmemory-policy allkeys-random maxmemory 1";
    for line in ["DEL product:1", "PEXPIRE product:1 0", evict, "FLUSHALL"] {
        assert!(!client.run(line).is_error(), "{line}");
        wait_until(|| client.run("EXISTS product:1").integer() == 0);
        expect(&mut client, "CONFIG SET maxmemory 0", "OK");
        assert_eq!(Vec::from_iter(cached(&mut client, 1).into_values()), ["1", "item 1", "7"], "{line}");
    }
    assert_eq!((client.run("KEYS *").items().len(), client.run("DBSIZE").integer()), (1, 1));
    expect(&mut client, "INFO keyspace", "db0:keys=1,");
    let elsewhere = primary.client().pipeline(["SELECT 1", "SET k v", "DBSIZE"].map(|line| line.split(' ')));
    assert_eq!(elsewhere[2].integer(), 1);
    primary.kill();
    primary.restart(&[]);
    assert_eq!(Vec::from_iter(cached(&mut primary.client(), 300).into_values()), ["300", "new"]);

    let replica = builder
        .args(["--replicaof", "127.0.0.1", &primary.port().to_string(), "--origin-flush-interval", "10"])
        .start();
    await_info(&replica, "origin_pending_rows", "3");
    await_info(&replica, "master_link_status", "up");
    let mut client = replica.client();
    assert!(client.run("HGET product:9 name").is_null());
    shop.sql("UPDATE products SET name = 'direct' WHERE id = 1");
    assert_eq!(shop.row(1)["stock"], "0");
    primary.kill();
    expect(&mut client, "REPLICAOF NO ONE", "OK");
    await_info(&replica, "origin_pending_rows", "0");
    assert_eq!(Vec::from_iter(shop.row(1).into_values()), ["1", "direct", "7"]);
    assert_eq!(shop.row(2)["price"], "2.50");
    [1, 2, 300].into_iter().for_each(|id| assert_eq!(cached(&mut client, id), shop.row(id)));
}

pub(crate) fn a_rejected_row_blocks_no_other(shop: &mut Shop) {
    let server = shop.cache("write back").args(["--origin-flush-interval", "50"]).start();
    let mut client = server.client();
    let stock = |id| if id == 5 { "-1" } else { "9" };
    client.pipeline((1..=10).map(|id| ["HSET".into(), format!("product:{id}"), "stock".into(), stock(id).into()]));
    await_info(&server, "origin_failed_rows", "1");
    await_info(&server, "origin_pending_rows", "0");
    assert_eq!((shop.rows("stock = 9").len(), cached(&mut client, 5)), (9, shop.row(5)));
    expect(&mut client, "HINCRBY product:5 stock 1", "has a rejected change");
    let failed = client.run("ORIGIN FAILED");
    assert_eq!(failed.items()[0].get("key").unwrap().text(), "product:5");
    assert!(failed.items()[0].get("error").unwrap().text().to_lowercase().contains("constraint"));

    shop.sql("DROP TABLE products; CREATE TABLE products (id bigint PRIMARY KEY, name text, price int, stock int)");
    expect(&mut client, "ORIGIN RETRY product:5", ":1");
    wait_until(|| shop.rows("stock = -1").len() == 1);
    expect(&mut client, "CONFIG SET origin-flush-interval 3600000", "OK");
    expect(&mut client, "HSET product:5 name doomed", ":1");
    expect(&mut client, "ORIGIN DELETE product:5", ":1");
    assert!(cached(&mut client, 5).is_empty() && shop.row(5).is_empty());
    assert_eq!(["origin_pending_rows", "origin_failed_rows"].map(|field| client.info(field)), ["0", "0"]);
}

/// `OCHRE_ORIGIN_INCREMENTS` asks for more.
pub(crate) fn increments_survive_a_kill_and_an_outage(shop: &mut Shop) {
    let rounds = std::env::var("OCHRE_ORIGIN_INCREMENTS").map_or(20_000, |text| text.parse().unwrap()) / 100;
    let mut server = shop.cache("write back").args(["--appendonly", "yes", "--appendfsync", "always"]).start();
    let round =
        Vec::from_iter((1..=100).map(|id| ["HINCRBY".into(), format!("product:{id}"), "stock".into(), "1".to_owned()]));
    let (mut client, before, mut counts) = (server.client(), shop.statements(""), vec![0; 100]);
    for number in 0..rounds {
        if number == rounds / 4 {
            shop.stop();
            expect(&mut client, "HGET product:200 name", "ERR origin shop");
        } else if number == rounds / 2 {
            // These may or may not have happened, and the next round tells.
            round.iter().for_each(|command| client.send(command));
            server.kill();
            server.restart(&[]);
            client = server.client();
        } else if number == 3 * rounds / 4 {
            shop.database.restart();
        }
        for (count, reply) in counts.iter_mut().zip(client.pipeline(&round)) {
            assert!(reply.integer() == *count + 1 || number == rounds / 2 && reply.integer() == *count + 2);
            *count = reply.integer();
        }
    }
    await_info(&server, "origin_pending_rows", "0");
    let statements = shop.statements("") - before;
    println!("{} increments took {statements} statements", 100 * rounds);
    assert!(statements < 100 * rounds / 20);
    let stored = shop.rows("id <= 100 ORDER BY id").into_iter().map(|row| row["stock"].parse::<i64>().unwrap());
    assert_eq!(Vec::from_iter(stored), counts);
}
