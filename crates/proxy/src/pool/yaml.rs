//! YAML as a tree of texts that know their lines. A scalar is never taken for a number or a null, so that a password
//! such as `0123` stays as it was written.

use saphyr_parser::{Event, Parser, StrInput};

/// What is wrong with a file of pools, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct FileError {
    line: usize,
    reason: String,
}

pub(super) struct Node {
    pub(super) line: usize,
    pub(super) content: Content,
}

pub(super) enum Content {
    Text(String),
    List(Vec<Node>),
    /// No two keys are equal.
    Map(Vec<(String, Node)>),
}

/// The pools, their settings, a list of servers and its items.
const MAX_DEPTH: usize = 4;

impl FileError {
    pub(super) fn new(line: usize, reason: impl Into<String>) -> Self {
        Self { line, reason: reason.into() }
    }

    /// One that was pasted from a web page cannot be seen, and is taken for a part of a word.
    pub(super) fn naming_no_break_space(mut self, text: &str) -> Self {
        if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
            self.reason += &format!("; line {} has a no-break space, which is no space in YAML", index + 1);
        }
        self
    }
}

/// The one document in `text`, if there is any.
pub(super) fn parse(text: &str) -> Result<Option<Node>, FileError> {
    let mut parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let document = next(&mut parser, 1)?;
    match next(&mut parser, 1)? {
        None => Ok(document),
        Some(second) => Err(FileError::new(second.line, "a second document starts")),
    }
}

/// `None` at the end of a collection or of the text.
fn next<'a>(parser: &mut Parser<'a, StrInput<'a>>, depth: usize) -> Result<Option<Node>, FileError> {
    while let Some(event) = parser.next() {
        let (event, span) = event.map_err(|error| FileError::new(error.marker().line(), error.info()))?;
        let line = span.start.line();
        let content = match event {
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => break,
            Event::Scalar(text, ..) => Content::Text(text.into_owned()),
            Event::Alias(_) => return Err(FileError::new(line, "aliases are not allowed; quote a leading '*'")),
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(FileError::new(line, "a plain value is expected here, without ': ' in it"));
            }
            Event::SequenceStart(..) => {
                Content::List(std::iter::from_fn(|| next(parser, depth + 1).transpose()).collect::<Result<_, _>>()?)
            }
            Event::MappingStart(..) => Content::Map(pairs(parser, depth + 1)?),
            _ => continue,
        };
        return Ok(Some(Node { line, content }));
    }
    Ok(None)
}

fn pairs<'a>(parser: &mut Parser<'a, StrInput<'a>>, depth: usize) -> Result<Vec<(String, Node)>, FileError> {
    let (mut pairs, mut keys) = (Vec::new(), std::collections::HashSet::new());
    while let Some(Node { line, content }) = next(parser, depth)? {
        let (Content::Text(key), Some(value)) = (content, next(parser, depth)?) else {
            return Err(FileError::new(line, "a name is expected here"));
        };
        if !keys.insert(key.clone()) {
            return Err(FileError::new(line, format!("{key:?} is given twice")));
        }
        pairs.push((key, Node { line, ..value }));
    }
    Ok(pairs)
}
