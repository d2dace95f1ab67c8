//! `ochre proxy`, in front of real servers.

mod access;
mod clients;
mod commands;
mod leases;
mod limits;
mod moves;
mod placement;
mod pools;
mod shards;

use ochre_testkit::{Client, Peer, Server, ServerBuilder};

const OCHRE: &str = env!("CARGO_BIN_EXE_ochre");

fn ochre() -> ServerBuilder {
    Server::ochre(OCHRE).args(["--workers", "1"])
}

fn redis() -> Option<ServerBuilder> {
    Server::peer(Peer::Redis)
}

fn proxy() -> ServerBuilder {
    Server::proxy(OCHRE).args(["proxy"])
}

fn proxy_for_cluster(seed: &Server) -> ServerBuilder {
    proxy().args(["--cluster", &seed.address().to_string(), "--listen", "127.0.0.1:{port}"])
}

fn proxy_for_file(file: &str) -> ServerBuilder {
    proxy().config(file).args(["-c", "{config}"])
}

/// A pool of these servers, named a, b and so on. The settings are separated by commas.
fn pool<'a>(servers: impl IntoIterator<Item = &'a Server>, settings: &str) -> String {
    let settings = String::from_iter(settings.split_terminator(", ").map(|setting| format!("  {setting}\n")));
    let lines = servers.into_iter().zip('a'..).map(|(server, name)| format!("   - {}:1 {name}\n", server.address()));
    format!("pool:\n  listen: 127.0.0.1:{{port}}\n  redis: true\n{settings}  servers:\n{}", String::from_iter(lines))
}

/// Each line is a command, ` => ` and its reply, which may end in `...`. Without a command it is the next reply.
#[track_caller]
fn converse(client: &mut Client, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (command, expected) = line.split_once("=> ").expect("a line has an arrow");
        let reply = if command.is_empty() { client.read() } else { client.run(command) }.to_string();
        let is_right = expected.strip_suffix("...").map_or(reply == expected, |start| reply.starts_with(start));
        assert!(is_right, "{command}gave {reply}, not {expected}");
    }
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("key:{number}")).collect()
}

fn with_keys<'a>(name: &'a str, keys: &'a [String]) -> impl Iterator<Item = &'a str> {
    [name].into_iter().chain(keys.iter().map(String::as_str))
}

/// Gives each key its own name as its value.
fn fill(client: &mut Client, keys: &[String]) {
    let words = ["MSET"].into_iter().chain(keys.iter().flat_map(|key| [key.as_str(); 2]));
    assert_eq!(client.call(words).to_string(), "+OK");
}
