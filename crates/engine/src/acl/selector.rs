//! One set of commands, keys and channels. A request must fit a single selector as a whole.

use bitflags::{Flags as _, bitflags};
use indexmap::{IndexMap, IndexSet};
use ochre_config::ChannelDefault;
use ochre_values::glob;

use super::RuleError;
use crate::args::Keyword;
use crate::command::key_spec::KeyFlags;
use crate::command::{Categories, Command, Flags, TABLE};
use crate::error::CommandError;

#[derive(Clone, PartialEq)]
pub(crate) struct Selector {
    /// By [`Command::index`].
    allowed: Box<[bool]>,
    /// Commands that are allowed with one first argument, as in `+select|0`.
    first_arguments: Vec<(usize, Box<[u8]>)>,
    /// Whether the rules below start from `+@all` or from `-@all`.
    starts_from_all: bool,
    /// In lower case, without those that a later one replaces.
    command_rules: Vec<Vec<u8>>,
    /// `None` for all keys.
    keys: Option<IndexMap<Box<[u8]>, KeyRule>>,
    /// `None` for all channels.
    channels: Option<IndexSet<Box<[u8]>>>,
}

#[derive(Clone, Copy, PartialEq)]
struct KeyRule {
    access: Access,
    /// Whether the pattern is plain text and a star, as most are.
    is_prefix: bool,
}

