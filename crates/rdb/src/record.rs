//! The records between a snapshot's header and its checksum. Each starts with an opcode or with the form of a value.

use crate::fault::{Fault, shown};
use crate::value::{Form, skip_module_data};
use crate::version::Version;
use crate::wire::{Reader, Stored};

/// In Redis, what a module has attached to a key. In Valkey, a slot that is being imported.
const FOREIGN: u8 = 243;
const SLOT_SIZES: u8 = 244;
pub(crate) const FUNCTION: u8 = 245;
const DRAFT_FUNCTION: u8 = 246;
const MODULE_DATA: u8 = 247;
pub(crate) const IDLE_SECONDS: u8 = 248;
pub(crate) const FREQUENCY: u8 = 249;
pub(crate) const PROPERTY: u8 = 250;
pub(crate) const DATABASE_SIZES: u8 = 251;
pub(crate) const DEADLINE_MS: u8 = 252;
const DEADLINE_SECONDS: u8 = 253;
pub(crate) const SELECT: u8 = 254;
pub(crate) const END: u8 = 255;

pub(crate) enum Record<'a> {
    /// The value follows.
    Key(KeyHead<'a>),
    Select(u64),
    Function(Stored<'a>),
    Property([Stored<'a>; 2]),
    /// What a module stores beside its keys.
    ModuleData(u64),
    Hint,
    End,
}

pub(crate) struct KeyHead<'a> {
    pub(crate) name: Stored<'a>,
    pub(crate) form: Form,
    pub(crate) deadline_ms: Option<i64>,
    pub(crate) usage: Option<Usage>,
}

/// What an eviction policy knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn read(reader: &mut Reader<'a>, version: Version) -> Result<Self, Fault> {
        let (mut deadline_ms, mut usage) = (None, None);
        loop {
            match reader.byte()? {
                number @ ..FOREIGN => {
                    let name = reader.stored()?;
                    let form = Form::of(number, version).map_err(|fault| about(name, fault))?;
                    return Ok(Self::Key(KeyHead { name, form, deadline_ms, usage }));
                }
                DEADLINE_MS => deadline_ms = Some(reader.integer(8)?),
                DEADLINE_SECONDS => deadline_ms = Some(reader.integer(4)? * 1000),
                IDLE_SECONDS => usage = Some(Usage::IdleSeconds(reader.length()?)),
                FREQUENCY => usage = Some(Usage::Frequency(reader.byte()?)),
                opcode => return Self::read_other(opcode, reader, version),
            }
        }
    }

    #[cold]
    fn read_other(opcode: u8, reader: &mut Reader<'a>, version: Version) -> Result<Self, Fault> {
        let unsupported = |what: &str| Err(Fault::Unsupported(format!("there is {what}, which ochre cannot load")));
        let mut hint = |lengths| (0..lengths).try_for_each(|_| reader.length().map(drop)).and(Ok(Self::Hint));
        match opcode {
            DATABASE_SIZES => hint(2),
            SLOT_SIZES => hint(3),
            SELECT => reader.length().map(Self::Select),
            FUNCTION => reader.stored().map(Self::Function),
            PROPERTY => Ok(Self::Property([reader.stored()?, reader.stored()?])),
            MODULE_DATA => reader.length().and_then(|id| skip_module_data(reader).and(Ok(Self::ModuleData(id)))),
            END => Ok(Self::End),
            DRAFT_FUNCTION => unsupported("a function for a release candidate of Redis 7"),
            _ if version == Version::VALKEY => unsupported("an unfinished import of slots"),
            _ => unsupported("a key with a module's metadata"),
        }
    }
}

/// Adds the key to a fault in its value.
#[cold]
pub(crate) fn about(key: Stored<'_>, fault: Fault) -> Fault {
    let key = key.word().map(|key| shown(&key)).unwrap_or_default();
    match fault {
        Fault::Unsupported(what) => {
            Fault::Unsupported(format!("the key \"{key}\" holds {what}, which ochre cannot load"))
        }
        Fault::Malformed(problem) => Fault::MalformedValue { key, problem },
        _ => fault,
    }
}
