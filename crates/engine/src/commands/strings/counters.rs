//! Strings as numbers.

use ochre_values::number::{LongDouble, parse_i64};

use super::set::store;
use crate::args::{Args, integer};
use crate::command::commands;
use crate::commands::deadlines::TimeForm;
use crate::context::Context;
use crate::db::{Event, Ttl};
use crate::error::{CommandError, Outcome};
use crate::key::Key;

commands! {
    group: "string";

    /// Adds one to the integer at a key. A missing key counts as zero.
    "INCR key" => add(1) { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST, acl: STRING,
        keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Takes one from the integer at a key. A missing key counts as zero.
    "DECR key" => add(-1) { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST, acl: STRING,
        keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Adds an amount to the integer at a key. A missing key counts as zero.
    "INCRBY key increment:int" => incrby { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST,
        acl: STRING, keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Takes an amount from the integer at a key. A missing key counts as zero.
    "DECRBY key decrement:int" => decrby { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST,
        acl: STRING, keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Adds an amount, which may have a fraction, to the number at a key.
    "INCRBYFLOAT key increment:float" => incrbyfloat { since: "2.6.0", complexity: "O(1)",
        flags: WRITE | DENYOOM | FAST, acl: STRING, keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Adds to the number at a key within bounds, sets its deadline, and gives the total and the amount added.
    "INCREX key [BYFLOAT float:float|BYINT integer:int] [SATURATE] [LBOUND lowerbound] [UBOUND upperbound] \
     [EX seconds:int|PX milliseconds:int|EXAT unix-time-seconds:time|PXAT unix-time-milliseconds:time|PERSIST] [ENX]"
        => increx { since: "8.8.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST, acl: STRING,
        keys: [at(1, RW | ACCESS | UPDATE)] }
}

const INCRBY: Event = Event::string("incrby");
const INCRBYFLOAT: Event = Event::string("incrbyfloat");

fn add(cx: &mut Context<'_>, args: Args<'_>, increment: i64) -> Outcome {
    let key = args.key(1);
    let total = current_integer(cx, key)?.checked_add(increment).ok_or(CommandError::IncrementOverflow)?;
    cx.db.set_string(key, itoa::Buffer::new().format(total).as_bytes(), Ttl::Keep);
    cx.db.changed(key, INCRBY);
    cx.reply.integer(total);
    Ok(())
}

fn incrby(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    add(cx, args, integer(args[2])?)
}

fn decrby(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    add(cx, args, integer(args[2])?.checked_neg().ok_or(CommandError::DecrementOverflow)?)
}

fn incrbyfloat(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = args.key(1);
    let total = current_float(cx, key)? + LongDouble::parse(args[2]).ok_or(CommandError::NotFloat)?;
    if !total.is_finite() {
        return Err(CommandError::IncrementNotFinite.into());
    }
    let text = total.to_text();
    store(cx, key, &text, Ttl::Keep, INCRBYFLOAT);
    cx.reply.bulk(text);
    Ok(())
}

#[inline]
fn current_integer(cx: &mut Context<'_>, key: Key<'_>) -> Result<i64, CommandError> {
    cx.db.string_for_write(key)?.map_or(Ok(0), |text| integer(&text))
}

fn current_float(cx: &mut Context<'_>, key: Key<'_>) -> Result<LongDouble, CommandError> {
    cx.db
        .string_for_write(key)?
        .map_or(Some(LongDouble::ZERO), |text| LongDouble::parse(&text))
        .ok_or(CommandError::NotFloat)
}

#[derive(Clone, Copy)]
enum Increment {
    Integer(i64),
    Float(LongDouble),
}

#[derive(Default)]
struct IncrexOptions<'a> {
    increment: Option<Increment>,
    saturates: bool,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    expiry: Option<(TimeForm, &'a [u8])>,
    persists: bool,
    only_first_expiry: bool,
}

impl<'a> IncrexOptions<'a> {
    fn parse(args: Args<'a>) -> Result<Self, CommandError> {
        let (mut this, mut options) = (Self::default(), args.options(2));
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"BYINT" if this.increment.is_none() => {
                    let by = parse_i64(options.value()?).ok_or(CommandError::IncrementNotInteger)?;
                    this.increment = Some(Increment::Integer(by));
                }
                b"BYFLOAT" if this.increment.is_none() => {
                    let by = LongDouble::parse(options.value()?).ok_or(CommandError::IncrementNotFloat)?;
                    this.increment = Some(Increment::Float(finite(by, CommandError::IncrementInfinite)?));
                }
                b"SATURATE" if !this.saturates => this.saturates = true,
                b"LBOUND" if this.lower.is_none() => this.lower = Some(options.value()?),
                b"UBOUND" if this.upper.is_none() => this.upper = Some(options.value()?),
                b"PERSIST" if this.expiry.is_none() && !this.persists && !this.only_first_expiry => {
                    this.persists = true
                }
                b"ENX" if !this.persists && !this.only_first_expiry => this.only_first_expiry = true,
                word if let Some(form) = TimeForm::of(word)
                    && this.expiry.is_none()
                    && !this.persists =>
                {
                    this.expiry = Some((form, options.value()?));
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(this)
    }

    fn bounds<T: PartialOrd>(
        &self,
        parse: fn(&[u8]) -> Option<T>,
        widest: (T, T),
        errors: (CommandError, CommandError),
    ) -> Result<(T, T), CommandError> {
        let lower = self.lower.map_or(Some(widest.0), parse).ok_or(errors.0)?;
        let upper = self.upper.map_or(Some(widest.1), parse).ok_or(errors.1)?;
        if lower > upper { Err(CommandError::BoundsReversed) } else { Ok((lower, upper)) }
    }

    fn ttl(&self, cx: &mut Context<'_>, key: Key<'_>) -> Result<Ttl, CommandError> {
        let Some((form, time)) = self.expiry else {
            return match (self.only_first_expiry, self.persists) {
                (true, _) => Err(CommandError::EnxWithoutExpiry),
                (false, true) => Ok(Ttl::Clear),
                (false, false) => Ok(Ttl::Keep),
            };
        };
        let deadline_ms = cx.with_jitter(key, form, form.positive_deadline_ms(cx, time)?);
        let keeps = self.only_first_expiry && cx.db.peek(key).is_some_and(|entry| entry.deadline_ms().is_some());
        Ok(if keeps { Ttl::Keep } else { Ttl::At(deadline_ms) })
    }

    /// The total to store, or `None` if it is out of bounds and must not be.
    fn confine<T: PartialOrd>(&self, total: T, (lower, upper): (T, T)) -> Option<T> {
        let bound = if total < lower {
            lower
        } else if total > upper {
            upper
        } else {
            return Some(total);
        };
        self.saturates.then_some(bound)
    }
}

fn increx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = IncrexOptions::parse(args)?;
    match options.increment.unwrap_or(Increment::Integer(1)) {
        Increment::Integer(by) => increx_integer(cx, args.key(1), &options, by),
        Increment::Float(by) => increx_float(cx, args.key(1), &options, by),
    }
}

fn increx_integer(cx: &mut Context<'_>, key: Key<'_>, options: &IncrexOptions<'_>, by: i64) -> Outcome {
    let errors = (CommandError::LowerBoundNotInteger, CommandError::UpperBoundNotInteger);
    let bounds = options.bounds(|word| parse_i64(word).map(i128::from), (i64::MIN.into(), i64::MAX.into()), errors)?;
    let ttl = options.ttl(cx, key)?;
    let current = i128::from(current_integer(cx, key)?);
    let total = options.confine(current + i128::from(by), bounds);
    let applied = i64::try_from(total.unwrap_or(current) - current).map_err(|_| CommandError::AppliedOverflow)?;
    if let Some(total) = total {
        store_total(cx, key, itoa::Buffer::new().format(total).as_bytes(), ttl, INCRBY);
    }
    cx.reply.array(2);
    cx.reply.integer(total.unwrap_or(current));
    cx.reply.integer(applied);
    Ok(())
}

fn increx_float(cx: &mut Context<'_>, key: Key<'_>, options: &IncrexOptions<'_>, by: LongDouble) -> Outcome {
    let errors = (CommandError::LowerBoundNotFloat, CommandError::UpperBoundNotFloat);
    let bounds = options.bounds(LongDouble::parse, (LongDouble::lowest(), LongDouble::largest()), errors)?;
    let ttl = options.ttl(cx, key)?;
    let current = finite(current_float(cx, key)?, CommandError::ValueInfinite)?;
    let total = options.confine(current + by, bounds);
    let applied = finite(total.unwrap_or(current) - current, CommandError::AppliedInfinite)?;
    let text = total.unwrap_or(current).to_text();
    if total.is_some() {
        store_total(cx, key, &text, ttl, INCRBYFLOAT);
    }
    cx.reply.array(2);
    cx.reply.double_digits(&text);
    cx.reply.double_digits(&applied.to_text());
    Ok(())
}

fn store_total(cx: &mut Context<'_>, key: Key<'_>, total: &[u8], ttl: Ttl, event: Event) {
    let persists = ttl == Ttl::Clear && cx.db.peek(key).is_some_and(|entry| entry.deadline_ms().is_some());
    store(cx, key, total, ttl, event);
    if persists {
        cx.db.notify(key, Event::generic("persist"));
    }
}

fn finite(number: LongDouble, error: CommandError) -> Result<LongDouble, CommandError> {
    if number.is_finite() { Ok(number) } else { Err(error) }
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn incrby_keeps_the_expiry_and_refuses_to_overflow() {
        transcript(
            r#"
            > SET hits 9223372036854775806 PX 500
            OK
            > INCRBY hits 1
            (integer) 9223372036854775807
            > INCRBY hits 1
            (error) ERR increment or decrement would overflow
            @advance 501ms
            > GET hits
            (nil)
        "#,
        );
    }

    #[test]
    fn increx_limits_a_rate_within_a_fixed_window() {
        transcript(
            r#"
            > INCREX calls UBOUND 2 PX 100 ENX
            [(integer) 1, (integer) 1]
            @advance 60ms
            > INCREX calls BYINT 5 UBOUND 2 PX 100 ENX
            [(integer) 1, (integer) 0]
            > INCREX calls BYINT 5 UBOUND 2 SATURATE PX 100 ENX
            [(integer) 2, (integer) 1]
            @advance 60ms
            > INCREX calls BYFLOAT 0.5
            ["0.5", "0.5"]
            @journal
            SELECT 0
            SET calls 1 PXAT 1700000000100
            SET calls 2 KEEPTTL
            MULTI
            DEL calls
            SET calls 0.5 KEEPTTL
            EXEC
        "#,
        );
    }
}
