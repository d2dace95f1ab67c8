//! Unmodified clients find the new primary by themselves.

use std::process::Child;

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
    let (stage, mut command) = (runtime.stage().unwrap(), runtime.command());
    let mut application =
        Application(command.arg(script).current_dir(&stage).env("SENTINELS", addresses.join(",")).spawn().unwrap());

    let mut replica = deployment.nodes[1].client();
    wait_until(|| !replica.call(["GET", key]).is_null());
    assert_eq!(fail_over(&mut deployment), 1);
    wait_until(|| application.0.try_wait().unwrap().is_some());
    assert!(application.0.wait().unwrap().success());
    assert_eq!(deployment.nodes[1].client().run(&format!("GET {key}:followed")), Value::bulk("1"));
}

/// It does not outlive a test that fails.
struct Application(Child);

impl Drop for Application {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
