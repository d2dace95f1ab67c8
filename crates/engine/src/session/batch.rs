//! Parses several requests ahead, so that their keys can be prefetched together.

use ochre_resp::{Arguments, Limits, Parsed, Parser, ProtocolError};

use super::prefetch::Prefetcher;
use crate::args::Args;
use crate::command::{Command, Names};
use crate::context::Context;
use crate::key::Place;

/// A burst of this many loads costs half as much for each as one of 16. Longer batches are no faster.
const MAX_REQUESTS: usize = 64;
/// A batch keeps no more room than this for words.
const MAX_SPARE_WORDS: usize = 4096;

/// A lane keeps an empty one, for its allocations.
#[derive(Default)]
pub(super) struct Batch<'a> {
    words: Arguments<'a>,
    /// Beside each word that is a key.
    places: Vec<Option<Place>>,
    requests: Vec<Request>,
}

struct Request {
    /// `None` for an unknown name or a wrong number of words.
    command: Option<&'static Command>,
    words: usize,
    bytes: usize,
}

impl<'a> Batch<'a> {
    /// Reads the whole requests at the start of `input`. Only a fault in the first is reported: one further on will be
    /// the first of a later batch, under whatever limits hold by then.
    #[inline(always)]
    pub(super) fn parse(
        &mut self,
        cx: &Context<'_>,
        prefetcher: &mut Prefetcher,
        parser: &mut Parser,
        mut input: &'a [u8],
        inline: &'a mut Vec<Vec<u8>>,
    ) -> Result<(), ProtocolError> {
        let limits =
            Limits { max_bulk_len: cx.max_string_len(), authenticated: !cx.session.must_authenticate(cx.config) };
        let names = cx.names();
        let mut parsed = parser.parse(input, limits, &mut self.words)?;
        if let Parsed::Inline { len, words } = parsed {
            *inline = words;
            self.words.extend(inline.iter().map(Vec::as_slice));
            self.add(names, prefetcher, len);
            return Ok(());
        }
        while let Parsed::Array { len } = parsed {
            self.add(names, prefetcher, len);
            input = &input[len..];
            if self.requests.len() == MAX_REQUESTS || input.first() != Some(&b'*') {
                break;
            }
            parsed = Parser::default().parse(input, limits, &mut self.words).unwrap_or(Parsed::Incomplete);
        }
        Ok(())
    }

    /// Forgets the requests, and with them the borrow of the input.
    #[inline(always)]
    pub(super) fn recycle(self) -> Batch<'static> {
        let Self { mut words, mut places, mut requests } = self;
        if words.capacity() > MAX_SPARE_WORDS {
            return Batch::default();
        }
        words.clear();
        places.clear();
        requests.clear();
        // Collecting in place keeps the allocation.
        Batch { words: words.into_iter().map(|_| &[][..]).collect(), places, requests }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Each request with its command and its length in bytes.
    #[inline(always)]
    pub(super) fn requests(&self) -> impl Iterator<Item = (Option<&'static Command>, Args<'_>, usize)> {
        let (words, places, mut end) = (&self.words[..], &self.places[..], 0);
        self.requests.iter().map(move |request| {
            let range = end..end + request.words;
            end = range.end;
            (request.command, Args::new(&words[range.clone()], &places[range]), request.bytes)
        })
    }

    /// Takes the words that no request has yet as a request.
    #[inline(always)]
    fn add(&mut self, names: &Names, prefetcher: &mut Prefetcher, bytes: usize) {
        let start = self.places.len();
        let words = &self.words[start..];
        let command = self.repeated(names, words).or_else(|| words.first().and_then(|_| names.resolve(words)));
        self.requests.push(Request { command, words: words.len(), bytes });
        if let Some(command) = command.filter(|_| names.has_renames) {
            self.words[start] = Names::own_word(self.words[start], command);
        }
        // Most requests fit a store of a fixed size, which is cheaper than a loop.
        self.places.extend_from_slice(&[None; 4]);
        self.places.resize(self.words.len(), None);
        match command {
            Some(command) if command.has_sole_key => {
                prefetcher.expect(*self.places[start + 1].insert(Place::of(self.words[start + 1])));
            }
            Some(command) => self.place_all(prefetcher, command, start),
            None => {}
        }
    }

    /// The command of the last request, if `words` call it in the same way. Most pipelines repeat one.
    #[inline(always)]
    fn repeated(&self, names: &Names, words: &[&[u8]]) -> Option<&'static Command> {
        let last = self.requests.last().filter(|last| last.words == words.len() && !names.has_renames)?;
        // With its key in second place, it is no subcommand.
        let command = last.command.filter(|command| command.has_sole_key)?;
        self.words[self.places.len() - last.words].iter().eq(words[0]).then_some(command)
    }

    fn place_all(&mut self, prefetcher: &mut Prefetcher, command: &Command, start: usize) {
        let (words, places) = (&self.words[start..], &mut self.places[start..]);
        command.for_each_key(words, |index| prefetcher.expect(*places[index].insert(Place::of(words[index]))));
    }
}
