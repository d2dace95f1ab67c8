//! Bloom filters, under the commands of RedisBloom.
//!
//! A new filter takes what its request leaves out from the parameters, which may differ where the journal is replayed.
//! So it is journaled as a BF.RESERVE that leaves nothing out.

use ochre_values::Entry;
use ochre_values::bloom::dump::{BadPiece, Header};
use ochre_values::bloom::{Bloom, MAX_EXPANSION, NoRoom, Plan};
use ochre_values::number::{format_f64, parse_f64, parse_i64};

use crate::args::{Args, Keyword, count};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::memory::check_value;

commands! {
    group: "bf";

    /// Creates an empty Bloom filter for a rate of false positives and a number of items.
    "BF.RESERVE key error_rate:float capacity:int [EXPANSION expansion:int] [NONSCALING]" => reserve { since: "1.0.0",
        complexity: "O(N) for a capacity of N", flags: WRITE | DENYOOM | FAST, acl: BLOOM, keys: [at(1, RW | INSERT)] }

    /// Adds an item to a Bloom filter, and says whether it was new.
    "BF.ADD key item" => add { since: "1.0.0", complexity: "O(K + L) for K hashes and L sub-filters",
        flags: WRITE | DENYOOM, acl: BLOOM, keys: [at(1, RW | ACCESS | INSERT)] }

    /// Adds items to a Bloom filter, and says of each whether it was new.
    "BF.MADD key item..." => madd { since: "1.0.0", complexity: "That of BF.ADD for each item", flags: WRITE | DENYOOM,
        acl: BLOOM, keys: [at(1, RW | ACCESS | INSERT)] }

    /// Adds items to a Bloom filter, with a say in how a missing one is created.
    "BF.INSERT key [CAPACITY capacity:int] [ERROR error:float] [EXPANSION expansion:int] [NOCREATE] [NONSCALING] \
        ITEMS item..." => insert { since: "1.0.0", complexity: "That of BF.ADD for each item", flags: WRITE | DENYOOM,
        acl: BLOOM, keys: [at(1, RW | ACCESS | INSERT)] }

    /// Says whether an item may have been added to a Bloom filter.
    "BF.EXISTS key item" => exists { since: "1.0.0", complexity: "O(K + L) for K hashes and L sub-filters",
        flags: READONLY, acl: BLOOM, keys: [at(1, RO | ACCESS)] }

    /// Says of each item whether it may have been added to a Bloom filter.
    "BF.MEXISTS key item..." => mexists { since: "1.0.0", complexity: "That of BF.EXISTS for each item",
        flags: READONLY, acl: BLOOM, keys: [at(1, RO | ACCESS)] }

    /// Counts the items that a Bloom filter took for new.
    "BF.CARD key" => card { since: "2.4.4", complexity: "O(1)", flags: READONLY | FAST, acl: BLOOM,
        keys: [at(1, RO | ACCESS)] }

    /// Gives the figures of a Bloom filter, or one of them.
    "BF.INFO key [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION]" => info { since: "1.0.0", complexity: "O(1)",
        flags: READONLY | FAST, acl: BLOOM, keys: [at(1, RO | ACCESS)] }

    /// Gives the next iterator and a piece of a Bloom filter. The iterators start and end with 0.
    "BF.SCANDUMP key iterator:int" => scandump { since: "1.0.0", complexity: "O(N) for N bytes returned",
        flags: READONLY, acl: BLOOM, keys: [at(1, RO | ACCESS)] }

    /// Restores what BF.SCANDUMP gave. The first piece replaces the filter at the key.
    "BF.LOADCHUNK key iterator:int data" => loadchunk { since: "1.0.0",
        complexity: "O(N) for N bytes given, and for the first piece that of BF.RESERVE", flags: WRITE | DENYOOM,
        acl: BLOOM, keys: [at(1, RW | INSERT | UPDATE)] }
}

/// What it costs to reach a bit, and how many bytes are allocated for one, in the units of `Db::expect_work`.
const PROBE_WORK: usize = 4;
const BYTES_PER_WORK: usize = 32;

/// What a request says about a filter that it may create.
#[derive(Default)]
struct Wishes {
    error_rate: Option<f64>,
    capacity: Option<u64>,
    expansion: Option<u32>,
    is_nonscaling: bool,
}

