//! The jobs that look at many keys: `--scan`, `--bigkeys`, `--hotkeys` and `--expire-missing`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use ochre_resp::Value;

use super::format::{self, Format, quoted};
use super::session::Session;
use super::{Options, lost, print};
use crate::client::{bytes, items, printable};
use crate::wire::Wire;

const STEP_KEYS: u32 = 1000;
const DEFAULT_ROWS: u32 = 20;
const DRY_RUN_EXAMPLES: u64 = 10;

pub(super) fn list(session: &mut Session, options: &Options) -> anyhow::Result<()> {
    let quotes = matches!(session.format, Format::Typed);
    let line =
        |key: &Value| [if quotes { quoted(bytes(key)).into() } else { bytes(key).to_vec() }, b"\n".into()].concat();
    scan(session.wire()?, &options.pattern, options, |_, keys| {
        print(Vec::from_iter(keys.iter().flat_map(line)));
        Ok(())
    })
}

pub(super) fn big(session: &mut Session, rows: Option<u32>) -> anyhow::Result<()> {
    top(session, "BIG", rows, &["bytes", "elements", "type", "ttl", "db", "key"], "There are no keys.")
}

pub(super) fn hot(session: &mut Session, rows: Option<u32>) -> anyhow::Result<()> {
    let columns = ["reads-per-second", "writes-per-second", "db", "key"];
    top(session, "HOT", rows, &columns, "No key was used in the last minute.")
}

/// NX makes each change atomic, so a TTL that a client sets meanwhile stays.
pub(super) fn expire_missing(
    session: &mut Session,
    pattern: &OsStr,
    seconds: &OsStr,
    options: &Options,
) -> anyhow::Result<()> {
    let seconds = seconds.to_str().and_then(|text| text.parse::<u32>().ok()).filter(|&seconds| seconds > 0);
    let least_ms = u64::from(seconds.context("--expire-missing takes a pattern, then whole seconds from 1 up")?) * 1000;
    let most_ms = least_ms + least_ms / 100 * u64::from(options.jitter);
    let wire = session.wire()?;
    let size = if let Value::Integer(size) = wire.call(&["DBSIZE"]).map_err(lost)? { size.unsigned_abs() } else { 0 };
    let style = ProgressStyle::with_template("{bar:30} {percent}%, {msg} without a TTL, {eta} left")?;
    let bar = ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut matching, mut missing) = (0, 0);
    let outcome = scan(wire, pattern, options, |wire, keys| {
        // The replies to this many fit in the socket's buffer, so the server reads on while they wait.
        for keys in keys.chunks(STEP_KEYS as usize) {
            wire.send(keys.iter().map(|key| {
                let (key, ttl_ms) = (bytes(key).to_vec(), fastrand::u64(least_ms..=most_ms).to_string());
                if options.dry_run {
                    vec![b"PTTL".into(), key]
                } else {
                    vec![b"PEXPIRE".into(), key, ttl_ms.into(), b"NX".into()]
                }
            }))
            .map_err(lost)?;
            for key in keys {
                let reply = wire.receive().map_err(lost)?;
                if let Value::Error(text) = reply {
                    bail!("The server refuses {}: {}", quoted(bytes(key)), printable(&text));
                }
                let had_none = reply == Value::Integer(if options.dry_run { -1 } else { 1 });
                if had_none && options.dry_run && missing < DRY_RUN_EXAMPLES {
                    bar.suspend(|| print(quoted(bytes(key)) + "\n"));
                }
                (matching, missing) = (matching + 1, missing + u64::from(had_none));
            }
        }
        // A step looks at about as many keys as it is asked to, whether they match or not.
        bar.set_message(missing.to_string());
        bar.inc(options.count.unwrap_or(STEP_KEYS).into());
        Ok(())
    });
    drop(bar);
    let verb = if options.dry_run { "would get" } else { "got" };
    let [least, most] = [least_ms, most_ms].map(|ms| Duration::from_millis(ms).as_secs_f64());
    print(format!("{missing} of {matching} matching keys {verb} a TTL of {least} to {most} seconds.\n"));
    outcome
}

fn scan(
    wire: &mut Wire,
    pattern: &OsStr,
    options: &Options,
    mut visit: impl FnMut(&mut Wire, &[Value]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut cursor, count) = (b"0".to_vec(), options.count.unwrap_or(STEP_KEYS).to_string());
    loop {
        let words = [b"SCAN", &cursor[..], b"MATCH", pattern.as_bytes(), b"COUNT", count.as_bytes()];
        let reply = wire.call(&words).map_err(lost)?;
        let [next, keys] = items(&reply) else {
            bail!("SCAN error: {}", printable(&format::report(&reply)).trim_end())
        };
        visit(wire, items(keys))?;
        cursor = bytes(next).to_vec();
        if cursor == b"0" {
            return Ok(());
        }
        thread::sleep(options.interval);
    }
}

/// Prints a table, whose last column is the key.
fn top(session: &mut Session, kind: &str, rows: Option<u32>, columns: &[&str], if_none: &str) -> anyhow::Result<()> {
    let count = rows.unwrap_or(DEFAULT_ROWS).to_string();
    let reply = session.wire()?.call(&["TOPKEYS", kind, "COUNT", &count]).map_err(lost)?;
    match (&reply, &session.format) {
        (Value::Error(text), _) if text.starts_with(b"ERR unknown command") => {
            bail!(
                "This server has no TOPKEYS, so it is not ochre. Use the redis-cli that came with it, which scans every key"
            )
        }
        (Value::Error(text), _) => bail!("TOPKEYS {kind} failed: {}", printable(text)),
        (_, Format::Json { .. }) => print(session.format.reply(&reply)),
        (_, Format::Csv) => items(&reply).iter().for_each(|row| {
            print(session.format.reply(&Value::Array(columns.iter().map(|name| field(row, name).clone()).collect())));
        }),
        _ if items(&reply).is_empty() => print(format!("{if_none}\n")),
        _ => {
            let title = |name: &&str| name.replace("bytes", "size").replace("-per-second", "/s").to_uppercase();
            let mut table = vec![Vec::from_iter(columns.iter().map(title))];
            table.extend(
                items(&reply).iter().map(|row| columns.iter().map(|name| cell(name, field(row, name))).collect()),
            );
            let width = |column: usize| table.iter().map(|row| row[column].len()).max().unwrap_or(0);
            let widths = Vec::from_iter((0..columns.len() - 1).map(width).chain([0]));
            for row in &table {
                let cells = Vec::from_iter(row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")));
                print(cells.join("  ") + "\n");
            }
        }
    }
    Ok(())
}

fn field<'a>(row: &'a Value, name: &str) -> &'a Value {
    let is_named = |key: &Value| bytes(key) == name.as_bytes();
    let found = match row {
        Value::Map(pairs) => pairs.iter().find(|(key, _)| is_named(key)).map(|(_, value)| value),
        _ => items(row).chunks_exact(2).find(|pair| is_named(&pair[0])).map(|pair| &pair[1]),
    };
    found.unwrap_or(&Value::Null)
}

fn cell(column: &str, value: &Value) -> String {
    match (column, value) {
        ("key", _) => quoted(bytes(value)),
        ("bytes", Value::Integer(size)) => BinaryBytes(size.unsigned_abs()).to_string(),
        ("ttl", Value::Integer(-1)) => "none".into(),
        ("ttl", Value::Integer(seconds)) => format!("{seconds} s"),
        _ => printable(&format::report(value)),
    }
}
