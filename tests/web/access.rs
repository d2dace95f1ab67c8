//! Who may see what, and that watching changes nothing.

use std::sync::Arc;
use std::time::Duration;

use ochre_config::Config;
use ochre_engine::{Embedded, Engine, Inspector, Peer};
use ochre_testkit::{Authority, free_port, wait_until};

use crate::{Web, ochre, ok, start};

const GUARDED: [&str; 5] = ["/", "/metrics", "/page/data/figures", "/page/data/lists", "/page/data/walks"];

/// `default:sesame`, `:sesame`, `default:wrong` and `ada:pass:word`.
const DEFAULT: &str = "Authorization: Basic ZGVmYXVsdDpzZXNhbWU=";
const NAMELESS: &str = "Authorization: basic OnNlc2FtZQ==";
const WRONG: &str = "Authorization: Basic ZGVmYXVsdDp3cm9uZw==";
const ADA: &str = "Authorization: Basic YWRhOnBhc3M6d29yZA==";

#[track_caller]
fn expect(web: Web, headers: &[&str], status: u16) {
    assert_eq!(GUARDED.map(|path| web.get_with(path, headers).status), [status; 5], "{headers:?}");
}

#[test]
fn all_but_the_probes_need_a_login_whenever_the_server_does() {
    let (server, web) = start(&[]);
    let mut client = server.client();
    expect(web, &[], 200);
    client.run("CONFIG SET requirepass sesame");
    for headers in [&[][..], &["Authorization: Basic !"], &["Authorization: Bearer sesame"], &[WRONG]] {
        expect(web, headers, 401);
    }
    assert_eq!(client.info("acl_access_denied_auth"), "5");
    assert!(web.get("/metrics").head.contains("www-authenticate: basic"));
    assert_eq!(["/healthz", "/readyz"].map(|path| web.get(path).body), ["ok\n"; 2]);
    expect(web, &[DEFAULT], 200);
    expect(web, &[NAMELESS], 200);
    client.run("ACL SETUSER default off");
    expect(web, &[DEFAULT], 401);
}

#[test]
fn only_a_password_stands_in_for_a_certificate() {
    let authority = Authority::new("ca");
    let tls = authority.server_args(&authority.issue("server"), free_port());
    let (builder, web) = ochre(&["--port", "0", "--user", "ada", "on", ">pass:word", "+@all"]);
    let _server = builder.args(tls).until_it_logs("http://").start();
    expect(web, &[], 401);
    expect(web, &[WRONG], 401);
    expect(web, &[ADA], 200);
}

#[test]
fn a_user_sees_what_its_rules_allow_and_no_walk_of_anothers() {
    let (server, web) = start(&["--rename-command", "SLOWLOG", ""]);
    ok(&server, "SET secret:1 v");
    ok(&server, "ACL SETUSER ada on >pass:word +info");
    assert_eq!(web.get("/page/data/walks").json()["big"]["value"][0]["key"], "secret:1");
    assert!(web.get("/page/data/lists").json()["slow"]["error"].as_str().unwrap().contains("unknown command"));
    for (path, panels) in [("walks", ["big", "prefixes"]), ("lists", ["hot", "clients"])] {
        let response = web.get_with(&format!("/page/data/{path}"), &[ADA]);
        assert!(!response.body.contains("secret"), "{}", response.body);
        assert!(panels.iter().all(|panel| response.json()[panel]["error"].as_str().unwrap().starts_with("NOPERM")));
    }
    let metrics = web.get_with("/metrics", &[ADA]).body;
    assert!(metrics.contains("redis_db_keys{db=\"db0\"} 1\n") && !metrics.contains("redis_commands_latencies_usec"));
    ok(&server, "ACL SETUSER ada -info");
    assert_eq!(web.get_with("/metrics", &[ADA]).status, 403);
    assert_eq!(server.client().run("ACL LOG").items(), []);
}

#[test]
fn a_walk_is_shared_and_not_repeated_at_once() {
    let (server, web) = start(&[]);
    ok(&server, "SET first v");
    let keys = || web.get("/page/data/walks").json()["big"].clone();
    assert_eq!(keys()["value"].as_array().unwrap().len(), 1);
    ok(&server, "SET second v");
    let again = keys();
    // Only a machine that stalled for ten seconds has walked anew.
    assert!(again["value"].as_array().unwrap().len() == 1 || server.client().info("uptime_in_seconds").len() > 1);
}