impl Wishes {
    fn plan(&self, cx: &Context<'_>) -> Result<Plan, CommandError> {
        let expansion = match (self.expansion, self.is_nonscaling) {
            (Some(1..), true) => return Err(CommandError::NonscalingWithExpansion),
            (_, true) => 0,
            (expansion, false) => expansion.unwrap_or(cx.config.bf_expansion_factor),
        };
        let error_rate = self.error_rate.unwrap_or(cx.config.bf_error_rate);
        Ok(Plan { error_rate, capacity: self.capacity.unwrap_or(cx.config.bf_initial_size), expansion })
    }
}

impl From<NoRoom> for CommandError {
    fn from(reason: NoRoom) -> Self {
        match reason {
            NoRoom::Full => Self::FilterFull,
            NoRoom::Limit => Self::FilterTooLarge,
        }
    }
}

impl From<BadPiece> for CommandError {
    fn from(reason: BadPiece) -> Self {
        match reason {
            BadPiece::Checksum => Self::PieceDamaged,
            BadPiece::Version => Self::PieceVersion,
            BadPiece::Mismatch => Self::PieceMismatch,
        }
    }
}

fn error_rate(word: &[u8]) -> Result<f64, CommandError> {
    let rate = parse_f64(word).ok_or(CommandError::BadErrorRate)?;
    if 0.0 < rate && rate < 1.0 { Ok(rate) } else { Err(CommandError::ErrorRateRange) }
}

fn capacity(word: &[u8]) -> Result<u64, CommandError> {
    let capacity = parse_i64(word).ok_or(CommandError::BadCapacity)?;
    if capacity > 0 { Ok(capacity.cast_unsigned()) } else { Err(CommandError::CapacityRange) }
}

fn expansion(word: &[u8]) -> Result<u32, CommandError> {
    let expansion = parse_i64(word).ok_or(CommandError::BadExpansion)?;
    u32::try_from(expansion).ok().filter(|&it| it <= MAX_EXPANSION).ok_or(CommandError::ExpansionRange)
}

fn reserve(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (error_rate, capacity) = (Some(error_rate(args[2])?), Some(capacity(args[3])?));
    let (mut wishes, mut options) = (Wishes { error_rate, capacity, ..Wishes::default() }, args.options(4));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"EXPANSION" => wishes.expansion = Some(expansion(options.value()?)?),
            b"NONSCALING" => wishes.is_nonscaling = true,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    let (key, plan) = (args.key(1), wishes.plan(cx)?);
    if cx.db.bloom_mut(key)?.is_some() {
        return Err(CommandError::FilterExists.into());
    }
    create(cx, key, plan)?;
    cx.reply.ok();
    Ok(())
}

#[cold]
fn create(cx: &mut Context<'_>, key: Key<'_>, plan: Plan) -> Result<(), CommandError> {
    check_value(plan.bytes()?, cx.max_value_bytes())?;
    let db = &mut cx.db;
    db.expect_work(plan.bytes()? / BYTES_PER_WORK);
    db.put(key, Entry::new_bloom(&key, Bloom::new(plan)?));
    db.changed_without_event(key);
    db.journal(key, |effect| {
        effect.word("BF.RESERVE").word(key).word(format_f64(plan.error_rate)).integer(plan.capacity);
        match plan.expansion {
            0 => effect.word("NONSCALING"),
            expansion => effect.word("EXPANSION").integer(expansion),
        };
    });
    Ok(())
}

fn add(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    add_items(cx, args.key(1), &args[2..], Some(Wishes::default().plan(cx)?), false)
}

fn madd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    add_items(cx, args.key(1), &args[2..], Some(Wishes::default().plan(cx)?), true)
}

fn insert(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut wishes, mut may_create, mut options) = (Wishes::default(), true, args.options(2));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"CAPACITY" => wishes.capacity = Some(capacity(options.value()?)?),
            b"ERROR" => wishes.error_rate = Some(error_rate(options.value()?)?),
            b"EXPANSION" => wishes.expansion = Some(expansion(options.value()?)?),
            b"NONSCALING" => wishes.is_nonscaling = true,
            b"NOCREATE" => may_create = false,
            b"ITEMS" => break,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    if options.rest().is_empty() {
        return Err(cx.arity_error());
    }
    if !may_create && (wishes.capacity.is_some() || wishes.error_rate.is_some()) {
        return Err(CommandError::NoCreateWithSize.into());
    }
    add_items(cx, args.key(1), options.rest(), may_create.then_some(wishes.plan(cx)?), true)
}

