//! The four ways to give a deadline.

use crate::args::integer;
use crate::context::Context;
use crate::error::CommandError;

/// How a number in a request or a reply stands for a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeForm {
    Seconds,
    Milliseconds,
    UnixSeconds,
    UnixMilliseconds,
}

impl TimeForm {
    /// From an option in upper case.
    #[inline]
    pub(super) fn of(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Milliseconds),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMilliseconds),
            _ => None,
        }
    }

    /// The deadline in Unix milliseconds, unless that overflows.
    #[inline]
    pub(super) fn deadline_ms(self, time: i64, now_ms: i64) -> Option<i64> {
        time.checked_mul(self.unit_ms())?.checked_add(self.origin_ms(now_ms))
    }

    /// The deadline for an option that must be positive, as SET's are.
    #[inline]
    pub(super) fn positive_deadline_ms(self, cx: &Context<'_>, word: &[u8]) -> Result<i64, CommandError> {
        let deadline_ms =
            Some(integer(word)?).filter(|&time| time > 0).and_then(|time| self.deadline_ms(time, cx.db.now_ms()));
        deadline_ms.ok_or_else(|| CommandError::expire_time(&cx.command.name))
    }

    #[inline]
    pub(super) fn unit_ms(self) -> i64 {
        if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 }
    }

    /// The moment from which this form counts.
    #[inline]
    pub(super) fn origin_ms(self, now_ms: i64) -> i64 {
        if self.is_relative() { now_ms } else { 0 }
    }

    #[inline]
    pub(super) fn is_relative(self) -> bool {
        matches!(self, Self::Seconds | Self::Milliseconds)
    }
}
