//! The file that `aclfile` names. Its words are separated by white space and have no quoting, as in Redis.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::load::shown;
use crate::syntax::{self, BYTE_ORDER_MARK, system_message};
use crate::types::Declaration;

/// The lines that declare users, without the word `user`. An error names the file, and repeats nothing from it.
pub fn read_acl_file(path: &Path) -> Result<Vec<Declaration>, String> {
    let text = File::open(path).and_then(syntax::read_text);
    let text = text.map_err(|error| format!("opening file '{}': {}", shown(path), system_message(&error)))?;
    let mut declarations = Vec::new();
    for (number, line) in (1..).zip(syntax::lines(&text)) {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let place = format!("{}:{number}", shown(path));
        match words.next() {
            None | Some([b'#', ..]) => {}
            Some(word) if word.eq_ignore_ascii_case(b"user") => {
                declarations.push(Declaration { words: words.map(Vec::from).collect(), place });
            }
            Some(_) => return Err(format!("{place} should start with user keyword followed by the username.")),
        }
    }
    Ok(declarations)
}

/// Whatever fails, the file is either the old one or the new one.
pub fn write_acl_file(path: &Path, text: &[u8]) -> io::Result<()> {
    crate::rewrite::replace(&path.canonicalize().or_else(|_| std::path::absolute(path))?, text)
}
