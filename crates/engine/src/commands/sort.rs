//! SORT and SORT_RO.
//!
//! A sort that needs only its own key works on a frozen view, outside the locks. One that reads other keys keeps the
//! token. Only the elements that LIMIT selects are put in order. ALPHA compares bytes, whatever the locale.

mod options;

use std::ops::Range;

use ochre_values::number::parse_f64;
use ochre_values::{Collection, End, Entry, Kind, ListLimits, Text};

use self::options::{Comparison, Ordering, Output, SortOptions};
use super::collections::{Element, write_some, write_when_unlocked};
use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::db::Event;
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::memory::check_value;
use crate::reply::{MAX_EAGER_ELEMENTS, Reply};

commands! {
    group: "generic";

    /// Puts the elements of a list, set or sorted set in order, by their own values or by those of other keys, and
    /// gives or stores them.
    "SORT key [BY pattern:pattern] [LIMIT (offset:int count:int)] [(GET pattern:pattern)...] [ASC|DESC] [ALPHA] [STORE destination:key]" => sort(true) {
        since: "1.0.0", complexity: "O(N + M log M) for M elements of N", flags: WRITE | DENYOOM | ROAMS,
        acl: SET | SORTEDSET | LIST | DANGEROUS, keys: [at(1, RO | ACCESS), unknown(RO | ACCESS), unknown(OW | UPDATE)],
        exact_keys: options::exact_keys }

    /// SORT without STORE, which a read-only replica accepts.
    "SORT_RO key [BY pattern:pattern] [LIMIT (offset:int count:int)] [(GET pattern:pattern)...] [ASC|DESC] [ALPHA]" => sort(false) {
        since: "7.0.0", complexity: "O(N + M log M) for M elements of N", flags: READONLY | ROAMS,
        acl: SET | SORTEDSET | LIST | DANGEROUS, keys: [at(1, RO | ACCESS), unknown(RO | ACCESS)],
        exact_keys: options::source_key }
}

/// Byte strings end to end, in two allocations.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// The elements to give, in order.
struct Selection {
    elements: Strings,
    order: Vec<usize>,
}

/// Sorting an element or looking up a key costs about as much as visiting this many elements.
const STEP_COST: usize = 20;

fn sort(cx: &mut Context<'_>, args: Args<'_>, may_store: bool) -> Outcome {
    let mut options = SortOptions::parse(args, may_store, cx.may_read_all_keys(&args), cx.config.cluster_enabled)?;
    if options.roams() {
        cx.db.held.take_token()?;
    }
    let source = match cx.db.get(args.key(1)) {
        None => Entry::new_list(b""),
        Some(entry) if matches!(entry.kind(), Kind::List | Kind::Set | Kind::SortedSet) => entry.clone(),
        Some(_) => return Err(CommandError::WrongType.into()),
    };
    if source.as_sorted_set().is_some_and(Collection::is_packed)
        && let Some(mut set) = cx.db.sorted_set_mut(args.key(1))?
    {
        // Redis unpacks it for good, which shows in OBJECT ENCODING and in the digits of ZSCAN.
        set.prepare(usize::MAX, cx.config.sorted_set_limits);
    }
    if source.kind() == Kind::Set && (options.destination.is_some() || cx.session.script.is_some()) {
        // A set has no order to keep, and what is stored, or given to a script, must not depend on how it hashes.
        options.ordering.comparison.get_or_insert(Comparison::Bytes);
    }
    let (ordering, len) = (options.ordering, len(&source));
    let visited = if ordering.comparison.is_some() { len } else { ordering.window(len).len() };
    let work = visited.saturating_add(ordering.window(len).len().saturating_mul(options.outputs.len() - 1));
    // Each GET multiplies the result, and a pattern may name one large value many times.
    let max_bytes = cx.max_value_bytes();
    if !options.looks_up() {
        let shown = Vec::from_iter(options.outputs.iter().map(|output| matches!(output, Output::Element)));
        let held_bytes = source.memory_bytes();
        let sorted = move || select(&source, ordering, usize::MAX, |element, weigh| weigh(Some(element)));
        let Some(destination) = options.destination else {
            write_when_unlocked(cx.reply, work, held_bytes, move |reply| match sorted() {
                Ok(selection) => selection.write(reply, shown),
                Err(error) => reply.error(&error),
            });
            return Ok(());
        };
        let limits = cx.config.list_limits;
        let compute = move || sorted()?.to_list(&destination, &shown, limits, max_bytes);
        let result = cx.speculate(work.saturating_mul(STEP_COST), [args.key(1)], compute)??;
        store(cx, destination, result);
        return Ok(());
    }
    cx.db.expect_work(work.saturating_mul(STEP_COST));
    let mut name = Vec::new();
    let selection = select(&source, ordering, max_bytes, |element, weigh| match options.by {
        Some(pattern) => weigh(pattern.look_up(element, &mut cx.db, &mut name).map(Text::bytes)),
        None => weigh(Some(element)),
    })?;
    let cells = selection.iter().flat_map(|element| options.outputs.iter().map(move |output| (element, output)));
    let total = selection.order.len() * options.outputs.len();
    let Some(destination) = options.destination else {
        cx.reply.array(total);
        cells.for_each(|(element, output)| cx.reply.text(output.of(element, &mut cx.db, &mut name)));
        return Ok(());
    };
    let mut result = Entry::new_list(&destination);
    let (mut list, mut bytes) = (result.as_list_mut().expect("the entry is a new list"), 0);
    for (element, output) in cells {
        let value = output.of(element, &mut cx.db, &mut name).map_or(&[][..], Text::bytes);
        bytes += 1 + value.len();
        check_value(bytes, max_bytes)?;
        list.push(End::Right, [value], cx.config.list_limits);
    }
    drop(source);
    store(cx, destination, result);
    Ok(())
}

