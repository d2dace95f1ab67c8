//! A value, in each of the forms that it has ever been stored in.

mod bloom;
mod read;
mod stream;
mod write;

use ochre_values::stream::{NodeLimits, Retention};
use ochre_values::{HashLimits, ListLimits, SetLimits, SortedSetLimits};

pub(crate) use self::bloom::{module_name, skip_module_data};
pub use self::write::Style;
use crate::fault::Fault;
use crate::version::Version;

/// The parameters that decide the representation of a value that is read.
#[derive(Clone, Copy)]
pub struct Limits {
    pub hash: HashLimits,
    pub list: ListLimits,
    pub set: SetLimits,
    pub sorted_set: SortedSetLimits,
    pub stream_node: NodeLimits,
    /// For a stream that is stored without its own.
    pub retention: Retention,
    /// A payload that would take about this much memory, or more, is refused.
    pub max_bytes: usize,
}

/// What a server must know, beyond all that Redis and Valkey have long shared, to hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    FieldDeadlines,
    /// Idempotent producers, or released deliveries.
    RedisStream,
    Bloom,
}

impl Limits {
    /// The most elements of one packed sequence, which are all unpacked at once.
    fn max_words(&self) -> usize {
        const BYTES_PER_WORD: usize = 128;
        self.max_bytes / BYTES_PER_WORD
    }
}

/// Redis's defaults.
impl Default for Limits {
    fn default() -> Self {
        Self {
            hash: HashLimits { entries: 512, value: 64 },
            list: ListLimits { max_listpack_size: -2 },
            set: SetLimits { intset_entries: 512, entries: 128, value: 64 },
            sorted_set: SortedSetLimits { entries: 128, value: 64 },
            stream_node: NodeLimits { entries: stream::NODE_ENTRIES, bytes: stream::NODE_BYTES },
            retention: Retention { seconds: 100, records: 100 },
            max_bytes: usize::MAX,
        }
    }
}

/// A row has the number, what a server `needs` to hold the form, and `since` which version ochre writes it.
macro_rules! forms {
    ($($(#[$doc:meta])* $name:ident = $number:literal $(needs $need:ident)? $(since $version:ident)?,)+) => {
        /// How a value is stored. Its number is the byte before the key.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Form {
            $($(#[$doc])* $name,)+
        }

        impl Form {
            pub(crate) fn number(self) -> u8 {
                [$($number),+][self as usize]
            }

            #[inline]
            #[expect(unreachable_patterns, reason = "Valkey reuses a number")]
            fn numbered(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)+
                    _ => None,
                }
            }

            #[inline]
            pub(crate) fn need(self) -> Option<Need> {
                match self {
                    $($(Self::$name => Some(Need::$need),)?)+
                    _ => None,
                }
            }

            /// The oldest version that ochre writes this form in.
            pub(crate) fn version(self) -> Version {
                match self {
                    $($(Self::$name => Version::$version,)?)+
                    _ => Version::SHARED,
                }
            }
        }
    };
}

forms! {
    String = 0,
    List = 1,
    Set = 2,
    /// With scores as text.
    TextSortedSet = 3,
    Hash = 4,
    SortedSet = 5,
    Module = 7 needs Bloom,
    HashZipmap = 9,
    ListZiplist = 10,
    Intset = 11,
    SortedSetZiplist = 12,
    HashZiplist = 13,
    ListOfZiplists = 14,
    Stream1 = 15,
    HashListpack = 16,
    SortedSetListpack = 17,
    ListOfListpacks = 18,
    /// Adds counters of entries.
    Stream2 = 19,
    SetListpack = 20,
    /// Adds the time when each consumer was active.
    Stream3 = 21,
    /// From the release candidates of Redis 7.4: each field after its deadline.
    DraftExpiringHash = 22 needs FieldDeadlines,
    DraftExpiringHashListpack = 23 needs FieldDeadlines,
    /// The earliest deadline, then each field after its distance from that, plus one.
    ExpiringHash = 24 needs FieldDeadlines since FIELD_DEADLINES,
    ExpiringHashListpack = 25 needs FieldDeadlines,
    /// Adds the records of idempotent producers.
    Stream4 = 26 needs RedisStream since IDEMPOTENT_STREAMS,
    /// Adds the deliveries that XNACK has released.
    Stream5 = 27 needs RedisStream since RELEASED_DELIVERIES,
    /// Each field before its deadline.
    ValkeyExpiringHash = 22 needs FieldDeadlines since VALKEY,
}

impl Form {
    #[inline]
    pub(crate) fn of(number: u8, version: Version) -> Result<Self, Fault> {
        let unsupported = |name: &str| Err(Fault::Unsupported(format!("{name} (type {number})")));
        match (Self::numbered(number), number) {
            (Some(Self::DraftExpiringHash), _) if version == Version::VALKEY => Ok(Self::ValkeyExpiringHash),
            (Some(form), _) => Ok(form),
            (None, 6) => unsupported("a value of a module for a release candidate of Redis 4"),
            (None, 28) => unsupported("an array"),
            (None, _) => unsupported("a value of an unknown type"),
        }
    }
}
