//! Connections that behave as TCP's do: they deliver in order, or late, or break with or without a word.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use ochre_cluster::{Frame, Input, LinkId, Message, Millis};

use crate::world::{Event, World};

pub(crate) type Host = usize;

#[derive(Default)]
pub(crate) struct Network {
    connections: BTreeMap<u64, Connection>,
    last_connection: u64,
    /// How many messages have been sent, and their bytes.
    pub(crate) traffic: (u64, u64),
}

/// One end of a connection. Side 0 has dialled.
#[derive(Clone, Copy)]
pub(crate) struct Socket {
    connection: u64,
    side: usize,
}

#[derive(Default)]
pub(crate) struct Weather {
    pub(crate) max_delay: Millis,
    /// Of ten thousand messages, how many are lost. Half are sent again, and the rest take their connection with them.
    pub(crate) losses: u32,
    /// The same for writes of nodes.conf that fail, and for votes that a crash follows.
    pub(crate) failed_stores: u32,
    pub(crate) crashes_after_votes: u32,
    /// Bit sets, by host. Two hosts whose sets meet can reach each other. Empty if all can.
    pub(crate) zones: Vec<u8>,
}

struct Connection {
    ends: [End; 2],
    is_broken: bool,
}

struct End {
    host: Host,
    /// Absent before it is accepted, and once it is closed.
    link: Option<LinkId>,
    /// With when each arrives.
    inbox: VecDeque<(Millis, Packet)>,
}

enum Packet {
    Open,
    Accepted,
    Message(Frame),
    Close,
}

const RETRANSMISSION: std::ops::Range<Millis> = 200..1000;
/// How long it may take until a connection that has died in silence is given up.
const KEEP_ALIVE: Millis = 20_000;

impl Weather {
    pub(crate) fn calm() -> Self {
        Self { max_delay: 2, ..Self::default() }
    }
}

impl Socket {
    fn other(self) -> Self {
        Self { side: 1 - self.side, ..self }
    }
}

impl World {
    pub(crate) fn has_path(&self, one: Host, other: Host) -> bool {
        let zones = &self.weather.zones;
        (zones.is_empty() || zones[one] & zones[other] != 0)
            && !self.machines[one].is_dark
            && !self.machines[other].is_dark
    }

    pub(crate) fn connect(&mut self, from: Host, link: LinkId, to: Host) {
        self.network.last_connection += 1;
        let socket = Socket { connection: self.network.last_connection, side: 0 };
        let ends = [(from, Some(link)), (to, None)].map(|(host, link)| End { host, link, inbox: VecDeque::new() });
        self.network.connections.insert(socket.connection, Connection { ends, is_broken: false });
        self.machines[from].sockets.insert(link, socket);
        self.post(socket.other(), 0, Packet::Open);
    }

    pub(crate) fn peer_of(&self, socket: Socket) -> Host {
        self.network.connections[&socket.connection].ends[1 - socket.side].host
    }

    pub(crate) fn send(&mut self, socket: Socket, frame: &Frame) {
        self.network.traffic.0 += 1;
        self.network.traffic.1 += frame.bytes() as u64;
        if !self.happens(self.weather.losses) {
            return self.post(socket.other(), 0, Packet::Message(frame.clone()));
        }
        let (delay, silence) = (self.rng.u64(RETRANSMISSION), [0, KEEP_ALIVE][self.rng.usize(..2)]);
        if self.rng.bool() {
            return self.post(socket.other(), delay, Packet::Message(frame.clone()));
        }
        for socket in [socket, socket.other()] {
            let delay = self.rng.u64(..=silence);
            self.post(socket, delay, Packet::Close);
        }
        self.network.connections.get_mut(&socket.connection).unwrap().is_broken = true;
    }

    /// Unless `tells`, the other end learns of it only when it sends something.
    pub(crate) fn close(&mut self, socket: Socket, tells: bool) {
        let ends = &mut self.network.connections.get_mut(&socket.connection).unwrap().ends;
        ends[socket.side].link = None;
        if ends[1 - socket.side].link.is_none() {
            self.network.connections.remove(&socket.connection);
        } else if tells {
            self.post(socket.other(), 0, Packet::Close);
        }
    }

    /// Delivers the first packet of an inbox, or tries again later.
    pub(crate) fn arrive(&mut self, socket: Socket) {
        let Some(Connection { ends, .. }) = self.network.connections.get(&socket.connection) else { return };
        let (host, peer, link) = (ends[socket.side].host, ends[1 - socket.side].host, ends[socket.side].link);
        let stall = self.machines[host].stalled_until.saturating_sub(self.now);
        if stall > 0 || !self.has_path(host, peer) {
            let delay = if stall > 0 { stall } else { self.rng.u64(RETRANSMISSION) };
            return self.after(delay, Event::Arrive(socket));
        }
        let inbox = &mut self.end(socket).inbox;
        let (_, packet) = inbox.pop_front().expect("only an inbox with packets has an event");
        if let Some(&(due, _)) = inbox.front() {
            self.after(due.saturating_sub(self.now), Event::Arrive(socket));
        }
        match (packet, link) {
            (Packet::Open, _) => self.accept(socket, host, peer),
            (Packet::Close, None) => {}
            (_, None) => self.post(socket.other(), 0, Packet::Close),
            (Packet::Accepted, Some(link)) => self.step(host, Input::Connected(link)),
            (Packet::Message(frame), Some(link)) => {
                let message = Message::decode(&frame.parts().concat()).unwrap().expect("its type is known");
                self.receive(host, link, message);
            }
            (Packet::Close, Some(link)) => {
                self.machines[host].sockets.remove(&link);
                self.close(socket, false);
                self.step(host, Input::Closed(link));
            }
        }
    }

    fn accept(&mut self, socket: Socket, host: Host, peer: Host) {
        let machine = &mut self.machines[host];
        let link = machine.cluster.as_mut().and_then(|it| it.accept(self.now, ip_of(peer), ip_of(host)));
        machine.sockets.extend(link.map(|link| (link, socket)));
        self.end(socket).link = link;
        self.post(socket.other(), 0, if link.is_some() { Packet::Accepted } else { Packet::Close });
    }

    fn post(&mut self, to: Socket, delay: Millis, packet: Packet) {
        if self.network.connections[&to.connection].is_broken {
            return;
        }
        let delay = delay + self.rng.u64(1..=self.weather.max_delay);
        let (due, inbox) = (self.now + delay, &mut self.end(to).inbox);
        inbox.push_back((due, packet));
        if inbox.len() == 1 {
            self.after(delay, Event::Arrive(to));
        }
    }

    fn end(&mut self, socket: Socket) -> &mut End {
        &mut self.network.connections.get_mut(&socket.connection).unwrap().ends[socket.side]
    }
}

pub(crate) fn ip_of(host: Host) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, host.try_into().unwrap()).into()
}

pub(crate) fn host_at(ip: &str) -> Option<Host> {
    ip.strip_prefix("192.0.2.")?.parse().ok()
}
