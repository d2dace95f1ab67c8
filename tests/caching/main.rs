//! Leases and cache policies, through real clients and in front of a real database.

#[path = "../../examples/cache_experiments.rs"]
mod cache_experiments;
#[path = "../../examples/get_or_load.rs"]
mod get_or_load;
mod moves;

use std::fs;

use ochre_testkit::{Database, DatabaseKind, Server, ServerBuilder, examples_folder, workspace_root};

fn ochre() -> ServerBuilder {
    Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "2"])
}

/// With `--nocapture` this prints the manual's figures.
#[test]
fn each_protection_spares_postgresql() {
    let Some(database) = Database::start(DatabaseKind::Postgres) else { return };
    let server = ochre().start();
    let shop = cache_experiments::Shop::open(&format!("redis://{}", server.address()), &database.url()).unwrap();
    cache_experiments::ALL.iter().for_each(|experiment| experiment(&shop).unwrap());
}

#[test]
fn the_manual_shows_the_code_that_is_tested() {
    let page = fs::read_to_string(workspace_root().join("docs/caching.md")).unwrap();
    let files = ["get_or_load.py", "get_or_load.js", "get_or_load.rs", "cache_patterns.py"];
    let tested = files.map(|name| fs::read_to_string(examples_folder().join(name)).unwrap()).concat();
    let blocks = page.split("```").filter_map(|block| block.split_once('\n'));
    let code = Vec::from_iter(blocks.filter(|(language, _)| ["python", "js", "rust"].contains(language)));
    assert!(code.len() >= 7);
    code.iter().for_each(|(_, code)| assert!(tested.contains(code), "no example has:\n{code}"));
}

#[test]
fn policies_come_from_a_file_and_go_back_to_it() {
    let file = "cache-policy lock:*\r\nCACHE-POLICY \"user:* Jitter 20%\"\r\ncache-policy \"a b\" coalesce 50\r\n";
    let mut server = ochre().config(file).start();
    let policies = |server: &Server| server.client().run("CONFIG GET cache-policy").items()[1].text().to_owned();
    assert_eq!(policies(&server), "lock:*\nuser:* jitter 20\n\"a b\" coalesce 50");
    for (rule, cause) in [("k jitter 101", "from 0 to 100"), ("k coalesce", "expected 'PATTERN"), ("'k", "quotes")] {
        assert!(server.client().call(["CONFIG", "SET", "cache-policy", rule]).text().contains(cause), "{rule}");
    }
    for rules in ["\"x y\" jitter 0\n* jitter 5 coalesce 9", ""] {
        assert_eq!(server.client().call(["CONFIG", "SET", "cache-policy", rules]).text(), "OK");
        assert_eq!(server.client().run("CONFIG REWRITE").text(), "OK");
        server.kill();
        server.restart(&[]);
        assert_eq!(policies(&server), rules);
    }
}

#[test]
fn a_waiter_that_has_lost_its_rights_gets_no_value() {
    let server = ochre().args(["--cache-policy", "*", "coalesce", "30000"]).start();
    let mut admin = server.client();
    for (key, command) in [("a", "CACHE.GET"), ("b", "GET")] {
        admin.run("ACL SETUSER app on nopass ~* +@all");
        let mut app = server.client();
        app.run("AUTH app any");
        admin.run(&format!("{command} {key}"));
        app.send([command, key]);
        ochre_testkit::wait_until(|| admin.info("blocked_clients") == "1");
        admin.run("ACL SETUSER app resetkeys");
        admin.run(&format!("SET {key} secret"));
        assert!(app.read().text().starts_with("NOPERM"), "{command}");
    }
}
