//! A network that can be cut, in either direction. Nodes reach each other through relays, and each calls from its own address.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use ochre_testkit::{Group, Server, ServerBuilder, wait_until};

pub(crate) struct Relays {
    addresses: Vec<SocketAddr>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// A bit for each sender and receiver. What is sent meanwhile arrives late.
    cuts: AtomicU64,
    is_over: AtomicBool,
}

const FIRST_HOST: u8 = 10;

impl Relays {
    pub(crate) fn start(builder: &ServerBuilder, count: usize) -> (Vec<Server>, Self) {
        let source = |node| format!("127.0.0.{}", FIRST_HOST + node as u8);
        let nodes =
            Vec::from_iter((0..count).map(|node| builder.clone().args(["--bind-source-addr", &source(node)]).start()));
        let shared = Arc::<Shared>::default();
        let listen = |(node, server): (usize, &Server)| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let (address, target, shared) = (listener.local_addr().unwrap(), server.address(), Arc::clone(&shared));
            thread::spawn(move || accept(&listener, node, target, &shared));
            address
        };
        let addresses = nodes.iter().enumerate().map(listen).collect();
        (nodes, Self { addresses, shared })
    }

    pub(crate) fn group(builder: &ServerBuilder, count: usize) -> (Group, Self) {
        let (nodes, relays) = Self::start(&builder.clone().args(["--consistency", "strong"]), count);
        let (group, peers) = (Group { nodes }, Vec::from_iter((0..count).map(|node| relays.address(node).to_string())));
        group.run(0, &format!("CONFIG SET raft-peers {}", peers.join(",")));
        assert_eq!(group.run(0, "RAFT INIT").text(), "OK");
        wait_until(|| (0..count).all(|node| !group.status(node, "leader").is_null()));
        (group, relays)
    }

    pub(crate) fn address(&self, node: usize) -> SocketAddr {
        self.addresses[node]
    }

    pub(crate) fn cut(&self, from: usize, to: usize) {
        self.shared.cuts.fetch_or(bit(from, to), Ordering::SeqCst);
    }

    pub(crate) fn isolate(&self, node: usize) {
        (0..self.addresses.len())
            .flat_map(|other| [(node, other), (other, node)])
            .for_each(|(from, to)| self.cut(from, to));
    }

    pub(crate) fn heal(&self) {
        self.shared.cuts.store(0, Ordering::SeqCst);
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::SeqCst);
        self.heal();
        self.addresses.iter().for_each(|address| _ = TcpStream::connect(address));
    }
}

fn bit(from: usize, to: usize) -> u64 {
    if from == to { 0 } else { 1 << (8 * from + to) }
}

fn accept(listener: &TcpListener, node: usize, target: SocketAddr, shared: &Arc<Shared>) {
    for near in listener.incoming().flatten().take_while(|_| !shared.is_over.load(Ordering::SeqCst)) {
        let (Ok(IpAddr::V4(source)), Ok(far)) = (near.peer_addr().map(|it| it.ip()), TcpStream::connect(target)) else {
            continue;
        };
        let caller = source.octets()[3].checked_sub(FIRST_HOST).map_or(node, usize::from);
        for (input, output, bit) in [(&near, &far, bit(caller, node)), (&far, &near, bit(node, caller))] {
            let (input, output, shared) = (input.try_clone().unwrap(), output.try_clone().unwrap(), Arc::clone(shared));
            thread::spawn(move || pump(input, output, || shared.cuts.load(Ordering::SeqCst) & bit != 0));
        }
    }
}

fn pump(mut input: TcpStream, mut output: TcpStream, is_cut: impl Fn() -> bool) {
    let (mut buffer, _) = ([0; 16 << 10], output.set_nodelay(true));
    loop {
        let len = input.read(&mut buffer).unwrap_or(0);
        while is_cut() {
            thread::sleep(Duration::from_millis(5));
        }
        if len == 0 || output.write_all(&buffer[..len]).is_err() {
            _ = output.shutdown(Shutdown::Both);
            return;
        }
    }
}
