//! Requests. They parse the same in pieces as whole, and again after being encoded.
//!
//! The first byte says whether the client has authenticated, and seeds the sizes of the pieces.

use ochre_resp::{Limits, Parsed, Parser, ProtocolError, encode};

use crate::Verdict;

type Request = Vec<Vec<u8>>;

const TRUSTED: Limits = Limits { max_bulk_len: 1 << 20, authenticated: true };

pub fn seeds() -> Vec<Vec<u8>> {
    let long = [b"\x01", &ochre_testkit::encode(["RPUSH", &"x".repeat(120)].repeat(6))[..]].concat();
    vec![long, b"\0*1\r\n$4\r\nPING\r\n*0\r\n*-1\r\n".into(), b"\x03SET \"a\\x41\\n\" 'b\\''\r\n\nGET a\n".into()]
}

pub fn check(input: &[u8]) -> Verdict {
    let [choice, wire @ ..] = input else { return Verdict::Refused };
    let (limits, mut rng) =
        (Limits { authenticated: choice % 2 == 1, ..TRUSTED }, fastrand::Rng::with_seed((*choice).into()));
    let whole = parse(wire, limits, || wire.len());
    assert_eq!(parse(wire, limits, || rng.usize(1..=usize::from(choice / 8) + 1)), whole);

    let (requests, end) = whole;
    let (mut arrays, mut lines) = (Vec::new(), Vec::new());
    for request in &requests {
        encode::command(&mut arrays, request);
        lines
            .extend(request.iter().flat_map(|word| format!("\"{}\" ", word.escape_ascii()).into_bytes()).chain(*b"\n"));
    }
    for wire in [arrays, lines] {
        assert_eq!(parse(&wire, TRUSTED, || wire.len()), (requests.clone(), Ok(wire.len())));
    }
    Verdict::of(end.is_ok())
}

/// The requests, and then their length or the error that follows them.
fn parse(
    wire: &[u8],
    limits: Limits,
    mut piece: impl FnMut() -> usize,
) -> (Vec<Request>, Result<usize, ProtocolError>) {
    let (mut parser, mut requests, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        let mut arguments = Vec::new();
        let (len, words) = match parser.parse(&wire[start..end], limits, &mut arguments) {
            Ok(Parsed::Array { len }) => (len, arguments.into_iter().map(Vec::from).collect()),
            Ok(Parsed::Inline { len, words }) => (len, words),
            Ok(Parsed::Incomplete) if end == wire.len() => return (requests, Ok(start)),
            Ok(Parsed::Incomplete) => {
                assert!(arguments.is_empty());
                end = wire.len().min(end + piece());
                continue;
            }
            Err(error) => return (requests, Err(error)),
        };
        start += len;
        requests.push(words);
    }
}