/// An item that finds no room gets an error in place of its answer.
#[inline]
fn add_items(cx: &mut Context<'_>, key: Key<'_>, items: &[&[u8]], plan: Option<Plan>, as_array: bool) -> Outcome {
    let max_bytes = cx.max_value_bytes();
    let filter = match cx.db.bloom_mut(key)? {
        Some(filter) => filter,
        None => {
            create(cx, key, plan.ok_or(CommandError::FilterNotFound)?)?;
            cx.db.bloom_mut(key)?.expect("the filter was just created")
        }
    };
    let (probes, new_bytes) = filter.forecast(items.len());
    if new_bytes > 0 && items.iter().any(|item| !filter.contains(item)) {
        check_value(filter.heap_bytes() + new_bytes, max_bytes)?;
    }
    cx.engine.expect_work(items.len() * probes * PROBE_WORK + new_bytes / BYTES_PER_WORK);
    if as_array {
        cx.reply.array(items.len());
    }
    let (before, mut taken) = (filter.items(), 0);
    for item in items {
        match filter.insert(item) {
            Ok(is_new) => {
                cx.reply.boolean(is_new);
                taken += 1;
            }
            Err(reason) if as_array => cx.reply.error(&reason.into()),
            Err(reason) => return Err(CommandError::from(reason).into()),
        }
    }
    if filter.items() > before {
        // Replaying an item that was refused would fail, and one that the filter seems to have changes nothing.
        let accepted: Option<Vec<_>> =
            (taken < items.len()).then(|| items.iter().copied().filter(|item| filter.contains(item)).collect());
        cx.db.changed_without_event(key);
        cx.db.journal_in_batches("BF.MADD", key, accepted.as_deref().unwrap_or(items).iter());
    }
    Ok(())
}

/// To these two, a value of another type is a filter without items.
fn exists(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (filter, items) = (cx.db.get(args.key(1)).and_then(Entry::as_bloom), &args[2..]);
    cx.engine.expect_work(items.len() * filter.map_or(1, Bloom::probes) * PROBE_WORK);
    items.iter().for_each(|item| cx.reply.boolean(filter.is_some_and(|filter| filter.contains(item))));
    Ok(())
}

fn mexists(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.array(args.len() - 2);
    exists(cx, args)
}

fn card(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.bloom(args.key(1))?.map_or(0, Bloom::items));
    Ok(())
}

fn info(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 {
        return Err(cx.arity_error());
    }
    let filter = cx.db.bloom(args.key(1))?.ok_or(CommandError::FilterNotFound)?;
    let all = [
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        ("SIZE", "Size", Some(filter.heap_bytes() as u64)),
        ("FILTERS", "Number of filters", Some(filter.layers() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.items())),
        ("EXPANSION", "Expansion rate", Some(filter.plan().expansion.into()).filter(|&expansion| expansion > 0)),
    ];
    let figures = match args.get(2).map(|word| Keyword::of(word)) {
        Some(wanted) => all.chunks(1).find(|it| *it[0].0.as_bytes() == *wanted).ok_or(CommandError::UnknownFigure)?,
        None => &all,
    };
    let has_names = figures.len() > 1 || cx.reply.is_resp3();
    if has_names {
        cx.reply.map(figures.len())
    } else {
        cx.reply.array(1)
    }
    for (_, name, value) in figures {
        if has_names {
            cx.reply.simple(name);
        }
        match value {
            Some(value) => cx.reply.integer(*value),
            None => cx.reply.null(),
        }
    }
    Ok(())
}

/// An iterator is the number of the next piece.
fn scandump(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let number = count(args[2], 0, CommandError::BadIterator)?;
    let piece = cx.db.bloom(args.key(1))?.ok_or(CommandError::FilterNotFound)?.dump(number);
    cx.reply.array(2);
    cx.reply.integer(if piece.is_some() { number + 1 } else { 0 });
    cx.reply.bulk(piece.unwrap_or_default());
    Ok(())
}

fn loadchunk(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, number, piece) = (args.key(1), count(args[2], 1, CommandError::BadIterator)? - 1, args[3]);
    cx.db.expect_work(piece.len() / BYTES_PER_WORK);
    let filter = cx.db.bloom_mut(key)?;
    if number == 0 {
        let header = Header::read(piece).map_err(CommandError::from)?;
        check_value(header.bytes(), cx.max_value_bytes())?;
        cx.db.expect_work(header.bytes() / BYTES_PER_WORK);
        cx.db.put(key, Entry::new_bloom(&key, header.allocate()));
    } else {
        filter.ok_or(CommandError::FilterNotFound)?.load(number, piece).map_err(CommandError::from)?;
    }
    cx.db.changed_without_event(key);
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests;
