//! Random rules give Redis's errors, listings and decisions.

use fastrand::Rng;
use ochre_testkit::{Client, Value};

use crate::command::Command;
use crate::pair::Pair;
use crate::{generate, judge, scope};

const RULES: &str = "on off nopass resetpass >a >b ON sanitize-payload skip-sanitize-payload reset clearselectors \
    allkeys resetkeys resetkeys ~* ~k* ~*1 ~? %R~* %R~k* %W~k* %W~*2 %RW~a* %wr~[a-m]* %R ~ allchannels resetchannels &* \
    &c* &*1 &? +@all -@all allcommands nocommands +@read +@write -@write -@dangerous +@fast -@slow +@slow +@string \
    -@list +@pubsub +@keyspace +@CONNECTION -@admin +@array +get -get +SET -set +sort +config +config|get -config|set \
    -config +object|encoding -object +xinfo|stream +select|0 +select|1 -select +get|Key +module -module|load -vadd \
    (+get ~k*) (%R~* +@read) (+@write %W~* &c*) (+@all) () (+publish allchannels) \
    foo +foo +@foo +config|foo +config|get|x -select|0 +get| % %~k %X~k %RR~k #abc !abc (on) \
    #ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb \
    !ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";

/// Sends a command to both, and gives the reply that they agree on.
#[track_caller]
fn agreed(clients: &mut [Client; 2], command: &Command, context: &str) -> Value {
    let [redis, subject] = clients.each_mut().map(|client| client.call(&command.0));
    assert_eq!(subject.to_string(), redis.to_string(), "`{command}` with {context}");
    redis
}

fn random_rules(rng: &mut Rng) -> Vec<String> {
    let mut rules = Vec::new();
    for rule in RULES.split(' ') {
        match rules.last_mut().filter(|last: &&mut String| last.starts_with('(') && !last.ends_with(')')) {
            Some(selector) => *selector += &format!(" {rule}"),
            None => rules.push(rule.to_owned()),
        }
    }
    let chosen = Vec::from_iter((0..rng.usize(1..5)).map(|_| rules[rng.usize(..rules.len())].clone()));
    // A selector may come as one word or as several.
    if rng.bool() { chosen } else { chosen.join(" ").split(' ').map(String::from).collect() }
}

#[test]
fn random_users_are_listed_and_judged_as_in_redis() {
    let Some(pair) = crate::subject().and_then(Pair::start) else { return };
    let specs = Vec::from_iter(pair.table.0.values().filter(|spec| scope::includes(spec)));
    let mut verdicts = std::collections::BTreeMap::<String, usize>::new();
    for seed in 0..300 {
        let (mut clients, mut rng) = (pair.clients(), Rng::with_seed(seed));
        clients = if seed % 2 == 0 { clients.map(Client::resp3) } else { clients };
        let start = ["ACL SETUSER u reset", "ACL SETUSER u reset +@all"][rng.usize(..2)];
        agreed(&mut clients, &Command::parse(start), "nothing");
        for _ in 0..6 {
            let mut command = Command::parse("ACL SETUSER u");
            command.0.extend(random_rules(&mut rng).into_iter().map(Vec::from));
            agreed(&mut clients, &command, &format!("seed {seed}"));
        }
        let user = agreed(&mut clients, &Command::parse("ACL LIST"), &format!("seed {seed}")).items()[1].to_string();
        agreed(&mut clients, &Command::parse("ACL GETUSER u"), &user);
        for step in generate::episode(seed, &pair.table, &specs, "0", &[Vec::new()]).steps {
            let [find_keys, command] = ["COMMAND GETKEYS", "ACL DRYRUN u"]
                .map(|start| Command([&Command::parse(start).0[..], &step.command.0].concat()));
            // Such a request is malformed, and each server refuses it one way or the other.
            let [theirs, ours] = clients.each_mut().map(|client| client.call(&find_keys.0));
            if theirs != ours && clients[1].call(&step.command.0).is_error() {
                continue;
            }
            let verdict = agreed(&mut clients, &command, &user);
            *verdicts.entry(verdict.to_string().rsplit(' ').next().unwrap().into()).or_default() += 1;
        }
    }
    for verdict in ["+OK", "command\"", "key\"", "channel\""] {
        assert!(verdicts.get(verdict).is_some_and(|&count| count > 20), "{verdict} is rare: {verdicts:?}");
    }
}