/// Journals the result and not the request: a replica might break ties, collate or read numbers in another way.
fn store(cx: &mut Context<'_>, destination: Key<'_>, result: Entry) {
    cx.reply.integer(len(&result));
    if cx.db.peek(destination).is_some() {
        cx.db.journal(destination, |effect| _ = effect.word("DEL").word(destination));
    }
    cx.db.journal_in_batches("RPUSH", destination, result.as_list().expect("the result is a list").iter());
    cx.db.store(destination, result, Event::list("sortstore"));
}

/// `weight_of` passes the weight of an element, if it has one, to its second argument.
fn select(
    source: &Entry,
    ordering: Ordering,
    max_weight_bytes: usize,
    mut weight_of: impl FnMut(&[u8], &mut dyn FnMut(Option<&[u8]>)),
) -> Result<Selection, CommandError> {
    let (len, is_descending) = (len(source), ordering.is_descending);
    let window = ordering.window(len);
    let Some(comparison) = ordering.comparison else {
        let is_reversed = is_descending && source.kind() != Kind::Set;
        let elements =
            Strings::of(source, if is_reversed { len - window.end..len - window.start } else { window.clone() });
        let order = if is_reversed { (0..window.len()).rev().collect() } else { (0..window.len()).collect() };
        return Ok(Selection { elements, order });
    };
    let elements = Strings::of(source, 0..len);
    let directed = |order: std::cmp::Ordering| if is_descending { order.reverse() } else { order };
    let order = if comparison == Comparison::Numeric {
        let (mut rows, mut is_valid) = (Vec::with_capacity(len), true);
        for index in 0..len {
            weight_of(elements.get(index), &mut |weight| match weight.map_or(Some(0.0), parse_f64) {
                // Adding zero turns -0 into 0, which it must tie with.
                Some(number) => rows.push((number + 0.0, index)),
                None => is_valid = false,
            });
        }
        if !is_valid {
            return Err(CommandError::SortWeightNotFloat);
        }
        order_window(rows, window, |a, b| {
            directed(a.0.total_cmp(&b.0).then_with(|| elements.get(a.1).cmp(elements.get(b.1))))
        })
    } else {
        let (mut weights, mut rows) = (Strings::default(), Vec::with_capacity(len));
        for index in 0..len {
            weight_of(elements.get(index), &mut |weight| {
                weights.push(weight.unwrap_or_default());
                rows.push((weight.map(leading_bytes), index));
            });
            check_value(weights.bytes.len(), max_weight_bytes)?;
        }
        order_window(rows, window, |a, b| {
            directed(a.0.cmp(&b.0).then_with(|| weights.get(a.1).cmp(weights.get(b.1)))).then(a.1.cmp(&b.1))
        })
    };
    Ok(Selection { elements, order })
}

/// The indexes in the rows that would be at `window` if all were sorted.
fn order_window<W>(
    mut rows: Vec<(W, usize)>,
    window: Range<usize>,
    compare: impl Fn(&(W, usize), &(W, usize)) -> std::cmp::Ordering,
) -> Vec<usize> {
    if window.is_empty() {
        return Vec::new();
    }
    if window.end < rows.len() {
        rows.select_nth_unstable_by(window.end, &compare);
    }
    if window.start > 0 {
        rows[..window.end].select_nth_unstable_by(window.start, &compare);
    }
    rows[window.clone()].sort_unstable_by(compare);
    rows[window].iter().map(|row| row.1).collect()
}

