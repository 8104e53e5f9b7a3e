//! `StringFormat` and `PrintV2`, of which `tf.print` and the messages of assertions are made.

use std::io::Write;

use opdock_plugin_api::fs::WriteMode;
use opdock_plugin_api::prelude::*;

use super::format::general;
use crate::declare::{cpu, op, scalars};
use crate::index;
use crate::math::Convert;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = ["T: list(type) >= 0", "template: string = '%s'", "placeholder: string = '%s'", "summarize: int = 3"];
    let doc = "Puts each tensor in the place of a placeholder, with as many elements from both ends of each axis, or all for -1.";
    op(plugin, "StringFormat(inputs: T) -> output: string", &attrs, doc).not_differentiable().shape(scalars);
    plugin.kernel(cpu("StringFormat").create(Template::read).compute(string_format))?;

    let attrs = ["output_stream: string = 'stderr'", "end: string = '\\n'"];
    let doc = "Prints to stdout, stderr, log(info), log(warning) or log(error), or appends to a file://PATH.";
    op(plugin, "PrintV2(input: string)", &attrs, doc).stateful().shape(scalars);
    plugin.kernel(cpu("PrintV2").create(|attrs| Ok((Stream::read(attrs)?, attrs.get("end")?))).compute(print))
}

struct Template {
    /// What stands around the placeholders.
    pieces: Vec<String>,
    shown: usize,
}

impl Template {
    fn read(attrs: Attrs) -> Result<Template> {
        let (template, placeholder): (String, String) = (attrs.get("template")?, attrs.get("placeholder")?);
        let (pieces, count): (Vec<_>, _) =
            (template.split(&placeholder).map(String::from).collect(), attrs.get::<Vec<DType>>("T")?.len());
        ensure!(
            pieces.len() == count + 1,
            "the template '{template}' has {} placeholders for {count} tensors",
            pieces.len() - 1
        );
        Ok(Template { pieces, shown: usize::try_from(attrs.get::<i64>("summarize")?).unwrap_or(usize::MAX) })
    }
}

fn string_format(template: &Template, inputs: Vec<AnyInput>, output: AnyOutput) -> Result<()> {
    let mut text = template.pieces[0].as_bytes().to_vec();
    for (input, piece) in inputs.iter().zip(&template.pieces[1..]) {
        if input.is_empty() {
            text.extend(b"[]");
        } else {
            nest(&mut text, input.dims(), 0, 0, template.shown, &*elements(input)?);
        }
        text.extend(piece.as_bytes());
    }
    output.strings(&[], [text])
}

/// A function that gives the text of the element at a position.
fn elements<'t>(tensor: &'t TensorView) -> Result<Box<dyn Fn(usize) -> String + 't>> {
    match tensor.dtype() {
        DType::STRING => {
            let strings: Vec<_> = tensor.strings()?.collect();
            Ok(Box::new(move |position| quoted(strings[position])))
        }
        DType::RESOURCE => Ok(Box::new(|_| "<resource>".into())),
        dtype => by_type!(dtype, T in ordered => {
            let values = tensor.as_slice::<T>()?;
            Ok(Box::new(move |position| number(values[position])) as _)
        }),
    }
}

/// A float has six digits, or a double fifteen, unless it takes more to tell it from its neighbours.
fn number<T: Convert>(value: T) -> String {
    match T::DTYPE {
        DType::F64 => exact(value.convert::<f64>(), [15, 17]),
        DType::U64 => value.convert::<u64>().to_string(),
        dtype if dtype.is_float() => exact(value.convert::<f32>(), [6, 9]),
        _ => value.convert::<i64>().to_string(),
    }
}

fn exact<T: Real + std::str::FromStr>(value: T, [few, all]: [usize; 2]) -> String {
    let short = general(value.to_f64(), few);
    if short.parse().ok() == Some(value) { short } else { general(value.to_f64(), all) }
}

/// With C's escapes.
fn quoted(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'\n' | b'\r' | b'\t' | b' '..=b'~' => byte.escape_ascii().collect(),
        0x80.. => vec![*byte],
        _ => format!("\\{byte:03o}").into_bytes(),
    };
    let text: Vec<u8> = bytes.iter().flat_map(escape).collect();
    format!("\"{}\"", String::from_utf8_lossy(&text))
}

/// Writes the part of a tensor that is the `item`th of those at the depth of `axis`, in brackets as NumPy does.
fn nest(text: &mut Vec<u8>, dims: &[usize], axis: usize, item: usize, shown: usize, element: &dyn Fn(usize) -> String) {
    let Some(&size) = dims.get(axis) else { return text.extend(element(item).into_bytes()) };
    let below = dims.len() - axis - 1;
    let gap = if below == 0 { " ".into() } else { "\n".repeat(below) + &" ".repeat(axis + 1) };
    let (head, tail) = (shown.min(size), shown.max(size.saturating_sub(shown)));
    let parts = (0..head).map(Some).chain((head < tail && tail <= size).then_some(None)).chain((tail..size).map(Some));
    text.push(b'[');
    for (count, part) in parts.enumerate() {
        if count > 0 || shown == 0 {
            text.extend(gap.as_bytes());
        }
        match part {
            Some(index) => nest(text, dims, axis + 1, item * size + index, shown, element),
            None => text.extend(b"..."),
        }
    }
    text.push(b']');
}

enum Stream {
    Output,
    Error,
    Log(LogLevel),
    File(String),
}

impl Stream {
    fn read(attrs: Attrs) -> Result<Stream> {
        Ok(match attrs.get::<String>("output_stream")?.as_str() {
            "stdout" => Stream::Output,
            "stderr" => Stream::Error,
            "log(info)" => Stream::Log(LogLevel::INFO),
            "log(warning)" => Stream::Log(LogLevel::WARNING),
            "log(error)" => Stream::Log(LogLevel::ERROR),
            other => Stream::File(other.strip_prefix("file://").map(String::from).ok_or_else(|| {
                Error::invalid_argument(format!(
                    "output_stream must be stdout, stderr, log(LEVEL) or file://PATH, but it is '{other}'"
                ))
            })?),
        })
    }
}

fn print((stream, end): &(Stream, Box<[u8]>), context: Context, input: AnyInput) -> Result<()> {
    index::check_scalar("input", &input)?;
    let text = input.strings()?.next().unwrap_or_default();
    let line = [text, end].concat();
    // A closed stream does not fail the model.
    let show = |stream: &mut dyn Write| drop(stream.write_all(&line).and_then(|()| stream.flush()));
    match stream {
        Stream::Output => show(&mut std::io::stdout().lock()),
        Stream::Error => show(&mut std::io::stderr().lock()),
        Stream::Log(level) => context.services().log(*level, &String::from_utf8_lossy(text)),
        Stream::File(path) => {
            let mut file = context.services().files()?.open_writer(path, WriteMode::APPEND)?;
            file.append(&line)?;
            file.close()?;
        }
    }
    Ok(())
}
