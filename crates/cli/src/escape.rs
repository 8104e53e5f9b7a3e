//! Keeps the names of files from giving orders to a terminal.

use std::fmt::Display;

/// Whether a terminal acts on the character: a control, or a mark that reverses the direction of text.
pub(crate) fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with each active character written as Rust does, such as `\n` or `\u{1b}`.
pub(crate) fn escape(text: impl Display) -> String {
    replace_active(&text.to_string(), |character| character.escape_default().to_string())
}

/// The same for JSON on one line, whose meaning stays as it is.
pub(crate) fn escape_json(json: impl Display) -> String {
    replace_active(&json.to_string(), |character| format!("\\u{:04x}", u32::from(character)))
}

fn replace_active(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) { shown += &spell(character) } else { shown.push(character) }
    }
    shown
}
