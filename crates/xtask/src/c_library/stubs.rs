//! The functions that are not real, as C: each says so, and returns zeros or an empty string.

use super::table::{Function, Table};

const PREAMBLE: &str = "\
typedef void *word, *status;
typedef const char *text;
void internal_unimplemented(text function, status, _Bool *said);
";

pub(super) fn generate(table: &Table) -> String {
    let structs = (2..10).map(|n| format!("typedef struct {{ word words[{n}]; }} words{n};\n"));
    let functions = table.functions.iter().filter(|function| !function.is_real).map(stub);
    [PREAMBLE.into()].into_iter().chain(structs).chain(functions).collect()
}

/// It declares no parameter after the status, which is safe because the caller cleans up its arguments.
fn stub(Function { name, result, parameters, symbol, .. }: &Function) -> String {
    let list: Vec<_> = parameters.split_whitespace().enumerate().map(|(i, kind)| format!("{kind} p{i}")).collect();
    let (status, list) = match list.len() {
        0 => ("0".into(), "void".into()),
        len => (format!("p{}", len - 1), list.join(", ")),
    };
    let end = match result.as_str() {
        "void" => String::new(),
        "text" => "return \"\"; ".into(),
        _ => format!("return ({result}){{0}}; "),
    };
    format!(
        "{result} {symbol}({list}) {{ static _Bool said; internal_unimplemented(\"{name}\", {status}, &said); {end}}}\n"
    )
}
