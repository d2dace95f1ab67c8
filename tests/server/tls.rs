//! Clients over TLS: who gets in, what is logged, reloading, and traffic.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use ochre_testkit::{Authority, Certificate, Client, Peer, Runtime, Server, encode, free_port, wait_until};

use crate::{Connection, ochre};

/// A server with a plain port beside its TLS port.
struct Secured {
    server: Server,
    port: u16,
    authority: Authority,
    own: Certificate,
}

impl Secured {
    fn start(args: &[&str]) -> Self {
        let (authority, port) = (Authority::new("ours"), free_port());
        let own = authority.issue("server");
        Self { server: ochre().args(authority.server_args(&own, port)).args(args).start(), port, authority, own }
    }

    fn connect(&self, own: Option<&Certificate>) -> Client {
        Client::connect_tls(self.port, &self.authority.client_config(own)).unwrap()
    }

    fn client(&self) -> Client {
        let mut client = self.connect(Some(&self.authority.issue("client")));
        assert_eq!(client.run("PING").text(), "PONG");
        client
    }

    /// One that has not shaken hands.
    fn bare_client(&self) -> Client {
        Client::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap()
    }

    /// The causes in the log, once there are `count`.
    fn refusals(&self, count: usize) -> Vec<String> {
        let cause =
            |line: &str| Some(line.split_once("Refused the TLS client 127.0.0.1:")?.1.split_once(": ")?.1.into());
        let causes = || Vec::from_iter(self.server.log().lines().filter_map(cause));
        wait_until(|| causes().len() >= count);
        causes()
    }
}

/// `ping` says whether a real client gets through with a certificate or without.
fn admits_whom_it_should(ping: impl Fn(&Secured, Option<&Certificate>) -> bool) {
    let (secured, theirs) = (Secured::start(&[]), Authority::new("theirs"));
    let (good, expired) = (secured.authority.issue("good"), secured.authority.issue_expired("expired"));
    let branch = secured.authority.intermediate("branch");
    assert!(ping(&secured, Some(&good)) && ping(&secured, Some(&branch.issue("chained"))));

    let foreign = theirs.issue("foreign");
    for (index, (own, cause)) in [
        (Some(&expired), "its certificate has expired"),
        (Some(&foreign), "its certificate is not from a trusted authority"),
        (None, "it sent no certificate, which tls-auth-clients demands"),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(!ping(&secured, own), "{cause}");
        assert_eq!(secured.refusals(index + 1)[index..], [cause]);
    }

    secured.server.client().ok("CONFIG SET tls-auth-clients optional");
    assert_eq!([None, Some(&good), Some(&foreign)].map(|own| ping(&secured, own)), [true, true, false]);
    secured.server.client().ok("CONFIG SET tls-auth-clients no");
    assert!(ping(&secured, None) && ping(&secured, Some(&foreign)));
}

/// Whether redis-cli gets an answer over TLS.
pub(crate) fn cli_pings(redis: Peer, port: u16, authority: &std::path::Path, own: Option<&Certificate>) -> bool {
    let mut command = Command::new(redis.program("cli"));
    command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "--tls", "--cacert"]).arg(authority);
    if let Some(own) = own {
        command.arg("--cert").arg(&own.file).arg("--key").arg(&own.key_file);
    }
    command.arg("PING").output().unwrap().stdout == b"PONG\n"
}

#[test]
fn redis_cli_gets_in_with_the_right_certificate() {
    let Some(redis) = Peer::Redis.require() else { return };
    admits_whom_it_should(|secured, own| cli_pings(redis, secured.port, &secured.authority.file(), own));
}

#[test]
fn redis_py_gets_in_with_the_right_certificate() {
    let Some(python) = Runtime::Python.require() else { return };
    admits_whom_it_should(|secured, own| {
        let mut url =
            format!("rediss://127.0.0.1:{}?ssl_ca_certs={}", secured.port, secured.authority.file().display());
        if let Some(own) = own {
            url += &format!("&ssl_certfile={}&ssl_keyfile={}", own.file.display(), own.key_file.display());
        }
        let script = "import redis, sys; print(redis.from_url(sys.argv[1]).ping())";
        python.command().args(["-c", script, &url]).output().unwrap().stdout == b"True\n"
    });
}

#[test]
fn a_certificate_logs_in_the_enabled_user_that_it_names() {
    let secured = Secured::start(&["--tls-auth-clients-user", "CN", "--requirepass", "secret"]);
    let mut admin = secured.server.client();
    ["AUTH secret", "ACL SETUSER app on +acl|whoami", "ACL SETUSER old off +@all"]
        .iter()
        .for_each(|line| admin.ok(line));
    let connect = |name| secured.connect(Some(&secured.authority.issue(name)));
    assert_eq!(connect("app").run("ACL WHOAMI").text(), "app");
    assert!(connect("app").run("GET key").text().starts_with("NOPERM"));
    for name in ["old", "nobody"] {
        assert!(connect(name).run("ACL WHOAMI").text().starts_with("NOAUTH"), "{name}");
    }
    assert_eq!(admin.figure("acl_access_denied_tls_cert"), 2);
}

#[test]
fn plain_text_is_refused_and_cannot_flood_the_log() {
    let secured = Secured::start(&[]);
    for _ in 0..200 {
        let mut client = secured.bare_client();
        client.send(["SET", "plain", "text"]);
        assert!(!client.read_until_closed().starts_with(b"+OK"));
    }
    let refusals = secured.refusals(1);
    assert!(refusals[0] == "it sent plain text to the TLS port" && refusals.len() < 200, "{refusals:?}");
    assert_eq!(secured.client().run("DBSIZE").to_string(), ":0");
}

