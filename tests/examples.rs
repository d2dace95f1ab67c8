//! Runs each application under `examples/` against a server of its own. The applications assert their own outcomes.
//!
//! `OCHRE_EXAMPLES_SUBJECT=redis` puts Redis in ochre's place, to tell a wrong example from a wrong server.

use std::fs::{self, File};
use std::time::{Duration, Instant};
use std::{env, thread};

use ochre_testkit::{Peer, Runtime, Server, ServerBuilder, examples_folder, workspace_root};

/// The files that are not applications.
const SUPPORT: &[&str] = &[
    "connection.py",
    "connection.js",
    "cluster_connection.js",
    "get_or_load.py",
    "get_or_load.js",
    "eslint.config.js",
];
/// Applications that need a failover, which tests/sentinel and tests/cluster give them.
const ELSEWHERE: [&str; 2] = ["sentinel_", "cluster_"];
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[test]
fn redis_py_and_celery_work_unmodified() {
    run_all(Runtime::Python, ".py");
}

#[test]
fn bullmq_works_unmodified() {
    run_all(Runtime::Node, ".js");
}

#[test]
fn the_manual_lists_every_example() {
    let index = fs::read_to_string(workspace_root().join("docs/recipes.md")).unwrap();
    for name in [".py", ".js"].into_iter().flat_map(applications) {
        assert!(index.contains(&format!("(../examples/{name})")), "docs/recipes.md lacks {name}");
    }
}

fn run_all(runtime: Runtime, suffix: &str) {
    let (Some(runtime), Some(subject)) = (runtime.require(), subject()) else { return };
    let stage = runtime.stage().unwrap();
    let log = stage.path().join("output.log");
    let mut failures = Vec::new();
    for name in applications(suffix).into_iter().filter(|name| !ELSEWHERE.iter().any(|it| name.starts_with(it))) {
        let server = subject.start();
        let output = File::create(&log).unwrap();
        let mut command = runtime.command();
        command.arg(&name).current_dir(&stage).env("REDIS_URL", format!("redis://{}", server.address()));
        let mut child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < TIME_LIMIT {
            thread::sleep(Duration::from_millis(10));
        }
        child.kill().unwrap();
        let status = child.wait().unwrap();
        if !status.success() {
            let output = fs::read_to_string(&log).unwrap();
            failures.push(format!("{name} ended with {status} after {:.1?}:\n{output}", start.elapsed()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn applications(suffix: &str) -> Vec<String> {
    let names = fs::read_dir(examples_folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.ends_with(suffix) && !SUPPORT.contains(&name.as_str())).collect();
    assert!(!names.is_empty(), "no example ends in {suffix}");
    names.sort();
    names
}

fn subject() -> Option<ServerBuilder> {
    let Ok(name) = env::var("OCHRE_EXAMPLES_SUBJECT") else {
        return Some(Server::ochre(env!("CARGO_BIN_EXE_ochre")).args(["--workers", "2"]));
    };
    Server::peer(Peer::ALL.into_iter().find(|peer| peer.name() == name).expect("the subject is redis or valkey"))
}
