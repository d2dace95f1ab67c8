//! Reads the file, its includes, standard input and the options into one [`Config`]. The last value given wins.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::arguments::Arguments;
use crate::directives::{self, Directive};
use crate::kinds::WRONG_COUNT;
use crate::parameter::{self, Parameter};
use crate::syntax::{self, system_message};
use crate::table::Config;
use crate::types::{Declaration, SentinelLine};

/// Includes without a cycle can still multiply, so both their depth and their number are bounded.
const MAX_INCLUDE_DEPTH: usize = 64;
const MAX_FILES: usize = 4096;

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// The absolute path of the configuration file, if one was named.
    pub file: Option<PathBuf>,
    /// Lines for the log. They name, once, each given parameter that ochre does not honour in full.
    pub notices: Vec<String>,
}

/// Displays as one line that says where and why. Of the values given, it repeats only paths.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {reason}")]
pub struct LoadError {
    place: Place,
    reason: String,
}

/// Reads redis-server's command line, after the name of the program, and whatever files it names.
pub fn load(args: impl IntoIterator<Item = OsString>) -> Result<Loaded, LoadError> {
    let arguments = Arguments::parse(args).map_err(|reason| Place::CommandLine.error(reason))?;
    let mut reader = Reader::new(defaults(arguments.is_sentinel));
    let file = arguments.file.map(|file| reader.config.dir.join(file));
    if let Some(file) = &file {
        reader.read_file(file, &Place::CommandLine)?;
    }
    if arguments.reads_standard_input {
        let text = syntax::read_text(io::stdin())
            .map_err(|error| Place::CommandLine.error(format!("cannot read standard input: {error}")))?;
        reader.read_text(&text, Path::new("standard input"))?;
    }
    for option in &arguments.options {
        reader.read_words(option, &Place::CommandLine)?;
    }
    reader.refuse_false_promises()?;
    let notices = parameter::notices(reader.given.iter().map(|given| given.spelling));
    Ok(Loaded { config: reader.config, file, notices })
}

/// A sentinel has Redis's own defaults for one, and needs no second worker.
pub(crate) fn defaults(is_sentinel: bool) -> Config {
    let config = Config::default();
    if is_sentinel {
        Config { port: 26379, protected_mode: false, workers: 1, sentinel: Some(Vec::new()), ..config }
    } else {
        config
    }
}

#[derive(Clone, Debug)]
enum Place {
    CommandLine,
    Line(PathBuf, usize),
}

impl Place {
    fn error(&self, reason: impl Into<String>) -> LoadError {
        LoadError { place: self.clone(), reason: reason.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => f.write_str("command line"),
            Self::Line(file, number) => write!(f, "{}:{number}", shown(file)),
        }
    }
}

/// The last mention of a parameter or a retired directive.
struct Given {
    name: &'static str,
    /// The name or alias that was used.
    spelling: &'static str,
    place: Place,
}

pub(crate) struct Reader {
    pub(crate) config: Config,
    given: Vec<Given>,
    /// The chain of includes that is being read.
    open_files: Vec<PathBuf>,
    files_read: usize,
}

