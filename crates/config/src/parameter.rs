//! What a row of the table holds, and the reading of values by name.

use std::fmt;

use crate::kinds::{Invalid, words_of};
use crate::origins::without_password;
use crate::syntax;
use crate::table::{Config, PARAMETERS};

/// Whether this parameter's value is a secret, to be kept out of logs and `MONITOR`.
pub fn is_sensitive(name: &[u8]) -> bool {
    find(name).is_some_and(|(parameter, _)| parameter.is(Trait::Sensitive))
}

impl Config {
    /// Every name that a pattern of `CONFIG GET` can match, aliases included, with its value.
    pub fn get_all(&self) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
        let listed = PARAMETERS.iter().filter(|parameter| !parameter.is(Trait::Hidden));
        listed.flat_map(|parameter| parameter.names().map(|name| (name, parameter.value(self))))
    }

    /// The value of one parameter, hidden or not, with its name or alias in lower case.
    pub fn get(&self, name: &[u8]) -> Option<(&'static str, Vec<u8>)> {
        find(name).map(|(parameter, name)| (name, parameter.value(self)))
    }
}

/// Leaves out secrets.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = PARAMETERS.iter().filter(|parameter| !parameter.is(Trait::Sensitive));
        let text = |parameter: &Parameter| String::from_utf8_lossy(&parameter.value(self)).into_owned();
        f.debug_map().entries(shown.map(|parameter| (parameter.name, text(parameter)))).finish()
    }
}

pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) aliases: &'static [&'static str],
    /// The title of the section that starts with it, or nothing.
    pub(crate) section: &'static str,
    pub(crate) summary: &'static str,
    /// As the row spells it: a string in quotes, or a call.
    pub(crate) default: &'static str,
    pub(crate) traits: &'static [Trait],
    pub(crate) support: Support,
    pub(crate) is_list: bool,
    pub(crate) set: fn(&mut Config, &[&[u8]]) -> Result<(), Invalid>,
    /// The arguments of each line that states the value in a file.
    pub(crate) lines: fn(&Config) -> Vec<Vec<Vec<u8>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trait {
    /// Set at the start only.
    Immutable,
    /// Changed only by clients that `enable-protected-configs` allows.
    Protected,
    Sensitive,
    /// Found by its exact name, never by a pattern.
    Hidden,
    /// Each line of a file adds a rule. `CONFIG GET` and `CONFIG SET` have them all, a rule to a line.
    Repeatable,
}

/// How far ochre honours a parameter.
pub(crate) enum Support {
    Works,
    /// Accepted and stored, and named in the log.
    NoEffect,
    /// Where the condition holds, the value promises safety that ochre does not provide, for the reason given.
    Refused(fn(&Config) -> bool, &'static str),
}

impl Parameter {
    pub(crate) fn is(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// As `CONFIG GET` shows it.
    pub(crate) fn value(&self, config: &Config) -> Vec<u8> {
        match (self.lines)(config) {
            rules if self.is(Trait::Repeatable) && rules != [[b""]] => {
                let shown =
                    |word: &Vec<u8>| if self.is(Trait::Sensitive) { without_password(word) } else { word.clone() };
                Vec::from_iter(rules.iter().map(|words| syntax::line(&Vec::from_iter(words.iter().map(shown)))))
                    .join(&b'\n')
            }
            lines => lines.concat().join(&b' '),
        }
    }

    /// As `CONFIG SET` takes it.
    pub(crate) fn assign(&self, config: &mut Config, value: &[u8]) -> Result<(), Invalid> {
        if !self.is(Trait::Repeatable) {
            return (self.set)(config, &words_of(value, self.is_list));
        }
        (self.set)(config, &[b""])?;
        syntax::lines(value).try_for_each(|line| match ochre_resp::split_words(line.trim_ascii()) {
            Some(words) if words.is_empty() => Ok(()),
            Some(words) => (self.set)(config, &Vec::from_iter(words.iter().map(Vec::as_slice))),
            None => Err("unbalanced quotes".into()),
        })
    }

    pub(crate) fn differs(&self, one: &Config, other: &Config) -> bool {
        (self.lines)(one) != (self.lines)(other)
    }

    pub(crate) fn refusal(&self, config: &Config) -> Option<&'static str> {
        match self.support {
            Support::Refused(applies, reason) if applies(config) => Some(reason),
            _ => None,
        }
    }
}

/// The parameter with this name or alias in any letter case, and the table's spelling of what matched.
pub(crate) fn find(name: &[u8]) -> Option<(&'static Parameter, &'static str)> {
    PARAMETERS.iter().find_map(|parameter| {
        parameter.names().find(|known| name.eq_ignore_ascii_case(known.as_bytes())).map(|known| (parameter, known))
    })
}

/// The lines for the log about the names that were given, which are distinct. Names that are not in the table are
/// directives without effect.
pub(crate) fn notices(given: impl Iterator<Item = &'static str>) -> Vec<String> {
    let has_no_effect =
        |name: &&str| find(name.as_bytes()).is_none_or(|(parameter, _)| matches!(parameter.support, Support::NoEffect));
    let names = Vec::from_iter(given.filter(has_no_effect));
    Vec::from_iter((!names.is_empty()).then(|| format!("Accepted, but without effect in ochre: {}", names.join(", "))))
}

/// A field's name with hyphens for underscores.
pub(crate) const fn hyphenate<const LENGTH: usize>(field: &str) -> [u8; LENGTH] {
    let mut name = [b'-'; LENGTH];
    let mut index = 0;
    while index < LENGTH {
        if field.as_bytes()[index] != b'_' {
            name[index] = field.as_bytes()[index];
        }
        index += 1;
    }
    name
}

/// Defines [`Config`], its defaults and [`PARAMETERS`] from rows of the form
/// `field | "alias": Type = "default", kind, [traits], support;`.
macro_rules! parameters {
    ($(
        $([$section:literal])?
        $(#[doc = $doc:literal])*
        $field:ident $(| $alias:literal)*: $type:ty = $default:expr, $kind:expr, [$($trait:ident),*], $support:expr;
    )+) => {
        /// The value of every parameter. A field is named as its parameter, with underscores for hyphens.
        #[derive(Clone, PartialEq)]
        pub struct Config {
            $($(#[doc = $doc])* pub $field: $type,)+
            /// Not a parameter: where the process started, and so where a file's relative paths start.
            pub start_directory: PathBuf,
            /// Not parameters either: the `user` lines, and the `rename-command` lines with their two words.
            pub users: Vec<Declaration>,
            pub renames: Vec<Declaration>,
            /// The `sentinel` lines, if the process is a sentinel.
            pub sentinel: Option<Vec<SentinelLine>>,
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    $($field: default_of(&$kind, $default),)+
                    start_directory: default_of(&DIRECTORY, "."),
                    users: Vec::new(),
                    renames: Vec::new(),
                    sentinel: None,
                }
            }
        }

        pub(crate) static PARAMETERS: &[Parameter] = &[$(Parameter {
            name: {
                const NAME: &[u8] = &hyphenate::<{ stringify!($field).len() }>(stringify!($field));
                match str::from_utf8(NAME) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                }
            },
            aliases: &[$($alias),*],
            section: concat!($($section)?),
            summary: concat!($($doc),*).trim_ascii_start(),
            default: stringify!($default),
            traits: &[$(Trait::$trait),*],
            support: $support,
            is_list: is_list::<$type, _>(&$kind),
            set: |config, words| $kind.parse(words, Some(&config.$field)).map(|value| config.$field = value),
            lines: |config| $kind.lines(&config.$field),
        }),+];
    };
}

pub(crate) use parameters;
