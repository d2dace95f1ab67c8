//! Read-through.

use ochre_testkit::{Authority, Value, wait_until};

use crate::ochre;
use crate::shop::{PASSWORD, Shop, cached, expect};

pub(crate) fn misses_share_one_query(shop: &mut Shop) {
    let (server, before) = (shop.cache("ttl 1000").args(["--origin-absence-ttl", "3600000"]).start(), shop.loads());
    let mut clients = Vec::from_iter((0..500).map(|_| server.client()));
    clients.iter_mut().for_each(|client| client.send(["HGET", "product:1", "price"]));
    assert!(clients.iter_mut().all(|client| client.read().text() == "1.50"));
    assert_eq!(shop.loads() - before, 1);

    let client = &mut clients[0];
    assert!((0..20).all(|_| client.run("HGET product:999 name").is_null()));
    assert_eq!(shop.loads() - before, 2);
    assert_eq!(cached(client, 2), shop.row(2));
    expect(client, "HEXISTS product:2 price", ":0");
    let ttls =
        Vec::from_iter((3..30).map(|id| (cached(client, id), client.run(&format!("TTL product:{id}")).integer()).1));
    assert!(ttls.iter().all(|ttl| (880..=1000).contains(ttl)) && ttls.iter().any(|ttl| ttl.abs_diff(ttls[0]) > 20));
    expect(client, "HSET product:1 name x", "is read-only");
    expect(client, "SET product:1 x", "only HSET");
    expect(client, "RENAME product:1 other", "only HSET");
    expect(client, "SWAPDB 0 1", "cannot be swapped");
    ["DEL product:1", "FLUSHALL"].iter().for_each(|line| assert!(!client.run(line).is_error()));
    assert_eq!(shop.rows("id > 0").len(), 250);
    expect(client, "SELECT 1", "OK");
    expect(client, "HSET product:1 any thing", ":1");
}

pub(crate) fn transactions_and_scripts_work_on_a_cold_cache(shop: &mut Shop) {
    let server = shop.cache("write back").start();
    let mut client = server.client();
    let mut unit = |lines: &str| client.pipeline(lines.split(", ").map(|line| line.split(' '))).pop().unwrap();
    let replies = unit(
        "WATCH product:2, HGET product:2 id, MULTI, HGET product:3 name, HINCRBY product:4 stock 2, HLEN product:999, EXEC",
    );
    assert_eq!(replies.items(), [Value::bulk("item 3"), Value::Integer(2), Value::Integer(0)]);
    assert_eq!(unit("SELECT 1, MULTI, SELECT 0, HGET product:5 name, EXEC").items()[1].text(), "item 5");
    assert!(unit("MULTI, DEL product:6, HGET product:6 name, EXEC").items()[1].text().contains("dropped earlier"));
    let read = "EVAL return(redis.call('HGET',ARGV[1],'name'))";
    assert_eq!(unit(&format!("{read} 1 product:7 product:7")).text(), "item 7");
    assert_eq!(unit(&format!("MULTI, {read} 1 product:8 product:8, EXEC")).items()[0].text(), "item 8");
    assert!(unit(&format!("{read} 0 product:7")).text().contains("among its KEYS"));
}

pub(crate) fn a_row_has_one_key_and_no_text_becomes_sql(shop: &mut Shop) {
    let kind = if shop.is_postgres() { "numeric" } else { "varchar(40)" };
    shop.sql(&format!("CREATE TABLE codes (code {kind} PRIMARY KEY, n int); INSERT INTO codes VALUES ('1', 1)"));
    shop.sql("CREATE TABLE notes (title varchar(80) PRIMARY KEY, body text)");
    let maps =
        "origin-map code:* shop codes key code write through\norigin-map note:* shop notes key title write through";
    let server = shop.cache(&format!("write through\n{maps}")).start();
    let mut client = server.client();
    for id in ["042", "+42", "42.0", "", "99999999999999999999", "1;DROP"] {
        expect(&mut client, &format!("HGET product:{id} name"), "just as the database writes it");
        expect(&mut client, &format!("HSET product:{id} name x"), "just as the database writes it");
    }
    let (own, other) = if shop.is_postgres() { ("1", "1.0") } else { ("a", "A") };
    assert!(!client.run(&format!("HSET code:{own} n 2")).is_error());
    expect(&mut client, &format!("HGET code:{other} n"), "just as the database writes it");
    expect(&mut client, &format!("HSET code:{other} n 3"), "just as the database writes it");

    let text = "'); DROP TABLE notes; -- \\ \" ` $1 ? é";
    assert_eq!(client.call(["HSET", &format!("note:{text}"), "body", text]).integer(), 1);
    assert_eq!(shop.sql("SELECT title, body FROM notes"), [[Some(text.into()), Some(text.into())]]);
    assert!(client.call(["HSET", "note:x", "body = 'x' --", "1"]).text().contains("has no column"));
    expect(&mut client, "HGETALL __ochre:position:shop", "reserved prefix");
}

pub(crate) fn a_mapping_is_warmed(shop: &mut Shop) {
    let server = shop.cache("").start();
    let mut client = server.client();
    expect(&mut client, "ORIGIN WARM other:*", "no origin-map");
    for (line, rows) in [("ORIGIN WARM product:* LIMIT 120", 120), ("ORIGIN WARM product:*", 250)] {
        wait_until(|| !client.run(line).is_error());
        wait_until(|| server.log().contains(&format!("with {rows} rows")));
        assert_eq!(client.run("DBSIZE").integer(), rows);
    }
    assert_eq!((cached(&mut client, 250), client.info("origin_loads")), (shop.row(250), "0".into()));
}

pub(crate) fn a_wrong_setting_is_named_without_the_password(shop: &mut Shop) {
    let (url, stranger) = (shop.url(), Authority::new("other"));
    let tls = |authority: &Authority| format!("{url}?sslmode=verify-full&sslrootcert={}", authority.file().display());
    for (url, mapping, text) in [
        (tls(&shop.authority), "products key id follow yes", "item 1"),
        (tls(&stranger), "products key id", "certificate"),
        (url.clone(), "goods key id", "there is no table goods"),
        (url.clone(), "products key sku", "one of id, name, price, stock"),
        (url.clone(), "products key name write back", "unique index"),
        (url.replace("//shop", "//nobody"), "products key id", "cannot connect to nobody@127.0.0.1"),
    ] {
        let server = ochre()
            .config(format!("origin shop {url}\norigin-map product:* shop {mapping}\norigin-timeout 10000\n"))
            .start();
        let mut client = server.client();
        if mapping.ends_with("yes") {
            wait_until(|| client.info("origin_following") == "1");
        }
        expect(&mut client, "HGET product:1 name", text);
        expect(&mut client, "CONFIG GET origin", ":***@");
        let shown = ["CONFIG GET *", "INFO everything", "ORIGIN STATUS"].map(|line| client.run(line).to_string());
        assert!(!(shown.concat() + &server.log()).contains(PASSWORD));
        expect(&mut client, "CONFIG REWRITE", "OK");
        assert!(std::fs::read_to_string(server.config_path()).unwrap().contains(&url));
    }
}
