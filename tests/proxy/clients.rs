//! Unmodified clients that know nothing of clusters.

use ochre_testkit::{Runtime, Server};

use crate::shards::Shards;
use crate::{ochre, pool, proxy_for_cluster, proxy_for_file};

#[test]
fn redis_py_and_ioredis_run_on_a_cluster() {
    let shards = Shards::start(&ochre());
    let proxy = proxy_for_cluster(&shards.nodes[0]).start();
    run(Runtime::Python, "through_proxy.py", &proxy);
    run(Runtime::Node, "through_proxy.js", &proxy);
}

#[test]
fn bullmq_runs_on_a_pool_that_takes_a_queues_name_for_its_tag() {
    let servers = [(); 2].map(|()| ochre().start());
    let proxy = proxy_for_file(&pool(&servers, "hash_tag: \"::\"")).start();
    run(Runtime::Node, "bullmq_retries.js", &proxy);
}

fn run(runtime: Runtime, script: &str, proxy: &Server) {
    let Some(runtime) = runtime.require() else { return };
    let stage = runtime.stage().unwrap();
    // A client that cannot connect would try for ever.
    let mut command = std::process::Command::new("timeout");
    command
        .arg("120")
        .arg(runtime.command().get_program())
        .arg(script)
        .current_dir(&stage)
        .env_remove("PYTHONOPTIMIZE");
    let output = command.env("REDIS_URL", format!("redis://{}", proxy.address())).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}