bitflags! {
    /// What a command needs of a key. With neither, any pattern that matches will do.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Access: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

/// Why a request is refused, with the index of the word. Of several selectors' reasons, the greatest is given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

const MAX_FIRST_ARGUMENTS: usize = 1024;

/// What files from Redis may name, and ochre does not have. A rule for one is kept, and has no effect.
const ABSENT: &str = "@cms @cuckoo @json @search @tdigest @timeseries @topk \
    module|load module|loadex module|unload cluster|migration cluster|syncslots cluster|slot-stats \
    trimslots vadd vcard vdim vemb vgetattr \
    vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim arcount ardel ardelrange arget argetrange argrep arinfo \
    arinsert arlastitems arlen armget armset arnext arop arring arscan arseek arset";

impl Selector {
    /// No commands and no keys.
    pub(super) fn new(channels: ChannelDefault) -> Self {
        Self {
            allowed: TABLE.of_all_modes().map(|_| false).collect(),
            first_arguments: Vec::new(),
            starts_from_all: false,
            command_rules: Vec::new(),
            keys: Some(IndexMap::new()),
            channels: (channels == ChannelDefault::None).then(IndexSet::new),
        }
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.starts_from_all && self.command_rules.is_empty() && self.keys.is_none() && self.channels.is_none()
    }

    /// A quick test for the commonest requests. If it fails, [`Selector::check`] decides.
    #[inline(always)]
    pub(super) fn surely_permits(&self, command: &Command, words: &[&[u8]]) -> bool {
        self.allowed[command.index] && command.has_sole_key && self.has_key(words[1], command.access)
    }

    pub(super) fn check(&self, command: &Command, words: &[&[u8]]) -> Result<(), Denial> {
        let allows_first = |(index, argument): &(usize, Box<[u8]>)| {
            *index == command.index && words.get(1).is_some_and(|word| word.eq_ignore_ascii_case(argument))
        };
        if !self.allowed[command.index] && !command.is(Flags::NO_AUTH) && !self.first_arguments.iter().any(allows_first)
        {
            return Err(Denial::Command);
        }
        if self.keys.is_some() && !command.keys.is_empty() {
            // A request whose count of keys is wrong fails before it touches any.
            let mut keys = command.keys_of(words).into_iter().flatten();
            let is_denied = |&(index, flags): &(usize, KeyFlags)| {
                !flags.contains(KeyFlags::NOT_KEY) && !self.has_key(words[index], Access::for_flags(flags))
            };
            keys.find(is_denied).map_or(Ok(()), |(index, _)| Err(Denial::Key(index)))?;
        }
        let (mut indexes, is_pattern) = match &*command.name {
            _ if !command.is(Flags::PUBSUB) => return Ok(()),
            "publish" | "spublish" => (1..2, false),
            "subscribe" | "ssubscribe" => (1..words.len(), false),
            "psubscribe" => (1..words.len(), true),
            _ => return Ok(()),
        };
        indexes.find(|&index| !self.has_channel(words[index], is_pattern)).map_or(Ok(()), |it| Err(Denial::Channel(it)))
    }

    pub(super) fn reads_all_keys(&self) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.get(&b"*"[..]).is_some_and(|it| it.access.contains(Access::READ)))
    }

    /// A pattern must be one of the selector's own, letter for letter.
    pub(super) fn has_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        self.channels.as_ref().is_none_or(|patterns| {
            if is_pattern { patterns.contains(name) } else { patterns.iter().any(|it| glob::matches(it, name)) }
        })
    }

    pub(super) fn has_channels_of(&self, other: &Self) -> bool {
        self.channels.as_ref().is_none_or(|own| other.channels.as_ref().is_some_and(|others| own.is_superset(others)))
    }

    #[inline(always)]
    fn has_key(&self, key: &[u8], needed: Access) -> bool {
        let Some(keys) = &self.keys else { return true };
        keys.iter().any(|(pattern, rule)| {
            rule.access.contains(needed)
                && if rule.is_prefix {
                    starts_with(key, &pattern[..pattern.len() - 1])
                } else {
                    glob::matches(pattern, key)
                }
        })
    }

    pub(super) fn apply(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        // A rule is stored and shown as one word.
        if rule.iter().any(breaks_words) {
            return Err(RuleError::Syntax);
        }
        match (&*Keyword::of(rule), rule) {
            (b"ALLKEYS" | b"~*", _) => self.keys = None,
            (b"RESETKEYS", _) => self.keys = Some(IndexMap::new()),
            (b"ALLCHANNELS" | b"&*", _) => self.channels = None,
            (b"RESETCHANNELS", _) => self.channels = Some(IndexSet::new()),
            (b"ALLCOMMANDS" | b"+@ALL", _) => self.start_from(true),
            (b"NOCOMMANDS" | b"-@ALL", _) => self.start_from(false),
            (_, [b'~' | b'%', ..]) => self.add_keys(rule)?,
            (_, [b'&', pattern @ ..]) => {
                self.channels.as_mut().ok_or(RuleError::ChannelAfterAll)?.insert(pattern.into());
            }
            (_, [b'+' | b'-', ..]) => self.change_commands(rule.to_ascii_lowercase())?,
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let keys = self.keys.as_mut().ok_or(RuleError::KeyAfterAll)?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let access = match &*Keyword::of(parts.next().unwrap_or_default()) {
            b"%R" => Access::READ,
            b"%W" => Access::WRITE,
            b"%RW" | b"%WR" => Access::all(),
            _ if rule[0] == b'~' => Access::all(),
            _ => return Err(RuleError::Syntax),
        };
        let pattern = parts.next().unwrap_or_default();
        let is_plain = |text: &[u8]| !text.is_empty() && !text.iter().any(|byte| b"*?[\\".contains(byte));
        let is_prefix = pattern.strip_suffix(b"*").is_some_and(is_plain);
        let rule = keys.entry(pattern.into()).or_insert(KeyRule { access, is_prefix });
        rule.access |= access;
        // This is shown as `~*`, after which no other pattern could be read back.
        if pattern == b"*" && rule.access.is_all() {
            self.keys = None;
        }
        Ok(())
    }

    fn start_from(&mut self, all: bool) {
        self.allowed.fill(all);
        self.first_arguments.clear();
        self.command_rules.clear();
        self.starts_from_all = all;
    }

    fn change_commands(&mut self, rule: Vec<u8>) -> Result<(), RuleError> {
        let (is_allowed, name) = (rule[0] == b'+', &rule[1..]);
        let own_name = name.split(|&byte| byte == b'|').next().unwrap_or_default();
        if let Some(category) = name.strip_prefix(b"@").and_then(Categories::named) {
            let members = TABLE.of_all_modes().filter(|command| command.categories.contains(category));
            members.for_each(|command| self.set(command, is_allowed));
        } else if let Some(command) = TABLE.find_by_full_name(name) {
            self.set(command, is_allowed);
        } else if !is_absent(own_name) && !is_absent(name) {
            self.allow_first_argument(name, is_allowed)?;
        }
        let is_replaced = |old: &[u8]| old.strip_prefix(name).is_some_and(|rest| matches!(rest, [] | [b'|', ..]));
        self.command_rules.retain(|old| !is_replaced(&old[1..]));
        if self.command_rules.len() >= self.allowed.len() + MAX_FIRST_ARGUMENTS {
            return Err(RuleError::TooMany);
        }
        self.command_rules.push(rule);
        Ok(())
    }

    fn allow_first_argument(&mut self, name: &[u8], is_allowed: bool) -> Result<(), RuleError> {
        let bar = memchr::memrchr(b'|', name).filter(|_| is_allowed).ok_or(RuleError::UnknownName)?;
        let (command, argument) =
            (TABLE.find_by_full_name(&name[..bar]).ok_or(RuleError::UnknownName)?, &name[bar + 1..]);
        if command.name.contains('|') {
            return Err(RuleError::ArgumentOfSubcommand);
        } else if argument.is_empty() {
            return Err(RuleError::Syntax);
        } else if !command.subcommands.is_empty() {
            return Err(RuleError::UnknownName);
        }
        let entry = (command.index, argument.into());
        if !self.first_arguments.contains(&entry) {
            self.first_arguments.push(entry);
        }
        Ok(())
    }

    fn set(&mut self, command: &Command, is_allowed: bool) {
        self.first_arguments.retain(|&(index, _)| index != command.index);
        command.with_subcommands().for_each(|it| self.allowed[it.index] = is_allowed);
    }

    pub(crate) fn command_rules(&self) -> Vec<Vec<u8>> {
        let start = if self.starts_from_all { b"+@all" } else { b"-@all" };
        std::iter::once(start.to_vec()).chain(self.command_rules.iter().cloned()).collect()
    }

    pub(crate) fn key_rules(&self) -> Vec<Vec<u8>> {
        let Some(keys) = &self.keys else { return vec![b"~*".to_vec()] };
        let sign = |access| match access {
            Access::READ => "%R~",
            Access::WRITE => "%W~",
            _ => "~",
        };
        keys.iter().map(|(pattern, rule)| [sign(rule.access).as_bytes(), pattern].concat()).collect()
    }

    pub(crate) fn channel_rules(&self) -> Vec<Vec<u8>> {
        let Some(channels) = &self.channels else { return vec![b"&*".to_vec()] };
        channels.iter().map(|pattern| [b"&", &**pattern].concat()).collect()
    }

    /// Those that make a new selector into this one.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let reset = Vec::from_iter(self.channels.as_ref().map(|_| b"resetchannels".to_vec()));
        [self.key_rules(), reset, self.channel_rules(), self.command_rules()].concat()
    }
}

