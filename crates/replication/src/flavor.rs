//! What each kind of replica can hold.
//!
//! Redis and Valkey answer a command that they do not know with a line in their own log, and go on with other data than
//! their primary has. So the stream to such a replica is screened, and ends before the first command that would fail. The
//! replica then needs a snapshot, which it gets only if it can hold all that is in it.

use ochre_engine::SyncRequest;
use ochre_rdb::{Dialect, Need, payload};
use ochre_resp::{Arguments, Limits, Parsed, Parser};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Also a tool, which is given everything as it is.
    Ochre,
    Redis,
    Valkey,
    /// Before version 9.
    OldValkey,
}

/// Looks through a stream that starts between two commands.
pub struct Screen {
    flavor: Flavor,
    parser: Parser,
    /// The start of a command, which is at `offset`.
    unfinished: Vec<u8>,
    offset: u64,
}

/// A command that a replica would fail at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    pub command: String,
    /// Where it ends.
    pub offset: u64,
}

/// Those that ochre's own journal has, and those that it may relay from Redis.
const REDIS_COMMANDS: &[&str] = &["XNACK", "XCFGSET", "XIDMPRECORD", "XDELEX", "XACKDEL", "DELEX", "INCREX"];
const REDIS_TRIMMING: &[&str] = &["ACKED", "DELREF", "KEEPREF", "IDMP", "IDMPAUTO"];
const REDIS_BIT_OPERATIONS: &[&str] = &["DIFF", "DIFF1", "ANDOR", "ONE"];
const FIELD_DEADLINES: &[&str] = &["HPEXPIREAT", "HPERSIST", "HSETEX"];

impl Flavor {
    pub(crate) const COUNT: usize = 4;

    pub fn of(request: &SyncRequest) -> Self {
        match request.major_version {
            _ if request.is_ochre || request.is_snapshot_only => Self::Ochre,
            _ if request.start == ochre_engine::SyncStart::Untracked => Self::Ochre,
            Some(9..) => Self::Valkey,
            Some(_) => Self::OldValkey,
            None => Self::Redis,
        }
    }

    /// The dialect that its snapshot must be in, if that matters.
    pub fn dialect(self) -> Option<Dialect> {
        match self {
            Self::Ochre => None,
            Self::Redis => Some(Dialect::Redis),
            Self::Valkey | Self::OldValkey => Some(Dialect::Valkey),
        }
    }

    pub fn can_hold(self, need: Need) -> bool {
        match need {
            Need::FieldDeadlines => self != Self::OldValkey,
            Need::RedisStream => matches!(self, Self::Ochre | Self::Redis),
            Need::Bloom => self == Self::Ochre,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ochre => "ochre",
            Self::Redis => "Redis",
            Self::Valkey => "Valkey",
            Self::OldValkey => "Valkey before 9.0",
        }
    }

    fn can_apply(self, words: &[&[u8]]) -> bool {
        let is = |word: &[u8], names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
        let need = match words {
            [name, ..] if name.get(..3).is_some_and(|prefix| is(prefix, &["BF."])) => Need::Bloom,
            [name, _, _, value, ..] if is(name, &["RESTORE"]) => return self.can_restore(value),
            [name, verb, value, ..] if is(name, &["FUNCTION"]) && is(verb, &["RESTORE"]) => {
                return self.can_restore(value);
            }
            [name, ..] if is(name, FIELD_DEADLINES) => Need::FieldDeadlines,
            [name, ..] if is(name, REDIS_COMMANDS) => Need::RedisStream,
            [name, operation, ..] if is(name, &["BITOP"]) && is(operation, REDIS_BIT_OPERATIONS) => Need::RedisStream,
            [name, _, options @ ..] if is(name, &["XADD", "XTRIM"]) && has_redis_option(options) => Need::RedisStream,
            _ => return true,
        };
        self.can_hold(need)
    }

