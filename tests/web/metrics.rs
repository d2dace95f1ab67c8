//! `/metrics`, beside Debian's promtool and redis_exporter.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use ochre_testkit::{Packages, Server, free_port, wait_until};

use crate::{Web, ochre, ok, start};

/// What the exporter says of itself, and what it gets from commands and parameters that have no meaning here.
const ONLY_THEIRS: [&str; 6] = [
    "redis_exporter_",
    "redis_target_scrape_",
    "redis_last_key_groups_",
    "redis_config_io_threads",
    "redis_sentinel_master_ckquorum_status",
    "redis_sentinel_master_ok_",
];
/// Later versions of the exporter have this.
const ONLY_OURS: &str = "redis_commands_latencies_usec";

/// Those that the exporter's own commands, or the time between two scrapes, do not change.
const STEADY: [&str; 14] = [
    "redis_db_keys",
    "redis_keyspace_",
    "redis_config_",
    "redis_memory_max_bytes",
    "redis_instance_info",
    "redis_slave_info",
    "redis_master_link_up",
    "redis_connected_slaves",
    "redis_cluster_s",
    "redis_sentinel_master",
    "redis_aof_last_",
    "redis_slowlog_",
    "redis_latency_spike_",
    "cmd=\"eval\"",
];

fn samples(text: &str) -> BTreeMap<&str, f64> {
    let lines = text.lines().filter(|line| line.starts_with("redis_")).map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

/// The type of each metric, and the names of its labels.
fn shapes(text: &str) -> BTreeSet<String> {
    let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(String::from);
    let labels = samples(text).into_keys().map(|series| String::from_iter(series.split('"').step_by(2)));
    let is_shared = |shape: &String| !ONLY_THEIRS.iter().chain([&ONLY_OURS]).any(|prefix| shape.starts_with(prefix));
    types.chain(labels).filter(|shape| shape.starts_with("redis_")).filter(is_shared).collect()
}

/// What promtool has to say of text that it could parse.
fn complaints(root: &Path, text: &str) -> BTreeSet<String> {
    let mut command = Command::new(root.join("usr/bin/promtool"));
    let mut child = command.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 3)), "{said}");
    said.lines().map(String::from).collect()
}

#[test]
fn the_metrics_are_those_of_the_exporter_in_every_role() {
    let Some(root) = Packages::PROMETHEUS.require() else { return };
    let primary = start(&["--appendonly", "yes", "--maxmemory", "100mb"]);
    let port = primary.0.port().to_string();
    let replica = start(&["--replicaof", "127.0.0.1", &port]);
    let node = start(&["--cluster-enabled", "yes"]);
    wait_until(|| {
        primary.0.client().run("INFO").text().contains("state=online") && replica.1.get("/readyz").status == 200
    });
    let (builder, web) = ochre(&["--sentinel"]);
    let sentinel = (builder.config(format!("sentinel monitor m 127.0.0.1 {port} 2\n")).start(), web);
    wait_until(|| sentinel.0.client().run("INFO").text().contains("slaves=1"));

    let mut client = primary.0.client();
    for line in ["SET a 1 EX 999", "SET b 2", "GET a", "GET missing", "WAIT 1 0", "LPOP a"] {
        client.run(line);
    }
    ok(&primary.0, "CONFIG SET slowlog-log-slower-than 1000 latency-monitor-threshold 1");
    client.call(["EVAL", r#"for i = 1, 1e6 do end return redis.error_reply('A"B\\C,D=E hostile')"#, "0"]);
    for (server, _) in [&primary, &replica, &node] {
        ok(server, "CONFIG SET slowlog-log-slower-than -1 latency-monitor-threshold 0");
    }

    let exporter = Web(free_port());
    let _exporter = Server::proxy(root.join("usr/bin/prometheus-redis-exporter"))
        .args([
            "-redis.addr",
            "",
            "-include-system-metrics",
            "-web.listen-address",
            &format!("127.0.0.1:{}", exporter.0),
        ])
        .until_it_logs("Providing metrics")
        .start();
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", exporter.0)).is_ok());
    for (server, web) in [&primary, &replica, &node, &sentinel] {
        let request = format!("GET /scrape?target={} HTTP/1.0\r\n\r\n", server.address());
        // The first scrape leaves its commands in the statistics.
        let [_, theirs] = [(); 2].map(|()| exporter.send(request.as_bytes()).body);
        let ours = web.get("/metrics").body;
        assert!(theirs.contains("\nredis_up 1\n") && theirs.contains("last_scrape_error{err=\"\"} 0"), "{theirs}");

        let (our_shapes, their_shapes) = (shapes(&ours), shapes(&theirs));
        assert_eq!(Vec::from_iter(their_shapes.difference(&our_shapes)), [&""; 0], "only the exporter has these");
        // The exporter asks CONFIG for maxclients, and a sentinel has no CONFIG.
        let added = our_shapes.difference(&their_shapes).filter(|shape| !shape.starts_with("redis_config_maxclients"));
        assert_eq!(Vec::from_iter(added), [&""; 0], "the exporter lacks these");
        let our_samples = samples(&ours);
        for (series, value) in samples(&theirs) {
            if STEADY.iter().any(|it| series.contains(it)) && !ONLY_THEIRS.iter().any(|it| series.starts_with(it)) {
                assert_eq!(our_samples.get(series), Some(&value), "{series}");
            }
        }
        // promtool dislikes some of the exporter's names, and nothing else.
        let (our_complaints, their_complaints) = (complaints(&root, &ours), complaints(&root, &theirs));
        assert!(our_complaints.is_subset(&their_complaints), "{our_complaints:#?}");
    }
}

#[test]
fn histograms_share_their_bounds_and_own_figures_are_there() {
    let (server, web) = start(&[]);
    server.client().pipeline([["GET", "a"], ["GET", "b"], ["INCR", "c"]]);
    let text = web.get("/metrics").body;
    let buckets = |command: &str| {
        let prefix = format!("{ONLY_OURS}_bucket{{cmd=\"{command}\",le=\"");
        let lines = text.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once("\"} "));
        lines.map(|(bound, calls)| (bound, calls.parse::<i64>().unwrap())).collect::<(Vec<_>, Vec<_>)>()
    };
    let ((bounds, calls), (other_bounds, _)) = (buckets("get"), buckets("incr"));
    assert!(bounds == other_bounds && bounds.starts_with(&["1", "2", "4", "8", "16", "33", "66"]), "{bounds:?}");
    assert!(calls.is_sorted() && (bounds.last(), calls.last()) == (Some(&"+Inf"), Some(&2)), "{calls:?}");
    assert!(text.contains("\nochre_cache_leases_total 0\n") && text.contains("\nochre_workers 2\n"), "{text}");
}
