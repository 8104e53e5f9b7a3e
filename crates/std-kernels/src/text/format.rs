//! Numbers as text, in the forms of C's `printf`.

/// `%e` with this many digits after the point.
pub(super) fn scientific(value: f64, digits: usize) -> String {
    let text = format!("{value:.digits$e}");
    match text.split_once('e') {
        Some((mantissa, exponent)) => {
            let (sign, size) = exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
            format!("{mantissa}e{sign}{size:0>2}")
        }
        None => fixed(value, 0),
    }
}

/// `%f` with this many digits after the point.
pub(super) fn fixed(value: f64, digits: usize) -> String {
    format!("{value:.digits$}").to_lowercase()
}

/// `%g` with this many significant digits.
pub(super) fn general(value: f64, digits: usize) -> String {
    let digits = digits.max(1);
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let text = scientific(value, digits - 1);
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    match exponent.parse::<isize>() {
        Ok(power) if (-4..digits as isize).contains(&power) => {
            trim(&fixed(value, (digits as isize - 1 - power) as usize))
        }
        _ => format!("{}e{exponent}", trim(mantissa)),
    }
}
