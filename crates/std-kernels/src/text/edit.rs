//! Ops that change, measure, join or split strings.

use opdock_plugin_api::prelude::*;
use regex_lite::Regex;

use super::fingerprint::fingerprint;
use crate::declare::{cpu, known, one, op};
use crate::index;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, case, of_ascii, of_unicode) in [
        (
            "StringLower",
            "lower",
            <[u8]>::to_ascii_lowercase as fn(&[u8]) -> Vec<u8>,
            str::to_lowercase as fn(&str) -> String,
        ),
        ("StringUpper", "upper", <[u8]>::to_ascii_uppercase, str::to_uppercase),
    ] {
        let doc = format!("Puts ASCII letters into {case} case, or all letters if encoding is 'utf-8'.");
        declare(plugin, name, "string", &["encoding: string = ''"], &doc);
        plugin.kernel(cpu(name).create(is_unicode).compute(
            move |is_unicode: &bool, input: AnyInput, output: AnyOutput| {
                let change = |text| {
                    if *is_unicode { of_unicode(&String::from_utf8_lossy(text)).into_bytes() } else { of_ascii(text) }
                };
                output.strings(input.dims(), input.strings()?.map(change))
            },
        ))?;
    }

    declare(plugin, "StringStrip", "string", &[], "Removes white space from both ends.");
    plugin.kernel(
        cpu("StringStrip")
            .compute(|input: AnyInput, output: AnyOutput| output.strings(input.dims(), input.strings()?.map(strip))),
    )?;

    declare(
        plugin,
        "StringLength",
        "int32",
        &["unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'"],
        "Counts the bytes or the characters.",
    );
    let kernel = cpu("StringLength").create(|attrs| Ok(attrs.get::<String>("unit")? == "BYTE"));
    plugin.kernel(kernel.compute(|in_bytes: &bool, input: AnyInput, output: AnyOutput| {
        let len = |text: &[u8]| text.iter().filter(|byte| *in_bytes || !(0x80..0xc0).contains(*byte)).count();
        index::write(output, DType::I32, input.dims(), input.strings()?.map(len))
    }))?;

    let doc = "Gives the remainder of each string's FarmHash fingerprint.";
    declare(plugin, "StringToHashBucketFast", "int64", &["num_buckets: int >= 1"], doc);
    let kernel = cpu("StringToHashBucketFast").create(|attrs| attrs.get("num_buckets"));
    plugin.kernel(kernel.compute(|buckets: &usize, input: AnyInput, output: AnyOutput| {
        index::write(
            output,
            DType::I64,
            input.dims(),
            input.strings()?.map(|text| fingerprint(text) as usize % buckets),
        )
    }))?;

    let doc = "Replaces each match of a pattern, or the first. In rewrite, \\1 to \\9 stand for its groups and \\0 for all of it.";
    declare(
        plugin,
        "StaticRegexReplace",
        "string",
        &["pattern: string", "rewrite: string", "replace_global: bool = true"],
        doc,
    );
    plugin.kernel(cpu("StaticRegexReplace").create(Replacement::read).compute(replace))?;

    let doc = "Joins the strings at each place in some tensors, which are scalars or of one shape.";
    op(plugin, "StringJoin(inputs: N * string) -> output: string", &["N: int >= 0", "separator: string = ''"], doc)
        .not_differentiable()
        .shape(one(|context| joined(&context.inputs("inputs")?)));
    plugin.kernel(cpu("StringJoin").create(|attrs| attrs.get("separator")).compute(join))?;

    let signature = "StringSplitV2(input: string, sep: string) -> indices: int64, values: string, shape: int64";
    op(
        plugin,
        signature,
        &["maxsplit: int = -1"],
        "Splits each string at sep, or at white space if that is empty, into a row of a sparse matrix.",
    )
    .not_differentiable()
    .data_dependent_shape()
    .shape(|_| Ok(vec![Shape::new([None, Some(2)]), Shape::new([None]), Shape::new([2])]));
    plugin.kernel(cpu("StringSplitV2").create(|attrs| attrs.get("maxsplit")).compute(split))
}

/// Declares an op that gives an element for each string.
fn declare(plugin: &mut Plugin, name: &str, output: &str, attrs: &[&str], doc: &str) {
    op(plugin, &format!("{name}(input: string) -> output: {output}"), attrs, doc)
        .not_differentiable()
        .shape(Shape::like("input"));
}

fn is_unicode(attrs: Attrs) -> Result<bool> {
    let encoding: String = attrs.get("encoding")?;
    ensure!(["", "utf-8"].contains(&&*encoding), "encoding must be '' or 'utf-8', but it is '{encoding}'");
    Ok(!encoding.is_empty())
}

