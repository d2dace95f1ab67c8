//! Unmodified clients find the new primary by themselves.

use ochre_testkit::{Deployment, Runtime, Value, wait_until};

use crate::{LOOPBACK, QUICK, fail_over, ochre, three};

#[test]
fn redis_py_follows_a_failover() {
    follows(Runtime::Python, "sentinel_failover.py", "redis-py");
}

#[test]
fn ioredis_follows_a_failover() {
    follows(Runtime::Node, "sentinel_failover.js", "ioredis");
}

fn follows(runtime: Runtime, script: &str, key: &str) {
    let Some(runtime) = runtime.require() else { return };
    let mut deployment = Deployment::start(&[ochre(), ochre()], &three(&ochre()), LOOPBACK, QUICK);
    let addresses = Vec::from_iter(deployment.sentinels.iter().map(|sentinel| sentinel.address().to_string()));
    let stage = runtime.stage().unwrap();
    let mut application = runtime.start(&stage, script, ("SENTINELS", &addresses.join(",")));

    let mut replica = deployment.nodes[1].client();
    wait_until(|| !replica.call(["GET", key]).is_null());
    assert_eq!(fail_over(&mut deployment), 1);
    assert!(application.wait().success());
    assert_eq!(deployment.nodes[1].client().run(&format!("GET {key}:followed")), Value::bulk("1"));
}
