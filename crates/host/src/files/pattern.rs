//! The pattern for one component of a path. It matches characters; a byte that is not UTF-8 counts as one.

use opdock_plugin_api::ensure;

use crate::{Error, Result};

/// A character, or above all characters, a stray byte.
type Unit = u32;
const STRAY: Unit = char::MAX as Unit + 1;

pub(super) enum Pattern {
    /// A name with nothing special in it, once escapes are removed.
    Literal(Vec<u8>),
    /// `**`: any number of directories.
    AnyDepth,
    Wild(Vec<Token>),
}

#[derive(PartialEq)]
pub(super) enum Token {
    Star,
    /// One unit that is in these ranges, or is not.
    One {
        ranges: Vec<(Unit, Unit)>,
        is_negated: bool,
    },
    Exact(Unit),
}

fn units(bytes: &[u8]) -> impl Iterator<Item = Unit> + Clone {
    bytes.utf8_chunks().flat_map(|chunk| {
        chunk.valid().chars().map(Unit::from).chain(chunk.invalid().iter().map(|byte| STRAY + Unit::from(*byte)))
    })
}

fn is(unit: Unit, symbol: char) -> bool {
    unit == Unit::from(symbol)
}

impl Pattern {
    pub(super) fn parse(component: &[u8]) -> Result<Pattern> {
        if component == b"**" {
            return Ok(Pattern::AnyDepth);
        }
        let units: Vec<_> = units(component).collect();
        let (mut rest, mut tokens) = (&units[..], Vec::new());
        while let Some(&unit) = rest.first() {
            tokens.push(match char::from_u32(unit) {
                Some(symbol @ ('*' | '?' | '[')) => {
                    rest = &rest[1..];
                    match symbol {
                        '*' => Token::Star,
                        '?' => Token::One { ranges: Vec::new(), is_negated: true },
                        _ => set(&mut rest)?,
                    }
                }
                _ => Token::Exact(escaped(&mut rest)?),
            });
        }
        let mut name = Vec::new();
        for token in &tokens {
            let Token::Exact(unit) = *token else { return Ok(Pattern::Wild(tokens)) };
            match char::from_u32(unit) {
                Some(character) => name.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                None => name.push((unit - STRAY) as u8),
            }
        }
        Ok(Pattern::Literal(name))
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        match self {
            Pattern::Literal(literal) => literal == name,
            Pattern::AnyDepth => true,
            Pattern::Wild(tokens) if name.is_ascii() => matches(tokens, name),
            Pattern::Wild(tokens) => matches(tokens, &units(name).collect::<Vec<_>>()),
        }
    }
}

/// Takes one unit, with the backslash that may be in front of it.
fn escaped(rest: &mut &[Unit]) -> Result<Unit> {
    let unclosed = || Error::invalid_argument("a '[' has no ']'; write \\[ to mean the character");
    let unit = *rest.split_off_first().ok_or_else(unclosed)?;
    if !is(unit, '\\') {
        return Ok(unit);
    }
    rest.split_off_first().copied().ok_or_else(|| Error::invalid_argument("a '\\' has nothing to escape"))
}

/// Takes a set, after its `[`. A `]` that comes first, and a `-` that comes first or last, stand for themselves.
fn set(rest: &mut &[Unit]) -> Result<Token> {
    let is_negated = rest.first().is_some_and(|unit| is(*unit, '!') || is(*unit, '^'));
    *rest = &rest[usize::from(is_negated)..];
    let mut ranges = Vec::new();
    while ranges.is_empty() || !rest.first().is_some_and(|unit| is(*unit, ']')) {
        ensure!(
            !matches!(**rest, [open, colon, ..] if is(open, '[') && is(colon, ':')),
            "classes like [:digit:] are not supported"
        );
        let low = escaped(rest)?;
        let is_range = matches!(**rest, [dash, next, ..] if is(dash, '-') && !is(next, ']'));
        *rest = &rest[usize::from(is_range)..];
        let high = if is_range { escaped(rest)? } else { low };
        ensure!(low <= high, "a range in a set runs backwards");
        ranges.push((low, high));
    }
    *rest = &rest[1..];
    Ok(Token::One { ranges, is_negated })
}

/// Only the last star is ever tried again, so the time is at most the product of the two lengths.
fn matches<U: Copy + Into<Unit>>(tokens: &[Token], name: &[U]) -> bool {
    let (mut token, mut at, mut last_star) = (0, 0, None);
    while let Some(unit) = name.get(at).map(|unit| (*unit).into()) {
        let fits = match tokens.get(token) {
            Some(Token::Star) => {
                token += 1;
                last_star = Some((token, at));
                continue;
            }
            Some(Token::Exact(exact)) => *exact == unit,
            Some(Token::One { ranges, is_negated }) => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&unit)) != *is_negated
            }
            None => false,
        };
        if fits {
            (token, at) = (token + 1, at + 1);
        } else if let Some((after_star, start)) = &mut last_star {
            *start += 1;
            (token, at) = (*after_star, *start);
        } else {
            return false;
        }
    }
    tokens[token..].iter().all(|token| *token == Token::Star)
}
