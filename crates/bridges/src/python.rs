//! How ops look as functions of Python. The package builds its functions from this, and `opdock package` their stubs.

use std::collections::HashSet;

use opdock_host::schema::{ArgType, AttrSchema};
use opdock_host::{DType, OpSchema};

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// Whether Python reserves the word.
pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}

/// The function of each of a plugin's ops, from its bare name: `rms_norm` for `RmsNorm`, with underscores after a name
/// that is taken.
pub fn function_names<'a>(ops: impl IntoIterator<Item = &'a str>, reserved: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = reserved.iter().map(ToString::to_string).collect();
    let name = |op| {
        let mut name = snake_case(op);
        while is_keyword(&name) || !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    ops.into_iter().map(name).collect()
}

fn snake_case(name: &str) -> String {
    let (letters, mut snake) = (name.as_bytes(), String::new());
    for (index, letter) in letters.iter().enumerate() {
        let before = index.checked_sub(1).map_or(b'_', |before| letters[before]);
        let ends_acronym = before != b'_' && letters.get(index + 1).is_some_and(u8::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (before.is_ascii_lowercase() || ends_acronym) {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase().into());
    }
    snake
}

/// The attrs that a caller gives. The others follow from the inputs.
pub fn keywords(op: &OpSchema) -> impl Iterator<Item = &AttrSchema> {
    op.attrs.iter().filter(|attr| !op.is_inferred(&attr.name))
}

/// What a function calls the inputs and the keywords: their names, with underscores after any that is taken.
pub fn parameter_names(op: &OpSchema) -> Vec<String> {
    parameter_names_beside(op, None)
}

/// Those of the function of NumPy arrays, with `out` at their end if it [takes that](takes_out).
pub fn numpy_parameter_names(op: &OpSchema) -> Vec<String> {
    parameter_names_beside(op, takes_out(op).then_some("out"))
}

fn parameter_names_beside(op: &OpSchema, last: Option<&str>) -> Vec<String> {
    let inputs = op.inputs.iter().map(|input| input.name.clone());
    let mut names: Vec<_> = inputs.chain(keywords(op).map(|attr| attr.name.clone())).collect();
    for index in 0..names.len() {
        let mut name = names[index].clone();
        if is_keyword(&name) || last == Some(&name) {
            while names.contains(&name) {
                name.push('_');
            }
            names[index] = name;
        }
    }
    names.extend(last.map(Into::into));
    names
}

/// Whether a caller can give arrays for the outputs.
pub fn takes_out(op: &OpSchema) -> bool {
    let has_objects = op.outputs.iter().any(|arg| matches!(arg.dtype, ArgType::Fixed(DType::STRING | DType::RESOURCE)));
    !op.outputs.is_empty() && !has_objects && !op.has_data_dependent_shape
}

/// The op's own text, followed by its schema.
pub fn docstring(op: &OpSchema) -> String {
    fn section(title: &str, items: &[impl ToString]) -> String {
        let lines: String = items.iter().map(|item| format!("\n    {}", item.to_string())).collect();
        if lines.is_empty() { lines } else { format!("\n\n{title}:{lines}") }
    }
    let own = if op.doc.is_empty() { format!("The op {}.", op.name) } else { op.doc.clone() };
    [own, section("Inputs", &op.inputs), section("Outputs", &op.outputs), section("Attrs", op.declared_attrs())]
        .concat()
}

/// NumPy's name for a type, which for three of them is not the name in schemas.
pub fn type_name(dtype: DType) -> String {
    match dtype {
        DType::F16 | DType::F32 | DType::F64 => format!("float{}", dtype.size() * 8),
        _ => dtype.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_its_ops_name_in_snake_case_unless_that_is_taken() {
        let ops = ["RmsNorm", "RMSNorm", "Conv2D", "Fp8MatMul", "_PackFilter", "Assert", "Torch", "A_Bc"];
        let names = ["rms_norm", "rms_norm_", "conv2d", "fp8_mat_mul", "_pack_filter", "assert_", "torch_", "a_bc"];
        assert_eq!(function_names(ops, &["torch"]), names);
    }
}
