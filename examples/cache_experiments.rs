//! The experiments of `cache_protections`. Each prints what it has counted, and fails if a protection does not hold.

use std::ops::Range;
use std::sync::{Barrier, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postgres::NoTls;
use redis::{Connection, cmd};

use crate::get_or_load::get_or_load;

pub(crate) const ALL: [fn(&Shop) -> Result<()>; 4] = [stampede, penetration, avalanche, stale_refills];

pub(crate) struct Shop {
    cache: redis::Client,
    database_url: String,
    /// The application's pool, of one connection.
    pool: Mutex<postgres::Client>,
}

type Load<'a> = &'a mut dyn FnMut() -> Result<Option<String>>;
type Read = fn(&mut Connection, &str, Load<'_>) -> Result<Option<String>>;

const PRODUCTS: i32 = 100_000;
const CLIENTS: usize = 500;

impl Shop {
    pub(crate) fn open(cache_url: &str, database_url: &str) -> Result<Self> {
        let mut pool = postgres::Client::connect(database_url, NoTls)?;
        pool.batch_execute(&format!(
            "DROP TABLE IF EXISTS products; DROP SEQUENCE IF EXISTS queries; CREATE SEQUENCE queries;
             CREATE UNLOGGED TABLE products (id int PRIMARY KEY, price int);
             INSERT INTO products SELECT generate_series(0, {PRODUCTS} - 1), 0"
        ))?;
        Ok(Self { cache: redis::Client::open(cache_url)?, database_url: database_url.into(), pool: pool.into() })
    }

    /// The database counts these itself.
    fn price(&self, id: i32) -> Result<Option<String>> {
        let sql = "SELECT (SELECT price::text FROM products WHERE id = $1), nextval('queries')";
        Ok(self.pool.lock().unwrap().query_one(sql, &[&id])?.get(0))
    }

    /// Starts with an empty cache.
    fn count_queries(&self, policy: &str, work: impl FnOnce(&mut Connection) -> Result<()>) -> Result<i64> {
        let mut cache = self.cache.get_connection()?;
        cmd("FLUSHALL").exec(&mut cache)?;
        cmd("CONFIG").arg(&["SET", "cache-policy", policy]).exec(&mut cache)?;
        let next =
            || self.pool.lock().unwrap().query_one("SELECT nextval('queries')", &[]).map(|row| row.get::<_, i64>(0));
        let before = next()?;
        work(&mut cache)?;
        Ok(next()? - before - 1)
    }
}

fn cache_aside(cache: &mut Connection, key: &str, load: Load<'_>) -> Result<Option<String>> {
    if let Some(value) = cmd("GET").arg(key).query(cache)? {
        return Ok(Some(value));
    }
    let value = load()?;
    if let Some(value) = &value {
        cmd("SET").arg(&[key, value, "EX", "300"]).exec(cache)?;
    }
    Ok(value)
}

fn with_lease(cache: &mut Connection, key: &str, load: Load<'_>) -> Result<Option<String>> {
    get_or_load(cache, key, 300, load)
}

fn stampede(shop: &Shop) -> Result<()> {
    let crowd = |read: Read| {
        let start = Barrier::new(CLIENTS);
        let client = |mut cache| {
            start.wait();
            let mut slow_load = || {
                sleep(Duration::from_millis(500));
                shop.price(1)
            };
            ensure!(read(&mut cache, "product:1", &mut slow_load)?.is_some());
            Ok(())
        };
        let connections = (0..CLIENTS).map(|_| shop.cache.get_connection()).collect::<Result<Vec<_>, _>>()?;
        thread::scope(|scope| {
            let threads = Vec::from_iter(connections.into_iter().map(|cache| scope.spawn(|| client(cache))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    };
    let plain = shop.count_queries("", |_| crowd(cache_aside))?;
    let leased = shop.count_queries("", |_| crowd(with_lease))?;
    let coalesced = shop.count_queries("product:* coalesce 30000", |_| crowd(cache_aside))?;
    let taken_over = shop.count_queries("", |_| {
        // This client takes the lease, and is gone.
        cmd("CACHE.GET").arg(&["product:1", "LEASE", "500"]).exec(&mut shop.cache.get_connection()?)?;
        crowd(with_lease)
    })?;
    println!("{CLIENTS} clients miss one key: {plain} queries with GET and SET, {coalesced} under coalesce,");
    println!("  {leased} with CACHE.GET, and {taken_over} after its loader has died");
    ensure!(plain > 1 && [leased, coalesced, taken_over] == [1; 3]);
    Ok(())
}

fn penetration(shop: &Shop) -> Result<()> {
    const TTL_SECONDS: u32 = 1;
    let (mut requests, mut took) = (0, Duration::ZERO);
    let plain = shop.count_queries("", |cache| {
        (0..1000).try_for_each(|_| cache_aside(cache, "product:-1", &mut || shop.price(-1)).map(drop))
    })?;
    let remembered = shop.count_queries("", |cache| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(2500) {
            get_or_load(cache, "product:-1", TTL_SECONDS, || shop.price(-1))?;
            (requests, took) = (requests + 1, start.elapsed());
            sleep(Duration::from_millis(1));
        }
        Ok(())
    })?;
    println!("one missing id: {plain} queries for 1000 requests with GET and SET,");
    println!("  {remembered} for {requests} requests in {took:.1?} with an absence of {TTL_SECONDS} s");
    ensure!(plain == 1000 && (2..=took.as_secs() as i64 + 1).contains(&remembered));

    const IDS: i32 = 10_000;
    let mut random = fastrand::Rng::with_seed(1);
    let filtered = shop.count_queries("", |cache| {
        cmd("BF.RESERVE").arg("ids").arg(0.01).arg(PRODUCTS).arg("NONSCALING").exec(cache)?;
        cmd("BF.MADD").arg("ids").arg(Vec::from_iter(0..PRODUCTS)).exec(cache)?;
        for id in (0..IDS).map(|_| random.i32(PRODUCTS..)) {
            if cmd("BF.EXISTS").arg("ids").arg(id).query(cache)? {
                with_lease(cache, &format!("product:{id}"), &mut || shop.price(id))?;
            }
        }
        Ok(())
    })?;
    println!("{IDS} random missing ids: {filtered} queries behind a Bloom filter with an error rate of 1%");
    ensure!((30..=150).contains(&filtered));
    Ok(())
}

fn avalanche(shop: &Shop) -> Result<()> {
    const TTL_MS: i64 = 1_000_000;
    for policy in ["", "product:* jitter 20"] {
        let mut tenths = [0; 10];
        shop.count_queries(policy, |cache| {
            // In a transaction the clock stands still.
            let mut batch = redis::pipe();
            for id in 0..PRODUCTS {
                let key = format!("product:{id}");
                batch.cmd("SET").arg(&key).arg(0).arg("PX").arg(TTL_MS).ignore().cmd("PTTL").arg(key);
            }
            for ttl_ms in batch.atomic().query::<Vec<i64>>(cache)? {
                ensure!((TTL_MS..=TTL_MS * 6 / 5).contains(&ttl_ms));
                tenths[((ttl_ms - TTL_MS) * 50 / TTL_MS).min(9) as usize] += 1;
            }
            Ok(())
        })?;
        println!("{PRODUCTS} keys under the policy '{policy}' expire, by tenths of the window: {tenths:?}");
        ensure!(if policy.is_empty() {
            tenths[0] == PRODUCTS
        } else {
            tenths.iter().all(|n| (9400..10_600).contains(n))
        });
    }
    Ok(())
}

fn stale_refills(shop: &Shop) -> Result<()> {
    for (name, read, rounds) in [("GET and SET", cache_aside as Read, PRODUCTS / 10), ("leases", with_lease, PRODUCTS)]
    {
        let (mut stale, mut refused) = (0, 0);
        shop.count_queries("", |cache| {
            cmd("CONFIG").arg("RESETSTAT").exec(cache)?;
            race(shop, read, rounds)?;
            let sql = "SELECT 'product:' || id, price::text FROM products WHERE id < $1";
            let rows = shop.pool.lock().unwrap().query(sql, &[&rounds])?;
            let keys = Vec::from_iter(rows.iter().map(|row| row.get::<_, &str>(0)));
            let cached: Vec<Option<String>> = cmd("MGET").arg(keys).query(cache)?;
            stale = rows.iter().zip(cached).filter(|(row, value)| value.is_some() && *value != row.get(1)).count();
            refused = cmd("INFO").arg("cache").query::<redis::InfoDict>(cache)?.get("cache_refused_fills").unwrap_or(0);
            Ok(())
        })?;
        println!("{rounds} races of a reader and a writer with {name}: {stale} stale values, {refused} refused fills");
        ensure!(if name == "leases" { stale == 0 && refused > 0 } else { stale > 0 });
    }
    Ok(())
}

/// In each round a reader misses a product while a writer updates it and then deletes its key.
fn race(shop: &Shop, read: Read, rounds: i32) -> Result<()> {
    const PAIRS: i32 = 4;
    let pair = |ids: Range<i32>| {
        let (mut cache, mut database) =
            (shop.cache.get_connection()?, postgres::Client::connect(&shop.database_url, NoTls)?);
        let select = database.prepare("SELECT price::text FROM products WHERE id = $1")?;
        let (sender, receiver) = mpsc::sync_channel::<i32>(0);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let (mut cache, mut database) =
                    (shop.cache.get_connection()?, postgres::Client::connect(&shop.database_url, NoTls)?);
                let update = database.prepare("UPDATE products SET price = price + 1 WHERE id = $1")?;
                for id in receiver {
                    database.execute(&update, &[&id])?;
                    cmd("DEL").arg(format!("product:{id}")).exec(&mut cache)?;
                }
                anyhow::Ok(())
            });
            for id in ids {
                sender.send(id)?;
                read(&mut cache, &format!("product:{id}"), &mut || {
                    let price = database.query_one(&select, &[&id])?.get(0);
                    // Now and then an application stalls, as for its garbage collector.
                    if id % 100 == 0 {
                        sleep(Duration::from_millis(2));
                    }
                    Ok(price)
                })?;
            }
            drop(sender);
            writer.join().unwrap()
        })
    };
    thread::scope(|scope| {
        let share = rounds / PAIRS;
        let pairs =
            Vec::from_iter((0..PAIRS).map(|index| scope.spawn(move || pair(index * share..(index + 1) * share))));
        pairs.into_iter().try_for_each(|pair| pair.join().unwrap())
    })
}
