//! A look at the fields of a message that may not decode.

/// A field that has a length: a string or a message.
pub(crate) struct Field<'a> {
    pub(crate) tag: usize,
    /// As much of it as is there.
    pub(crate) contents: &'a [u8],
    pub(crate) is_cut: bool,
}

impl<'a> Field<'a> {
    /// Field 1 of the message in this field.
    pub(crate) fn first(&self) -> Option<Field<'a>> {
        fields(self.contents).find(|field| field.tag == 1)
    }
}

/// The fields that have a length, up to the first bytes that are no field.
pub(crate) fn fields(mut rest: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let varint = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
    std::iter::from_fn(move || {
        loop {
            let key = varint(&mut rest)?;
            // The low bits are the wire type.
            match key & 7 {
                0 => _ = varint(&mut rest)?,
                1 => rest = rest.get(8..)?,
                5 => rest = rest.get(4..)?,
                2 => {
                    let len = varint(&mut rest)?;
                    let contents = rest.split_off(..len.min(rest.len()))?;
                    return Some(Field { tag: key >> 3, contents, is_cut: contents.len() < len });
                }
                _ => return None,
            }
        }
    })
}
