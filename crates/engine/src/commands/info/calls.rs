//! The sections of INFO on single commands and errors.

use std::fmt::Write;
use std::time::Duration;

use super::Report;
use crate::context::Context;
use crate::diagnostics::SlowTotals;

pub(super) fn commandstats(cx: &Context<'_>, report: &mut Report) {
    let slow = cx.engine.diagnostics.slowlog.lock().totals.clone();
    for (command, totals) in cx.engine.call_totals() {
        let (calls, usec) = (totals.calls(), cx.engine.stopwatch.duration(totals.ticks as u64).as_micros());
        let (per_call, rejected, failed) = (usec as f64 / calls.max(1) as f64, totals.rejected, totals.failed);
        let mut figures = format!(
            "calls={calls},usec={usec},usec_per_call={per_call:.2},rejected_calls={rejected},failed_calls={failed}"
        );
        if let Some(&SlowTotals { count, sum, max }) = slow.get(&command.index) {
            _ = write!(
                figures,
                ",slowlog_count={count},slowlog_time_ms_sum={},slowlog_time_ms_max={}",
                ms(sum),
                ms(max)
            );
        }
        report.add(format_args!("cmdstat_{}", command.name), figures);
    }
}

pub(super) fn errorstats(cx: &Context<'_>, report: &mut Report) {
    for (code, count) in cx.engine.error_totals() {
        // Some clients also end a line at a form feed, or at one of Unicode's separators.
        let code = String::from_utf8_lossy(&code).replace(|it: char| !it.is_ascii_graphic() || "#:".contains(it), "_");
        report.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub(super) fn latencystats(cx: &Context<'_>, report: &mut Report) {
    if !cx.config.latency_tracking {
        return;
    }
    for (command, totals) in cx.engine.call_totals() {
        let distribution = totals.distribution();
        let Some(&(longest, calls)) = distribution.last() else { continue };
        let figures = cx.config.latency_tracking_info_percentiles.iter().map(|percentile| {
            let rank = (percentile / 100.0 * calls as f64).round() as i64;
            let ticks = distribution.iter().find(|(_, within)| *within >= rank).map_or(longest, |&(ticks, _)| ticks);
            format!("p{percentile}={:.3}", cx.engine.stopwatch.duration(ticks).as_secs_f64() * 1e6)
        });
        report.add(format_args!("latency_percentiles_usec_{}", command.name), Vec::from_iter(figures).join(","));
    }
}

/// The lines of the Stats section on the slow log.
pub(super) fn slow_totals(cx: &Context<'_>, report: &mut Report) {
    let all =
        cx.engine.diagnostics.slowlog.lock().totals.values().copied().fold(SlowTotals::default(), SlowTotals::merge);
    report.add("slowlog_commands_count", all.count);
    report.add("slowlog_commands_time_ms_max", ms(all.max));
    report.add("slowlog_commands_time_ms_sum", ms(all.sum));
}

fn ms(duration: Duration) -> String {
    format!("{:.2}", duration.as_secs_f64() * 1000.0)
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn calls_refusals_and_failures_are_told_apart_until_a_reset() {
        transcript(
            r##"
            @quietly > SET k v
            @quietly > GET
            @quietly > NOSUCHCOMMAND
            @quietly > MULTI
            @quietly > LLEN k
            @quietly > DEBUG SLEEP 0.25
            @quietly > EXEC
            > INFO commandstats errorstats
            "# Commandstats\r\ncmdstat_debug:calls=1,usec=250000,usec_per_call=250000.00,rejected_calls=0,failed_calls=0,slowlog_count=1,slowlog_time_ms_sum=250.00,slowlog_time_ms_max=250.00\r\ncmdstat_exec:calls=1,usec=250000,usec_per_call=250000.00,rejected_calls=0,failed_calls=0\r\ncmdstat_get:calls=0,usec=0,usec_per_call=0.00,rejected_calls=1,failed_calls=0\r\ncmdstat_llen:calls=1,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=1\r\ncmdstat_multi:calls=1,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0\r\ncmdstat_set:calls=1,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0\r\n\r\n# Errorstats\r\nerrorstat_ERR:count=2\r\nerrorstat_WRONGTYPE:count=1\r\n"
            @quietly > CONFIG RESETSTAT
            > INFO commandstats errorstats
            "# Commandstats\r\ncmdstat_config|resetstat:calls=1,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0\r\n\r\n# Errorstats\r\n"
        "##,
        );
    }

    #[test]
    fn percentiles_follow_the_durations() {
        let mut terminal = Terminal::new();
        (1..=100).for_each(|ms| _ = terminal.act(&format!("> DEBUG SLEEP {ms}e-3")));
        let report = terminal.act("> INFO latencystats").concat();
        let figures =
            report.split('=').skip(1).map(|rest| rest.split([',', '\\']).next().unwrap().parse::<f64>().unwrap());
        let errors: Vec<_> = figures.zip([50e3, 99e3, 100e3]).map(|(found, expected)| found / expected - 1.0).collect();
        assert!(errors.len() == 3 && errors.iter().all(|error| error.abs() < 0.035), "{report}");
    }

    #[test]
    fn too_many_codes_stop_the_counting_of_errors_until_a_reset() {
        let mut terminal = Terminal::new();
        let engine = terminal.engine.clone();
        let lanes = [(); 2].map(|()| crate::Lane::new(&engine));
        (0..256).for_each(|n| engine.count_error(&lanes[n % 2].share.stats, format!("E{} x", n / 2).as_bytes()));
        assert_eq!(terminal.act("> INFO errorstats").concat().matches(":count=2").count(), 128);
        terminal.act("> GET");
        assert_eq!(
            terminal.act("> INFO errorstats"),
            [r##""# Errorstats\r\nerrorstat_ERRORSTATS_DISABLED:count=1\r\n""##]
        );
        ["> CONFIG RESETSTAT", "> GET"].into_iter().for_each(|line| _ = terminal.act(line));
        assert_eq!(terminal.act("> INFO errorstats"), [r##""# Errorstats\r\nerrorstat_ERR:count=1\r\n""##]);
    }
}
