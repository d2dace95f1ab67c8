//! The log, on standard output or in `logfile`.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use ochre_config::{Config, LogLevel};
use parking_lot::{Mutex, RwLock};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::error::{Doing, Error};

static LEVEL: RwLock<LevelFilter> = RwLock::new(LevelFilter::INFO);

pub(crate) fn start(config: &Config) -> Result<(), Error> {
    set_level(config.loglevel);
    let checked =
        |path: &Path| open(path).and(std::path::absolute(path)).doing(|| format!("open the log file {path:?}"));
    let path = config.logfile.as_deref().map(checked).transpose()?;
    // The file is opened for each line, so that it can be rotated without a signal.
    let writer = move || -> Box<dyn Write> {
        match path.as_deref().map(open) {
            Some(Ok(file)) => Box::new(file),
            _ => Box::new(io::stdout()),
        }
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    tracing_subscriber::registry().with(lines.with_filter(dynamic_filter_fn(|event, _| is_wanted(event)))).init();
    Ok(())
}

/// Libraries warn of each failure, which ochre sums up in its own lines. Their details could hold data.
fn is_wanted(event: &tracing::Metadata<'_>) -> bool {
    let (level, wanted) = (*event.level(), *LEVEL.read());
    level <= wanted
        && (event.target().starts_with("ochre") || wanted == LevelFilter::TRACE && level <= LevelFilter::INFO)
}

pub(crate) fn set_level(level: LogLevel) {
    *LEVEL.write() = match level {
        LogLevel::Debug => LevelFilter::TRACE,
        LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    };
}

/// Keeps a warning that clients can provoke from flooding the log.
pub(crate) struct Throttle {
    lines_per_period: u64,
    /// When the period began, and how many warnings have come since.
    period: Mutex<(Instant, u64)>,
}

impl Throttle {
    const PERIOD: Duration = Duration::from_secs(10);

    pub(crate) fn new(lines_per_period: u64) -> Self {
        Self { lines_per_period, period: Mutex::new((Instant::now(), 0)) }
    }

    pub(crate) fn warn(&self, line: fmt::Arguments<'_>) {
        let mut period = self.period.lock();
        let mut omitted = 0;
        if period.0.elapsed() >= Self::PERIOD {
            omitted = period.1.saturating_sub(self.lines_per_period);
            *period = (Instant::now(), 0);
        }
        period.1 += 1;
        let is_shown = period.1 <= self.lines_per_period;
        drop(period);
        match omitted {
            _ if !is_shown => tracing::debug!("{line}"),
            0 => tracing::warn!("{line}"),
            _ => tracing::warn!("{line} (and {omitted} like it before)"),
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}