#[test]
fn the_memory_of_a_request_evicts_no_keys() {
    let (server, web) = start(&["--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.client();
    // Each name has prefixes of its own, which a walk must tell apart.
    let word = |number: u32| String::from_iter(format!("{number:03}").bytes().map(|digit| char::from(digit + 58)));
    let name = |number: u32| [number / 900, number / 30 % 30, number % 30].map(word).join(":") + ":name";
    client.pipeline((0..20_000).map(|number| ["SET".into(), name(number), "v".into()]));
    let used: u64 = client.info("used_memory").parse().unwrap();
    client.run(&format!("CONFIG SET maxmemory {}", used + 400_000));
    let walk = std::thread::spawn(move || web.get("/page/data/walks"));
    while !walk.is_finished() {
        client.run("SET written v");
    }
    assert!(walk.join().unwrap().json()["prefixes"]["value"].is_array());
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn other_origins_and_rebound_names_are_refused() {
    let (server, web) = start(&[]);
    for host in ["localhost:80", "127.0.0.1:1", "[::1]:80", "container"] {
        expect(web, &[&format!("Host: {host}")], 200);
    }
    for host in ["cache.example", "127.0.0.1.example:80", "localhost.example.", "example."] {
        expect(web, &[&format!("Host: {host}"), WRONG], 403);
    }
    assert!(web.get_with("/", &["Host: cache.example"]).body.contains("http-hosts"));
    assert_eq!(web.get_with("/readyz", &["Host: cache.example"]).status, 200);
    ok(&server, "CONFIG SET http-hosts Cache.example");
    expect(web, &["Host: cache.example:9121"], 200);
    expect(web, &["Host: other.example"], 403);

    for header in ["Origin: http://127.0.0.1:1", "Origin: null", "Sec-Fetch-Site: same-site"] {
        expect(web, &[header], 403);
    }
    expect(web, &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], 200);
    let head = web.get("/").head;
    assert!(head.contains("frame-ancestors 'none'") && !head.contains("access-control-"), "{head}");
}

#[test]
fn watching_leaves_no_trace_and_works_when_no_client_fits() {
    let (server, web) = start(&["--slowlog-log-slower-than", "0", "--maxclients", "2"]);
    let mut clients = Vec::new();
    // The connection that saw the server start may still hold a place.
    wait_until(|| {
        let mut client = server.client();
        if client.try_call(["PING"]).is_ok_and(|reply| !reply.value.is_error()) {
            clients.push(client);
        }
        clients.len() == 2
    });
    let [client, monitor] = &mut clients[..] else { unreachable!() };
    monitor.run("MONITOR");
    client.run("SLOWLOG RESET");
    let counts = || {
        let metrics = web.get("/metrics").body;
        // A worker counts its output only after the client has it, so that may still be moving.
        let is_count =
            |line: &&str| ["command", "net_input", "connect", "error", "slow"].iter().any(|it| line.contains(it));
        String::from_iter(metrics.split_inclusive('\n').filter(is_count))
    };
    let before = counts();
    assert!(before.contains("\nredis_connected_clients 2\n"), "{before}");
    expect(web, &[DEFAULT], 200);
    assert_eq!(counts(), before);
    assert!(monitor.is_silent_for(Duration::from_millis(50)));
}

#[test]
fn protected_mode_shuts_other_machines_out() {
    let admits = |config: Config, ip: [u8; 4]| {
        let peer = Peer { ip: Some(ip.into()), ..Peer::default() };
        Inspector::new(&Engine::new(config, Arc::new(Embedded)), peer).map(|inspector| inspector.needs_login())
    };
    let outside = [192, 0, 2, 1];
    assert!(admits(Config::default(), outside).is_err_and(|text| text.contains("protected mode")));
    assert_eq!(admits(Config::default(), [127, 0, 0, 1]), Ok(false));
    assert_eq!(admits(Config { protected_mode: false, ..Config::default() }, outside), Ok(false));
    assert_eq!(admits(Config { requirepass: b"sesame".into(), ..Config::default() }, outside), Ok(true));
}
