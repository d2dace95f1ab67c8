use super::*;
use crate::transcript::Terminal;

/// The slots of the keys `{own}…` and so on are routed as their tags say.
fn node(leaving: Route) -> Terminal {
    let terminal = Terminal::in_cluster();
    route(&terminal, leaving, false);
    terminal
}

fn route(terminal: &Terminal, leaving: Route, is_down: bool) {
    let endpoints = vec![Endpoint { host: "other".into(), port: 7, tls_port: 8 }];
    let mut routes = Routes { endpoints, is_down, ..Routes::default() };
    for (tag, route) in [
        ("own", Route::Own),
        ("also", Route::Own),
        ("leaving", leaving),
        ("foreign", Route::Foreign { owner: 0 }),
        ("arriving", Route::Importing { owner: Some(0) }),
    ] {
        routes.slots[usize::from(Slot::of(tag.as_bytes()).number())] = route;
    }
    terminal.engine.in_barrier(|barrier| barrier.set_routes(routes));
}

fn redirection(code: &str, tag: &str) -> String {
    format!("(error) {code} {} other:7", Slot::of(tag.as_bytes()).number())
}

#[test]
fn a_request_is_served_or_redirected_by_its_slot_and_by_the_keys_that_are_here() {
    let mut node = node(Route::Own);
    node.act("> SET {leaving}here 1");
    route(&node, Route::Migrating { to: 0 }, false);
    let unstable = "(error) TRYAGAIN Multiple keys request during rehashing of slot";
    for (line, expected) in [
        ("MSET {own}a 1 {own}b 2", "OK"),
        ("MGET {own}a {also}b", "(error) CROSSSLOT Keys in request don't hash to the same slot"),
        ("GET nowhere", "(error) CLUSTERDOWN Hash slot not served"),
        ("GET {foreign}", &redirection("MOVED", "foreign")),
        ("SPUBLISH {foreign} hello", &redirection("MOVED", "foreign")),
        ("SPUBLISH {leaving} hello", "(integer) 0"),
        ("INCR {leaving}here", "(integer) 2"),
        ("SET {leaving}gone 1", &redirection("ASK", "leaving")),
        ("MGET {leaving}here {leaving}gone", unstable),
        ("SET {arriving}a 1", &redirection("MOVED", "arriving")),
        ("ASKING", "OK"),
        ("SET {arriving}a 1", "OK"),
        ("GET {arriving}a", &redirection("MOVED", "arriving")),
        ("ASKING", "OK"),
        ("MGET {arriving}a {arriving}b", unstable),
        ("ASKING", "OK"),
        ("MULTI", "OK"),
        ("INCR {arriving}a", "QUEUED"),
        ("EXEC", "[(integer) 2]"),
        ("MULTI", "OK"),
        ("SET {leaving}gone 1", "QUEUED"),
        ("EXEC", &redirection("ASK", "leaving")),
        ("MULTI", "OK"),
        ("GET {own}", "QUEUED"),
        ("GET {also}", "QUEUED"),
        ("EXEC", "(error) CROSSSLOT Keys in request don't hash to the same slot"),
        ("EXEC", "(error) ERR EXEC without MULTI"),
    ] {
        assert_eq!(node.act(&format!("> {line}")), [expected], "{line}");
    }
    for (script, error) in [
        ("return redis.call('SET','{leaving}gone',1)", "a non local key"),
        ("#!lua\\nredis.call('GET','{own}') redis.call('GET','{also}')", "keys that do not hash to the same slot"),
    ] {
        assert!(node.act(&format!("> EVAL \"{script}\" 0"))[0].contains(error), "{script}");
    }
}

#[test]
fn those_who_wait_for_a_slot_that_leaves_are_told() {
    let mut node = node(Route::Own);
    for line in ["1> BLPOP {leaving} 0", "2> BLPOP {own} 0", "3> SSUBSCRIBE {leaving}", "3> SSUBSCRIBE {own}"] {
        node.act(line);
    }
    route(&node, Route::Foreign { owner: 0 }, false);
    assert_eq!([node.act("1>"), node.act("2>")], [vec![redirection("MOVED", "leaving")], vec![]]);
    assert_eq!(node.act("3>"), [r#"["sunsubscribe", "{leaving}", (integer) 1]"#]);
    route(&node, Route::Foreign { owner: 0 }, true);
    assert_eq!(node.act("2>"), ["(error) CLUSTERDOWN The cluster is down"]);
}

#[test]
fn a_slot_is_counted_listed_and_dropped_apart_from_the_others_in_its_shard() {
    let (mut node, slot) = (Terminal::in_cluster(), Slot::of(b"leaving"));
    let everything = |route| Routes { slots: vec![route; SLOTS.into()], is_down: false, ..Routes::default() };
    node.engine.in_barrier(|barrier| barrier.set_routes(everything(Route::Own)));
    let is_neighbour =
        |tag: &String| Slot::of(tag.as_bytes()).shard() == slot.shard() && Slot::of(tag.as_bytes()) != slot;
    let neighbour = (0..).map(|number: u32| number.to_string()).find(is_neighbour).unwrap();
    let fill = |node: &mut Terminal, tag: &str| (0..500).for_each(|n| _ = node.act(&format!("> SET {{{tag}}}{n} v")));
    ["leaving", &neighbour].into_iter().for_each(|tag| fill(&mut node, tag));

    let list = |node: &mut Terminal, max| {
        let reply = node.act(&format!("> CLUSTER GETKEYSINSLOT {} {max}", slot.number())).concat();
        Vec::from_iter(reply.split('"').skip(1).step_by(2).map(str::to_owned))
    };
    for left in (0..=500).rev().step_by(100) {
        let all = std::collections::BTreeSet::from_iter(list(&mut node, 9999));
        assert!(all.len() == left && all.iter().all(|name| name.starts_with("{leaving}")));
        assert_eq!(node.act(&format!("> CLUSTER COUNTKEYSINSLOT {}", slot.number())), [format!("(integer) {left}")]);
        list(&mut node, 100).iter().for_each(|name| _ = node.act(&format!("> DEL {name}")));
    }

    for is_regained in [false, true] {
        fill(&mut node, "leaving");
        node.act("@journal");
        node.engine.in_barrier(|barrier| barrier.drop_slot(slot));
        assert_eq!(node.act("> KEYS {leaving}*"), ["[]"]);
        if is_regained {
            node.engine.in_barrier(|barrier| barrier.set_routes(everything(Route::Own)));
        } else {
            node.act("@housekeeping");
        }
        assert_eq!(node.act("> DBSIZE"), ["(integer) 500"]);
        assert_eq!(node.act("@journal").iter().filter(|effect| effect.starts_with("DEL {leaving}")).count(), 500);
    }
}
