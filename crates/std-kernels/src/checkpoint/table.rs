//! The sorted table in an index file, which is LevelDB's: blocks of keys and values, a block that lists those, and a footer.

use std::ops::Range;

use opdock_plugin_api::{Error, Result};

use super::checksum::Checksum;

const FOOTER: usize = 48;
const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
/// After a block come a byte for its compression and a checksum.
const TRAILER: usize = 5;
/// A key repeats the start of the one before it, so a few bytes can stand for a long one. Writers spell out every 16th.
const MAX_KEY_GROWTH: usize = 32;

/// Calls `visit` with each key and its value, in order.
pub(super) fn for_each(file: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let footer = file.last_chunk::<FOOTER>().filter(|footer| footer.ends_with(&MAGIC));
    let mut footer =
        &footer.ok_or_else(|| Error::data_loss("it is cut short, or is not the index of a checkpoint"))?[..];
    let (_meta_index, index) = (place(&mut footer)?, place(&mut footer)?);
    let mut end_of_last = 0;
    for_each_in_block(block(file, index)?, |_, mut value| {
        let place = place(&mut value)?;
        if place.start < end_of_last {
            return Err(damaged("its blocks overlap"));
        }
        end_of_last = place.end;
        for_each_in_block(block(file, place)?, &mut visit)
    })
}

fn damaged(problem: &str) -> Error {
    Error::data_loss(format!("it is damaged: {problem}"))
}

fn number(bytes: &mut &[u8]) -> Result<usize> {
    prost::decode_length_delimiter(bytes).map_err(|_| damaged("a number is malformed"))
}

fn place(bytes: &mut &[u8]) -> Result<Range<usize>> {
    let start = number(bytes)?;
    Ok(start..start.saturating_add(number(bytes)?))
}

fn block(file: &[u8], place: Range<usize>) -> Result<&[u8]> {
    let whole = file.get(place.start..place.end.saturating_add(TRAILER)).and_then(<[u8]>::split_last_chunk);
    let (checked, stored) = whole.ok_or_else(|| damaged("a block lies past its end"))?;
    if !Checksum::default().and(checked).is(u32::from_le_bytes(*stored)) {
        return Err(damaged("a block does not match its checksum"));
    }
    match checked.split_last() {
        Some((0, contents)) => Ok(contents),
        _ => Err(Error::unimplemented("it is compressed, as only TensorFlow before 1.1 did; save the model again")),
    }
}

fn for_each_in_block(block: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    // It ends with the offsets of the keys that are spelt out, and their count. Only a search needs those.
    let entries = block.split_last_chunk().and_then(|(rest, count)| {
        rest.get(..rest.len().checked_sub((u32::from_le_bytes(*count) as usize).checked_mul(4)?)?)
    });
    let mut rest = entries.ok_or_else(|| damaged("a block is too short for its offsets"))?;
    let (mut key, mut budget) = (Vec::new(), rest.len().saturating_mul(MAX_KEY_GROWTH));
    while !rest.is_empty() {
        let (shared, own, value) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        let parts = rest.split_off(..own).zip(rest.split_off(..value)).filter(|_| shared <= key.len());
        let (own, value) = parts.ok_or_else(|| damaged("an entry does not fit its block"))?;
        key.truncate(shared);
        key.extend_from_slice(own);
        budget = budget.checked_sub(key.len()).ok_or_else(|| damaged("its names are far longer than the file"))?;
        visit(&key, value)?;
    }
    Ok(())
}
