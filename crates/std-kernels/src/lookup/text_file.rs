//! Fills a table from a file with an entry on each line.

use opdock_plugin_api::fs::{Files, FsPath};
use opdock_plugin_api::prelude::*;

use super::table::Table;

const LINE_NUMBER: i64 = -1;
const WHOLE_LINE: i64 = -2;

pub(super) struct TextFile {
    /// Where the key and the value come from.
    indices: [i64; 2],
    /// How many lines to take, if not all.
    lines: Option<usize>,
    delimiter: u8,
    /// The number of the first line.
    offset: i64,
}

impl TextFile {
    pub(super) fn new(attrs: Attrs) -> Result<TextFile> {
        let delimiter: String = attrs.get("delimiter")?;
        ensure!(delimiter.len() == 1, "the delimiter must be one byte, but it is {delimiter:?}");
        Ok(TextFile {
            indices: [attrs.get("key_index")?, attrs.get("value_index")?],
            lines: attrs.get::<i64>("vocab_size")?.try_into().ok(),
            delimiter: delimiter.as_bytes()[0],
            offset: attrs.get("offset")?,
        })
    }

    pub(super) fn fill(&self, table: &Table, files: &Files, uri: &[u8]) -> Result<()> {
        let mut text = files.read(uri)?;
        // TensorFlow drops every carriage return.
        text.retain(|byte| *byte != b'\r');
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let fill = || {
            ensure!(!text.is_empty(), "it is empty");
            let lines = text.strip_suffix(b"\n").unwrap_or(text).split(|byte| *byte == b'\n');
            let count = lines.clone().count();
            let wanted = self.lines.unwrap_or(count);
            ensure!(wanted <= count, "it has {count} lines, but vocab_size is {wanted}");
            table.fill(lines.take(wanted).enumerate().map(|(number, line)| {
                let field = |side: usize| self.field(line, number, self.indices[side], table.dtypes[side]);
                field(0)
                    .and_then(|key| Ok((key, field(1)?)))
                    .map_err(|error| error.context(format_args!("line {}", number + 1)))
            }))
        };
        fill().map_err(|error| error.context(FsPath::new(uri).without_secrets()))
    }

    fn field(&self, line: &[u8], number: usize, index: i64, dtype: DType) -> Result<Box<[u8]>> {
        ensure!(!line.is_empty(), "it is empty");
        let field = match index {
            LINE_NUMBER => {
                ensure!(dtype == DType::I64, "a line's number is int64, but the table wants {dtype}");
                return Ok(self.offset.wrapping_add(number as i64).to_ne_bytes().into());
            }
            WHOLE_LINE => line,
            _ => {
                let column = line.split(|byte| *byte == self.delimiter).nth(index as usize);
                column.ok_or_else(|| Error::invalid_argument(format!("it has no column {index}")))?
            }
        };
        let text = str::from_utf8(field).unwrap_or_default().trim();
        let bytes: Option<Box<[u8]>> = match dtype {
            DType::STRING => Some(field.into()),
            // TensorFlow adds the offset to this type alone.
            DType::I32 => {
                text.parse().ok().map(|value: i32| value.wrapping_add(self.offset as i32).to_ne_bytes().into())
            }
            DType::I64 => text.parse().ok().map(|value: i64| value.to_ne_bytes().into()),
            DType::F32 => text.parse().ok().map(|value: f32| value.to_ne_bytes().into()),
            DType::F64 => text.parse().ok().map(|value: f64| value.to_ne_bytes().into()),
            _ => None,
        };
        bytes.ok_or_else(|| Error::invalid_argument(format!("'{}' cannot be read as {dtype}", field.escape_ascii())))
    }
}