impl Reader {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, given: Vec::new(), open_files: Vec::new(), files_read: 0 }
    }

    pub(crate) fn read_text(&mut self, text: &[u8], file: &Path) -> Result<(), LoadError> {
        for (index, line) in syntax::lines(text).enumerate() {
            let place = Place::Line(file.to_owned(), index + 1);
            let words = syntax::words(line).ok_or_else(|| place.error("unbalanced quotes"))?;
            self.read_words(&words, &place)?;
        }
        Ok(())
    }

    /// Judges only final values, so that `--appendonly no` can overrule a file.
    pub(crate) fn refuse_false_promises(&self) -> Result<(), LoadError> {
        for Given { name, spelling, place } in &self.given {
            let refusal = parameter::find(name.as_bytes()).and_then(|(parameter, _)| parameter.refusal(&self.config));
            if let Some(reason) = refusal {
                return Err(place.error(format!("'{spelling}' is refused: {reason}")));
            }
        }
        Ok(())
    }

    fn read_file(&mut self, file: &Path, named_at: &Place) -> Result<(), LoadError> {
        let cannot = |reason: &str| named_at.error(format!("cannot read {}: {reason}", shown(file)));
        // A pipe, as from `<(command)`, has no canonical path.
        let identity = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        if self.open_files.contains(&identity) {
            return Err(cannot("it includes itself"));
        }
        if self.open_files.len() == MAX_INCLUDE_DEPTH || self.files_read == MAX_FILES {
            return Err(cannot(&format!("includes may nest {MAX_INCLUDE_DEPTH} deep and name {MAX_FILES} files")));
        }
        let text = File::open(file).and_then(syntax::read_text).map_err(|error| cannot(&system_message(&error)))?;
        self.files_read += 1;
        self.open_files.push(identity);
        self.read_text(&text, file)?;
        self.open_files.pop();
        Ok(())
    }

    fn read_words(&mut self, words: &[Vec<u8>], place: &Place) -> Result<(), LoadError> {
        let [name, arguments @ ..] = words else { return Ok(()) };
        if let Some((parameter, spelling)) = parameter::find(name) {
            self.set(parameter, arguments).map_err(|reason| place.error(invalid(spelling, arguments, &reason)))?;
            self.note(parameter.name, spelling, place);
            return Ok(());
        }
        let (directive, name) = directives::find(name).ok_or_else(|| place.error(unknown(name, arguments, place)))?;
        let declaration = || Declaration { words: arguments.to_vec(), place: place.to_string() };
        match (directive, arguments) {
            (Directive::Include, [pattern]) => self.include(Path::new(OsStr::from_bytes(pattern)), place)?,
            (Directive::Rename, [_, _]) => self.config.renames.push(declaration()),
            (Directive::Include | Directive::Rename, _) => {
                return Err(place.error(invalid(name, arguments, WRONG_COUNT)));
            }
            (Directive::User, _) => self.config.users.push(declaration()),
            (Directive::Sentinel, _) => {
                let lines = self.config.sentinel.as_mut();
                let lines = lines.ok_or_else(|| place.error("a 'sentinel' line needs the option --sentinel"))?;
                let is_rewritten = self.open_files.len() == 1;
                lines.push(SentinelLine { words: arguments.to_vec(), place: place.to_string(), is_rewritten });
            }
            (Directive::Retired, _) => self.note(name, name, place),
            (Directive::Refused(reason), _) => return Err(place.error(format!("'{name}' is refused: {reason}"))),
        }
        Ok(())
    }

    fn set(&mut self, parameter: &Parameter, arguments: &[Vec<u8>]) -> Result<(), String> {
        let arguments = match arguments {
            [] => return Err(WRONG_COUNT.into()),
            // A whole list may be quoted as one word: `save "900 1"`.
            [list] if parameter.is_list && !list.trim_ascii().is_empty() => {
                &ochre_resp::split_words(list).ok_or("unbalanced quotes")?
            }
            _ => arguments,
        };
        let words: Vec<_> = arguments.iter().map(Vec::as_slice).collect();

        // The first `save` replaces the default points, later ones add to them, and `save ""` clears them.
        let adds_points = parameter.name == "save" && self.given.iter().any(|given| given.name == "save");
        let mut earlier = if adds_points { std::mem::take(&mut self.config.save) } else { Vec::new() };
        (parameter.set)(&mut self.config, &words)?;
        if adds_points && !self.config.save.is_empty() {
            earlier.append(&mut self.config.save);
            self.config.save = earlier;
        }
        Ok(())
    }

    fn note(&mut self, name: &'static str, spelling: &'static str, place: &Place) {
        self.given.retain(|given| given.name != name);
        self.given.push(Given { name, spelling, place: place.clone() });
    }

    /// A pattern that matches nothing is fine; a plain name that is missing is not.
    fn include(&mut self, pattern: &Path, place: &Place) -> Result<(), LoadError> {
        if !pattern.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte)) {
            return self.read_file(&self.config.dir.join(pattern), place);
        }
        let cannot = |reason: &dyn fmt::Display| place.error(format!("cannot include {}: {reason}", shown(pattern)));
        let whole = Path::new(&glob::Pattern::escape(&self.config.dir.to_string_lossy())).join(pattern);
        let whole = whole.to_str().ok_or_else(|| cannot(&"a pattern must be UTF-8"))?;
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        for file in glob::glob_with(whole, options).map_err(|error| cannot(&error.msg))? {
            let file = file.map_err(|error| cannot(&error))?;
            if !file.is_dir() {
                self.read_file(&file, place)?;
            }
        }
        Ok(())
    }
}

fn invalid(name: &str, arguments: &[Vec<u8>], reason: &str) -> String {
    let detail = match arguments {
        [_, rest @ ..] if rest.iter().any(|word| word.starts_with(b"#")) => {
            " (a comment needs a line of its own)".into()
        }
        [first, ..] if first == b"=" => " (write the name and the value with no '=' between them)".into(),
        [first, ..] if first.starts_with(b"--") => " (its value is missing before the next option)".into(),
        [path] if name == "dir" => format!(": {}", shown(Path::new(OsStr::from_bytes(path)))),
        _ => String::new(),
    };
    format!("bad '{name}': {reason}{detail}")
}

/// Repeats no more than looks like a name: `requirepass=secret` is one word, and a lone word may be a password that
/// an editor wrapped onto the next line.
fn unknown(word: &[u8], arguments: &[Vec<u8>], place: &Place) -> String {
    let word = String::from_utf8_lossy(word);
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let (name, rest) = word.split_at(word.find(|letter| !is_in_name(letter)).unwrap_or(word.len()));
    let is_known = parameter::find(name.as_bytes()).is_some() || directives::find(name.as_bytes()).is_some();
    match rest.chars().next() {
        Some(stray) if is_known => format!("'{name}' must be followed by a space, not by {stray:?}"),
        Some(stray) if name.is_empty() => format!("expected a parameter or a # comment, not {stray:?}"),
        _ if arguments.is_empty() && matches!(place, Place::Line(..)) => "unknown parameter without a value".into(),
        _ => format!("unknown parameter '{name:.80}'"),
    }
}

/// A path on one line.
pub(crate) fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "?")
}
