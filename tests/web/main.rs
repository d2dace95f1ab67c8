//! The HTTP port: its probes, metrics, guards and limits, and the dashboard in a browser.

mod access;
mod dashboard;
mod metrics;
mod probes;

use std::io::{Read, Write};
use std::net::TcpStream;

use ochre_testkit::{PATIENCE, Server, ServerBuilder, free_port};

/// An HTTP port on loopback.
#[derive(Clone, Copy)]
struct Web(u16);

struct Response {
    status: u16,
    /// In lower case.
    head: String,
    body: String,
}

/// A server with an HTTP port, not started yet.
fn ochre(args: &[&str]) -> (ServerBuilder, Web) {
    let port = free_port();
    let builder = Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(args);
    (builder.args(["--workers", "2", "--http-port", &port.to_string()]), Web(port))
}

fn start(args: &[&str]) -> (Server, Web) {
    let (builder, web) = ochre(args);
    (builder.start(), web)
}

#[track_caller]
fn ok(server: &Server, line: &str) {
    assert_eq!(server.client().run(line).to_string(), "+OK", "{line}");
}

impl Web {
    fn connect(self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.0)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn get(self, path: &str) -> Response {
        self.get_with(path, &[])
    }

    fn get_with(self, path: &str, headers: &[&str]) -> Response {
        let host = if headers.iter().any(|it| it.starts_with("Host:")) { "" } else { "Host: 127.0.0.1\r\n" };
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        self.send(format!("GET {path} HTTP/1.1\r\nConnection: close\r\n{host}{headers}\r\n").as_bytes())
    }

    fn send(self, request: &[u8]) -> Response {
        let (mut stream, mut response) = (self.connect(), Vec::new());
        // A server that refuses a request may close before it has read all of it.
        _ = stream.write_all(request);
        _ = stream.read_to_end(&mut response);
        let response = String::from_utf8(response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("there is a response");
        Response { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }
}

impl Response {
    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }
}
