//! The section on HOTKEYS, which is empty unless there is a session or its results.

use super::Report;
use crate::context::Context;

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    if let Some(session) = cx.engine.profile_report(cx.db.now_ms()) {
        report.add("hotkeys-tracking-active", u8::from(session.profile.is_active()));
        report.add("hotkeys-cmd-cpu-time", cx.engine.stopwatch.duration(session.totals.own_ticks).as_millis());
    }
}
