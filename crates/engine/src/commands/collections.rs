//! What sets, hashes and sorted sets share: writing their elements, scanning them and sampling them.

use std::ops::Range;

use ochre_values::number::{format_f64, format_f64_digits};
use ochre_values::{Collection, Entry, Field, Hash, Kind, Member, Set, SortedSet};

use super::scan::{self, Page, ScanOptions, Scanned};
use crate::args::{Args, integer_in};
use crate::client::memory::Limit;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::reply::{MAX_EAGER_ELEMENTS, Reply};

/// A type of value that holds a [`Collection`].
pub(super) trait Family: 'static {
    const KIND: Kind;
    /// The option that asks for random elements with their values.
    const WITH_VALUES: Option<&[u8]>;
    type View<'a>: Collection<Item: Element>;

    /// The entry must be of this kind.
    fn view(entry: &Entry) -> Self::View<'_>;
}

pub(super) struct Sets;
pub(super) struct Hashes;
pub(super) struct SortedSets;

/// How each element appears in a reply. The value of a sorted set's member is its score.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Name,
    Value,
    /// The name and then the value, as in a map.
    Flat,
    /// An array of the two.
    Nested,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Forward,
    Reverse,
}

/// A member of a set, a field of a hash, or a member of a sorted set with its score.
pub(super) trait Element: Copy {
    fn name(&self) -> &[u8];

    fn write_value(&self, _reply: &mut Reply) {}

    /// Adds the value to a scan's page, where a score is a string in every protocol.
    fn push_value(&self, _page: &mut Page, _is_packed: bool) {}

    #[inline]
    fn write(&self, reply: &mut Reply, shape: Shape) {
        if shape == Shape::Nested {
            reply.array(2);
        }
        if shape != Shape::Value {
            reply.bulk(self.name());
        }
        if shape != Shape::Name {
            self.write_value(reply);
        }
    }
}

/// How much a streamed reply writes before it has to find its place in the view again.
const STEP_BYTES: usize = 16 * 1024;
/// An empty string in a reply.
const MIN_ELEMENT_BYTES: u64 = 6;
/// About a millisecond of work.
const MAX_LOOKUPS_ON_WORKER: usize = 10_000;

impl Shape {
    /// What WITHVALUES and WITHSCORES choose.
    #[inline]
    pub(super) fn with_values(with_values: bool, reply: &Reply) -> Self {
        match with_values {
            false => Self::Name,
            true if reply.is_resp3() => Self::Nested,
            true => Self::Flat,
        }
    }

    /// Starts an array of `len` elements of this shape.
    #[inline]
    pub(super) fn array(self, reply: &mut Reply, len: usize) {
        reply.array(if self == Self::Flat { 2 * len } else { len });
    }
}

/// Writes the elements at `indexes`, which must exist, after a header that the caller has written. Many are streamed
/// from a frozen view, so the caller may go on to remove them.
#[inline]
pub(super) fn write_range<F: Family>(
    reply: &mut Reply,
    entry: &Entry,
    mut indexes: Range<usize>,
    order: Order,
    shape: Shape,
) {
    if indexes.len() <= MAX_EAGER_ELEMENTS {
        while write_step::<F>(reply, entry, &mut indexes, order, shape) {}
        return;
    }
    let frozen = entry.clone();
    reply.stream(frozen.memory_bytes(), move |reply| write_step::<F>(reply, &frozen, &mut indexes, order, shape));
}

/// Writes every element, after the header that `header` makes of their number. A missing key has none.
#[inline]
pub(super) fn write_all<F: Family>(
    reply: &mut Reply,
    entry: Option<&Entry>,
    shape: Shape,
    header: impl FnOnce(&mut Reply, usize),
) {
    let Some(entry) = entry else { return header(reply, 0) };
    let len = F::view(entry).iter().len();
    header(reply, len);
    write_range::<F>(reply, entry, 0..len, Order::Forward, shape);
}

/// Writes some elements from the start of `items`, a step's worth of a streamed reply, and says how many.
pub(super) fn write_some<T>(
    reply: &mut Reply,
    mut items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    let (limit, mut written) = (reply.held_bytes() + STEP_BYTES, 0);
    while reply.held_bytes() < limit
        && let Some(item) = items.next()
    {
        write(reply, item);
        written += 1;
    }
    written
}

