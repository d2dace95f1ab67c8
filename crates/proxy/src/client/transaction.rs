//! Transactions within one place.
//!
//! The proxy does the queueing, and on EXEC sends the whole as one call. So a transaction can share a link and follow a
//! redirection like any command. WATCH needs a private link, and binds the transaction to it: if that link is lost or
//! the slot has moved, EXEC answers as if a watched key had changed, and the client's loop starts over.

use ochre_engine::Signature;
use ochre_resp::encode;

use super::calls::Access;
use super::dispatch::Keys;
use super::{Answer, Client, Context, Errand, NotYet};
use crate::call::{Call, Expects, HUB, Manner, Target};
use crate::class::{Class, Connection, Step};
use crate::links::LinkId;
use crate::merge::{is_error, is_redirection};
use crate::plan::{Place, Plan};

#[derive(Default)]
pub(super) struct Transactions {
    /// Whether a server has let this user run MULTI. If not, it would run the commands behind MULTI one by one.
    pub(super) may_begin: bool,
    queue: Option<Queue>,
    watch: Option<Watch>,
}

struct Queue {
    /// MULTI, and the commands so far.
    request: Vec<u8>,
    commands: usize,
    place: Option<Place>,
    era: Era,
    is_spoiled: bool,
}

#[derive(Clone, Copy)]
struct Watch {
    place: Place,
    era: Era,
    /// `None` once a key could not be watched.
    link: Option<LinkId>,
    is_asking: bool,
}

/// For how long a place means the same keys: for ever in a cluster, and for one plan in a pool.
#[derive(Clone, Copy, PartialEq)]
struct Era(u64);

impl Era {
    fn of(plan: &Plan) -> Self {
        Self(if plan.slots().is_some() { 0 } else { plan.version })
    }
}

impl Transactions {
    #[inline]
    pub(super) fn is_queueing(&self) -> bool {
        self.queue.is_some()
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.request.len())
    }

    pub(super) fn spoil(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.is_spoiled = true;
        }
    }
}

impl Client {
    pub(super) fn run_transaction_step(
        &mut self,
        step: Step,
        command: Signature,
        words: &[&[u8]],
        cx: &mut Context<'_>,
    ) -> Result<(), NotYet> {
        match (step, self.transactions.is_queueing()) {
            (Step::Multi, true) => self.refuse("ERR MULTI calls can not be nested"),
            (Step::Watch, true) => self.refuse("ERR WATCH inside MULTI is not allowed"),
            (Step::Exec, false) => self.refuse("ERR EXEC without MULTI"),
            (Step::Discard, false) => self.refuse("ERR DISCARD without MULTI"),
            (Step::Multi, false) if self.transactions.may_begin => self.begin(),
            (Step::Multi, false) => {
                self.traffic.go_alone()?;
                let call = self.errand_to(Target::Any(*cx.preferred), Errand::Multi);
                let write = |out: &mut Vec<u8>| ["MULTI", "EXEC"].iter().for_each(|word| encode::command(out, &[word]));
                self.send(Call { expects: Expects::Transaction(0), ..call }, None, write, cx);
            }
            (Step::Watch, false) => self.watch(command, words, cx)?,
            (Step::Exec, true) => self.exec(cx)?,
            (Step::Discard | Step::Unwatch, _) => {
                self.transactions.queue = None;
                self.unwatch(cx);
                self.reply(encode::ok);
            }
        }
        Ok(())
    }

    pub(super) fn enqueue(&mut self, command: Signature, class: Class, words: &[&[u8]], cx: &Context<'_>) {
        let is_allowed = match class {
            Class::Keyed
            | Class::Blocking
            | Class::Lease
            | Class::Fill
            | Class::Split(_)
            | Class::Anywhere
            | Class::Transaction(_) => true,
            Class::Connection(which) => matches!(which, Connection::Ping | Connection::Echo),
            // Only in a cluster does a message reach the hub from any server.
            Class::Hub => command.name() == "publish" && cx.plan.slots().is_some(),
            _ => false,
        };
        if !is_allowed || (command.name() == "spublish" && cx.plan.slots().is_none()) {
            self.transactions.spoil();
            return self.refuse(format!("ERR the proxy does not pass on '{}' in a transaction", command.name()));
        }
        let Some(queue) = &mut self.transactions.queue else { return };
        let is_together = match Keys::of(command, words, cx.plan) {
            Keys::None => true,
            Keys::Scattered => false,
            Keys::One(place) | Keys::Together(place) => {
                if queue.place.is_none() {
                    (queue.place, queue.era) = (Some(place), Era::of(cx.plan));
                }
                queue.place == Some(place)
            }
        };
        if !is_together {
            queue.is_spoiled = true;
            return self.refuse(cx.plan.scattered());
        }
        encode::command(&mut queue.request, words);
        queue.commands += 1;
        self.reply(|out| encode::simple(out, b"QUEUED"));
    }

