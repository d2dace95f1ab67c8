//! The text of a configuration file: its lines, their words, and quoting.

use std::io::{self, Read};

/// A bound on what is read from one file, which might be a device or a dump given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn read_text(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
    if text.contains(&0) {
        Err(io::Error::other("it is binary or UTF-16; save it as UTF-8 text"))
    } else if text.len() as u64 > MAX_FILE_BYTES {
        Err(io::Error::other(format!("it is larger than {} MB", MAX_FILE_BYTES >> 20)))
    } else {
        Ok(text)
    }
}

/// The lines, each with its ending: LF, CRLF or CR. Were CR not one, a file with only those would be a single comment.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|&byte, &next| byte != b'\n' && (byte != b'\r' || next == b'\n'))
}

/// No words for a comment or a blank line, and `None` if the quotes are unbalanced.
pub(crate) fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    // Files that were joined with `cat` have their marks in the middle.
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    if line.starts_with(b"#") { Some(Vec::new()) } else { ochre_resp::split_words(line) }
}

/// The words, so that [`words`] reads them back.
pub(crate) fn line(words: &[Vec<u8>]) -> Vec<u8> {
    let mut line = Vec::new();
    for word in words {
        line.extend((!line.is_empty()).then_some(b' '));
        write_word(&mut line, word);
    }
    line
}

/// Appends a word so that [`words`] reads it back, whatever its bytes.
pub(crate) fn write_word(line: &mut Vec<u8>, word: &[u8]) {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\#".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        line.extend(word);
    } else {
        line.push(b'"');
        line.extend(word.escape_ascii());
        line.push(b'"');
    }
}

/// The system's words for an error, without its number.
pub(crate) fn system_message(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}
