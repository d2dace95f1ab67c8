//! Changes that are made past the cache.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ochre_testkit::{Client, Server, wait_until};

use crate::shop::{Shop, await_info, cached, expect};

fn start(shop: &Shop, options: &str) -> Server {
    let arguments =
        "--origin-absence-ttl 3600000 --origin-flush-interval 3600000 --appendonly yes --appendfsync always";
    let server = shop.cache(&format!("ttl 0 follow yes {options}")).args(arguments.split(' ')).start();
    await_info(&server, "origin_following", "1");
    server
}

fn is_current(shop: &mut Shop, client: &mut Client, ids: &[u32]) -> bool {
    ids.iter().all(|&id| cached(client, id) == shop.row(id))
}

pub(crate) fn each_kind_of_change_reaches_the_cache(shop: &mut Shop) {
    let server = start(shop, "write back");
    let mut client = server.client();
    expect(&mut client, "HSET product:9 stock 5", ":0");
    shop.sql("UPDATE products SET name = 'direct', stock = 1 WHERE id = 9");
    wait_until(|| cached(&mut client, 9).into_values().eq(["9", "direct", "5"]));
    for change in [
        "UPDATE products SET price = 3 WHERE id = 1",
        "INSERT INTO products (id, name) VALUES (300, 'new')",
        "DELETE FROM products WHERE id = 2",
        "UPDATE products SET id = 301 WHERE id = 3",
        "TRUNCATE products",
        "INSERT INTO products (id, name) VALUES (4, 'again')",
    ] {
        assert!(is_current(shop, &mut client, &[1, 2, 3, 4, 300, 301]));
        shop.sql(change);
        wait_until(|| is_current(shop, &mut client, &[1, 2, 3, 4, 300, 301]));
    }
    shop.sql("ALTER TABLE products ADD COLUMN colour varchar(9) DEFAULT 'red'");
    wait_until(|| cached(&mut client, 4).contains_key("colour"));

    // Changes to other tables must not pile up behind the slot.
    if shop.is_postgres() {
        shop.sql("CREATE TABLE others AS SELECT 1 AS n");
        let lsn = shop.sql("SELECT pg_current_wal_lsn()").remove(0).remove(0).unwrap();
        wait_until(|| {
            !shop.sql(&format!("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{lsn}'")).is_empty()
        });
    }
}

pub(crate) fn a_feed_resumes_or_drops_the_rows(shop: &mut Shop) {
    let mut server = start(shop, "");
    for (round, can_resume) in [true, false].into_iter().enumerate() {
        assert!(is_current(shop, &mut server.client(), &[1, 2]));
        server.signal("TERM");
        server.wait_for_exit();
        shop.sql(&format!("UPDATE products SET name = 'round {round}' WHERE id = 1"));
        if !can_resume && shop.is_postgres() {
            wait_until(|| shop.sql("SELECT FROM pg_replication_slots WHERE active").is_empty());
            shop.sql("SELECT pg_drop_replication_slot('ochre_shop')");
        } else if !can_resume {
            let is_mariadb = shop.sql("SHOW VARIABLES LIKE 'server_uuid'").is_empty();
            shop.sql(if is_mariadb { "RESET MASTER TO 1000" } else { "RESET BINARY LOGS AND GTIDS TO 1000" });
        }
        server.restart(&[]);
        let mut client = server.client();
        wait_until(|| is_current(shop, &mut client, &[1]));
        wait_until(|| client.run("EXISTS product:2").integer() == i64::from(can_resume));
        assert_eq!(server.log().contains("cannot be resumed"), !can_resume);
    }
}

pub(crate) fn the_cache_ends_equal_to_the_table(shop: &mut Shop) {
    let (mut server, mut rng, ids) = (start(shop, ""), Rng::with_seed(1), Vec::from_iter(1..=20));
    for round in 0..3 {
        let (is_over, address) = (AtomicBool::new(false), server.address());
        let read = |mut rng: Rng| {
            let requests = (0..1_000_000).take_while(|_| !is_over.load(Ordering::Relaxed));
            requests.fold(None, |client: Option<Client>, _| {
                thread::sleep(Duration::from_micros(200));
                let mut client = client.or_else(|| Client::connect(address).ok())?;
                client.try_call(["HGETALL", &format!("product:{}", rng.u32(1..=20))]).is_ok().then_some(client)
            })
        };
        thread::scope(|scope| {
            let _readers = [rng.fork(), rng.fork(), rng.fork()].map(|rng| scope.spawn(move || read(rng)));
            for step in 0..300 {
                let id = rng.u32(1..=20);
                shop.sql(&match rng.u8(..8) {
                    0 => format!("DELETE FROM products WHERE id = {id}"),
                    1 => format!(
                        "DELETE FROM products WHERE id = {id}; INSERT INTO products (id, name) VALUES ({id}, 'n{step}')"
                    ),
                    _ => format!("UPDATE products SET stock = stock + 1 WHERE id IN ({id}, 1)"),
                });
                match (round, step) {
                    (1, 100) => server.kill(),
                    (1, 280) => server.restart(&[]),
                    (2, 280) => _ = (shop.stop(), shop.database.restart()),
                    _ => {}
                }
            }
            is_over.store(true, Ordering::Relaxed);
        });
        let (end, mut client) = (Instant::now(), server.client());
        wait_until(|| client.info("origin_following") == "1" && client.info("origin_down") == "0");
        wait_until(|| is_current(shop, &mut client, &ids));
        println!("round {round}: equal {} ms after the last change", end.elapsed().as_millis());
    }
}
