//! A user: its passwords, its selectors, and the rules that change them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexSet;
use ochre_config::ChannelDefault;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::selector::{Denial, Selector, breaks_words};
use crate::args::Keyword;
use crate::command::Command;
use crate::pubsub::Scope;

#[derive(Clone)]
pub(crate) struct User {
    pub(crate) name: Arc<[u8]>,
    /// Tells it from a deleted user of the same name.
    pub(super) id: u64,
    pub(crate) is_enabled: bool,
    pub(crate) takes_any_password: bool,
    /// Only kept and shown, since every payload is checked in full.
    skips_sanitizing: bool,
    /// SHA-256 digests.
    passwords: IndexSet<[u8; 32]>,
    pub(crate) root: Selector,
    pub(crate) selectors: Vec<Selector>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RuleError {
    Syntax,
    UnknownName,
    ArgumentOfSubcommand,
    KeyAfterAll,
    ChannelAfterAll,
    BadDigest,
    NoSuchPassword,
    /// A selector has no closing parenthesis.
    Unmatched,
    TooMany,
}

const MAX_SELECTORS: usize = 1024;

impl User {
    /// Switched off, with no password and no commands.
    pub(crate) fn new(name: &[u8], channels: ChannelDefault) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            name: name.into(),
            id: LAST_ID.fetch_add(1, Ordering::Relaxed),
            is_enabled: false,
            takes_any_password: false,
            skips_sanitizing: false,
            passwords: IndexSet::new(),
            root: Selector::new(channels),
            selectors: Vec::new(),
        }
    }

    pub(crate) fn unrestricted(name: &[u8]) -> Self {
        let mut user = Self::new(name, ChannelDefault::All);
        assert!(user.apply(&["on", "nopass", "~*", "+@all"], ChannelDefault::All).is_ok());
        user
    }

    pub(crate) fn is_good_name(name: &[u8]) -> bool {
        !name.is_empty() && !name.iter().any(breaks_words)
    }

    /// With this password alone, or with none needed if it is empty.
    pub(crate) fn with_password(&self, password: &[u8]) -> Self {
        let passwords = (!password.is_empty()).then(|| digest(password)).into_iter().collect();
        Self { passwords, takes_any_password: password.is_empty(), ..self.clone() }
    }

    pub(super) fn without_rights(&self) -> Self {
        Self { id: self.id, ..Self::new(&self.name, ChannelDefault::None) }
    }

    /// Gives the user back if it may log in with this password. The time taken tells nothing of any password.
    pub(super) fn authenticate<'a>(user: Option<&'a Arc<Self>>, password: &[u8]) -> Option<&'a Arc<Self>> {
        let given = digest(password);
        let known = user.iter().flat_map(|user| &user.passwords);
        let is_right = known.fold(Choice::from(0), |is_right, known| is_right | known.ct_eq(&given));
        user.filter(|user| user.is_enabled && (user.takes_any_password || is_right.into()))
    }

    /// Whether a connection is this user's without logging in, if it is the default one.
    pub(crate) fn is_open(&self) -> bool {
        self.is_enabled && self.takes_any_password
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.root.is_unrestricted()
    }

    #[inline(never)]
    pub(crate) fn permits(&self, command: &Command, words: &[&[u8]]) -> bool {
        self.root.surely_permits(command, words) || self.check(command, words).is_ok()
    }

    #[inline(never)]
    pub(crate) fn check(&self, command: &Command, words: &[&[u8]]) -> Result<(), Denial> {
        let mut worst = Denial::Command;
        for selector in self.all_selectors() {
            let Err(denial) = selector.check(command, words) else { return Ok(()) };
            worst = worst.max(denial);
        }
        Err(worst)
    }

    pub(super) fn may_read_all_keys(&self, command: &Command, words: &[&[u8]]) -> bool {
        self.all_selectors().any(|selector| selector.reads_all_keys() && selector.check(command, words).is_ok())
    }

    pub(super) fn may_stay_subscribed(&self, scope: Scope, topic: &[u8]) -> bool {
        self.all_selectors().any(|selector| selector.has_channel(topic, scope == Scope::Pattern))
    }

    /// True only if it has every channel of `other`. It may be false even then.
    pub(super) fn has_channels_of(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || other.all_selectors().all(|other| self.all_selectors().any(|own| own.has_channels_of(other)))
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.root).chain(&self.selectors)
    }

    /// Applies rules in order. A selector may be one word or several. After an error, which comes with its rule, the user
    /// must be dropped.
    pub(crate) fn apply(
        &mut self,
        words: &[impl AsRef<[u8]>],
        channels: ChannelDefault,
    ) -> Result<(), (RuleError, Vec<u8>)> {
        let (mut words, mut rules) = (words.iter().map(AsRef::as_ref), Vec::new());
        while let Some(first) = words.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                rule.push(b' ');
                rule.extend_from_slice(words.next().ok_or_else(|| (RuleError::Unmatched, first.to_vec()))?);
            }
            rules.push(rule);
        }
        rules.into_iter().try_for_each(|rule| self.apply_one(&rule, channels).map_err(|error| (error, rule)))
    }

    fn apply_one(&mut self, rule: &[u8], channels: ChannelDefault) -> Result<(), RuleError> {
        match (&*Keyword::of(rule), rule) {
            (_, []) => {}
            (b"ON", _) => self.is_enabled = true,
            (b"OFF", _) => self.is_enabled = false,
            (b"SANITIZE-PAYLOAD", _) => self.skips_sanitizing = false,
            (b"SKIP-SANITIZE-PAYLOAD", _) => self.skips_sanitizing = true,
            (b"NOPASS", _) => (self.passwords, self.takes_any_password) = (IndexSet::new(), true),
            (b"RESETPASS", _) => (self.passwords, self.takes_any_password) = (IndexSet::new(), false),
            (b"CLEARSELECTORS", _) => self.selectors.clear(),
            (b"RESET", _) => *self = Self { id: self.id, ..Self::new(&self.name, channels) },
            (_, [sign @ (b'>' | b'#' | b'<' | b'!'), given @ ..]) => {
                let digest = if matches!(sign, b'>' | b'<') { digest(given) } else { parse_digest(given)? };
                if matches!(sign, b'>' | b'#') {
                    self.passwords.insert(digest);
                    self.takes_any_password = false;
                } else if !self.passwords.shift_remove(&digest) {
                    return Err(RuleError::NoSuchPassword);
                }
            }
            (_, [b'(', ..]) if self.selectors.len() == MAX_SELECTORS => return Err(RuleError::TooMany),
            (_, [b'(', rules @ .., b')']) => {
                let selector = self.selectors.push_mut(Selector::new(channels));
                for rule in rules.split(|&byte| byte == b' ').filter(|rule| !rule.is_empty()) {
                    // When the selector is read back word by word, such a rule would end it.
                    if rule.ends_with(b")") {
                        return Err(RuleError::Syntax);
                    }
                    selector.apply(rule)?;
                }
            }
            _ => self.root.apply(rule)?,
        }
        Ok(())
    }

    pub(crate) fn flags(&self) -> Vec<&'static str> {
        let sanitizing = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        let flags = [Some(if self.is_enabled { "on" } else { "off" }), self.takes_any_password.then_some("nopass")];
        flags.into_iter().flatten().chain([sanitizing]).collect()
    }

    /// In hexadecimal.
    pub(crate) fn password_digests(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(|digest| digest.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Its name, and the words that make a new user into this one. None has a space.
    pub(crate) fn declaration(&self) -> Vec<Vec<u8>> {
        let mut words = vec![self.name.to_vec()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.password_digests().map(|digest| format!("#{digest}").into()));
        words.extend(self.root.rules());
        for mut rules in self.selectors.iter().map(Selector::rules) {
            rules[0].insert(0, b'(');
            rules.last_mut().into_iter().for_each(|last| last.push(b')'));
            words.append(&mut rules);
        }
        words
    }

    /// As in ACL LIST and the ACL file.
    pub(crate) fn line(&self) -> Vec<u8> {
        [b"user ".to_vec(), self.declaration().join(&b' ')].concat()
    }
}

fn digest(password: &[u8]) -> [u8; 32] {
    Sha256::digest(password).into()
}

fn parse_digest(hex: &[u8]) -> Result<[u8; 32], RuleError> {
    let digit = |byte: u8| char::from(byte).to_digit(16).filter(|_| !byte.is_ascii_uppercase());
    let bytes = hex.chunks(2).map(|pair| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8));
    bytes.take(33).collect::<Option<Vec<_>>>().and_then(|bytes| bytes.try_into().ok()).ok_or(RuleError::BadDigest)
}

impl RuleError {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Syntax => "Syntax error",
            Self::UnknownName => "Unknown command or category name in ACL",
            Self::ArgumentOfSubcommand => "Allowing first-arg of a subcommand is not supported",
            Self::KeyAfterAll => {
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. \
                 Try 'resetkeys' to start with an empty list of patterns"
            }
            Self::ChannelAfterAll => {
                "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any \
                 effect. Try 'resetchannels' to start with an empty list of channels"
            }
            Self::BadDigest => {
                "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
            }
            Self::NoSuchPassword => "The password you are trying to remove from the user does not exist",
            Self::Unmatched => "Unmatched parenthesis in selector definition",
            Self::TooMany => "A user may have 1024 selectors, and each about 1024 rules for first arguments",
        }
    }

    /// A rule as an error may repeat it.
    pub(crate) fn shown(rule: &[u8]) -> &[u8] {
        let mut words = rule.split(|byte| breaks_words(byte) || *byte == b'(');
        if words.any(|word| matches!(word, [b'>' | b'<', ..])) { b"(redacted)" } else { rule }
    }
}
