//! redis-server's command line: `[sentinel] [file] [-] [--name value...]... [-]`, where `--sentinel` may stand for
//! the first word.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct Arguments {
    pub(crate) is_sentinel: bool,
    pub(crate) file: Option<PathBuf>,
    pub(crate) reads_standard_input: bool,
    /// The words of each option, as if it were a line of the file.
    pub(crate) options: Vec<Vec<Vec<u8>>>,
}

impl Arguments {
    pub(crate) fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, String> {
        let mut parsed = Self::default();
        let mut arguments = arguments.into_iter().map(OsString::into_vec).peekable();
        parsed.is_sentinel = arguments.next_if(|first| first == b"sentinel").is_some();
        if let Some(file) = arguments.next_if(|first| !first.starts_with(b"-")) {
            parsed.file = Some(OsString::from_vec(file).into());
        }
        while let Some(argument) = arguments.next() {
            // The first value of an option may look like anything: `--requirepass --x` sets a password. Only `--save`
            // and `--sentinel` are complete without a value.
            let awaits_value = matches!(parsed.options.last().map(Vec::as_slice), Some([name]) if !is_save(name) && name != b"sentinel");
            if !awaits_value && argument == b"-" && (parsed.options.is_empty() || arguments.peek().is_none()) {
                parsed.reads_standard_input = true;
            } else if !awaits_value && let Some(option) = argument.strip_prefix(b"--") {
                // A name and its values may share one argument: "--port 7000".
                let words = ochre_resp::split_words(option).ok_or("an option has unbalanced quotes")?;
                if words.is_empty() {
                    return Err("'--' must be followed by the name of a parameter".into());
                }
                parsed.options.push(words);
            } else if let Some(option) = parsed.options.last_mut() {
                option.push(argument);
            } else {
                return Err("expected at most one configuration file, then options such as --port 7000".into());
            }
        }
        let is_flag = |option: &mut Vec<Vec<u8>>| option[0] == b"sentinel" && option.len() <= 2;
        for mut flag in parsed.options.extract_if(.., is_flag) {
            parsed.is_sentinel = true;
            // No `sentinel` line has one word, so in `--sentinel FILE` it is the file.
            if let Some(file) = flag.drain(1..).next()
                && parsed.file.replace(OsString::from_vec(file).into()).is_some()
            {
                return Err("'--sentinel' is followed by a second configuration file, or by half an option".into());
            }
        }
        for option in &mut parsed.options {
            if matches!(&option[..], [name] if is_save(name)) {
                option.push(Vec::new());
            }
        }
        Ok(parsed)
    }
}

fn is_save(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"save")
}
