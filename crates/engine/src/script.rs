//! Lua scripts and functions: where they are kept, and how they run.
//!
//! A script holds the token, so one runs at a time. It locks each shard on first touch and keeps it to the end, while
//! plain commands go on in the other shards. The token also guards the cache and the libraries: their mutexes are
//! never waited for. What others need without the token is published beside them.

mod busy;
mod cache;
mod header;
mod libraries;
mod run;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use ochre_lua::{Dialect, ScriptFlags, Vm};
use parking_lot::Mutex;

use self::busy::BusyScript;
pub(crate) use self::cache::{Cache, sha_of};
pub(crate) use self::libraries::{Libraries, Library, OnClash};
pub(crate) use self::run::{Invocation, Pacer};
use crate::args::Args;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::lock::Obstacle;

#[derive(Default)]
pub(crate) struct Scripts {
    pub(crate) cache: UnderToken<Cache>,
    pub(crate) libraries: UnderToken<Libraries>,
    pub(crate) busy: Mutex<Option<BusyScript>>,
}

/// What commands may need to know of the script that calls them.
#[derive(Default)]
pub(crate) struct InScript {
    /// What TIME has answered, and will answer again.
    pub(crate) time: Option<Duration>,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct UnderToken<T> {
    contents: Mutex<T>,
    figures: CachePadded<[AtomicUsize; 3]>,
}

/// For INFO.
#[derive(Clone, Copy)]
pub(crate) struct Figures {
    pub(crate) bytes: usize,
    /// Scripts or libraries.
    pub(crate) sources: usize,
    pub(crate) functions: usize,
}

pub(crate) trait Measured {
    fn measure(&self) -> Figures;
}

impl<T: Measured> UnderToken<T> {
    /// Takes the token, and then works on the contents.
    #[inline]
    pub(crate) fn with<R, E: From<Obstacle>>(
        &self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>, &mut T) -> Result<R, E>,
    ) -> Result<R, E> {
        cx.db.held.take_token()?;
        let mut contents = self.contents.lock();
        let outcome = work(cx, &mut contents);
        let Figures { bytes, sources, functions } = contents.measure();
        // Every write to a full cache reads these.
        for (figure, value) in self.figures.iter().zip([bytes, sources, functions]) {
            if figure.load(Ordering::Relaxed) != value {
                figure.store(value, Ordering::Relaxed);
            }
        }
        outcome
    }

    /// As of the end of the last use.
    pub(crate) fn figures(&self) -> Figures {
        let [bytes, sources, functions] = self.figures.each_ref().map(|figure| figure.load(Ordering::Relaxed));
        Figures { bytes, sources, functions }
    }
}

impl Scripts {
    /// The caller holds the token.
    pub(crate) fn library_sources(&self) -> Vec<Box<[u8]>> {
        self.libraries.contents.lock().iter().map(|(_, library)| library.source.clone()).collect()
    }
}

impl Context<'_> {
    /// Whether a request, or the transaction that it executes, could write only through scripts that declare
    /// `no-writes`. The caller holds no lock.
    #[cold]
    pub(crate) fn is_declared_read_only(&mut self, command: &Command, args: Args<'_>) -> Result<bool, Obstacle> {
        if !self.flags_of(command).contains(Flags::RUNS_SCRIPT) {
            return Ok(false);
        }
        self.db.held.take_token()?;
        let scripts = &self.engine.scripts;
        let only_reads = |command: &Command, args: Args<'_>| {
            let flags = match &*command.name {
                "eval" => header::of_script(args[1]).ok().and_then(|(flags, _)| flags),
                "evalsha" => sha_of(args[1]).and_then(|sha| scripts.cache.contents.lock().flags(&sha)),
                "fcall" => scripts.libraries.contents.lock().flags(args[1]),
                _ => return !command.is(Flags::WRITE | Flags::MAY_REPLICATE),
            };
            flags.is_some_and(|flags| flags.contains(ScriptFlags::NO_WRITES))
        };
        let mut all_only_read = true;
        match &self.session.transaction {
            Some(queued) if !command.runs_script() => queued.for_each(|it, args| all_only_read &= only_reads(it, args)),
            _ => all_only_read = only_reads(command, args),
        }
        self.db.held.release();
        Ok(all_only_read)
    }
}

/// A machine that is made when it is first needed.
#[derive(Default)]
struct Machine(Option<Vm>);

impl Machine {
    #[inline]
    fn get(&mut self, cx: &Context<'_>, dialect: Dialect) -> &mut Vm {
        let vm = self.0.get_or_insert_with(|| Vm::new(dialect, crate::REDIS_VERSION));
        vm.set_memory_limit(cx.config.script_memory_limit);
        vm
    }

    fn used_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Vm::used_bytes)
    }
}
