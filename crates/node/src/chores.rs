//! The threads that tend the keyspace and its memory in the background.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ochre_engine::{Defragmenter, Engine, Housekeeper};

use crate::error::{Doing, Error};
use crate::sys;

pub(crate) fn start(engine: &Arc<Engine>) -> Result<(), Error> {
    let (mut housekeeper, mut defragmenter) = (Housekeeper::new(engine), Defragmenter::new(engine));
    repeat("housekeeper", || {}, move || housekeeper.pass())?;
    if engine.config().huge_pages {
        let mut merger = sys::huge_pages::Merger::default();
        repeat("merger", || {}, move || merger.pass())?;
    }
    repeat("defragmenter", sys::allocator::bypass_cache, move || defragmenter.pass())
}

/// Starts a thread that calls `prepare`, and then `pass` again and again, resting for as long as that says.
fn repeat(name: &str, prepare: fn(), mut pass: impl FnMut() -> Duration + Send + 'static) -> Result<(), Error> {
    let chores = move || {
        prepare();
        loop {
            thread::sleep(pass());
        }
    };
    thread::Builder::new().name(name.into()).spawn(chores).map(drop).doing(|| format!("start the {name}"))
}
