//! `ochre cli`. Scripts read redis-cli's output, messages and exit status, so those are redis-cli's.

mod format;
mod helper;
mod keys;
mod options;
mod pipe;
mod prompt;
mod session;
mod target;

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{self, ExitCode};

use anyhow::{Context, anyhow};

pub(crate) use self::options::Options;
use self::session::Session;
use crate::Verdict;

/// The first argument is the name of the tool.
pub(crate) fn run(arguments: &[OsString]) -> ExitCode {
    match Options::read(arguments).and_then(|options| perform(&options)) {
        Ok(Verdict::Sound) => ExitCode::SUCCESS,
        Ok(Verdict::Faulty) => ExitCode::FAILURE,
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn perform(options: &Options) -> anyhow::Result<Verdict> {
    let mut session = Session::new(options)?;
    if options.pipe {
        return pipe::run(session.wire()?, options.pipe_timeout);
    } else if options.scan {
        keys::list(&mut session, options)?;
    } else if options.bigkeys {
        keys::big(&mut session, options.count)?;
    } else if options.hotkeys {
        keys::hot(&mut session, options.count)?;
    } else if let [pattern, seconds] = &options.expire_missing[..] {
        keys::expire_missing(&mut session, pattern, seconds, options)?;
    } else if let Some(words) = request(options)? {
        session.repeat(&words, options.repeat)?;
        session.listen_for_ever()?;
    } else if io::stdin().is_terminal() {
        prompt::converse(&mut session)?;
    } else {
        return prompt::read_script(&mut session);
    }
    Ok(Verdict::Sound)
}

/// The one command that the command line asks for, if it does.
fn request(options: &Options) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let mut words = Vec::from_iter(options.command.iter().map(|word| word.as_bytes().to_vec()));
    if options.quoted_input {
        let unquote = |word: Vec<u8>| ochre_resp::split_words(&word).filter(|it| it.len() == 1)?.pop();
        words = words.into_iter().map(unquote).collect::<Option<_>>().context("Invalid quoted string")?;
    }
    if let Some(path) = &options.eval {
        let script =
            fs::read(path).map_err(|error| anyhow!("Can't open file '{}': {}", path.display(), reason(&error)))?;
        let keys = words.iter().position(|word| word == b",").inspect(|&comma| drop(words.remove(comma)));
        let keys = keys.unwrap_or(words.len()).to_string();
        words.splice(..0, [b"EVAL".into(), script, keys.into()]);
    }
    if words.is_empty() {
        return Ok(None);
    }
    let input = || {
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input).context("Cannot read standard input").and(Ok(input))
    };
    if options.last_from_input {
        words.push(input()?);
    } else if let Some(tag) = &options.tag_from_input {
        let word = words.iter_mut().find(|word| *word == tag.as_bytes());
        *word.context("Using -X option but stdin tag not match.")? = input()?;
    }
    Ok(Some(words))
}

/// Ends the process if the output takes no more, and quietly if its reader has left, as `head` does.
fn print(text: impl AsRef<[u8]>) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        if error.kind() != ErrorKind::BrokenPipe {
            complain(format_args!("Cannot write the output: {}", reason(&error)));
        }
        process::exit(1);
    }
}

fn complain(message: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{message:#}");
}

/// As C's `strerror` words it.
fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

/// For an error of the connection.
fn lost(error: io::Error) -> anyhow::Error {
    anyhow!("Error: {}", reason(&error))
}

/// The first words of a command in lower case, to match on.
fn lowered(words: &[Vec<u8>]) -> [String; 2] {
    [0, 1].map(|index| words.get(index).map_or(String::new(), |word| String::from_utf8_lossy(word).to_lowercase()))
}