    pub(super) fn finish_multi(&mut self, answer: Answer<'_>) {
        if is_error(answer.reply) {
            return self.reply(|out| out.extend_from_slice(answer.reply));
        }
        self.transactions.may_begin = true;
        self.begin();
    }

    pub(super) fn finish_watch(&mut self, place: Place, call: &Call, answer: Answer<'_>, cx: &mut Context<'_>) {
        if !is_error(answer.reply) {
            let watch = Watch { place, era: Era::of(cx.plan), link: answer.link, is_asking: call.is_asking };
            self.transactions.watch.get_or_insert(watch);
            pin(answer.link, true, cx);
        } else if let Some(watch) = self.transactions.watch
            && (answer.link.is_none() || is_redirection(answer.reply))
        {
            self.unwatch(cx);
            self.transactions.watch = Some(Watch { link: None, ..watch });
            return self.reply(encode::ok);
        }
        self.reply(|out| out.extend_from_slice(answer.reply));
    }

    pub(super) fn finish_watched_exec(&mut self, answer: Answer<'_>) {
        let protocol = self.identity.protocol();
        if is_redirection(answer.reply) {
            self.reply(|out| encode::null_array(out, protocol));
        } else {
            self.reply(|out| out.extend_from_slice(answer.reply));
        }
    }

    fn begin(&mut self) {
        let mut request = Vec::new();
        encode::command(&mut request, &["MULTI"]);
        let (place, era) = self.transactions.watch.map_or((None, Era(0)), |watch| (Some(watch.place), watch.era));
        self.transactions.queue = Some(Queue { request, commands: 0, place, era, is_spoiled: false });
        self.reply(encode::ok);
    }

    fn watch(&mut self, command: Signature, words: &[&[u8]], cx: &mut Context<'_>) -> Result<(), NotYet> {
        self.traffic.go_alone()?;
        let earlier = self.transactions.watch;
        let place = match Keys::of(command, words, cx.plan) {
            Keys::One(place) | Keys::Together(place) if earlier.is_none_or(|watch| watch.place == place) => place,
            _ => {
                self.refuse(cx.plan.scattered());
                return Ok(());
            }
        };
        // The null key of a link that is lost is never found.
        let target = earlier.map_or(Target::Place(place), |watch| Target::Link(watch.link.unwrap_or_default()));
        let is_asking = earlier.is_some_and(|watch| watch.is_asking);
        let call = Call { manner: Manner::Private, is_asking, ..self.errand_to(target, Errand::Watch(place)) };
        self.send_words(call, words, cx);
        Ok(())
    }

    fn unwatch(&mut self, cx: &mut Context<'_>) {
        let Some(id) = self.transactions.watch.take().and_then(|watch| watch.link) else { return };
        if let Some(link) = cx.links.all.get_mut(id) {
            link.is_pinned = false;
            link.send_unwatch(cx.now);
            cx.links.mark(id);
        }
    }

    fn exec(&mut self, cx: &mut Context<'_>) -> Result<(), NotYet> {
        let watch = self.transactions.watch;
        match self.transactions.queue.as_ref().and_then(|queue| queue.place) {
            Some(place) if watch.is_none() => self.traffic.pass_guard(place, Access::Write)?,
            _ => self.traffic.go_alone()?,
        }
        let Some(Queue { mut request, commands, place, era, is_spoiled }) = self.transactions.queue.take() else {
            return Ok(());
        };
        let is_outdated = place.is_some() && era != Era::of(cx.plan);
        let link = watch.and_then(|watch| watch.link).filter(|&id| cx.links.all.contains_key(id) && !is_outdated);
        let call = match (watch, link) {
            (Some(Watch { is_asking, .. }), Some(id)) if !is_spoiled => {
                self.transactions.watch = None;
                pin(link, false, cx);
                Call { manner: Manner::Private, is_asking, ..self.errand_to(Target::Link(id), Errand::Exec) }
            }
            (None, _) if !is_spoiled && !is_outdated => {
                place.inspect(|&place| self.traffic.guard(place, Access::Write, cx));
                self.call_to(place.map_or(HUB, Target::Place))
            }
            _ => {
                self.unwatch(cx);
                let protocol = self.identity.protocol();
                match watch {
                    _ if is_spoiled => self.refuse("EXECABORT Transaction discarded because of previous errors."),
                    Some(_) => self.reply(|out| encode::null_array(out, protocol)),
                    None => self.refuse("EXECABORT Transaction discarded because of: the pool's servers have changed"),
                }
                return Ok(());
            }
        };
        encode::command(&mut request, &["EXEC"]);
        self.send(Call { expects: Expects::Transaction(commands), ..call }, None, |out| out.extend(&request), cx);
        Ok(())
    }
}

fn pin(link: Option<LinkId>, is_pinned: bool, cx: &mut Context<'_>) {
    if let Some(link) = link.and_then(|id| cx.links.all.get_mut(id)) {
        link.is_pinned = is_pinned;
    }
}
