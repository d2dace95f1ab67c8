//! The dashboard's data as JSON, in three groups that the page fetches at different rates. `page/types.d.ts` has the shapes.
//!
//! A panel is `{"value": ...}`, or `{"error": ...}` with the reply of a command that was refused.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ochre_resp::Value;
use serde_json::{Value as Json, json};

use crate::report::{histograms, text_of};
use crate::visit::{Failure, Visit};

pub(crate) type Group = fn(&mut Visit, &Walks) -> Result<Json, Failure>;

/// The latest results of the commands that walk the keyspace, shared by all who may run those.
#[derive(Default)]
pub(crate) struct Walks {
    /// Held during a walk, so that there is one at a time.
    turn: Mutex<()>,
    results: Mutex<BTreeMap<&'static str, Walk>>,
}

#[derive(Clone)]
struct Walk {
    value: Json,
    ended: Instant,
    took: Duration,
}

/// A walk is not repeated for this long, nor for [`REST_FACTOR`] times as long as it took.
const MIN_REST: Duration = Duration::from_secs(10);
const REST_FACTOR: u32 = 100;
const SHOWN_CLIENTS: usize = 8;

pub(crate) fn group(name: &str) -> Option<Group> {
    match name {
        "figures" => Some(figures),
        "lists" => Some(lists),
        "walks" => Some(walks),
        _ => None,
    }
}

fn figures(visit: &mut Visit, _: &Walks) -> Result<Json, Failure> {
    let info = visit.report("INFO default commandstats").map(|report| Json::from_iter(report.fields()));
    Ok(json!({ "info": panel(info)?, "latency": panel(visit.run("LATENCY HISTOGRAM").map(|it| latency(&it)))? }))
}

fn lists(visit: &mut Visit, _: &Walks) -> Result<Json, Failure> {
    let clients = panel(visit.run("CLIENT LIST").map(|list| clients(&list)))?;
    let mut reply = |command| panel(visit.run(command).map(|value| json_of(&value)));
    Ok(json!({
        "clients": clients,
        "hot": reply("TOPKEYS HOT COUNT 8")?,
        "slow": reply("SLOWLOG GET 8")?,
        "shards": reply("CLUSTER SHARDS")?,
        "myId": reply("CLUSTER MYID")?,
    }))
}

fn walks(visit: &mut Visit, walks: &Walks) -> Result<Json, Failure> {
    Ok(json!({
        "big": walks.panel(visit, "TOPKEYS BIG COUNT 8")?,
        "prefixes": walks.panel(visit, "MEMORY PREFIXES COUNT 8")?,
    }))
}

impl Walks {
    /// With the `age` of the value in seconds. It is null while another request makes the first walk.
    fn panel(&self, visit: &mut Visit, command: &'static str) -> Result<Json, Failure> {
        if !visit.may_run(command) {
            return panel(visit.run(command).map(|value| json_of(&value)));
        }
        let results = || self.results.lock().expect("nothing panics under the lock");
        if let Ok(_turn) = self.turn.try_lock()
            && results().get(command).is_none_or(|walk| walk.ended.elapsed() > MIN_REST.max(walk.took * REST_FACTOR))
        {
            let start = Instant::now();
            let value = match visit.run(command) {
                Ok(value) => json_of(&value),
                Err(failure) => return panel(Err(failure)),
            };
            results().insert(command, Walk { value, ended: Instant::now(), took: start.elapsed() });
        }
        let latest = results().get(command).cloned();
        Ok(latest.map_or(Json::Null, |walk| json!({ "value": walk.value, "age": walk.ended.elapsed().as_secs() })))
    }
}

fn panel(outcome: Result<Json, Failure>) -> Result<Json, Failure> {
    match outcome {
        Ok(value) => Ok(json!({ "value": value })),
        Err(Failure::Late) => Err(Failure::Late),
        Err(failure) => Ok(json!({ "error": failure.message() })),
    }
}

/// The calls of all commands, by the bound of their bucket in microseconds.
fn latency(reply: &Value) -> Json {
    let mut merged = BTreeMap::<i64, i64>::new();
    for (_, buckets) in histograms(reply) {
        let mut below = 0;
        for (bound, calls) in buckets {
            *merged.entry(bound).or_default() += calls - std::mem::replace(&mut below, calls);
        }
    }
    Json::from_iter(merged.into_iter().map(|(bound, calls)| json!([bound, calls])))
}

/// Those that hold much memory and, after them, those that have sent the most commands.
fn clients(list: &Value) -> Json {
    /// Less than this much memory is no reason to be listed.
    const NOTABLE_BYTES: u64 = 256 * 1024;
    let list = String::from_utf8_lossy(list.as_text().unwrap_or_default());
    fn fields(line: &str) -> impl Iterator<Item = (&str, &str)> {
        line.split(' ').filter_map(|field| field.split_once('='))
    }
    let number =
        |line, name| fields(line).find(|field| field.0 == name).and_then(|it| it.1.parse().ok()).unwrap_or(0u64);
    let mut lines = Vec::from_iter(list.lines());
    lines.sort_by_cached_key(|line| Reverse((number(line, "tot-mem") / NOTABLE_BYTES, number(line, "tot-cmds"))));
    let describe = |line| Json::from_iter(fields(line).map(|(name, value)| (name, text_of(value.as_bytes()))));
    lines.into_iter().take(SHOWN_CLIENTS).map(describe).collect()
}

fn json_of(value: &Value) -> Json {
    match value {
        Value::Integer(number) => (*number).into(),
        Value::Double(digits) => String::from_utf8_lossy(digits).parse::<f64>().ok().into(),
        Value::Array(items) | Value::Set(items) => items.iter().map(json_of).collect(),
        Value::Map(pairs) => {
            pairs.iter().map(|(name, value)| (text_of(name.as_text().unwrap_or_default()), json_of(value))).collect()
        }
        _ => value.as_text().map(text_of).into(),
    }
}
