//! Saying that the server is ready or is ending: in the log, and to systemd if it supervises.

use std::env;

use ochre_config::{AppendFsync, Config, Supervisor};
use ochre_engine::Engine;
use sd_notify::NotifyState;
use tracing::{info, warn};

#[derive(Clone, Copy)]
pub(crate) struct Service {
    is_supervised: bool,
}

impl Service {
    pub(crate) fn new(supervisor: Supervisor, notices: &mut Vec<String>) -> Self {
        let has_socket = env::var_os("NOTIFY_SOCKET").is_some();
        let notice = match supervisor {
            Supervisor::Systemd if !has_socket => Some("'supervised systemd' has no effect without NOTIFY_SOCKET"),
            Supervisor::Upstart => Some("'supervised upstart' has no effect in ochre"),
            _ => None,
        };
        notices.extend(notice.map(String::from));
        Self { is_supervised: has_socket && matches!(supervisor, Supervisor::Systemd | Supervisor::Auto) }
    }

    pub(crate) fn is_supervised(self) -> bool {
        self.is_supervised
    }

    /// For a server that has loaded its data.
    pub(crate) fn announce(self, engine: &Engine) {
        info!("{}", durability(&engine.config()));
        self.ready("Ready to accept connections");
    }

    pub(crate) fn ready(self, status: &str) {
        info!("{status}");
        self.notify(&[NotifyState::Status(status), NotifyState::Ready]);
    }

    pub(crate) fn exit(self, cause: &str) {
        info!("Exiting on {cause}");
        self.notify(&[NotifyState::Stopping]);
    }

    fn notify(self, states: &[NotifyState<'_>]) {
        if self.is_supervised
            && let Err(error) = sd_notify::notify(false, states)
        {
            warn!("Cannot notify systemd: {error}");
        }
    }
}

fn durability(config: &Config) -> String {
    let dir = &config.dir;
    match config.appendfsync {
        _ if !config.appendonly && config.save.is_empty() => {
            "Writes are not durable: nothing is saved unless a client asks".into()
        }
        _ if !config.appendonly => {
            format!("Writes are not durable: a crash loses those since the last snapshot in {dir:?}. See 'appendonly'")
        }
        AppendFsync::Always => format!("Writes are durable: each is synced to {dir:?} before its reply"),
        AppendFsync::EverySecond => format!("Writes are durable after about a second, in {dir:?}"),
        AppendFsync::No => format!("Writes are logged in {dir:?}, and durable once the system syncs them"),
    }
}
