//! The words, strings and punctuation of the spec language.

use crate::{Error, Result};

/// The part of a spec that has not been read yet.
pub struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    /// Reads all of `text` with `parse`.
    pub fn parse_all<T>(text: &'a str, parse: impl FnOnce(&mut Tokens<'a>) -> Result<T>) -> Result<T> {
        let mut tokens = Tokens(text);
        let parsed = parse(&mut tokens)?;
        if tokens.0.trim().is_empty() { Ok(parsed) } else { Err(tokens.unexpected("the end")) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let rest: String = self.0.trim().chars().take(40).collect();
        let found = if rest.is_empty() { "nothing".into() } else { format!("'{rest}'") };
        Error::invalid_argument(format!("expected {wanted}, but got {found}"))
    }

    pub(super) fn is_at(&self, symbol: &str) -> bool {
        self.0.trim_start().starts_with(symbol)
    }

    /// Whether a string in quotes comes next.
    pub fn is_at_string(&self) -> bool {
        self.is_at("'") || self.is_at("\"")
    }

    /// Passes `symbol` if it comes next, and says whether it did.
    pub fn eat(&mut self, symbol: &str) -> bool {
        self.0.trim_start().strip_prefix(symbol).inspect(|rest| self.0 = rest).is_some()
    }

    /// Passes `word` if it comes next and a name follows it. Without one, the word is itself a name.
    pub(super) fn eat_adjective(&mut self, word: &str) -> bool {
        let is_before_name =
            |rest: &&str| rest.starts_with(char::is_whitespace) && rest.trim_start().starts_with(char::is_alphabetic);
        self.0.trim_start().strip_prefix(word).filter(is_before_name).inspect(|rest| self.0 = rest).is_some()
    }

    /// Passes `symbol`, which has to come next.
    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("'{symbol}'"))) }
    }

    /// A name or a number, if `convert` takes it.
    pub fn word<T>(&mut self, wanted: &str, convert: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let text = self.0.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c)).unwrap_or(text.len());
        let value = (end > 0).then(|| convert(&text[..end])).flatten().ok_or_else(|| self.unexpected(wanted))?;
        self.0 = &text[end..];
        Ok(value)
    }

    /// An identifier.
    pub fn name(&mut self) -> Result<&'a str> {
        self.word("a name", |word| is_name(word).then_some(word))
    }

    /// A decimal integer.
    pub fn int(&mut self) -> Result<i64> {
        self.word("int", |word| word.parse().ok())
    }

    /// A string in either kind of quotes, with C's common escapes.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let text = self.0.trim_start();
        let (bytes, mut at, mut value) = (text.as_bytes(), 1, Vec::new());
        let malformed = || self.unexpected("a string in quotes");
        let quote = *bytes.first().filter(|_| self.is_at_string()).ok_or_else(malformed)?;
        loop {
            let (byte, len) = match bytes[at..] {
                [] => return Err(malformed()),
                [byte, ..] if byte == quote => break,
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'\'' | b'"'), ..] => (byte, 2),
                [b'\\', b'x', ..] => (digits(text.get(at + 2..at + 4), 16).ok_or_else(malformed)?, 4),
                [b'\\', ..] => (digits(text.get(at + 1..at + 4), 8).ok_or_else(malformed)?, 4),
                [byte, ..] => (byte, 1),
            };
            value.push(byte);
            at += len;
        }
        self.0 = &text[at + 1..];
        Ok(value)
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.is_at(close) {
                return Err(self.unexpected(&format!("',' or '{close}'")));
            }
        }
        Ok(items)
    }
}

fn digits(text: Option<&str>, radix: u32) -> Option<u8> {
    u8::from_str_radix(text?, radix).ok()
}

/// Whether `word` is an identifier.
pub fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic()) && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
