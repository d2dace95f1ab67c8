//! Deciding when a server with data may end.

use std::io;
use std::sync::Arc;

use ochre_config::ShutdownFlag;
use ochre_engine::{Engine, Exit, Storage};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::error::Error;
use crate::persistence::Persistence;
use crate::process::Process;
use crate::signals::{Signal, Signals};

/// Gives the cause once the data is as safe as was asked. SHUTDOWN has seen to that itself. After a signal it is done
/// here, and if it fails the server goes on.
pub(crate) async fn wait(
    mut signals: Signals,
    process: &Process,
    engine: &Engine,
    persistence: &Arc<Persistence>,
) -> Result<&'static str, Error> {
    let mut exits = JoinSet::new();
    loop {
        let signal = tokio::select! {
            signal = signals.next() => signal,
            () = process.shutdown_requested() => return Ok("SHUTDOWN"),
            Some(outcome) = exits.join_next() => match outcome {
                Ok(Ok(cause)) => return Ok(cause),
                _ => {
                    warn!("Not exiting, since data would be lost. SHUTDOWN NOSAVE FORCE exits regardless");
                    continue;
                }
            },
        };
        let exit = match signal {
            Signal::Terminate => exit_of(&engine.config().shutdown_on_sigterm),
            Signal::Interrupt => exit_of(&engine.config().shutdown_on_sigint),
            Signal::Hangup => continue,
        };
        if exits.is_empty() {
            info!("Shutting down on {}", signal.name());
            let persistence = Arc::clone(persistence);
            exits.spawn_blocking(move || persistence.prepare_to_exit(exit).and(Ok(signal.name())));
        } else if signal == Signal::Interrupt {
            return Err(Error::new("finish saving".into(), io::Error::other("a second SIGINT came first")));
        }
    }
}

fn exit_of(flags: &[ShutdownFlag]) -> Exit {
    let has = |flag| flags.contains(&flag);
    let saves = (has(ShutdownFlag::Save) || has(ShutdownFlag::NoSave)).then(|| has(ShutdownFlag::Save));
    Exit { saves, is_forced: has(ShutdownFlag::Force), is_now: has(ShutdownFlag::Now) }
}
