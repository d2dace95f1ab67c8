//! Messages of the cluster bus. Each that decodes survives encoding, and is given to a node, which has no sockets here.
//! All that the node then sends must decode, and all that it stores must load.
//!
//! A message has a bitmap of 2 KB, so an input is a series of short forms: a byte that picks the link and the time, two
//! for the length, and the message with 8 bytes for each bitmap. Its own length is filled in.

use std::net::Ipv4Addr;

use ochre_cluster::{Action, Cluster, Input, LinkId, Message, Millis};

use crate::{Verdict, nodes};

const SLOTS_AT: usize = 80;
const UPDATE: u8 = 7;

struct Node {
    cluster: Cluster,
    links: Vec<LinkId>,
    now: Millis,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let id = |letter: u8| vec![letter; 40];
    let gossip = |letter, flags| {
        [&id(letter), &[0; 8][..], b"192.0.2.9", &[0; 37], &[0, 1, 0, 2, 0, flags, 0, 3, 0, 0]].concat()
    };
    let extension = |kind, data: &[u8]| [&[0, 0, 0, 8 + data.len() as u8, 0, kind, 0, 0], data].concat();
    let forgotten = [id(b'd'), vec![1; 8]].concat();
    let extensions = [(0, &b"b.test\0\0"[..]), (1, b"bee\0\0\0\0\0"), (2, &forgotten), (3, &id(b'f')), (4, &[1; 8])];
    let extensions = extensions.map(|(kind, data)| extension(kind, data)).concat();
    let short = |kind: u8, sender: u8, counts: [u8; 2], body: &[u8]| {
        let mut head =
            [&b"RCmb"[..], &[0, 0, 0, 0, 0, 1, 0, 1, 0, kind, 0, counts[0]], &[0; 24], &id(sender), &[0; 136]].concat();
        (head[23], head[31], head[82], head[175], head[209], head[211], head[213]) = (3, 3, 255, counts[1], 2, 1, 4);
        if sender == b'd' {
            head[88..128].fill(b'b');
        }
        [&[8 * kind][..], &((head.len() + body.len()) as u16).to_be_bytes(), &head, body].concat()
    };
    let messages = [
        short(0, b'b', [2, 5], &[gossip(b'a', 5), gossip(b'9', 2), extensions].concat()),
        short(1, b'd', [0, 0], &[]),
        short(2, b'8', [0, 0], &[]),
        [short(3, b'b', [0, 0], &id(b'a')), short(6, b'b', [0, 0], &[])].concat(),
        [short(3, b'c', [0, 0], &id(b'b')), short(5, b'd', [0, 0], &[])].concat(),
        short(4, b'b', [0, 0], b"\0\0\0\x01\0\0\0\x02chi"),
        short(UPDATE, b'b', [0, 0], &[&9_u64.to_be_bytes()[..], &id(b'c'), &[255; 8]].concat()),
        short(8, b'c', [0, 0], &[]),
    ];
    messages.iter().cloned().chain([messages.concat()]).collect()
}

pub fn check(mut input: &[u8]) -> Verdict {
    _ = Message::decode(input);
    let mut nodes = ['a', 'c'].map(|own| Node {
        cluster: nodes::start(nodes::reload(&nodes::file(own))),
        links: Vec::new(),
        now: 0,
    });
    nodes.iter_mut().for_each(|node| node.step(Input::Tick));
    while let Some((&[choice, high, low], rest)) = input.split_first_chunk() {
        let Some((short, rest)) = rest.split_at_checked(u16::from_be_bytes([high, low]).into()) else { break };
        let Some(Ok(Some(message))) = expand(short).map(|bytes| Message::decode(&bytes)) else { break };
        assert_eq!(Message::decode(&message.encode().parts().concat()), Ok(Some(message.clone())));
        nodes.iter_mut().for_each(|node| node.receive(choice, message.clone()));
        input = rest;
    }
    nodes.iter_mut().for_each(|node| nodes::inspect(&mut node.cluster));
    Verdict::of(input.is_empty())
}

fn expand(short: &[u8]) -> Option<Vec<u8>> {
    let bitmap = |short: &[u8; 8]| short.map(|byte| [byte; 256]).concat();
    let (head, rest) = short.split_at_checked(SLOTS_AT)?;
    let (slots, rest) = rest.split_first_chunk()?;
    let (rest, more_slots) = match rest.split_last_chunk() {
        Some((rest, slots)) if head[13] == UPDATE => (rest, bitmap(slots)),
        _ => (rest, Vec::new()),
    };
    let mut bytes = [head, &bitmap(slots), rest, &more_slots].concat();
    let len = bytes.len() as u32;
    bytes[4..8].copy_from_slice(&len.to_be_bytes());
    Some(bytes)
}

impl Node {
    /// The low bits choose a new link or one of the latest, which may be closed.
    fn receive(&mut self, choice: u8, message: Message) {
        let address = Ipv4Addr::new(192, 0, 2, 2).into();
        let link = match usize::from(choice % 8).checked_sub(1) {
            Some(age) => self.links.iter().rev().nth(age).copied(),
            None => self.cluster.accept(self.now, address, address).inspect(|&link| self.links.push(link)),
        };
        link.into_iter().for_each(|link| self.step(Input::Received(link, message.clone())));
        self.now += 16 * Millis::from(choice / 8);
        self.step(Input::Tick);
    }

    fn step(&mut self, input: Input) {
        let mut actions = Vec::new();
        self.cluster.step(self.now, input, &mut actions);
        for action in actions {
            match action {
                Action::Connect { link, .. } => {
                    self.links.push(link);
                    self.step(Input::Connected(link));
                }
                Action::Send { message, .. } => {
                    assert_eq!(Message::decode(&message.encode().parts().concat()), Ok(Some(message)));
                }
                Action::Store(draft) => {
                    nodes::reload(draft.text());
                    self.step(Input::Stored(draft.stored()));
                }
                Action::Note(line) | Action::Warn(line) => crate::assert_one_line(line.as_bytes()),
                Action::Close(_) | Action::Apply | Action::Deliver(_) => {}
            }
        }
    }
}
