//! Symbol versions. A program asks for each function in the version of the library that it was linked to: `tensorflow` for
//! the wheel's, and `VERS_1.0` for `libtensorflow.so.2`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::CRATE;
use super::table::Table;
use crate::paths;

/// Each member is ours in the wheel's version alone, and jumps to the one that the program's libstdc++ has. The reference
/// to that is weak, so a C program needs no libstdc++.
const FORWARD: &str = r#"
#ifdef __x86_64__
#define JUMP(symbol) "jmp " #symbol "@PLT\n"
#else
#define JUMP(symbol) "b " #symbol "\n"
#endif
#define FORWARD(symbol) __asm__( \
    ".pushsection .text\n.weak " #symbol "\n.globl to" #symbol "\n.type to" #symbol ", %function\n.p2align 2\n" \
    "to" #symbol ": " JUMP(symbol) ".symver to" #symbol ", " #symbol "@tensorflow\n.popsection");
"#;

/// Writes files into `work`, and gives the linker's arguments for them.
pub(super) fn prepare(table: &Table, work: &Path) -> Result<[String; 3]> {
    let list =
        fs::read_to_string(paths::root().join(CRATE).join("libstdcxx.txt")).context("cannot read libstdcxx.txt")?;
    let members = || list.lines().filter(|line| !line.starts_with('#'));
    let exports = || table.exports().map(String::as_str);
    let write =
        |name: &str, text: String| fs::write(work.join(name), text).map(|()| work.join(name).display().to_string());

    let global: String = exports().chain(members()).map(|symbol| format!("    {symbol};\n")).collect();
    // A reference without a version also takes a hidden symbol of the first one. So the wheel's comes second, or each
    // member would jump to itself.
    let script = format!("VERS_1.0 {{}};\ntensorflow {{\n  global:\n{global}  local: *;\n}};\n");
    let aliases = exports().map(|symbol| format!("\"{symbol}@VERS_1.0\" = {symbol};\n")).collect();
    let forwards: String = members().map(|symbol| format!("FORWARD({symbol})\n")).collect();
    Ok([
        format!("-Wl,--version-script={}", write("exports.map", script)?),
        write("aliases.ld", aliases)?,
        write("libstdcxx.c", format!("{FORWARD}{forwards}"))?,
    ])
}