#[test]
fn silent_connections_give_way_to_a_real_client() {
    let secured = Secured::start(&[]);
    let mut silent = Vec::from_iter((0..300).map(|_| secured.bare_client()));
    secured.client();
    assert_eq!(silent[0].read_until_closed(), b"");
    assert_eq!(secured.refusals(1)[0], "its handshake took too long");
}

#[test]
fn a_handshake_has_a_time_limit() {
    let secured = Secured::start(&[]);
    let mut client = secured.bare_client();
    client.send_raw(b"\x16\x03\x01\x02\x00");
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(secured.refusals(1), ["its handshake took too long"]);
}

#[test]
fn naming_a_tls_parameter_reloads_the_files_unless_they_are_bad() {
    let secured = Secured::start(&[]);
    let shown = || secured.client().tls().unwrap().peer_certificates().unwrap().to_vec();
    let (mut client, first) = (secured.client(), secured.own.chain());
    let second = secured.authority.issue("server").chain();
    client.ok("CONFIG SET hz 11");
    assert_eq!(shown(), first);
    client.ok("CONFIG SET TLS-session-caching yes");
    assert_eq!(shown(), second);

    fs::copy(secured.authority.issue("other").key_file, &secured.own.key_file).unwrap();
    assert_eq!(
        client.run("CONFIG SET hz 12 tls-auth-clients no").text(),
        "ERR CONFIG SET failed (possibly related to argument 'tls-auth-clients') - Unable to update TLS configuration. \
         Check server logs."
    );
    assert!(secured.server.log().contains("it does not match the first certificate"));
    assert_eq!((shown(), client.figure("hz")), (second.clone(), 11));

    secured.authority.issue("server");
    let refusal = client.run(&format!("CONFIG SET tls-port {}", secured.server.port()));
    assert!(refusal.text().ends_with("Unable to listen on this port. Check server logs."), "{refusal}");
    assert_eq!(shown(), second);
}

#[test]
fn config_set_turns_tls_on_in_place_of_plain_text_and_off_again() {
    let mut secured = Secured::start(&["--tls-port", "0"]);
    let mut client = secured.server.client();
    secured.port = secured.server.port();
    client.ok(&format!("CONFIG SET port 0 tls-port {}", secured.port));
    assert_eq!(secured.client().info("tcp_port"), secured.port.to_string());
    client.ok(&format!("CONFIG SET tls-port 0 port {}", secured.port));
    secured.server.client().ok("SET plain again");
}

#[test]
fn protocols_and_suites_are_those_asked_for() {
    let secured = Secured::start(&[]);
    for (parameters, suite) in [
        ("tls-ciphersuites TLS_CHACHA20_POLY1305_SHA256", "TLS13_CHACHA20_POLY1305_SHA256"),
        ("tls-protocols TLSv1.2 tls-ciphers AES128:AES256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
        ("tls-prefer-server-ciphers yes", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ] {
        secured.server.client().ok(&format!("CONFIG SET {parameters}"));
        assert_eq!(secured.client().tls().unwrap().negotiated_cipher_suite().unwrap().suite().as_str(), Some(suite));
    }
}

#[test]
fn sessions_resume_while_they_are_cached() {
    let secured = Secured::start(&[]);
    for (parameters, kind) in [
        ("tls-protocols TLSv1.3", "Resumed"),
        ("tls-protocols TLSv1.2", "Resumed"),
        ("tls-session-cache-timeout 0", "Full"),
        ("tls-session-cache-timeout 300 tls-session-caching no", "Full"),
    ] {
        secured.server.client().ok(&format!("CONFIG SET {parameters}"));
        let config = secured.authority.client_config(Some(&secured.authority.issue("client")));
        let kinds = [(); 2].map(|()| {
            let mut client = Client::connect_tls(secured.port, &config).unwrap();
            client.ok("SET greeting hello");
            format!("{:?}", client.tls().unwrap().handshake_kind().unwrap())
        });
        assert_eq!(kinds, ["Full", kind], "{parameters}");
    }
}

#[test]
fn big_pipelines_arrive_whole_and_the_end_is_announced() {
    let secured = Secured::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let mut client = secured.client();
    let values = Vec::from_iter((0..20).map(|power| "v".repeat((1 << power) * 9)));
    let requests = values.iter().flat_map(|value| [encode(["SET", "key", value]), encode(["GET", "key"])]);
    client.send_raw(Vec::from_iter(requests).concat());
    for value in &values {
        assert!(client.read().text() == "OK" && client.read().text() == value, "{}", value.len());
    }
    client.send_raw([encode(["PING"]).repeat(50_000), encode(["QUIT"])].concat());
    // Without the closing alert, this read fails.
    assert!(client.read_until_closed() == [&b"+PONG\r\n".repeat(50_000)[..], b"+OK\r\n"].concat());
}

#[test]
fn a_subscriber_that_falls_behind_gets_every_message() {
    let secured = Secured::start(&[]);
    let (mut subscriber, mut publisher) = (secured.client(), secured.client());
    subscriber.run("SUBSCRIBE news");
    let messages = Vec::from_iter((0..300).map(|number| format!("{number:05}").repeat(10_000)));
    for message in &messages {
        assert_eq!(publisher.call(["PUBLISH", "news", message]).to_string(), ":1");
    }
    for message in &messages {
        assert!(subscriber.try_read().unwrap().raw == encode(["message", "news", message]));
    }
}

#[test]
fn a_client_past_maxclients_is_told_so_over_tls() {
    let secured = Secured::start(&["--tls-auth-clients", "no"]);
    let mut first = secured.client();
    first.ok("CONFIG SET maxclients 1");
    assert_eq!(secured.connect(None).read_until_closed(), b"-ERR max number of clients reached\r\n");
}