/// Continues the reply with a computation that looks up about `lookups` elements in frozen views of `held_bytes`. A short
/// one runs at once, a longer one when the locks are gone, and a long one off the worker as well.
pub(super) fn write_when_unlocked(
    reply: &mut Reply,
    lookups: usize,
    held_bytes: usize,
    write: impl FnOnce(&mut Reply) + Send + 'static,
) {
    if lookups <= MAX_EAGER_ELEMENTS {
        write(reply);
    } else if lookups <= MAX_LOOKUPS_ON_WORKER {
        let mut write = Some(write);
        reply.stream(held_bytes, move |reply| write.take().map(|write| write(reply)).is_some());
    } else {
        reply.compute(held_bytes, write);
    }
}

/// The handler of SSCAN, HSCAN and ZSCAN.
pub(super) fn scan<F: Family>(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, cursor) = (args.key(1), scan::cursor(args[2])?);
    let Some(entry) = cx.db.entry(key, F::KIND)? else {
        Page::default().reply(cx.reply, 0);
        return Ok(());
    };
    let scanned = if F::KIND == Kind::Hash { Scanned::Fields } else { Scanned::Members };
    let ScanOptions { count, pattern, with_values, .. } = ScanOptions::parse(args.options(3), scanned)?;
    let write = move |reply: &mut Reply, entry: &Entry, pattern: Option<&[u8]>| {
        let (mut page, (cursor, elements)) = (Page::default(), F::view(entry).scan(cursor, count));
        for element in elements.filter(|element| pattern.is_none_or(|it| scan::selects(it, element.name()))) {
            page.push(element.name());
            if with_values {
                element.push_value(&mut page, F::view(entry).is_packed());
            }
        }
        page.reply(reply, cursor);
    };
    if count <= MAX_LOOKUPS_ON_WORKER {
        write(cx.reply, entry, pattern);
    } else {
        let (frozen, pattern) = (entry.clone(), pattern.map(<[u8]>::to_vec));
        let (lookups, held_bytes) = (count.min(F::view(entry).iter().len()), frozen.memory_bytes());
        write_when_unlocked(cx.reply, lookups, held_bytes, move |reply| write(reply, &frozen, pattern.as_deref()));
    }
    Ok(())
}

/// The handler of SRANDMEMBER, HRANDFIELD and ZRANDMEMBER.
pub(super) fn random<F: Family>(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() == 2 {
        match cx.db.entry(args.key(1), F::KIND)?.and_then(|entry| F::view(entry).random(cx.rng)) {
            Some(element) => cx.reply.bulk(element.name()),
            None => cx.reply.null(),
        }
        return Ok(());
    }
    let (count, with_values) = random_options(args, F::WITH_VALUES)?;
    let shape = Shape::with_values(with_values, cx.reply);
    let wanted = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
    let hard_bytes = if cx.session.script.is_none() { cx.session.client.output_limit(cx.config).hard_bytes } else { 0 };
    match cx.db.entry(args.key(1), F::KIND)? {
        None => cx.reply.array(0),
        Some(entry) if count >= 0 => write_sample::<F>(cx.reply, entry, cx.rng, wanted, shape),
        // Redis would fill the client's output up to its limit.
        Some(_) if hard_bytes != 0 && (wanted as u64).saturating_mul(MIN_ELEMENT_BYTES) >= hard_bytes => {
            cx.session.client.close_for(cx.engine, Limit::Output);
            cx.reply.array(0);
        }
        Some(_) if wanted > cx.config.proto_max_bulk_len => return Err(CommandError::EndlessReply.into()),
        Some(entry) => write_draws::<F>(cx.reply, entry, cx.rng, wanted, shape),
    }
    Ok(())
}

/// Reads `count [WITHVALUES]`.
fn random_options(args: Args<'_>, with_values: Option<&[u8]>) -> Result<(i64, bool), CommandError> {
    if with_values.is_none() && args.len() > 3 {
        return Err(CommandError::Syntax);
    }
    let count = integer_in(args[2], -i64::MAX..=i64::MAX)?;
    match (&args[3..], with_values) {
        ([], _) => Ok((count, false)),
        ([option], Some(keyword)) if option.eq_ignore_ascii_case(keyword) => {
            if count.abs() > i64::MAX / 2 {
                Err(CommandError::OutOfRange)
            } else {
                Ok((count, true))
            }
        }
        _ => Err(CommandError::Syntax),
    }
}

