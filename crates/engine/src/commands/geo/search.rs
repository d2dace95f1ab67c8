//! Finding the members in an area.
//!
//! A stored result is journaled as its members. The request would not do: sines differ in their last bit between
//! machines, and servers break ties in distance differently.

use std::ops::Range;

use ochre_values::geo::{Hit, Point};
use ochre_values::number::format_f64;
use ochre_values::{Entry, Kind, SortedSet};

use super::query::{Dialect, Query, Store};
use super::{MEMBER_WORK, write_distance, write_point};
use crate::args::Args;
use crate::command::{Flags, commands};
use crate::commands::collections::{Family, Order, SortedSets, write_some, write_when_unlocked};
use crate::context::Context;
use crate::db::{Db, Event};
use crate::error::Outcome;
use crate::key::Key;
use crate::reply::{MAX_EAGER_ELEMENTS, Reply};

commands! {
    group: "geo";

    /// Gives the members in a circle or a box around a member or a place.
    "GEOSEARCH key (FROMMEMBER member|FROMLONLAT (longitude:float latitude:float)) \
        (BYRADIUS radius:float (M|KM|FT|MI)|BYBOX width:float height:float (M|KM|FT|MI)) [ASC|DESC] \
        [COUNT count:int [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]" => search(Dialect::Search) { since: "6.2.0",
        complexity: "O(log N + M log M) for M members in and near the area", flags: READONLY, acl: GEO,
        keys: [at(1, RO | ACCESS)] }

    /// Replaces a key with the members that GEOSEARCH would give, scored by place or by distance.
    "GEOSEARCHSTORE destination:key source:key (FROMMEMBER member|FROMLONLAT (longitude:float latitude:float)) \
        (BYRADIUS radius:float (M|KM|FT|MI)|BYBOX width:float height:float (M|KM|FT|MI)) [ASC|DESC] \
        [COUNT count:int [ANY]] [STOREDIST]" => search(Dialect::SearchStore) { since: "6.2.0",
        complexity: "O(log N + M log M) for M members in and near the area", flags: WRITE | DENYOOM, acl: GEO,
        keys: [at(1, OW | UPDATE), at(2, RO | ACCESS)] }

    /// Gives or stores the members in a circle around a place.
    "GEORADIUS key longitude:float latitude:float radius:float (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] \
        [COUNT count:int [ANY]] [ASC|DESC] [STORE storekey:key|STOREDIST storedistkey:key]" => search(Dialect::Radius) {
        since: "3.2.0", complexity: "O(log N + M log M) for M members in and near the area", flags: WRITE | DENYOOM,
        acl: GEO, keys: [at(1, RO | ACCESS), after("STORE", 6, OW | UPDATE), after("STOREDIST", 6, OW | UPDATE)],
        exact_keys: |words| Dialect::Radius.keys(words),
        deprecated: ("6.2.0", "`GEOSEARCH` or `GEOSEARCHSTORE` with `BYRADIUS`") }

    /// Gives the members in a circle around a place.
    "GEORADIUS_RO key longitude:float latitude:float radius:float (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] \
        [COUNT count:int [ANY]] [ASC|DESC]" => search(Dialect::Radius) { since: "3.2.10",
        complexity: "O(log N + M log M) for M members in and near the area", flags: READONLY, acl: GEO,
        keys: [at(1, RO | ACCESS)], deprecated: ("6.2.0", "`GEOSEARCH` with `BYRADIUS`") }

    /// Gives or stores the members in a circle around a member.
    "GEORADIUSBYMEMBER key member radius:float (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count:int [ANY]] \
        [ASC|DESC] [STORE storekey:key|STOREDIST storedistkey:key]" => search(Dialect::RadiusByMember) {
        since: "3.2.0", complexity: "O(log N + M log M) for M members in and near the area", flags: WRITE | DENYOOM,
        acl: GEO, keys: [at(1, RO | ACCESS), after("STORE", 5, OW | UPDATE), after("STOREDIST", 5, OW | UPDATE)],
        exact_keys: |words| Dialect::RadiusByMember.keys(words),
        deprecated: ("6.2.0", "`GEOSEARCH` or `GEOSEARCHSTORE` with `FROMMEMBER` and `BYRADIUS`") }

    /// Gives the members in a circle around a member.
    "GEORADIUSBYMEMBER_RO key member radius:float (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] \
        [COUNT count:int [ANY]] [ASC|DESC]" => search(Dialect::RadiusByMember) { since: "3.2.10",
        complexity: "O(log N + M log M) for M members in and near the area", flags: READONLY, acl: GEO,
        keys: [at(1, RO | ACCESS)], deprecated: ("6.2.0", "`GEOSEARCH` with `FROMMEMBER` and `BYRADIUS`") }
}