    fn can_restore(self, value: &[u8]) -> bool {
        let (need, dialect) = payload::needs(value);
        need.is_none_or(|need| self.can_hold(need)) && dialect.is_none_or(|it| self.dialect() == Some(it))
    }
}

/// Reads the options of XADD or XTRIM up to the ID of the entry, after which any word may be a field.
fn has_redis_option(mut options: &[&[u8]]) -> bool {
    let is = |word: &[u8], names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    loop {
        options = match options {
            [option, ..] if is(option, REDIS_TRIMMING) => return true,
            [option, b"=" | b"~", _, rest @ ..] if is(option, &["MAXLEN", "MINID"]) => rest,
            [option, _, rest @ ..] if is(option, &["MAXLEN", "MINID", "LIMIT"]) => rest,
            [option, rest @ ..] if is(option, &["NOMKSTREAM"]) => rest,
            _ => return false,
        }
    }
}

impl Screen {
    /// Gives `None` for a replica that takes everything.
    pub fn new(flavor: Flavor, offset: u64) -> Option<Self> {
        (flavor != Flavor::Ochre).then(|| Self { flavor, parser: Parser::default(), unfinished: Vec::new(), offset })
    }

    /// Looks at the commands that end in the next piece. After an error, that piece must not be sent.
    pub fn check(&mut self, piece: &[u8]) -> Result<(), Unfit> {
        const LIMITS: Limits = Limits { max_bulk_len: usize::MAX / 2, authenticated: true };
        self.unfinished.extend_from_slice(piece);
        let (mut words, mut done) = (Arguments::new(), 0);
        loop {
            done += match self.parser.parse(&self.unfinished[done..], LIMITS, &mut words) {
                Ok(Parsed::Array { len } | Parsed::Inline { len, .. }) => len,
                Ok(Parsed::Incomplete) => break,
                Err(_) => {
                    let offset = self.offset + self.unfinished.len() as u64;
                    return Err(Unfit { command: "a stream from the middle of a command".into(), offset });
                }
            };
            if !self.flavor.can_apply(&words) {
                let shown = words.iter().take(2).map(|word| word[..word.len().min(128)].escape_ascii().to_string());
                return Err(Unfit { command: Vec::from_iter(shown).join(" "), offset: self.offset + done as u64 });
            }
            words.clear();
        }
        self.unfinished.drain(..done);
        self.offset += done as u64;
        if done > 0 {
            self.unfinished.shrink_to(4 * piece.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_screen_finds_the_first_unfit_command_however_the_stream_is_split() {
        let fit = ["SET BF.ADD XNACK", "XADD x MAXLEN 5 1-1 ACKED ACKED", "XADD ACKED 1-1 a b", "BITOP AND ONE a"];
        for (command, unfit_for) in [
            ("BF.ADD filter a", &[Flavor::Redis, Flavor::Valkey, Flavor::OldValkey][..]),
            ("xnack x g SILENT IDS 1 1-1", &[Flavor::Valkey, Flavor::OldValkey]),
            ("XADD x NOMKSTREAM MINID = 1-1 ACKED 1-2 a b", &[Flavor::Valkey, Flavor::OldValkey]),
            ("HPEXPIREAT h 1 FIELDS 1 f", &[Flavor::OldValkey]),
        ] {
            let mut stream = Vec::new();
            for line in fit.iter().chain([&command]) {
                ochre_resp::encode::command(&mut stream, &Vec::from_iter(line.split(' ')));
            }
            for flavor in [Flavor::Redis, Flavor::Valkey, Flavor::OldValkey] {
                for step in [1, 7, stream.len()] {
                    let mut screen = Screen::new(flavor, 100).unwrap();
                    let found = stream.chunks(step).find_map(|piece| screen.check(piece).err());
                    let expected = unfit_for.contains(&flavor).then_some(100 + stream.len() as u64);
                    assert_eq!(found.map(|unfit| unfit.offset), expected, "{command} for {flavor:?}");
                }
            }
        }
    }
}
