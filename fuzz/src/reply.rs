//! Replies. They end at the same byte in pieces as whole, and keep their value through encoding.

use ochre_resp::{Protocol, ReplyScanner, Value};

use crate::Verdict;

const MAX_LEN: usize = 1 << 16;

pub fn seeds() -> Vec<Vec<u8>> {
    let aggregates = "|1\r\n+a\r\n#t\r\n%1\r\n=5\r\ntxt:a\r\n~2\r\n,1.5\r\n>1\r\n(7\r\n";
    ["*5\r\n$1\r\na\r\n$-1\r\n*-1\r\n:-3\r\n-ERR a\r\n", "!1\r\nE\r\n", aggregates].map(Vec::from).into()
}

pub fn check(input: &[u8]) -> Verdict {
    let (whole, mut scanner) = (ReplyScanner::new(MAX_LEN).scan(input), ReplyScanner::new(MAX_LEN));
    let mut pieces = (0..=input.len()).map(|end| scanner.scan(&input[..end]));
    assert_eq!(pieces.find(|outcome| *outcome != Ok(None)).unwrap_or(Ok(None)), whole);
    let Ok(value) = Value::parse(input) else { return Verdict::Refused };
    assert!(input.len() > MAX_LEN || whole == Ok(Some(input.len())));

    // Encoding has one null, and keeps an error on one line.
    let encoded = |value: &Value| {
        let mut wire = Vec::new();
        value.encode(&mut wire, Protocol::Resp3);
        wire
    };
    let wire = encoded(&value);
    assert_eq!(encoded(&Value::parse(&wire).unwrap()), wire);
    Verdict::Accepted
}