fn search(cx: &mut Context<'_>, args: Args<'_>, dialect: Dialect) -> Outcome {
    let source = cx.db.entry(args.key(dialect.source_at()), Kind::SortedSet)?;
    let set = source.map(SortedSets::view);
    let query = Query::parse(args, dialect, cx.command.is(Flags::WRITE), set)?;
    let candidates = set.map(|set| query.area.candidates(set)).unwrap_or_default();
    let work: usize = candidates.iter().map(Range::len).sum();
    match (source, query.store) {
        (_, Some(Store { key_at, scores_by_distance })) => {
            let (frozen, destination, limits) = (source.cloned(), args.key(key_at), cx.config.sorted_set_limits);
            let result = cx.speculate(work * MEMBER_WORK, [args.key(dialect.source_at())], move || {
                let unit_m = query.area.unit_m;
                let score = |hit: &Hit<'_>| if scores_by_distance { hit.distance_m / unit_m } else { hit.score };
                let hits = frozen.as_ref().map(|entry| select(&query, SortedSets::view(entry), &candidates));
                let members = hits.iter().flatten().map(|hit| (hit.member, score(hit)));
                Entry::sorted_set_from(&destination, members, |score, _| score, limits)
            })?;
            cx.reply.integer(SortedSets::view(&result).len());
            let event = if dialect == Dialect::SearchStore { "geosearchstore" } else { "georadiusstore" };
            store(&mut cx.db, destination, result, event);
        }
        (None, None) => cx.reply.array(0),
        (Some(source), None) if work <= MAX_EAGER_ELEMENTS => list(cx.reply, source, query, &candidates),
        (Some(source), None) => {
            let frozen = source.clone();
            let held_bytes = frozen.memory_bytes();
            write_when_unlocked(cx.reply, work, held_bytes, move |reply| list(reply, &frozen, query, &candidates));
        }
    }
    Ok(())
}

/// The members to return, in order. Those at the same distance stay in the order in which they were met.
fn select<'a>(query: &Query, set: SortedSet<'a>, candidates: &[Range<usize>]) -> Vec<Hit<'a>> {
    let hits = query.area.hits(set, candidates).take(if query.takes_any { query.count } else { usize::MAX });
    let Some(order) = query.order else { return hits.collect() };
    // Distances are not negative, so their bits sort as they do.
    let key = |hit: &Hit<'_>| hit.distance_m.to_bits() ^ if order == Order::Forward { 0 } else { u64::MAX };
    let (mut best, mut worst_kept) = (Vec::new(), None);
    for hit in hits {
        if worst_kept.is_none_or(|worst| key(&hit) < worst) {
            best.push(hit);
        }
        // A short list from a crowded area takes little memory, and little sorting.
        if best.len() / 2 >= query.count {
            best.sort_by_key(key);
            best.truncate(query.count);
            worst_kept = best.last().map(key);
        }
    }
    best.sort_by_key(key);
    best.truncate(query.count);
    best
}

fn list(reply: &mut Reply, source: &Entry, query: Query, candidates: &[Range<usize>]) {
    let hits = select(&query, SortedSets::view(source), candidates);
    reply.array(hits.len());
    if hits.len() <= MAX_EAGER_ELEMENTS {
        return hits.into_iter().for_each(|hit| write_hit(reply, &query, hit));
    }
    let (frozen, found) = (source.clone(), Vec::from_iter(hits.iter().map(|hit| (hit.rank, hit.distance_m))));
    let (held_bytes, mut found) = (frozen.memory_bytes() + size_of_val(&*found), found.into_iter());
    reply.stream(held_bytes, move |reply| {
        write_some(reply, found.by_ref(), |reply, (rank, distance_m)| {
            for (member, score) in SortedSets::view(&frozen).range(rank..rank + 1) {
                write_hit(reply, &query, Hit { member, score, rank, distance_m });
            }
        });
        found.len() > 0
    });
}