/// The start of a string as a number in the same order, which settles most comparisons without a cache miss.
fn leading_bytes(text: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)))
}

fn len(source: &Entry) -> usize {
    let of_sets = || source.as_set().map(|set| set.len()).or_else(|| source.as_sorted_set().map(|set| set.len()));
    source.as_list().map(|list| list.len()).or_else(of_sets).unwrap_or(0)
}

impl Strings {
    /// The elements of a list, set or sorted set at `indexes`.
    fn of(source: &Entry, indexes: Range<usize>) -> Self {
        let mut strings = Self { bytes: Vec::new(), ends: Vec::with_capacity(indexes.len()) };
        if let Some(list) = source.as_list() {
            list.range(indexes).for_each(|element| strings.push(&element));
        } else if let Some(set) = source.as_set() {
            set.iter_from(indexes.start).take(indexes.len()).for_each(|member| strings.push(&member));
        } else if let Some(set) = source.as_sorted_set() {
            set.range(indexes).for_each(|member| strings.push(member.name()));
        }
        strings
    }

    fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

impl Selection {
    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.order.iter().map(|&index| self.elements.get(index))
    }

    /// A list with, for each element, the element or an empty string for each of `shown`.
    fn to_list(&self, key: &[u8], shown: &[bool], limits: ListLimits, max_bytes: usize) -> Result<Entry, CommandError> {
        let copies = shown.iter().filter(|&&is_shown| is_shown).count();
        check_value(self.iter().map(|element| shown.len() + copies * element.len()).sum(), max_bytes)?;
        let mut result = Entry::new_list(key);
        let mut list = result.as_list_mut().expect("the entry is a new list");
        for element in self.iter() {
            shown.iter().for_each(|&is_shown| list.push(End::Right, [if is_shown { element } else { b"" }], limits));
        }
        Ok(result)
    }

    /// An array with, for each element, the element or a null for each of `shown`.
    fn write(self, reply: &mut Reply, shown: Vec<bool>) {
        let mut cells = 0..self.order.len() * shown.len();
        let (total, held_bytes) = (cells.len(), self.elements.bytes.len() + 2 * size_of_val(&self.elements.ends[..]));
        reply.array(total);
        let mut step = move |reply: &mut Reply| {
            write_some(reply, &mut cells, |reply, cell| {
                reply
                    .bulk_or_null(shown[cell % shown.len()].then(|| self.elements.get(self.order[cell / shown.len()])));
            });
            !cells.is_empty()
        };
        if total > MAX_EAGER_ELEMENTS || step(reply) {
            reply.stream(held_bytes, step);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn a_store_is_journaled_as_its_result_after_the_weights_that_expired() {
        transcript(
            r#"
            > SADD ids 1 2 3
            (integer) 3
            > MSET w1 5 w2 4 out text
            OK
            > SET w3 9 PX 10
            OK
            @advance 11ms
            > SORT ids BY w* GET # GET w* STORE out
            (integer) 6
            > SORT missing STORE out
            (integer) 0
            > SORT missing STORE out
            (integer) 0
            > SORT ids BY w* DESC
            ["1", "2", "3"]
            @journal
            SELECT 0
            SADD ids 1 2 3
            MSET w1 5 w2 4 out text
            SET w3 9 PXAT 1700000000010
            MULTI
            DEL w3
            DEL out
            RPUSH out 3  2 4 1 5
            EXEC
            DEL out
        "#,
        );
    }

    #[test]
    fn a_transaction_may_sort_by_keys_that_it_does_not_name() {
        transcript(
            r#"
            > RPUSH l a b
            (integer) 2
            > MSET wa 2 wb 1
            OK
            > MULTI
            OK
            > SORT_RO l BY w* GET w*
            QUEUED
            > EXEC
            [["1", "2"]]
        "#,
        );
    }

    #[test]
    fn a_large_sort_selects_its_window_from_the_list_as_it_was() {
        let mut terminal = Terminal::new();
        let mut numbers = Vec::from_iter((0..20_000).map(|number| number.to_string()));
        let ascending = numbers.clone();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        numbers.chunks(5000).for_each(|chunk| _ = terminal.act(&format!("> RPUSH l {}", chunk.join(" "))));
        numbers.sort_by(|a, b| b.cmp(a));
        assert_eq!(
            terminal.act("> SORT l LIMIT 700 9000\nSORT l ALPHA DESC\nLSET l 0 x\nSORT l"),
            [
                format!("{:?}", &ascending[700..9700]),
                format!("{numbers:?}"),
                "OK".into(),
                "(error) ERR One or more scores can't be converted into double".into(),
            ]
        );
    }
}
