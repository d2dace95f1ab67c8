//! The queue of notification and reconfiguration scripts.
//!
//! A script that exits with 1, or is ended by a signal or for taking too long, runs again after a delay that doubles.

use ochre_config::LogLevel;
use ochre_resp::Value;

use crate::step::{Action, ScriptEnd, ScriptId};
use crate::timing::Millis;
use crate::world::World;

#[derive(Default)]
pub(crate) struct Scripts {
    /// The oldest first.
    jobs: Vec<Job>,
    runs: u64,
}

struct Job {
    words: Vec<Vec<u8>>,
    tries: u32,
    /// When it started, or else when it may.
    time: Millis,
    run: Option<Run>,
}

struct Run {
    id: ScriptId,
    pid: u32,
    is_killed: bool,
}

/// Past this, the oldest that is not running is dropped.
const MAX_QUEUED: usize = 256;
const MAX_RUNNING: usize = 16;
const MAX_TRIES: u32 = 10;
/// What Redis reports for a program that cannot be started.
const NOT_STARTED_STATUS: i32 = 2;

impl Scripts {
    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(crate) fn running(&self) -> usize {
        self.jobs.iter().filter(|job| job.run.is_some()).count()
    }

    pub(crate) fn note_started(&mut self, script: ScriptId, pid: u32) {
        let runs = self.jobs.iter_mut().filter_map(|job| job.run.as_mut());
        runs.filter(|run| run.id == script).for_each(|run| run.pid = pid);
    }

    /// The reply to SENTINEL PENDING-SCRIPTS.
    pub(crate) fn describe(&self, now: Millis) -> Value {
        let describe = |job: &Job| {
            let (flag, pid, clock, time) = match &job.run {
                Some(run) => ("running", run.pid, "run-time", now - job.time),
                None => ("scheduled", 0, "run-delay", job.time.saturating_sub(now)),
            };
            let fields = [
                ("argv", Value::Array(job.words.iter().cloned().map(Value::Bulk).collect())),
                ("flags", Value::bulk(flag)),
                ("pid", Value::bulk(pid.to_string())),
                (clock, Value::bulk(time.to_string())),
                ("retry-num", Value::bulk(job.tries.to_string())),
            ];
            Value::map(fields)
        };
        Value::Array(self.jobs.iter().map(describe).collect())
    }
}

impl World {
    pub(crate) fn schedule_script(&mut self, words: Vec<Vec<u8>>) {
        let jobs = &mut self.scripts.jobs;
        jobs.push(Job { words, tries: 0, time: self.now, run: None });
        if jobs.len() > MAX_QUEUED {
            jobs.remove(jobs.iter().position(|job| job.run.is_none()).expect("fewer may run than wait"));
        }
    }

    pub(crate) fn review_scripts(&mut self) {
        let mut running = self.scripts.running();
        let mut jobs = std::mem::take(&mut self.scripts.jobs);
        for job in &mut jobs {
            if job.run.is_none() && running < MAX_RUNNING && self.is_due(job.time) {
                self.scripts.runs += 1;
                let id = ScriptId(self.scripts.runs);
                (job.run, job.time) = (Some(Run { id, pid: 0, is_killed: false }), self.now);
                (job.tries, running) = (job.tries + 1, running + 1);
                self.actions.push(Action::RunScript { script: id, words: job.words.clone() });
            }
            if let Some(run) = job.run.as_mut().filter(|run| !run.is_killed)
                && self.is_due(job.time + self.timing.script_max_runtime)
            {
                run.is_killed = true;
                let text = format!("{} {}", String::from_utf8_lossy(&job.words[0]), run.pid);
                self.publish(LogLevel::Warning, "-script-timeout", text);
                self.actions.push(Action::KillScript { script: run.id });
            }
        }
        self.scripts.jobs = jobs;
    }

    pub(crate) fn end_script(&mut self, script: ScriptId, end: ScriptEnd) {
        let jobs = &mut self.scripts.jobs;
        let Some(index) = jobs.iter().position(|job| job.run.as_ref().is_some_and(|run| run.id == script)) else {
            return;
        };
        let (signal, status) = match end {
            ScriptEnd::Exited(status) => (0, status),
            ScriptEnd::Signalled(signal) => (signal, 0),
            ScriptEnd::NotStarted => (0, NOT_STARTED_STATUS),
        };
        let job = &mut jobs[index];
        if (signal != 0 || status == 1) && job.tries < MAX_TRIES {
            (job.run, job.time) = (None, self.now + (self.timing.script_retry_delay << (job.tries - 1)));
            return;
        }
        let job = jobs.remove(index);
        if end != ScriptEnd::Exited(0) {
            let text = format!("{} {signal} {status}", String::from_utf8_lossy(&job.words[0]));
            self.publish(LogLevel::Warning, "-script-error", text);
        }
    }
}
