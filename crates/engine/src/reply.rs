//! A connection's output: one queue of bytes, shared values and views that are rendered as the client reads.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use ochre_resp::{Protocol, encode};
use ochre_values::number::format_f64;
use ochre_values::{SharedBytes, Text};

use crate::error::CommandError;
use crate::gate::Hold;
use crate::host::Host;
use crate::reclaim;

/// Where handlers write.
#[derive(Default)]
pub(crate) struct Reply {
    /// The end of the output. Nearly always it is all of it.
    tail: Vec<u8>,
    pub(crate) protocol: Protocol,
    /// Whether it will be dropped unsent, after CLIENT REPLY. Mail then stays out of it.
    pub(crate) is_muted: bool,
    queue: VecDeque<Segment>,
    /// How much of the first segment has been sent.
    sent: usize,
    /// The memory that the queue keeps alive.
    queued_bytes: usize,
    /// The part of that which is in frozen views.
    viewed_bytes: usize,
    /// Past this, further strings are left out, so that a short request cannot build far more than its client may hold.
    pub(crate) max_bytes: Option<usize>,
    /// Whether any were. The output must then never be sent.
    pub(crate) has_overflowed: bool,
}

/// Up to this much output is built whatever [`Reply::max_bytes`] says.
const UNCHECKED_BYTES: usize = 1 << 20;
/// A reply with more elements than this is rendered from a frozen view, outside the locks.
pub(crate) const MAX_EAGER_ELEMENTS: usize = 1024;
/// How far a view is rendered ahead of the client.
const PIECE_BYTES: usize = 64 * 1024;
/// A larger buffer is not worth keeping for the next connection.
const MAX_SPARE_BYTES: usize = 1 << 20;
/// A larger segment may be slow to free, and is left to the reclaimer.
const MAX_FREED_BYTES: usize = 8 << 20;

enum Segment {
    Bytes(Vec<u8>),
    Shared(SharedBytes),
    View(View),
    Hold(Hold),
}

struct View {
    render: Box<dyn FnMut(&mut Reply) -> bool + Send>,
    protocol: Protocol,
    held_bytes: usize,
    is_slow: bool,
}

