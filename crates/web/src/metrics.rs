//! `/metrics`, in Prometheus's text format. [`table`] says which field of INFO becomes which metric.

mod table;

use std::fmt::{Display, Write};

use ochre_resp::Value;

use self::table::{METRICS, Metric};
use crate::report::{Report, histograms, integer, items, part, text_of};
use crate::visit::{Failure, Visit};

/// Empty databases up to this number are listed, so that their series do not come and go.
const LISTED_DATABASES: u32 = 16;
/// Those of LATENCY HISTOGRAM, up to a second. With the same ones for each command, histograms can be added up.
const BOUNDS: u32 = 21;

/// It needs INFO. What comes from another command is left out for a user who may not run that.
pub(crate) fn scrape(visit: &mut Visit, databases: u32) -> Result<String, Failure> {
    let mut report = visit.report("INFO everything")?;
    complete(&mut report, visit, databases)?;
    let mut text = String::new();
    for metric in METRICS {
        family(&mut text, metric.name, metric.kind, metric.help, &samples(metric, &report));
    }
    let (name, help) = ("redis_latency_percentiles_usec", "Percentiles of each command's time, in microseconds.");
    family(&mut text, name, "summary", help, &percentiles(name, &report));
    if let Some(reply) = visit.run_if_possible("LATENCY HISTOGRAM")? {
        let (name, help) = ("redis_commands_latencies_usec", "Each command's calls by their time in microseconds.");
        family(&mut text, name, "histogram", help, &buckets(name, &reply, &report));
    }
    Ok(text)
}

/// Adds what INFO does not say, as further fields.
fn complete(report: &mut Report, visit: &mut Visit, databases: u32) -> Result<(), Failure> {
    let number = |name| report.get(name).and_then(|value| value.parse::<i64>().ok()).unwrap_or(0);
    report.add("start_time", number("server_time_usec") / 1_000_000 - number("uptime_in_seconds"));
    (0..databases.min(LISTED_DATABASES)).for_each(|db| report.add(format!("db{db}"), "keys=0,expires=0"));
    if let Some(length) = visit.run_if_possible("SLOWLOG LEN")? {
        report.add("slowlog_length", integer(&length));
    }
    if let Some(entries) = visit.run_if_possible("SLOWLOG GET 1")? {
        let field = |index: usize| items(&entries).first().and_then(|entry| items(entry).get(index)).map_or(0, integer);
        report.add("slowlog_last", format_args!("id={},usec={}", field(0), field(2)));
    }
    for event in visit.run_if_possible("LATENCY LATEST")?.iter().flat_map(items) {
        if let [name, time, ms, ..] = items(event) {
            let name = text_of(name.as_text().unwrap_or_default());
            report.add(format!("spike_{name}"), format_args!("time={},ms={}", integer(time), integer(ms)));
        }
    }
    Ok(())
}

fn samples(metric: &Metric, report: &Report) -> String {
    let (pattern, wanted_part) =
        metric.source.split_once('.').map_or((metric.source, None), |(it, part)| (it, Some(part)));
    let mut text = String::new();
    for (name, value) in report.fields() {
        let rest = match pattern.strip_suffix(['*', '#']) {
            Some(prefix) => {
                name.strip_prefix(prefix).filter(|rest| pattern.ends_with('*') || rest.parse::<u32>().is_ok())
            }
            None => (name == pattern).then_some(""),
        };
        let Some(rest) = rest else { continue };
        let figure = wanted_part.map_or(Some(value), |name| part(value, name));
        let Some(number) = figure.and_then(|figure| if metric.is_marker { Some(1.0) } else { number_of(figure) })
        else {
            continue;
        };
        let labels = metric.labels.iter().map(|&(label, source)| match (source, source.strip_prefix('.')) {
            ("*", _) => (label, rest),
            ("#", _) => (label, name),
            (_, Some(name)) => (label, part(value, name).unwrap_or_default()),
            (_, None) => (label, report.get(source).unwrap_or_default()),
        });
        sample(&mut text, metric.name, &Vec::from_iter(labels), number / metric.divisor);
    }
    text
}

fn number_of(figure: &str) -> Option<f64> {
    match figure {
        "ok" | "up" => Some(1.0),
        "err" | "down" | "fail" | "sdown" | "odown" => Some(0.0),
        _ => figure.parse().ok(),
    }
}

fn percentiles(name: &str, report: &Report) -> String {
    let mut text = String::new();
    for (field, value) in report.fields() {
        let Some(command) = field.strip_prefix("latency_percentiles_usec_") else { continue };
        for (percentile, usec) in value.split(',').filter_map(|part| part.strip_prefix('p')?.split_once('=')) {
            sample(&mut text, name, &[("cmd", command), ("quantile", percentile)], usec);
        }
        sample(&mut text, format_args!("{name}_sum"), &[("cmd", command)], statistic(report, command, "usec"));
        sample(&mut text, format_args!("{name}_count"), &[("cmd", command)], statistic(report, command, "calls"));
    }
    text
}

fn buckets(name: &str, reply: &Value, report: &Report) -> String {
    let (mut text, bucket) = (String::new(), format!("{name}_bucket"));
    for (command, filled) in histograms(reply) {
        let within = |bound| filled.iter().rfind(|bucket| bucket.0 <= bound).map_or(0, |bucket| bucket.1);
        for bound in (0..BOUNDS).map(|power| (1024_i64 << power) * 129 / 128_000) {
            sample(&mut text, &bucket, &[("cmd", &command), ("le", &bound.to_string())], within(bound));
        }
        sample(&mut text, &bucket, &[("cmd", &command), ("le", "+Inf")], within(i64::MAX));
        sample(&mut text, format_args!("{name}_sum"), &[("cmd", &command)], statistic(report, &command, "usec"));
        sample(&mut text, format_args!("{name}_count"), &[("cmd", &command)], within(i64::MAX));
    }
    text
}

fn statistic<'a>(report: &'a Report, command: &str, name: &str) -> &'a str {
    report.get(&format!("cmdstat_{command}")).and_then(|value| part(value, name)).unwrap_or("0")
}

fn family(text: &mut String, name: &str, kind: &str, help: &str, samples: &str) {
    if !samples.is_empty() {
        _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{samples}");
    }
}

fn sample(text: &mut String, name: impl Display, labels: &[(&str, &str)], value: impl Display) {
    let quoted = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let labels = Vec::from_iter(labels.iter().map(|(label, value)| format!("{label}=\"{}\"", quoted(value)))).join(",");
    _ = if labels.is_empty() { writeln!(text, "{name} {value}") } else { writeln!(text, "{name}{{{labels}}} {value}") };
}
