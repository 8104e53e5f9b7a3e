//! `SplitWords`: strings, and an output whose size depends on the data.

use opdock_plugin_api::prelude::*;

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("SplitWords")
        .doc(
            "Splits strings at whitespace, and gives all their words in order as one vector.\n\n\
             Whitespace is Unicode's. Bytes that are not UTF-8 are kept, as parts of words.",
        )
        .input("text: string")
        .output("words: string")
        .shape(|_| Ok(vec![Shape::new([None])]))
        .data_dependent_shape()
        .not_differentiable();
    plugin.kernel(KernelBuilder::new("SplitWords", Device::CPU).compute(split_words))
}

fn split_words(text: AnyInput, words: AnyOutput) -> Result<()> {
    let mut found = Vec::new();
    text.strings()?.for_each(|text| push_words(text, &mut found));
    found.retain(|word| !word.is_empty());
    words.strings(&[found.len()], found)
}

/// Pushes all that lies between one whitespace character and the next, which may be nothing.
fn push_words<'t>(text: &'t [u8], words: &mut Vec<&'t [u8]>) {
    let (mut word_start, mut chunk_start) = (0, 0);
    for chunk in text.utf8_chunks() {
        for (offset, space) in chunk.valid().match_indices(char::is_whitespace) {
            words.push(&text[word_start..chunk_start + offset]);
            word_start = chunk_start + offset + space.len();
        }
        chunk_start += chunk.valid().len() + chunk.invalid().len();
    }
    words.push(&text[word_start..]);
}
