//! `AsString` and `StringToNumber`.

use opdock_plugin_api::prelude::*;

use super::edit::strip;
use super::format::{fixed, general, scientific};
use crate::declare::{cpu, cpu_for, op};
use crate::math::Convert;

/// The most that `width` and `precision` may be.
const LONGEST: i64 = 4096;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [
        "T: {numbertype, bool, string}",
        "precision: int = -1",
        "scientific: bool = false",
        "shortest: bool = false",
        "width: int = -1",
        "fill: string = ''",
    ];
    op(
        plugin,
        "AsString(input: T) -> output: string",
        &attrs,
        "Writes each number as printf does with %d, %f, %e or %g. fill is its flag.",
    )
    .not_differentiable()
    .shape(Shape::like("input"));
    plugin.kernel(cpu_for("AsString", dtypes!(ordered)).create(Notation::read).compute(as_string))?;

    let attrs = ["out_type: {float, double, int32, int64, uint32, uint64} = DT_FLOAT"];
    op(
        plugin,
        "StringToNumber(string_tensor: string) -> output: out_type",
        &attrs,
        "Reads a decimal number from each string.",
    )
    .not_differentiable()
    .shape(Shape::like("string_tensor"));
    plugin.kernel(cpu("StringToNumber").create(|attrs| attrs.get("out_type")).compute(|dtype: &DType, input: AnyInput, output: AnyOutput| {
        by_type!(*dtype, T in [f32, f64, i32, i64, u32, u64] => {
            let parse = |text: &[u8]| {
                let number = str::from_utf8(strip(text)).ok().and_then(|text| text.parse::<T>().ok());
                number.ok_or_else(|| Error::invalid_argument(format!("'{}' is not a number of the type {dtype}", text.escape_ascii())))
            };
            output.typed().copy_from(input.dims(), &input.strings()?.map(parse).collect::<Result<Vec<_>>>()?)
        })
    }))
}

struct Notation {
    of_float: fn(f64, usize) -> String,
    precision: usize,
    width: usize,
    flag: String,
}

impl Notation {
    fn read(attrs: Attrs) -> Result<Notation> {
        let (precision, width, flag): (i64, i64, String) =
            (attrs.get("precision")?, attrs.get("width")?, attrs.get("fill")?);
        let forms = (attrs.get("scientific")?, attrs.get("shortest")?);
        let is_plain = forms == (false, false) && precision < 0;
        ensure!(is_plain || attrs.get::<DType>("T")?.is_float(), "precision, scientific and shortest are for floats");
        ensure!(
            ["", " ", "+", "-", "0"].contains(&&*flag),
            "fill must be one of ' ', '+', '-' and '0', but it is '{flag}'"
        );
        ensure!(precision.max(width) <= LONGEST, "precision and width must be at most {LONGEST}");
        let of_float = match forms {
            (false, false) => fixed,
            (true, false) => scientific,
            (false, true) => general,
            (true, true) => return Err(Error::invalid_argument("scientific and shortest cannot both be set")),
        };
        Ok(Notation {
            of_float,
            precision: usize::try_from(precision).unwrap_or(6),
            width: width.max(0) as usize,
            flag,
        })
    }

    fn pad(&self, number: &str) -> String {
        let (width, flag) = (self.width, self.flag.as_str());
        let positive = if [" ", "+"].contains(&flag) { flag } else { "" };
        let (sign, digits) = number.strip_prefix('-').map_or((positive, number), |digits| ("-", digits));
        match flag {
            "-" => format!("{number:<width$}"),
            "0" if digits.starts_with(|first: char| first.is_ascii_digit()) => {
                format!("{sign}{digits:0>0$}", width.saturating_sub(sign.len()))
            }
            _ => format!("{:>width$}", [sign, digits].concat()),
        }
    }
}

fn as_string(notation: &Notation, input: AnyInput, output: AnyOutput) -> Result<()> {
    let texts: Vec<String> = match input.dtype() {
        DType::BOOL => input.as_slice::<bool>()?.iter().map(bool::to_string).collect(),
        dtype if dtype.is_float() => by_type!(dtype, T in floats => {
            Ok(input.as_slice::<T>()?.iter().map(|x| notation.pad(&(notation.of_float)(x.convert(), notation.precision))).collect())
        })?,
        dtype => {
            by_type!(dtype, T in integers => Ok(input.as_slice::<T>()?.iter().map(|x| notation.pad(&x.to_string())).collect()))?
        }
    };
    output.strings(input.dims(), texts)
}
