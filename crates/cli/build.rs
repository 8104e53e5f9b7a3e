//! Lists the files of `templates/`, which `opdock new` carries. Links there lead to the SDK and the headers, and
//! `cargo package` follows them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join("templates");
    let mut rows = String::new();
    for entry in walkdir::WalkDir::new(&root).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        let relative = entry.path().strip_prefix(&root)?;
        let name = relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
        if entry.file_type().is_file() {
            writeln!(
                rows,
                "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/templates/\", {name:?}))),"
            )?;
        }
    }
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("templates.rs"), format!("&[{rows}]"))?;
    println!("cargo::rerun-if-changed=templates");
    Ok(())
}
