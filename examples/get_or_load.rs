//! Reading through the cache, with the `redis` crate.

use std::thread::sleep;
use std::time::Duration;

use redis::{Connection, cmd};

/// `load` gives `None` if the database has no such row.
pub(crate) fn get_or_load(
    cache: &mut Connection,
    key: &str,
    ttl_seconds: u32,
    load: impl FnOnce() -> anyhow::Result<Option<String>>,
) -> anyhow::Result<Option<String>> {
    let token = loop {
        match cmd("CACHE.GET").arg(key).query::<(String, Option<String>, Option<String>)>(cache)? {
            (_, _, Some(token)) => break token,
            (state, ..) if state == "busy" => sleep(Duration::from_millis(10)),
            (_, value, _) => return Ok(value),
        }
    };
    let value = load().inspect_err(|_| _ = cmd("CACHE.RELEASE").arg(key).arg(&token).exec(cache))?;
    let mut fill = cmd("CACHE.FILL");
    match &value {
        Some(value) => fill.arg(key).arg(token).arg("VALUE").arg(value).arg("EX").arg(ttl_seconds),
        None => fill.arg(key).arg(token).arg("ABSENT").arg("EX").arg(ttl_seconds.min(30)),
    };
    fill.arg("JITTER").arg(10).exec(cache)?;
    Ok(value)
}