#[test]
fn refusals_and_their_log_are_those_of_redis() {
    let Some(pair) = crate::subject().and_then(Pair::start) else { return };
    let (mut admins, mut users) = (pair.clients(), pair.clients());
    let play = |clients: &mut [Client; 2], lines: &str| {
        lines.split("; ").for_each(|line| _ = agreed(clients, &Command::parse(line), "the script"));
    };
    play(&mut admins, "ACL SETUSER u on >p +@all -set -config|get %R~r* %W~w* &c* (+sort_ro %R~*); ACL USERS");
    play(&mut admins, "ACL CAT foo; ACL CAT all; ACL CAT a b; ACL GENPASS 0; ACL GENPASS x; ACL LOG x; ACL LOG -1");
    play(
        &mut admins,
        "ACL LOAD; ACL SAVE; ACL DELUSER default; ACL DELUSER nobody; ACL GETUSER nobody; ACL SETUSER u (+get",
    );
    play(&mut admins, "ACL DRYRUN nobody GET k; ACL DRYRUN u foo; ACL DRYRUN u CONFIG foo; CLIENT KILL USER nobody");
    play(&mut users, "AUTH p; AUTH u q; HELLO 2 AUTH v p; AUTH u p; ACL WHOAMI; SET w 1; GET k; GET k; GET w; GET r");
    play(&mut users, "APPEND r 1; APPEND w 1; EXISTS r w; CONFIG GET port; PUBLISH d m; PSUBSCRIBE cc*; SSUBSCRIBE d");
    play(&mut users, "SORT r BY x*; SORT r GET #; SORT r BY nosort; SORT r STORE k; SORT_RO r BY x* GET y*");
    play(&mut users, "MULTI; GET z; EXEC; MULTI; ACL SETUSER u -ping; PING; EXEC; EVAL return(1) 1 k");
    for call in ["call('SET','w',1)", "pcall('GET','k')", "call('PUBLISH','d','m')", "acl_check_cmd('GET','r')"] {
        play(&mut users, &format!("EVAL return(redis.{call}) 0"));
    }
    play(&mut users, "EVAL return(redis.acl_check_cmd('GET','k')) 0; RESET; ACL WHOAMI");

    let [redis, subject] = admins.each_mut().map(|client| {
        let fields = ["count", "reason", "context", "object", "username", "entry-id"];
        let log = client.run("ACL LOG 100");
        let counters = ["auth", "cmd", "key", "channel"].map(|kind| client.info(&format!("acl_access_denied_{kind}")));
        let entries = log.items().iter().map(|entry| (entry.items().len(), fields.map(|it| entry.get(it).cloned())));
        (counters, Vec::from_iter(entries))
    });
    assert_eq!(subject, redis);

    play(&mut admins, "CONFIG SET requirepass abc; ACL LIST; ACL SETUSER default off; CONFIG SET requirepass d");
    play(&mut users, "RESET; PING; AUTH d");
    play(&mut admins, "ACL SETUSER default on nopass; ACL LOG RESET; ACL LOG");
    play(&mut users, "PING; AUTH default anything; AUTH anything");
}

#[test]
fn categories_have_the_members_that_they_have_in_redis() {
    let Some(pair) = crate::subject().and_then(Pair::start) else { return };
    let mut clients = pair.clients();
    let [theirs, ours] = clients.each_mut().map(|client| client.run("ACL CAT"));
    assert!(ours.items().starts_with(theirs.items()), "{ours}");
    let known = clients.each_mut().map(|client| client.run("COMMAND LIST"));
    for category in theirs.items() {
        let [redis, subject] = clients.each_mut().map(|client| {
            let members = client.run(&format!("ACL CAT {}", category.text()));
            let is_shared = |name: &&Value| known.iter().all(|names| names.items().contains(name));
            Value::Array(members.items().iter().filter(is_shared).cloned().collect())
        });
        assert_eq!(judge::sorted(&subject, 1), judge::sorted(&redis, 1), "{category}");
    }
}