/// Prefixes are short, and a call to compare them would cost more than the rest of the check.
#[inline(always)]
fn starts_with(key: &[u8], prefix: &[u8]) -> bool {
    key.len() >= prefix.len() && key.iter().zip(prefix).all(|(one, other)| one == other)
}

pub(crate) fn is_absent(name: &[u8]) -> bool {
    ABSENT.split(' ').any(|absent| absent.as_bytes() == name)
}

pub(super) fn breaks_words(byte: &u8) -> bool {
    matches!(byte, 0 | b' ' | b'\t'..=b'\r')
}

impl Categories {
    pub(crate) fn named(name: &[u8]) -> Option<Self> {
        Self::FLAGS.iter().find(|flag| name.eq_ignore_ascii_case(flag.name().as_bytes())).map(|flag| *flag.value())
    }
}

impl Access {
    pub(crate) fn for_flags(flags: KeyFlags) -> Self {
        let mut access = Self::empty();
        access.set(Self::READ, flags.contains(KeyFlags::ACCESS));
        access.set(Self::WRITE, flags.intersects(KeyFlags::INSERT | KeyFlags::UPDATE | KeyFlags::DELETE));
        access
    }
}

impl Denial {
    /// What the client is told, after `start`. It names no key or channel.
    pub(crate) fn error(self, start: &[u8], command: &Command, user: &[u8]) -> CommandError {
        match self {
            Self::Command => CommandError::quoting(&[start, &self.explain(command, &[], user)]),
            Self::Key(_) => CommandError::quoting(&[start, b"No permissions to access a key"]),
            Self::Channel(_) => CommandError::quoting(&[start, b"No permissions to access a channel"]),
        }
    }

    /// What an administrator is told.
    pub(crate) fn explain(self, command: &Command, words: &[&[u8]], user: &[u8]) -> Vec<u8> {
        let (verb, object, kind) = match self {
            Self::Command => ("run", command.name.as_bytes(), "command"),
            Self::Key(index) => ("access", words[index], "key"),
            Self::Channel(index) => ("access", words[index], "channel"),
        };
        [b"User ", user, b" has no permissions to ", verb.as_bytes(), b" the '", object, b"' ", kind.as_bytes()]
            .concat()
    }

    /// What a command gets that was allowed when it was queued.
    pub(crate) fn error_in_transaction(self) -> CommandError {
        let reason: &[u8] = match self {
            Self::Command => b"execute the command or subcommand",
            Self::Key(_) => b"touch the specified keys",
            Self::Channel(_) => b"access one of the channels used as arguments",
        };
        let start = b"NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
            This command is no longer allowed for the following reason: no permission to ";
        CommandError::quoting(&[start, reason])
    }
}
