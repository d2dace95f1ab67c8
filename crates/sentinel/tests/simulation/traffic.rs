//! Carries messages over the connections, and serves them at the other end.

use ochre_resp::Value;
use ochre_sentinel::{Input, Millis, Ticket};

use crate::network::{Connection, Host, Request, Response, ip_of};
use crate::world::{Event, Happening, World};

/// After this, a message that could not be delivered is tried again.
const RETRANSMISSION: Millis = 200;

impl World {
    /// Each message has one such event, which delivers the oldest.
    pub(crate) fn transmit(&mut self, event: Event) {
        let delay = self.rng.u64(..=self.weather.max_delay);
        self.after(delay, event);
    }

    pub(crate) fn request(&mut self, id: u64, words: Vec<String>) {
        self.connections.get_mut(&id).unwrap().requests.push_back(Request::Command(words));
        self.transmit(Event::Request(id));
    }

    pub(crate) fn answer(&mut self, id: u64, value: Value) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.is_busy = false;
            self.respond(id, Response::Reply(value));
        }
    }

    pub(crate) fn close_where(&mut self, is_doomed: impl Fn(&Connection) -> bool) {
        let open = self.connections.iter().filter(|(_, it)| it.is_accepted && !it.is_closed && is_doomed(it));
        Vec::from_iter(open.map(|(&id, _)| id)).into_iter().for_each(|id| self.respond(id, Response::Reset));
    }

    pub(crate) fn deliver_request(&mut self, id: u64) {
        if !self.arrives(id, true) {
            return;
        }
        let connection = self.connections.get_mut(&id).unwrap();
        let (to, request) = (connection.to, connection.requests.pop_front().unwrap());
        match request {
            _ if connection.is_closed => {}
            Request::Open => self.respond(id, if self.is_up(to) { Response::Accepted } else { Response::Reset }),
            Request::Command(words) if words[0] == "PING" && self.nodes.get(to).is_some_and(|node| node.is_loading) => {
                self.answer(id, Value::Error("LOADING".into()));
            }
            Request::Command(words) if words[0] == "PING" => self.answer(id, Value::Simple("PONG".into())),
            Request::Command(words) if words.get(1).is_some_and(|word| word == "SETNAME") => self.answer(id, ok()),
            Request::Command(words) if to < self.nodes.len() => {
                let value = self.serve(id, to, words);
                self.answer(id, value);
            }
            Request::Command(words) => {
                connection.is_busy = true;
                self.step(to, Input::Request { ticket: Ticket(id), words: words.into_iter().map(Vec::from).collect() });
            }
        }
    }

    pub(crate) fn deliver_response(&mut self, id: u64) {
        if !self.arrives(id, false) {
            return;
        }
        let connection = self.connections.get_mut(&id).unwrap();
        let (host, link) = (connection.from, connection.link);
        let input = match connection.responses.pop_front().unwrap() {
            Response::Accepted => Input::Connected { link, local_ip: ip_of(host) },
            Response::Reply(value) => Input::Reply { link, value },
            Response::Reset => Input::Closed { link },
        };
        self.step(host, input);
    }

    fn respond(&mut self, id: u64, response: Response) {
        let connection = self.connections.get_mut(&id).unwrap();
        if !connection.is_closed {
            (connection.is_accepted, connection.is_closed) = (true, matches!(response, Response::Reset));
            connection.responses.push_back(response);
            self.transmit(Event::Response(id));
        }
    }

    /// Whether the oldest message in one direction arrives now. If not, it comes later or never.
    fn arrives(&mut self, id: u64, is_request: bool) -> bool {
        let Some(connection) = self.connections.get(&id).filter(|connection| !connection.is_lost) else { return false };
        let (receiver, event) =
            if is_request { (connection.to, Event::Request(id)) } else { (connection.from, Event::Response(id)) };
        let is_stalled = self.machines.get(&receiver).is_some_and(|machine| machine.stalled_until > self.now);
        if is_stalled || !self.weather.joins(connection.from, connection.to) {
            self.after(RETRANSMISSION, event);
        } else if is_request && connection.is_busy && !connection.is_closed {
            self.after(2, event);
        } else if !self.happens(self.weather.losses) {
            return true;
        } else {
            let connection = self.connections.get_mut(&id).unwrap();
            let (host, link) = (connection.from, connection.link);
            connection.is_lost = true;
            // Most losses are noticed.
            if self.rng.u8(..4) > 0 {
                self.tell(host, RETRANSMISSION, Happening::Input(Input::Closed { link }));
            }
        }
        false
    }

    fn serve(&mut self, id: u64, host: Host, words: Vec<String>) -> Value {
        let connection = self.connections.get_mut(&id).unwrap();
        match (&*words[0], &mut connection.transaction) {
            ("EXEC", queued) => {
                let queued = queued.take().unwrap();
                return Value::Array(queued.into_iter().map(|words| self.serve(id, host, words)).collect());
            }
            (_, Some(queued)) => queued.push(words),
            ("MULTI", queued) => *queued = Some(Vec::new()),
            ("SUBSCRIBE", _) => connection.is_subscribed = true,
            ("CLIENT", _) => {
                let (from, link, are_subscribed) = (connection.from, connection.link, words[3] == "pubsub");
                self.close_where(|it| {
                    it.to == host && it.is_subscribed == are_subscribed && (it.from, it.link) != (from, link)
                });
            }
            ("PUBLISH", _) => self.publish(host, &words),
            ("INFO", _) => return self.nodes[host].info(self.now, self.replicas_of(host)),
            _ => return self.nodes[host].obey(&words),
        }
        ok()
    }

    /// A message on a primary reaches the subscribers of its replicas too.
    fn publish(&mut self, host: Host, words: &[String]) {
        let hosts = Vec::from_iter(self.replicas_of(host).chain([host]));
        let subscribers = self.connections.iter().filter(|(_, it)| it.is_subscribed && hosts.contains(&it.to));
        for id in Vec::from_iter(subscribers.map(|(&id, _)| id)) {
            self.respond(id, Response::Reply(Value::Array(["message", &words[1], &words[2]].map(Value::bulk).into())));
        }
    }

    fn replicas_of(&self, host: Host) -> impl Iterator<Item = Host> {
        (0..self.nodes.len())
            .filter(move |&other| self.nodes[other].upstream == Some(host) && self.nodes[other].is_linked)
    }
}

fn ok() -> Value {
    Value::Simple("OK".into())
}
