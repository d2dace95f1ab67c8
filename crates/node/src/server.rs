//! A server with data: its parts, the load, and the order in which they start and end.

use std::mem::ManuallyDrop;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ochre_engine::{Engine, Loading};
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error::{Doing, Error};
use crate::listeners::{Listeners, Sockets};
use crate::persistence::Persistence;
use crate::process::Process;
use crate::replication::Replicator;
use crate::run_files::RemovedOnExit;
use crate::service::Service;
use crate::signals::Signals;
use crate::workers::Workers;
use crate::{chores, cluster, group, shutdown};

/// How the data reaches other servers.
#[derive(Clone)]
enum Copying {
    Replication(Arc<Replicator>),
    Group(Arc<group::Driver>),
}

/// Clients are kept waiting for a load that ends within this time, rather than told LOADING.
const QUIET_LOAD: Duration = Duration::from_millis(250);

/// Serves until SHUTDOWN, SIGTERM or SIGINT.
pub(crate) fn serve(
    control: &Runtime,
    cluster: Option<cluster::Plan>,
    engine: &Arc<Engine>,
    process: &Process,
    sockets: Sockets,
    service: Service,
) -> Result<(), Error> {
    let persistence = process.persist(engine);
    let copying = if engine.config().is_strong() {
        Copying::Group(group::Driver::attach(engine, persistence)?)
    } else {
        Copying::Replication(Replicator::attach(engine, persistence))
    };
    let workers = Workers::start(engine).doing(|| "start the workers".into())?;
    chores::start(engine)?;
    let cluster = cluster.map(|plan| plan.start(engine)).transpose()?;
    control.block_on(async {
        let signals = Signals::catch()?;
        let _socket_file = engine.config().unixsocket.clone().map(RemovedOnExit);
        let loading = Loading::begin(engine).expect("nothing else loads yet");
        ochre_origin::start(engine).doing(|| "use the origins".into())?;
        let (starter, files) = (copying.clone(), Arc::clone(persistence));
        let load = spawn_blocking(move || starter.start(loading, &files, cluster));
        let mut load = pin!(async { load.await.expect("loading does not panic") });
        let is_loaded = timeout(QUIET_LOAD, &mut load).await.ok().transpose()?.is_some();
        process.listen(Listeners::start(sockets, workers)?);

        let mut end = pin!(shutdown::wait(signals, process, engine, persistence));
        let cause = tokio::select! {
            biased;
            outcome = async { if is_loaded { Ok(()) } else { load.await } } => {
                outcome?;
                service.announce(engine);
                end.await?
            }
            cause = &mut end => cause?,
        };
        if let Copying::Group(group) = copying {
            group.resign().await;
        }
        service.exit(cause);
        Ok(())
    })
}

impl Copying {
    /// Loads the data, and takes up the server's role.
    fn start(
        self,
        loading: Loading,
        persistence: &Arc<Persistence>,
        cluster: Option<Arc<cluster::Driver>>,
    ) -> Result<(), Error> {
        match self {
            Self::Group(group) => group.start(loading),
            Self::Replication(replicator) => {
                // After a failure the server must go on answering LOADING until it has ended.
                let loading = ManuallyDrop::new(loading);
                replicator.start(persistence.open(&loading)?)?;
                cluster.iter().try_for_each(|cluster| cluster.take_office())?;
                drop(ManuallyDrop::into_inner(loading));
                replicator.start_following()
            }
        }
    }
}