/// An array of up to `count` distinct elements.
fn write_sample<F: Family>(reply: &mut Reply, entry: &Entry, rng: &mut fastrand::Rng, count: usize, shape: Shape) {
    let len = F::view(entry).iter().len();
    shape.array(reply, count.min(len));
    if count >= len {
        // Redis gives a whole sorted set from its highest score down.
        let order = if F::KIND == Kind::SortedSet { Order::Reverse } else { Order::Forward };
        return write_range::<F>(reply, entry, 0..len, order, shape);
    }
    let mut rng = rng.fork();
    let mut write = move |reply: &mut Reply, entry: &Entry| {
        F::view(entry).sample(&mut rng, count).iter().for_each(|element| element.write(reply, shape));
    };
    if count <= MAX_EAGER_ELEMENTS {
        return write(reply, entry);
    }
    let frozen = entry.clone();
    write_when_unlocked(reply, count, frozen.memory_bytes(), move |reply| write(reply, &frozen));
}

/// An array of `count` elements, which may repeat. No more than a step of it is in memory at a time.
fn write_draws<F: Family>(reply: &mut Reply, entry: &Entry, rng: &mut fastrand::Rng, mut count: usize, shape: Shape) {
    shape.array(reply, count);
    let mut rng = rng.fork();
    let mut step = move |reply: &mut Reply, entry: &Entry| {
        let draws = F::view(entry).draws(&mut rng).take(count.min(STEP_BYTES));
        count -= write_some(reply, draws, |reply, element| element.write(reply, shape));
        count > 0
    };
    if step(reply, entry) {
        let frozen = entry.clone();
        reply.stream(frozen.memory_bytes(), move |reply| step(reply, &frozen));
    }
}

/// Writes some elements from one end of `indexes`, which then excludes them, and says whether any are left.
#[inline]
fn write_step<F: Family>(
    reply: &mut Reply,
    entry: &Entry,
    indexes: &mut Range<usize>,
    order: Order,
    shape: Shape,
) -> bool {
    if order == Order::Forward {
        let elements = F::view(entry).iter_from(indexes.start).take(indexes.len());
        indexes.start += write_some(reply, elements, |reply, element| element.write(reply, shape));
    } else {
        let elements = entry.as_sorted_set().expect("only a sorted set is read in reverse").range(indexes.clone());
        indexes.end -= write_some(reply, elements.rev(), |reply, element| element.write(reply, shape));
    }
    indexes.start < indexes.end
}

macro_rules! families {
    ($($family:ident: $kind:ident, $as_view:ident, $with_values:expr;)+) => {$(
        impl Family for $family {
            const KIND: Kind = Kind::$kind;
            const WITH_VALUES: Option<&[u8]> = $with_values;
            type View<'a> = $kind<'a>;

            #[inline]
            fn view(entry: &Entry) -> $kind<'_> {
                entry.$as_view().expect("the lookup checked the type")
            }
        }
    )+};
}

families! {
    Sets: Set, as_set, None;
    Hashes: Hash, as_hash, Some(b"WITHVALUES");
    SortedSets: SortedSet, as_sorted_set, Some(b"WITHSCORES");
}

impl Element for Member<'_> {
    #[inline]
    fn name(&self) -> &[u8] {
        self
    }
}

impl Element for Field<'_> {
    #[inline]
    fn name(&self) -> &[u8] {
        self.name
    }

    #[inline]
    fn write_value(&self, reply: &mut Reply) {
        reply.bulk(self.value);
    }

    fn push_value(&self, page: &mut Page, _is_packed: bool) {
        page.push(self.value);
    }
}

impl Element for (&[u8], f64) {
    #[inline]
    fn name(&self) -> &[u8] {
        self.0
    }

    #[inline]
    fn write_value(&self, reply: &mut Reply) {
        reply.double(self.1);
    }

    fn push_value(&self, page: &mut Page, is_packed: bool) {
        // Redis spells a score differently in a scan of a large set. An integer is the same in both.
        if is_packed || (self.1.fract() == 0.0 && self.1.abs() < 1e17) {
            page.push(format_f64(self.1));
        } else {
            page.push(format_f64_digits(self.1, 17));
        }
    }
}