/// C's white space, which has the vertical tab too.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn strip_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

pub(super) fn strip(text: &[u8]) -> &[u8] {
    strip_start(&text[..text.iter().rposition(|byte| !is_space(byte)).map_or(0, |last| last + 1)])
}

struct Replacement {
    pattern: Regex,
    /// In the notation of `regex_lite`.
    rewrite: String,
    /// 0 for no limit.
    limit: usize,
}

impl Replacement {
    fn read(attrs: Attrs) -> Result<Replacement> {
        let (pattern, given): (String, String) = (attrs.get("pattern")?, attrs.get("rewrite")?);
        let pattern = Regex::new(&pattern)
            .map_err(|error| Error::invalid_argument(format!("the pattern '{pattern}' is not supported: {error}")))?;
        let (mut rewrite, mut characters) = (String::new(), given.chars());
        while let Some(character) = characters.next() {
            match (character, (character == '\\').then(|| characters.next()).flatten()) {
                ('$', _) => rewrite += "$$",
                ('\\', Some(group @ '0'..='9')) => rewrite += &format!("${{{group}}}"),
                ('\\', next) if next != Some('\\') => {
                    return Err(Error::invalid_argument(format!(
                        "rewrite, '{given}', has a backslash before no digit or backslash"
                    )));
                }
                _ => rewrite.push(character),
            }
        }
        Ok(Replacement { pattern, rewrite, limit: usize::from(!attrs.get::<bool>("replace_global")?) })
    }
}

fn replace(replacement: &Replacement, input: AnyInput, output: AnyOutput) -> Result<()> {
    let change = |(position, text)| {
        let text =
            str::from_utf8(text).map_err(|_| Error::invalid_argument(format!("string {position} is not UTF-8")))?;
        Ok(replacement.pattern.replacen(text, replacement.limit, &replacement.rewrite).into_owned())
    };
    output.strings(input.dims(), input.strings()?.enumerate().map(change).collect::<Result<Vec<_>>>()?)
}

fn joined(shapes: &[Shape]) -> Result<Shape> {
    let mut tensors = shapes.iter().filter(|shape| shape.rank() != Some(0)).peekable();
    if tensors.peek().is_none() {
        return Ok(Shape::scalar());
    }
    tensors.try_fold(Shape::unknown(), |joint, shape| joint.merge(shape))
}

#[expect(clippy::borrowed_box, reason = "a kernel takes its state by reference")]
fn join(separator: &Box<[u8]>, inputs: Vec<AnyInput>, output: AnyOutput) -> Result<()> {
    let dims = known(joined(&inputs.iter().map(|input| input.dims().into()).collect::<Vec<_>>())?)?;
    // A scalar's one string comes round again for each place.
    let mut columns = inputs.iter().map(|input| Ok(input.strings()?.cycle())).collect::<Result<Vec<_>>>()?;
    let next = |_| columns.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>().join(&**separator);
    output.strings(&dims, (0..dims.iter().product()).map(next))
}

fn tokens<'t>(text: &'t [u8], separator: &[u8], limit: usize) -> Vec<&'t [u8]> {
    let (mut tokens, by_space) = (Vec::new(), separator.is_empty());
    let mut rest = if by_space && limit > 0 { strip_start(text) } else { text };
    while tokens.len() < limit {
        if by_space {
            if rest.is_empty() {
                return tokens;
            }
            let (token, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
            tokens.push(token);
            rest = strip_start(after);
        } else {
            let Some(end) = rest.windows(separator.len()).position(|window| window == separator) else { break };
            tokens.push(&rest[..end]);
            rest = &rest[end + separator.len()..];
        }
    }
    tokens.push(rest);
    tokens
}

fn split(
    limit: &i64,
    input: AnyInput,
    separator: AnyInput,
    indices: Output<i64>,
    values: AnyOutput,
    shape: Output<i64>,
) -> Result<()> {
    ensure!(input.rank() == 1, "input must be a vector, but its shape is {:?}", input.dims());
    index::check_scalar("sep", &separator)?;
    let (separator, limit) =
        (separator.strings()?.next().unwrap_or_default(), usize::try_from(*limit).unwrap_or(usize::MAX));
    let rows: Vec<_> = input.strings()?.map(|text| tokens(text, separator, limit)).collect();
    let places: Vec<_> =
        (0..).zip(&rows).flat_map(|(row, tokens)| (0..tokens.len() as i64).map(move |column| [row, column])).collect();
    indices.copy_from(&[places.len(), 2], places.as_flattened())?;
    values.strings(&[places.len()], rows.iter().flatten())?;
    shape.copy_from(&[2], &[rows.len(), rows.iter().map(Vec::len).max().unwrap_or(0)].map(|size| size as i64))
}
