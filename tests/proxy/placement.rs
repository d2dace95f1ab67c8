//! Keys land where the real twemproxy puts them. `OCHRE_PLACEMENT_KEYS=100000` makes a longer comparison.

use std::env;

use ochre_testkit::{Client, Nutcracker, Server, free_port};

use crate::{fill, keys, ochre, pool, proxy_for_file, redis};

const HASHES: [&str; 12] = [
    "one_at_a_time",
    "md5",
    "crc16",
    "crc32",
    "crc32a",
    "fnv1_64",
    "fnv1a_64",
    "fnv1_32",
    "fnv1a_32",
    "hsieh",
    "murmur",
    "jenkins",
];

#[test]
fn every_hash_and_distribution_places_keys_as_nutcracker_does() {
    let Some(redis) = redis() else { return };
    let servers = Vec::from_iter((0..7).map(|_| redis.clone().args(["--unixsocket", "s"]).start()));
    let count = env::var("OCHRE_PLACEMENT_KEYS").map_or(4000, |count| count.parse().expect("a number of keys"));
    let mut random = fastrand::Rng::with_seed(8);
    let keys = Vec::from_iter((0..count).map(|number| key(number, &mut random)));
    let mut pools = Vec::new();
    for distribution in ["ketama", "modula"] {
        for (index, hash) in HASHES.into_iter().enumerate() {
            let tag = ["", "  hash_tag: \"{}\"\n", "  hash_tag: \"::\"\n"][index % 3];
            let lines = members(&servers, index, &mut random);
            pools.push(format!(
                "  redis: true\n  hash: {hash}\n  distribution: {distribution}\n{tag}  servers:\n{lines}"
            ));
        }
    }
    pools.push(format!("  redis: true\n  servers:\n{}", members(&servers, 0, &mut random)));
    let file = |ports: &[u16]| {
        let named =
            ports.iter().zip(&pools).map(|(port, pool)| format!("p{port}:\n  listen: 127.0.0.1:{port}\n{pool}"));
        // The last to be served tells that all are.
        String::from_iter(named) + &pool(&servers[..1], "")
    };
    let [our_ports, their_ports] = [(); 2].map(|()| Vec::from_iter(pools.iter().map(|_| free_port())));
    let Some(nutcracker) = Nutcracker::with_file(&file(&their_ports)) else { return };
    let _proxies = (nutcracker.start(), proxy_for_file(&file(&our_ports)).start());

    for ((pool, ours), theirs) in pools.iter().zip(our_ports).zip(their_ports) {
        let [mut ours, mut theirs] = [ours, theirs].map(|port| Client::connect(("127.0.0.1", port)).unwrap());
        servers.iter().for_each(|server| _ = server.client().run("FLUSHALL"));
        // A key is on one server only, so it is found only if both proxies choose that one.
        let mut found = 0;
        for batch in keys.chunks(1000) {
            let pairs = batch.iter().flat_map(|key| [&key[..], b"1"]);
            assert_eq!(theirs.call([&b"MSET"[..]].into_iter().chain(pairs)).text(), "OK");
            found += ours.call([&b"EXISTS"[..]].into_iter().chain(batch.iter().map(Vec::as_slice))).integer();
        }
        assert_eq!(found, count as i64, "with\n{pool}");
        // crc32 has 15 bits, which all fall before ketama's first point.
        let used = servers.iter().filter(|server| server.client().run("DBSIZE").integer() > 0).count();
        assert!(used >= 5 || pool.contains("crc32\n  distribution: ketama"), "{used} servers have keys with\n{pool}");
    }
}

#[test]
fn random_spreads_one_key_over_every_server() {
    let servers = [(); 3].map(|()| ochre().start());
    let proxy = proxy_for_file(&pool(&servers, "distribution: random")).start();
    let mut client = proxy.client();
    (0..200).for_each(|_| fill(&mut client, &keys(1)));
    assert!(servers.iter().all(|server| server.client().run("DBSIZE").integer() == 1));
}

/// Of every length up to several blocks of each hash, with any bytes, and with tags that are whole, empty or open.
fn key(number: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    match number % 4 {
        0 => format!("user:{number}:profile").into(),
        1 => (0..random.usize(1..30)).map(|_| random.choice(*b"{}:abcdefgh").unwrap()).collect(),
        _ if number == 2 => Vec::new(),
        _ => (0..random.usize(1..64)).map(|_| random.u8(..)).collect(),
    }
}

/// Equal and unequal weights, with and without names, in no order. Seven equal shares are where rounding tells.
fn members(servers: &[Server], variant: usize, random: &mut fastrand::Rng) -> String {
    let line = |(index, server): (usize, &Server)| {
        let weight = if variant.is_multiple_of(4) { 1 } else { random.u32(1..10) };
        let name = String::from_iter((0..random.usize(1..12)).map(|_| random.alphanumeric()));
        match (variant + index) % 5 {
            0 => format!("   - {}:{weight}\n", server.dir().join("s").display()),
            1 | 2 => format!("   - {}:{weight}\n", server.address()),
            3 if variant == 1 => format!("   - {}:{weight} {}\n", server.address(), "long".repeat(68).split_off(2)),
            _ => format!("   - {}:{weight} {name}{index}\n", server.address()),
        }
    };
    servers.iter().enumerate().map(line).collect()
}
