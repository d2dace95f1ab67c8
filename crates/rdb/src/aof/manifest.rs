//! The list of the files that make up an append-only file, one to a line:
//!
//! ```text
//! file appendonly.aof.3.base.rdb seq 3 type b
//! file appendonly.aof.5.incr.aof seq 5 type i
//! ```

use ochre_resp::split_words;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub base: Option<Part>,
    /// In order. Only the last is appended to.
    pub increments: Vec<Part>,
    /// Files that a rewrite has replaced, and that are waiting to be deleted.
    pub history: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// A file in the manifest's folder.
    pub name: String,
    pub sequence: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("on line {line}, {problem}")]
pub struct ManifestError {
    pub line: usize,
    pub problem: &'static str,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        let text = str::from_utf8(bytes).map_err(|error| ManifestError {
            line: bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count(),
            problem: "the text is not UTF-8",
        })?;
        let mut manifest = Self::default();
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (line, content) in (1..).zip(lines.map(str::trim)) {
            if !content.is_empty() && !content.starts_with('#') {
                manifest.add(content).map_err(|problem| ManifestError { line, problem })?;
            }
        }
        let is_empty = manifest.parts().next().is_none();
        if is_empty { Err(ManifestError { line: 1, problem: "no file is listed" }) } else { Ok(manifest) }
    }

    /// The files to load, in order.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    /// How many parts come before the first that was appended to, and so cannot have been torn.
    pub fn whole_parts(&self) -> usize {
        usize::from(self.base.is_some() && !self.increments.is_empty())
    }

    pub fn text(&self) -> String {
        let base = self.base.iter().map(|part| (part, 'b'));
        let parts =
            base.chain(self.history.iter().map(|it| (it, 'h'))).chain(self.increments.iter().map(|it| (it, 'i')));
        parts.map(|(part, kind)| format!("file {} seq {} type {kind}\n", quoted(&part.name), part.sequence)).collect()
    }

    fn add(&mut self, line: &str) -> Result<(), &'static str> {
        let words = split_words(line.as_bytes()).ok_or("a quote is not closed")?;
        let (pairs, []) = words.as_chunks() else { return Err("a word has no value") };
        // Two lines that have run together would otherwise lose a file.
        if pairs.iter().filter(|[name, _]| name.eq_ignore_ascii_case(b"file")).count() > 1 {
            return Err("there is more than one file");
        }
        let value = |key: &str| {
            let [_, value] = pairs.iter().find(|[name, _]| name.eq_ignore_ascii_case(key.as_bytes()))?;
            str::from_utf8(value).ok()
        };
        let name = value("file").filter(|name| !["", ".", ".."].contains(name) && !name.contains(['/', '\\']));
        let name = name.ok_or("the name of a file in this folder is missing")?.to_owned();
        let sequence = value("seq").and_then(|digits| digits.parse::<u32>().ok()).ok_or("the number is missing")?;
        if self.parts().chain(&self.history).any(|part| part.name == name) {
            return Err("a file is listed again");
        }
        let part = Part { name, sequence: sequence.into() };
        match value("type") {
            Some("b") if self.base.is_some() => return Err("there is a second base"),
            Some("b") => self.base = Some(part),
            Some("i") if self.increments.last().is_some_and(|last| last.sequence >= part.sequence) => {
                return Err("the numbers of the increments do not rise");
            }
            Some("i") => self.increments.push(part),
            Some("h") => self.history.push(part),
            _ => return Err("the type is not b, i or h"),
        }
        Ok(())
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(&byte));
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.as_bytes().escape_ascii()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_survive_and_unknown_words_are_passed_over() {
        let text = "\u{feff}# note\r\nfile \"a b\\xc3\\xa9'\" seq 2 type b\r\n\r\ntype i seq 7 file c startoffset 9";
        let manifest = Manifest::parse(text.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(manifest.parts().map(|it| (&*it.name, it.sequence))), [("a bé'", 2), ("c", 7)]);
        assert_eq!(Manifest::parse(manifest.text().as_bytes()), Ok(manifest));
    }

    #[test]
    fn each_mistake_has_its_line() {
        for second in [
            "file ../x seq 2 type i",
            "file . seq 2 type i",
            "file .. seq 2 type h",
            "file a seq 2 type i",
            "file b seq 1 type i",
            "file b seq x type i",
            "file b seq 2 type q",
            "file b seq 2 type",
            "file b seq 2 type i file c seq 3 type i",
            "file \"b seq 2 type i",
        ] {
            assert_eq!(
                Manifest::parse(format!("file a seq 1 type i\n{second}\n").as_bytes()).unwrap_err().line,
                2,
                "{second}"
            );
        }
        assert!(Manifest::parse(b"# nothing\n").is_err());
    }
}