impl Reply {
    pub(crate) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            is_muted: false,
            tail: Vec::new(),
            queue: VecDeque::new(),
            sent: 0,
            queued_bytes: 0,
            viewed_bytes: 0,
            max_bytes: None,
            has_overflowed: false,
        }
    }

    #[inline]
    pub(crate) fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub(crate) fn ok(&mut self) {
        encode::ok(&mut self.tail);
    }

    pub(crate) fn simple(&mut self, text: impl AsRef<[u8]>) {
        encode::simple(&mut self.tail, text.as_ref());
    }

    pub(crate) fn error(&mut self, error: &CommandError) {
        encode::error(&mut self.tail, error.text());
    }

    /// Takes any integer type, and `bool` as 1 or 0.
    #[inline]
    pub(crate) fn integer(&mut self, value: impl TryInto<i64>) {
        encode::integer(&mut self.tail, value.try_into().unwrap_or(i64::MAX));
    }

    #[inline]
    pub(crate) fn boolean(&mut self, value: bool) {
        encode::boolean(&mut self.tail, self.protocol, value);
    }

    #[inline]
    pub(crate) fn double(&mut self, value: f64) {
        self.double_digits(format_f64(value).as_ref());
    }

    #[inline]
    pub(crate) fn double_digits(&mut self, digits: &[u8]) {
        encode::double(&mut self.tail, self.protocol, digits);
    }

    #[inline]
    pub(crate) fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        if !self.overflows() {
            encode::bulk(&mut self.tail, bytes.as_ref());
        }
    }

    #[inline]
    pub(crate) fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// An array of bulk strings.
    pub(crate) fn bulks(&mut self, items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// A string value or null. A long one is not copied.
    #[inline(always)]
    pub(crate) fn text(&mut self, text: Option<Text<'_>>) {
        match text {
            None => self.null(),
            Some(Text::Inline(bytes)) => self.bulk(bytes),
            Some(Text::Shared(bytes)) => self.shared(bytes),
        }
    }

    pub(crate) fn shared(&mut self, bytes: &SharedBytes) {
        encode::bulk_start(&mut self.tail, bytes.len());
        self.enqueue(Segment::Shared(bytes.clone()));
        encode::bulk_end(&mut self.tail);
    }

    pub(crate) fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        if !self.overflows() {
            encode::verbatim(&mut self.tail, self.protocol, text.as_ref());
        }
    }

    #[inline]
    pub(crate) fn null(&mut self) {
        encode::null(&mut self.tail, self.protocol);
    }

    pub(crate) fn null_array(&mut self) {
        encode::null_array(&mut self.tail, self.protocol);
    }

    #[inline]
    pub(crate) fn array(&mut self, len: usize) {
        encode::array(&mut self.tail, len);
    }

    pub(crate) fn map(&mut self, pairs: usize) {
        encode::map(&mut self.tail, self.protocol, pairs);
    }

    /// Writes a name in a map, for its value to follow.
    pub(crate) fn field(&mut self, name: &str) -> &mut Self {
        self.bulk(name);
        self
    }

    pub(crate) fn set(&mut self, len: usize) {
        encode::set(&mut self.tail, self.protocol, len);
    }

    pub(crate) fn push(&mut self, len: usize) {
        encode::push(&mut self.tail, self.protocol, len);
    }

    pub(crate) fn big_number(&mut self, digits: &[u8]) {
        encode::big_number(&mut self.tail, self.protocol, digits);
    }

    /// Only RESP3 has these.
    pub(crate) fn attributes(&mut self, pairs: usize) {
        encode::attributes(&mut self.tail, pairs);
    }

    /// Continues the reply as the client reads it. `render` writes a few elements and says whether there are more. It
    /// owns frozen views of `held_bytes`, which count against the limits of a client that lags.
    pub(crate) fn stream(&mut self, held_bytes: usize, render: impl FnMut(&mut Reply) -> bool + Send + 'static) {
        self.enqueue(Segment::View(View {
            render: Box::new(render),
            protocol: self.protocol,
            held_bytes,
            is_slow: false,
        }));
    }

    /// Continues the reply with a long computation on frozen views, which runs with no lock and off the worker.
    pub(crate) fn compute(&mut self, held_bytes: usize, compute: impl FnOnce(&mut Reply) + Send + 'static) {
        let mut compute = Some(compute);
        let render = Box::new(move |reply: &mut Reply| {
            compute.take().into_iter().for_each(|compute| compute(reply));
            false
        });
        self.enqueue(Segment::View(View { render, protocol: self.protocol, held_bytes, is_slow: true }));
    }

    /// The end of the output, for code that writes RESP itself. It is all of it unless [`Reply::has_segments`].
    #[inline]
    pub(crate) fn wire(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// Applies [`Reply::max_bytes`] to what was written through [`Reply::wire`].
    #[inline]
    pub(crate) fn trim(&mut self) {
        if self.overflows() {
            self.tail.clear();
        }
    }

    #[inline]
    pub(crate) fn has_segments(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Call this now and then while writing a long reply, so that no buffer grows long enough to be slow to copy.
    #[inline]
    pub(crate) fn close_piece(&mut self) {
        if self.tail.len() >= PIECE_BYTES {
            self.seal();
        }
    }

    /// Moves all of `other`, of which nothing has been sent, to the end of this output.
    pub(crate) fn append(&mut self, other: &mut Self) {
        other.close_piece();
        self.has_overflowed |= other.has_overflowed;
        other.queue.drain(..).for_each(|segment| self.enqueue(segment));
        (other.queued_bytes, other.viewed_bytes) = (0, 0);
        if self.tail.is_empty() && self.tail.capacity() < other.tail.len() {
            self.tail = mem::take(&mut other.tail);
        } else {
            self.tail.extend_from_slice(&mem::take(&mut other.tail));
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.queue.is_empty()
    }

    /// The memory that the unsent output keeps alive.
    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        self.queued_bytes + self.tail.len()
    }

    /// The part of [`Reply::held_bytes`] that is in frozen views.
    #[inline]
    pub(crate) fn viewed_bytes(&self) -> usize {
        self.viewed_bytes
    }

    /// Where what is written next will start, for [`Reply::hold_from`].
    pub(crate) fn position(&mut self) -> usize {
        self.seal();
        self.queue.len()
    }

    /// Keeps the output from `position` on from being sent. None of it may have been sent since that was taken.
    pub(crate) fn hold_from(&mut self, position: usize, hold: Hold) {
        self.queue.insert(position, Segment::Hold(hold));
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        matches!(self.queue.front(), Some(Segment::Hold(_)))
    }

    pub(crate) fn discard(&mut self, spare: &mut Vec<u8>) {
        self.tail.clear();
        self.queue.clear();
        (self.queued_bytes, self.viewed_bytes) = (0, 0);
        self.return_buffer(spare);
    }

    /// Points `slices` at the bytes to send next, and says how many of them it filled.
    #[inline]
    pub(crate) fn pending<'a>(
        &'a mut self,
        host: &dyn Host,
        mut is_over: impl FnMut(&mut Hold) -> bool,
        slices: &mut [IoSlice<'a>],
    ) -> usize {
        loop {
            match self.queue.front_mut() {
                Some(Segment::View(_)) => self.render_first(host),
                Some(Segment::Hold(hold)) => {
                    if !is_over(hold) {
                        return 0;
                    }
                    self.dequeue();
                }
                _ => break,
            }
        }
        let ready = self.queue.iter().map(Segment::bytes).chain([Some(&self.tail[..])]).map_while(|bytes| bytes);
        let mut skip = self.sent;
        let ready = ready.map(|bytes| &bytes[mem::take(&mut skip)..]).filter(|bytes| !bytes.is_empty());
        slices.iter_mut().zip(ready).map(|(slice, bytes)| *slice = IoSlice::new(bytes)).count()
    }

    /// Drops the first `len` bytes of those that [`Reply::pending`] gave.
    #[inline]
    pub(crate) fn advance(&mut self, len: usize) {
        self.sent += len;
        while let Some(first) = self.queue.front() {
            let Some(len) = first.bytes().map(<[u8]>::len).filter(|&len| len <= self.sent) else { return };
            self.sent -= len;
            self.dequeue().filter(|_| len > MAX_FREED_BYTES).into_iter().for_each(reclaim::later);
        }
        if self.sent == self.tail.len() {
            self.sent = 0;
            self.tail.clear();
        } else if self.sent > 0 {
            // Sealed, the buffer is freed when its last byte is sent, however much is appended meanwhile.
            self.seal();
        }
    }

    #[inline]
    pub(crate) fn borrow_buffer(&mut self, spare: &mut Vec<u8>) {
        if self.tail.capacity() == 0 {
            mem::swap(&mut self.tail, spare);
        }
    }

    #[inline]
    pub(crate) fn return_buffer(&mut self, spare: &mut Vec<u8>) {
        if self.tail.is_empty() {
            let buffer = mem::take(&mut self.tail);
            if (spare.capacity() + 1..=MAX_SPARE_BYTES).contains(&buffer.capacity()) {
                *spare = buffer;
            }
        }
    }

    #[inline(always)]
    fn overflows(&mut self) -> bool {
        #[cold]
        fn check(reply: &mut Reply) -> bool {
            let is_over = reply.max_bytes.is_some_and(|max_bytes| reply.held_bytes() - reply.viewed_bytes > max_bytes);
            reply.has_overflowed |= is_over;
            is_over
        }
        self.held_bytes() > UNCHECKED_BYTES && check(self)
    }

    /// Replaces the view at the head of the queue with its next piece, followed by the view if it has more.
    #[cold]
    fn render_first(&mut self, host: &dyn Host) {
        let Some(Segment::View(mut view)) = self.dequeue() else { return };
        if view.is_slow {
            host.hand_off();
        }
        let mut piece = Self::new(view.protocol);
        let mut has_more = true;
        while has_more && piece.held_bytes() < PIECE_BYTES {
            has_more = (view.render)(&mut piece);
        }
        if has_more {
            piece.enqueue(Segment::View(view));
        } else {
            piece.seal();
            // The view may be the last owner of a value that was deleted meanwhile.
            reclaim::later(view);
        }
        self.queued_bytes += piece.queued_bytes;
        self.viewed_bytes += piece.viewed_bytes;
        piece.queue.drain(..).rev().for_each(|segment| self.queue.push_front(segment));
    }

    fn enqueue(&mut self, segment: Segment) {
        self.seal();
        self.queued_bytes += segment.held_bytes();
        self.viewed_bytes += segment.viewed_bytes();
        self.queue.push_back(segment);
    }

    fn dequeue(&mut self) -> Option<Segment> {
        let segment = self.queue.pop_front()?;
        self.queued_bytes -= segment.held_bytes();
        self.viewed_bytes -= segment.viewed_bytes();
        Some(segment)
    }

    /// Moves the tail into the queue.
    fn seal(&mut self) {
        if self.tail.is_empty() {
            return;
        }
        let is_mostly_unused = self.tail.len() < self.tail.capacity() / 2;
        let bytes = if is_mostly_unused { self.tail.drain(..).as_slice().to_vec() } else { mem::take(&mut self.tail) };
        self.queued_bytes += bytes.len();
        self.queue.push_back(Segment::Bytes(bytes));
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.queue.is_empty() {
            reclaim::later(mem::take(&mut self.queue));
        }
    }
}

impl Segment {
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Shared(bytes) => Some(bytes),
            Self::View(_) | Self::Hold(_) => None,
        }
    }

    fn viewed_bytes(&self) -> usize {
        if let Self::View(view) = self { view.held_bytes } else { 0 }
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Shared(bytes) => bytes.len(),
            Self::View(view) => view.held_bytes,
            Self::Hold(_) => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Embedded;

    #[test]
    fn segments_come_out_in_order_however_little_the_socket_takes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut reply, mut expected, mut sent) = (Reply::default(), Reply::default(), Vec::<u8>::new());
        for step in 0.. {
            match if step < 2000 { rng.u8(..6) } else { 5 } {
                0 if step % 3 == 0 => {
                    let position = rng.choice([0, reply.position()]).unwrap();
                    reply.hold_from(position, Hold::default());
                }
                0 => [&mut reply, &mut expected].into_iter().for_each(|reply| reply.integer(step)),
                1 => {
                    let bytes = SharedBytes::from(vec![b'x'; rng.usize(1..99)]);
                    reply.text(Some(Text::Shared(&bytes)));
                    expected.bulk(&*bytes);
                }
                2 => {
                    let mut numbers = 0..if step % 100 == 0 { 30_000 } else { rng.i32(0..9) };
                    numbers.clone().for_each(|number| expected.integer(number));
                    reply.compute(7, |reply| {
                        reply.stream(9, move |reply| numbers.next().map(|number| reply.integer(number)).is_some())
                    });
                }
                _ if reply.is_empty() && step >= 2000 => break,
                _ => {
                    let mut slices = [IoSlice::new(&[]); 3];
                    let filled = reply.pending(&Embedded, |_| rng.bool(), &mut slices);
                    let before = sent.len();
                    sent.extend(slices[..filled].iter().flat_map(|slice| slice.iter()).take(rng.usize(..150)));
                    reply.advance(sent.len() - before);
                }
            }
        }
        assert_eq!((reply.held_bytes(), reply.viewed_bytes()), (0, 0));
        assert!(sent == expected.tail);
    }
}
