//! The 80-bit floats in which INCRBYFLOAT and its kin compute.

use std::io::Write;
use std::ops::{Add, Sub};

use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float, Round};

use super::syntax::{Digits, HOPELESS_EXPONENT, Literal};

/// C's `long double` on x86-64, computed in software so that every machine gives the same digits.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LongDouble(Extended);

/// Redis refuses a longer number, which also bounds the work of reading one.
const MAX_TEXT_LEN: usize = 5119;
const PRINTED_DECIMALS: usize = 17;

impl LongDouble {
    pub const ZERO: Self = Self(Extended::ZERO);

    /// The largest finite value.
    pub fn largest() -> Self {
        Self(Extended::largest())
    }

    /// The most negative finite value.
    pub fn lowest() -> Self {
        Self(-Extended::largest())
    }

    /// Accepts the same spellings as [`parse_f64`](super::parse_f64), over the wider range of this type.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > MAX_TEXT_LEN {
            return None;
        }
        let (negative, literal) = Literal::scan(text)?;
        let magnitude = match literal {
            Literal::Infinity => Extended::INFINITY,
            Literal::Decimal(digits) => decimal_value(digits)?,
            Literal::Hexadecimal(digits) => digits.hexadecimal_value()?,
        };
        let in_range = literal.is_in_range(magnitude.is_infinite(), magnitude.is_zero());
        in_range.then_some(Self(if negative { -magnitude } else { magnitude }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The value rounded to 17 decimals, without an exponent, trailing zeros or a negative zero.
    pub fn to_text(self) -> Vec<u8> {
        if self.0.is_nan() {
            return b"nan".to_vec();
        }
        let mut text = Vec::with_capacity(40);
        if self.0.is_negative() {
            text.push(b'-');
        }
        let (mantissa, exponent) = binary_parts(self.0);
        if self.0.is_infinite() {
            text.extend_from_slice(b"inf");
        } else if exponent >= 0 {
            write_integer(&mut text, mantissa, exponent.unsigned_abs());
        } else {
            write_fraction(&mut text, mantissa, exponent.unsigned_abs());
        }
        if text == b"-0" {
            text.remove(0);
        }
        text
    }
}

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }
}

/// The magnitude as `mantissa * 2^exponent`.
pub(super) fn binary_parts(value: Extended) -> (u64, i32) {
    let bits = value.to_bits();
    (bits as u64, ((bits >> 64) as i32 & 0x7fff).max(1) - 16383 - 63)
}

fn decimal_value(digits: Digits<'_>) -> Option<Extended> {
    let exponent = (digits.exponent - digits.fraction.len() as i64).clamp(-HOPELESS_EXPONENT, HOPELESS_EXPONENT);
    let small =
        digits.significant().try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    match small {
        Some(0) => Some(Extended::ZERO),
        // Up to 10^27 both operands are exact, so that the one operation rounds correctly.
        Some(mantissa) if exponent.abs() <= 27 => {
            let mantissa = Extended::from_u128(mantissa.into()).value;
            let scale = Extended::from_u128(10u128.pow(exponent.unsigned_abs() as u32)).value;
            Some(if exponent < 0 { mantissa / scale } else { mantissa * scale }.value)
        }
        _ => {
            let text = format!("{}e{exponent}", digits.significant().map(char::from).collect::<String>());
            Some(Extended::from_str_r(&text, Round::NearestTiesToEven).ok()?.value)
        }
    }
}

/// Writes `mantissa * 2^shift`, by doubling a number kept in base 10^18.
fn write_integer(text: &mut Vec<u8>, mantissa: u64, mut shift: u32) {
    const BASE: u128 = 10u128.pow(18);
    let mut limbs = vec![u128::from(mantissa) % BASE, u128::from(mantissa) / BASE];
    while shift > 0 {
        let step = shift.min(59);
        let mut carry = 0;
        for limb in &mut limbs {
            let sum = (*limb << step) + carry;
            (*limb, carry) = (sum % BASE, sum / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    for (index, limb) in limbs.iter().rev().enumerate() {
        let width = if index == 0 { 1 } else { 18 };
        write!(text, "{limb:0width$}").expect("a vector takes any write");
    }
}

/// Writes `mantissa / 2^shift`, rounding half to even.
fn write_fraction(text: &mut Vec<u8>, mantissa: u64, shift: u32) {
    const SCALE: u128 = 10u128.pow(PRINTED_DECIMALS as u32);
    // The product is below 2^121, so that any longer shift gives zero as well.
    let (scaled, shift) = (u128::from(mantissa) * SCALE, shift.min(127));
    let rounded = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
    let (whole, fraction) = ((rounded / SCALE) as u64, (rounded % SCALE) as u64);
    text.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    if fraction != 0 {
        write!(text, ".{fraction:0PRINTED_DECIMALS$}").expect("a vector takes any write");
        while text.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> LongDouble {
        LongDouble::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn sums_print_with_seventeen_decimals() {
        for (left, right, sum) in [
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "0x10", "5016"),
            ("1000", "1.8", "1001.79999999999999999"),
            ("-1e-18", "0", "0"),
            ("9223372036854775807", "1", "9223372036854775808"),
            ("0x1p100", "0", "1267650600228229401496703205376"),
        ] {
            assert_eq!(String::from_utf8((parse(left) + parse(right)).to_text()).unwrap(), sum);
        }
    }

    #[test]
    fn the_range_ends_where_the_format_does() {
        let largest = LongDouble::largest();
        assert_eq!(LongDouble::parse(&largest.to_text()), Some(largest));
        assert!(!(largest - LongDouble::lowest()).is_finite());
        assert!(parse("1e-4940") > LongDouble::ZERO && parse("-inf") < parse("-1e4932"));
        for text in ["1.2e4932", "1e-4951", "1e99999999999999999999", "nan", " 1", &"0".repeat(5120)] {
            assert_eq!(LongDouble::parse(text.as_bytes()), None, "{text}");
        }
    }
}
