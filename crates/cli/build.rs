//! Lists the files of `templates/`, which `opdock new` carries. Links there lead to the SDK and the headers, and
//! `cargo package` follows them.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let mut rows = String::new();
    list(Path::new("templates"), Path::new(""), &mut rows)?;
    fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("templates.rs"), format!("&[{rows}]"))?;
    Ok(())
}

/// Adds a row for each file at or below `source`, which has the place `name` among the templates.
fn list(source: &Path, name: &Path, rows: &mut String) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={}", source.display());
    for entry in walkdir::WalkDir::new(source).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        let (file, name) = (entry.path(), name.join(entry.path().strip_prefix(source)?));
        if !entry.file_type().is_file() {
            continue;
        }
        // Where git makes no links, as on Windows, it writes a file with the link's text.
        let text = fs::read_to_string(file)?;
        if text.starts_with("../") && !text.contains('\n') {
            list(&file.with_file_name(text), &name, rows)?;
        } else {
            let (name, file) = (with_slashes(&name), with_slashes(file));
            writeln!(rows, "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),")?;
        }
    }
    Ok(())
}

fn with_slashes(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}
