//! Turns the text of a number into an element, unless that would change its value by more than a rounding.

use opdock_host::{DType, Element, Error, Result};
use opdock_plugin_api::{Float, Real};

/// Text that parses as an `f64`.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    text: &'a str,
    value: f64,
}

impl<'a> Number<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Number<'a>> {
        Some(Number { text, value: text.parse().ok()? })
    }

    /// Whether it is written without a point or an exponent.
    pub(super) fn is_plain_integer(self) -> bool {
        self.text.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit())
    }

    /// Whether it is a whole number that a `float` would round.
    pub(super) fn outgrows_float(self) -> bool {
        self.exact().is_some_and(|whole| whole as f32 as i128 != whole)
    }

    pub(super) fn to_integer<T: Element + TryFrom<i128>>(self) -> Result<T> {
        let problem =
            if self.value.abs() >= 1e30 { "is out of range for" } else { "is not a whole number, so it is no" };
        let whole = self.exact().ok_or_else(|| self.error(problem, T::DTYPE))?;
        T::try_from(whole).map_err(|_| self.error("is out of range for", T::DTYPE))
    }

    /// `round` gives the nearest value of `dtype`. A fraction may be rounded; an integer has to be exact.
    pub(super) fn to_float<T: Float>(self, dtype: DType, round: impl Fn(f64) -> T) -> Result<T> {
        let rounded = round(self.value);
        let value: f64 = rounded.widen().to_f64();
        let is_named = !self.text.contains(|c: char| c.is_ascii_digit());
        // A type without infinities makes NaN of what is too large.
        let overflows = (value.is_infinite() && !is_named) || value.is_nan() != self.value.is_nan();
        if overflows || (value == 0.0 && self.exact() != Some(0)) {
            return Err(self.error("is out of range for", dtype));
        }
        if self.is_plain_integer() && format!("{:.0}", value.abs()).trim_start_matches('0') != self.digits() {
            let remedy = format!("write {}.0 to accept {value:.0}", self.text);
            return Err(Error::invalid_argument(format!("{}; {remedy}", self.error("has no exact value as", dtype))));
        }
        Ok(rounded)
    }

    fn digits(self) -> &'a str {
        self.text.trim_start_matches(['-', '+', '0'])
    }

    /// The value if it is whole, worked out from the digits because an `f64` has only 53 bits.
    fn exact(self) -> Option<i128> {
        let (mantissa, exponent) = self.text.split_once(['e', 'E']).unwrap_or((self.text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}");
        let significant = digits.trim_end_matches('0');
        if matches!(significant, "" | "-" | "+") {
            return Some(0);
        }
        let zeros = (digits.len() - significant.len()) as i64 - fraction.len() as i64;
        let power = u32::try_from(zeros + i64::from(exponent.parse::<i32>().ok()?)).ok()?;
        significant.parse::<i128>().ok()?.checked_mul(10_i128.checked_pow(power)?)
    }

    fn error(self, problem: &str, dtype: DType) -> Error {
        Error::invalid_argument(format!("{} {problem} {dtype}", self.text))
    }
}
