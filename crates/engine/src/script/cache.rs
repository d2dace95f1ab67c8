//! The compiled scripts, by their SHA-1.

use foldhash::HashMap;
use ochre_lua::{Dialect, Function, ScriptFlags, sha1_hex};

use super::{Figures, Invocation, Machine, Measured, Pacer, header};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::stats::Counter;

/// In lower-case hexadecimal.
pub(crate) type Sha = [u8; 40];

/// Reads a SHA-1 in either case.
#[inline]
pub(crate) fn sha_of(word: &[u8]) -> Option<Sha> {
    let mut sha = Sha::try_from(word).ok()?;
    sha.make_ascii_lowercase();
    Some(sha)
}

/// How many scripts that came by EVAL alone are kept, as in Redis. Past that, the least recently used one goes.
const MAX_EVICTABLE: usize = 500;

#[derive(Default)]
pub(crate) struct Cache {
    machine: Machine,
    scripts: HashMap<Sha, Script>,
    /// Those that SCRIPT LOAD has not named.
    evictable: Vec<Sha>,
    uses: u64,
    /// The length of all sources.
    source_bytes: usize,
}

struct Script {
    source: Box<[u8]>,
    function: Function,
    flags: Option<ScriptFlags>,
    last_use: u64,
}

impl Cache {
    pub(crate) fn contains(&self, sha: &Sha) -> bool {
        self.scripts.contains_key(sha)
    }

    pub(crate) fn source(&self, sha: &Sha) -> Option<&[u8]> {
        Some(&self.scripts.get(sha)?.source)
    }

    pub(super) fn flags(&self, sha: &Sha) -> Option<ScriptFlags> {
        self.scripts.get(sha)?.flags
    }

    /// Compiles a script unless it is known. One that is ever added as permanent stays until SCRIPT FLUSH.
    pub(crate) fn add(&mut self, cx: &Context<'_>, source: &[u8], is_permanent: bool) -> Result<Sha, CommandError> {
        cx.db.expect_work(source.len() / 16);
        let sha = sha1_hex(source);
        if self.contains(&sha) {
            if is_permanent {
                self.evictable.retain(|other| *other != sha);
            }
            return Ok(sha);
        }
        if self.source_bytes + source.len() > cx.config.script_memory_limit {
            return Err(CommandError::PastScriptMemory);
        }
        let (flags, code) = header::of_script(source)?;
        let vm = self.machine.get(cx, Dialect::Scripts);
        let function = vm
            .compile(code, &mut Pacer::for_compiling(cx.engine))
            .map_err(|message| CommandError::quoting(&[b"ERR Error compiling script (new function): ", &message]))?;
        if !is_permanent {
            if self.evictable.len() == MAX_EVICTABLE {
                let oldest = (0..MAX_EVICTABLE).min_by_key(|&index| self.scripts[&self.evictable[index]].last_use);
                let evicted = self.scripts.remove(&self.evictable.swap_remove(oldest.unwrap_or_default()));
                let evicted = evicted.expect("an evictable script is cached");
                self.source_bytes -= evicted.source.len();
                vm.release(evicted.function);
                cx.db.lane.stats.count(Counter::EvictedScripts, 1);
            }
            self.evictable.push(sha);
        }
        self.source_bytes += source.len();
        self.scripts.insert(sha, Script { source: source.into(), function, flags, last_use: self.uses });
        Ok(sha)
    }

    #[inline]
    pub(crate) fn run(&mut self, cx: &mut Context<'_>, sha: &Sha, invocation: Invocation<'_>) -> Outcome {
        let script = self.scripts.get_mut(sha).ok_or(CommandError::NoScript)?;
        self.uses += 1;
        script.last_use = self.uses;
        let vm = self.machine.get(cx, Dialect::Scripts);
        invocation.run(cx, vm, &script.function, sha, script.flags)
    }
}

impl Measured for Cache {
    #[inline]
    fn measure(&self) -> Figures {
        Figures { bytes: self.machine.used_bytes(), sources: self.scripts.len(), functions: 0 }
    }
}