fn write_hit(reply: &mut Reply, Query { details, area, .. }: &Query, hit: Hit<'_>) {
    if details.len() > 0 {
        reply.array(1 + details.len());
    }
    reply.bulk(hit.member);
    if details.distance {
        write_distance(reply, hit.distance_m / area.unit_m);
    }
    if details.score {
        reply.integer(hit.score as i64);
    }
    if details.place {
        write_point(reply, Point::from_score(hit.score));
    }
}

fn store(db: &mut Db<'_>, destination: Key<'_>, result: Entry, event: &'static str) {
    const BATCH: usize = 1000;
    if result.is_empty_collection() {
        db.delete_as_del(destination);
        return;
    }
    let frozen = db.is_journaling().then(|| result.clone());
    db.store(destination, result, Event::sorted_set(event));
    let Some(set) = frozen.as_ref().map(SortedSets::view) else { return };
    db.journal(destination, |effect| _ = effect.word("DEL").word(destination));
    for start in (0..set.len()).step_by(BATCH) {
        db.journal(destination, |effect| {
            effect.word("ZADD").word(destination);
            set.range(start..start + BATCH).for_each(|(member, score)| _ = effect.word(format_f64(score)).word(member));
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn a_stored_search_is_journaled_as_its_result() {
        transcript(
            r#"
            > GEOADD towns 13.4 52.5 berlin 13.06 52.4 potsdam 2.35 48.85 paris
            (integer) 3
            > GEORADIUSBYMEMBER towns potsdam 50 km COUNT 1 STORE ignored STOREDIST near
            (integer) 1
            > GEOSEARCHSTORE near towns FROMLONLAT 0 0 BYBOX 1 1 km
            (integer) 0
            > GEOSEARCHSTORE near missing FROMMEMBER nobody BYRADIUS 1 km
            (integer) 0
            @journal
            SELECT 0
            GEOADD towns 13.4 52.5 berlin 13.06 52.4 potsdam 2.35 48.85 paris
            MULTI
            DEL near
            ZADD near 0 potsdam
            EXEC
            DEL near
        "#,
        );
    }

    /// A handler that touches a key without its lock panics.
    #[test]
    fn whatever_is_stored_to_was_declared_as_a_key() {
        const WORDS: [&str; 6] = ["STORE", "storedist", "COUNT", "1", "ANY", "other"];
        let (mut terminal, mut stores) = (Terminal::new(), 0);
        for start in ["GEORADIUS k 1 1 9 km", "GEORADIUSBYMEMBER k STORE 9 km", "GEORADIUS_RO k 1 1 9 km"] {
            for (len, choice) in (0..=4).flat_map(|len| (0..6usize.pow(len)).map(move |choice| (len, choice))) {
                let options = Vec::from_iter((0..len).map(|place| WORDS[choice / 6usize.pow(place) % 6])).join(" ");
                terminal.act(&format!("> DEL {}\nGEOADD k 1 1 STORE", WORDS.join(" ")));
                terminal.act(&format!("> {start} {options}"));
                let declared = terminal.act(&format!("> COMMAND GETKEYS {start} {options}")).concat();
                for word in WORDS.iter().filter(|word| terminal.act(&format!("> TYPE {word}")) == ["zset"]) {
                    assert!(declared.contains(&format!("\"{word}\"")), "{start} {options}");
                    stores += 1;
                }
            }
        }
        assert!(stores > 100);
    }

    #[test]
    fn a_long_reply_stays_as_it_was_under_later_writes() {
        let mut terminal = Terminal::new();
        let places: String = (0..12_000).map(|number| format!(" {} 0 {number}", f64::from(number) / 1000.0)).collect();
        terminal.act(&format!("> GEOADD line{places}"));
        let search = "GEOSEARCH line FROMMEMBER 0 BYRADIUS 2000 km";
        let output =
            terminal.act(&format!("> MULTI\n{search} DESC\n{search} COUNT 3\nZREMRANGEBYRANK line 1 -2\nEXEC"));
        let all = Vec::from_iter((0..12_000).rev().map(|number| number.to_string()));
        assert!(output.last() == Some(&format!(r#"[{all:?}, ["0", "1", "2"], (integer) 11998]"#)));
    }
}
