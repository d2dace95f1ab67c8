//! Notification and reconfiguration scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ochre_testkit::{Deployment, free_port, wait_until};

use crate::{Events, LOOPBACK, QUICK, fail_over, living, ochre, ok, sentinel};

#[test]
fn scripts_hear_of_a_failover_on_the_leader_and_on_an_observer() {
    let folder = tempfile::tempdir().unwrap();
    let record = script(folder.path(), "record it", "IFS='|'; echo \"$*\" >> calls");
    let lines =
        format!("sentinel notification-script m {record:?}\nsentinel client-reconfig-script m {record:?}\n{QUICK}");
    let mut deployment = Deployment::start(&[ochre(), ochre()], &[ochre(), ochre()], LOOPBACK, &lines);
    ok(&mut living(&mut deployment)[1], "SENTINEL SET m quorum 3");
    fail_over(&mut deployment);
    let [old, new] = [0, 1].map(|node| deployment.nodes[node].port());
    for (sentinel, role) in deployment.sentinels.iter().zip(["leader", "observer"]) {
        let calls = || fs::read_to_string(sentinel.dir().join("calls")).unwrap_or_default();
        wait_until(|| calls().contains(&format!("m|{role}|start|{LOOPBACK}|{old}|{LOOPBACK}|{new}\n")));
        wait_until(|| calls().contains(&format!("+switch-master|m {LOOPBACK} {old} {LOOPBACK} {new}\n")));
        assert!(!calls().contains("+slave|"));
    }
}

#[test]
fn a_script_is_tried_ten_times_killed_when_late_and_queued_within_bounds() {
    let config = format!("sentinel deny-scripts-reconfig no\nsentinel monitor m {LOOPBACK} {} 2\n", free_port());
    let (server, mut client) = sentinel(&ochre(), &(config + "sentinel down-after-milliseconds m 3600000\n"));
    let mut events = Events::of(&server);
    ok(&mut client, "SENTINEL DEBUG script-retry-delay 1 tilt-trigger 3600000");
    let missing = client.run("SENTINEL SET m notification-script sh");
    assert_eq!(missing.text(), "ERR Notification script seems non existing or non executable");
    for (name, status, tries) in [("again", 1, 10), ("never", 2, 1)] {
        script(server.dir(), name, &format!("echo >> {name}.runs; exit {status}"));
        ok(&mut client, &format!("SENTINEL SET m notification-script {name}"));
        assert_eq!(events.next("-script-error"), format!("-script-error {name} 0 {status}"));
        assert_eq!(fs::read(server.dir().join(format!("{name}.runs"))).unwrap().len(), tries);
    }

    script(server.dir(), "slow", "exec sleep 60");
    ok(&mut client, "SENTINEL DEBUG script-retry-delay 3600000");
    ok(&mut client, &format!("SENTINEL SET m notification-script slow{}", " quorum 2".repeat(300)));
    assert_eq!(
        ["running_scripts", "scripts_queue_length"].map(|it| client.info(&format!("sentinel_{it}"))),
        ["16", "256"]
    );
    ok(&mut client, "SENTINEL DEBUG script-max-runtime 1");
    assert!(events.next("-script-timeout").starts_with("-script-timeout slow "));
    wait_until(|| client.info("sentinel_running_scripts") == "0");
    let pending = client.run("SENTINEL PENDING-SCRIPTS");
    assert_eq!(["flags", "retry-num"].map(|field| pending.items()[255].get(field).unwrap().text()), ["scheduled", "1"]);
}

/// Another process writes it. A child of this one could inherit the descriptor, and keep the script from being run.
fn script(folder: &Path, name: &str, body: &str) -> PathBuf {
    let (path, write) = (folder.join(name), r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#);
    assert!(Command::new("sh").args(["-c", write]).arg(&path).arg(body).status().unwrap().success());
    path
}
