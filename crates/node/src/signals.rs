//! The signals that a server, a sentinel or a proxy answers.

use tokio::signal::unix::{self, SignalKind, signal};

use crate::error::{Doing, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Terminate,
    Interrupt,
    Hangup,
}

pub(crate) struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
}

impl Signal {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Terminate => "SIGTERM",
            Self::Interrupt => "SIGINT",
            Self::Hangup => "SIGHUP",
        }
    }
}

impl Signals {
    /// From now on none of them ends the process by itself. Call this inside a runtime.
    pub(crate) fn catch() -> Result<Self, Error> {
        let catch = |kind, which: Signal| signal(kind).doing(|| format!("handle {}", which.name()));
        Ok(Self {
            terminate: catch(SignalKind::terminate(), Signal::Terminate)?,
            interrupt: catch(SignalKind::interrupt(), Signal::Interrupt)?,
            hangup: catch(SignalKind::hangup(), Signal::Hangup)?,
        })
    }

    /// Cancelling this loses no signal.
    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => Signal::Terminate,
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.hangup.recv() => Signal::Hangup,
        }
    }
}
