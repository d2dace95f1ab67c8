//! Commands as lines, from a person at a terminal or from a script.

use std::env;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use ochre_resp::split_words;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use super::format::Format;
use super::helper::{self, Helper};
use super::session::Session;
use super::{complain, lowered, print};
use crate::Verdict;

const HISTORY_LINES: usize = 1000;
/// A command that takes longer is followed by its time.
const SLOW: Duration = Duration::from_millis(500);

pub(super) fn converse(session: &mut Session) -> anyhow::Result<()> {
    session.reads_lines = true;
    session.wire()?;
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LINES)?.build();
    let mut editor = Editor::<Helper, FileHistory>::with_config(config)?;
    editor.set_helper(Some(Helper));
    // A history that cannot be kept is no reason to refuse commands.
    let history = history_file().inspect(|path| drop(editor.load_history(path)));
    loop {
        let text = match editor.readline(&session.prompt()) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) if session.is_listening() => {
                session.disconnect();
                session.wire().map(drop).unwrap_or_else(complain);
                continue;
            }
            Err(ReadlineError::Interrupted | ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        // What is pasted comes all at once.
        for line in text.lines() {
            if !may_hold_secret(line) && editor.add_history_entry(line)? {
                _ = history.as_ref().map(|path| editor.append_history(path));
            }
            match obey(session, line.as_bytes()) {
                Ok(ControlFlow::Break(())) => return Ok(()),
                Ok(ControlFlow::Continue(())) => {}
                Err(error) => {
                    complain(error);
                    break;
                }
            }
        }
        listen_until_key(session).unwrap_or_else(complain);
    }
}

/// The script is faulty if one of its commands may not have reached the server.
pub(super) fn read_script(session: &mut Session) -> anyhow::Result<Verdict> {
    session.reads_lines = true;
    session.wire()?;
    let (stdin, mut verdict) = (io::stdin(), Verdict::Sound);
    let (mut input, mut line) = (BufReader::new(stdin.lock()), Vec::new());
    let mut mark = "\u{feff}".as_bytes();
    while input.read_until(b'\n', &mut line)? > 0 {
        let was_queueing = session.is_queueing();
        match obey(session, line.strip_prefix(std::mem::take(&mut mark)).unwrap_or(&line)) {
            Ok(ControlFlow::Break(())) => break,
            Ok(_) if session.is_monitor() => session.listen_for_ever()?,
            Ok(_) if input.buffer().is_empty() => session.listen_until(stdin.as_fd(), None)?,
            Ok(_) => {}
            // The rest of the transaction would run outside it.
            Err(error) if was_queueing => return Err(error),
            Err(error) => {
                complain(error);
                verdict = Verdict::Faulty;
            }
        }
        line.clear();
    }
    Ok(verdict)
}

fn obey(session: &mut Session, line: &[u8]) -> anyhow::Result<ControlFlow<()>> {
    let Some(words) = split_words(line) else {
        print("Invalid argument(s)\n");
        return Ok(ControlFlow::Continue(()));
    };
    let (times, words) = without_count(&words);
    let [name, host] = lowered(words);
    match (&*name, words) {
        (_, []) => {}
        _ if times < 1 => print("Invalid redis-cli repeat command option value.\n"),
        ("quit" | "exit", _) => return Ok(ControlFlow::Break(())),
        ("clear", [_]) => print("\x1b[H\x1b[2J"),
        ("help" | "?", [_, topic @ ..]) => print(helper::help(topic)),
        ("connect", [_, _, port]) => {
            let address = format!("{host}:{}", port.escape_ascii()).parse().map_err(anyhow::Error::msg)?;
            session.move_to(address)?;
        }
        _ => {
            let start = Instant::now();
            session.repeat(words, times)?;
            if start.elapsed() >= SLOW && matches!(session.format, Format::Typed) {
                print(format!("({:.2}s)\n", start.elapsed().as_secs_f64()));
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// A number before a command repeats it.
fn without_count(words: &[Vec<u8>]) -> (i64, &[Vec<u8>]) {
    match lowered(words)[0].parse() {
        Ok(times) if words.len() > 1 => (times, &words[1..]),
        _ => (1, words),
    }
}

/// The key stays in the input, so the editor gets it, even if it is Ctrl-C.
fn listen_until_key(session: &mut Session) -> anyhow::Result<()> {
    if !session.is_listening() {
        return Ok(());
    }
    let (stdin, banner) = (io::stdin(), "Reading messages... (Ctrl-C stops, and any other key gives the prompt)");
    let usual = tcgetattr(&stdin)?;
    let mut keywise = usual.clone();
    keywise.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG;
    tcsetattr(&stdin, SetArg::TCSANOW, &keywise)?;
    let outcome = session.listen_until(stdin.as_fd(), io::stdout().is_terminal().then_some(banner));
    tcsetattr(&stdin, SetArg::TCSANOW, &usual)?;
    outcome
}

/// None if it is a device such as /dev/null, whose permissions the editor would change.
fn history_file() -> Option<PathBuf> {
    let named = env::var_os("REDISCLI_HISTFILE").map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".ochre_history"))).filter(|path| path.is_file() || !path.exists())
}

fn may_hold_secret(line: &str) -> bool {
    let Some(words) = split_words(line.as_bytes()) else { return true };
    let (_, words) = without_count(&words);
    let has =
        |secrets: &[&str]| words.iter().any(|word| secrets.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())));
    match lowered(words).each_ref().map(String::as_str) {
        ["auth", _] | ["acl", "setuser"] => true,
        ["hello" | "migrate", _] => has(&["auth", "auth2"]),
        ["config", "set"] => words.iter().any(|word| ochre_config::is_sensitive(word)) || has(&["primaryauth"]),
        ["sentinel", _] => has(&["auth-pass", "sentinel-pass"]),
        _ => false,
    }
}
