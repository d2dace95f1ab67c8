//! The manual's walk-through, run as it is written, while an application writes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use ochre_testkit::{Peer, workspace_root};

use crate::roles::count_until;
use crate::{assert_same, info, ochre, peer, run, syncs};

#[test]
fn the_manual_leads_from_redis_to_ochre_and_back_without_losing_a_write() {
    let Some(redis) = peer(Peer::Redis) else { return };
    let (redis, ours, is_over) = (redis.start(), ochre().start(), AtomicBool::new(false));
    run(&redis, "DEBUG POPULATE 10000; HSETEX session EX 9999 FIELDS 1 user ada; XADD log 1-1 f v");
    let manual = fs::read_to_string(workspace_root().join("docs/migrating.md")).unwrap();
    let steps = Vec::from_iter(manual.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    let cli = Peer::Redis.program("cli");
    let shell = |step: &str| {
        let step = step.replace(" 6379", &format!(" {}", redis.port())).replace(" 6380", &format!(" {}", ours.port()));
        let mut shell = Command::new("timeout");
        shell.args(["30", "sh", "-ec", &step.replace("redis-cli", &format!("'{}'", cli.display()))]);
        let output = shell.output().unwrap();
        (output.status.success(), info(&ours, "role"))
    };

    assert_eq!(shell(steps[0]), (true, "slave".into()));
    let (outcomes, count) = thread::scope(|scope| {
        let counter = scope.spawn(|| count_until([&redis, &ours], &is_over));
        let outcomes = Vec::from_iter(steps[1..].iter().map(|step| shell(step)));
        is_over.store(true, Ordering::Relaxed);
        (outcomes, counter.join().unwrap())
    });
    assert_eq!(outcomes, [(true, "master".into()), (true, "slave".into())]);
    assert_same(&ours, &redis);
    assert_eq!(run(&redis, "GET counter").text(), count.to_string());
    assert_eq!(syncs(&ours)[0], 0);
}
