//! The rules of ACL SETUSER. What ACL LIST then shows is one line, and describes the same user.

use crate::server::{call, run};
use crate::{Verdict, assert_one_line};

/// Between rules, which may hold spaces and line breaks.
const SEPARATOR: u8 = 0xff;

pub fn seeds() -> Vec<Vec<u8>> {
    let hash = format!("#{0},!{0},#{0}", "5e".repeat(32));
    let users = [
        "on,nopass,~*,&*,+@all",
        "off,>secret,>other,<secret,resetpass,skip-sanitize-payload",
        "allkeys,allchannels,allcommands,-@dangerous,+info,-client|kill,sanitize-payload",
        "%R~read:*,%W~write:[a-z]?,%RW~both,&news.*,resetkeys,~a,resetchannels,&b",
        "nocommands,+@read,-get,+config|get,+select|0,-@slow,+@hash",
        "(+get ~a* &b),(+set,%W~c),clearselectors,(),reset,(allkeys +@list)",
        &hash,
    ];
    users.map(|rules| rules.bytes().map(|byte| if byte == b',' { SEPARATOR } else { byte }).collect()).into()
}

pub fn check(input: &[u8]) -> Verdict {
    let Some(line) = describe(input.split(|&byte| byte == SEPARATOR)) else { return Verdict::Refused };
    assert_one_line(&line);
    let again = describe(line.split(|&byte| byte == b' '));
    assert_eq!(again.map(|line| line.escape_ascii().to_string()), Some(line.escape_ascii().to_string()));
    Verdict::Accepted
}

/// The rules that ACL LIST shows for a user who is reset and then given these.
fn describe<'a>(rules: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let reply = call(["ACL", "SETUSER", "u", "reset"].map(str::as_bytes).into_iter().chain(rules));
    assert_one_line(reply.bytes());
    (!reply.is_error()).then(|| {
        let users = run("ACL LIST");
        users.items().iter().find_map(|line| line.bytes().strip_prefix(b"user u ")).expect("it is listed").to_vec()
    })
}
