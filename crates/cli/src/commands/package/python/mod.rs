//! The Python package in a wheel. Its modules only hand names to `opdock.published`, which does the work.

mod literal;
mod stubs;

use std::path::Path;

use opdock_bridges::python::function_names;
use opdock_host::{OpSchema, Result};

use self::stubs::{FRAMEWORKS, NUMPY, Stubs};
use super::Plugin;
use super::metadata::Metadata;
use super::wheel::Contents;

/// The names in the package that no function can have.
const RESERVED: [&str; 6] = ["fsspec", "jax", "library_path", "onnxruntime", "tensorflow", "torch"];

/// The schemes of fsspec 2026.9. An entry point would take their place as soon as the wheel is installed.
const FSSPEC_SCHEMES: &str = "abfs adl asynclocal asyncwrapper az blockcache box cached dask data dbfs dir dropbox \
    dvc file filecache ftp gcs gdrive generic gist git github gs hdfs hf http https jlab jupyter lakefs libarchive \
    local memory oci ocilake oss pyscript reference root s3 s3a sftp simplecache smb ssh tar tos tosfs wandb webdav \
    webhdfs zip";

const ONNX_RUNTIME: &str = include_str!("onnxruntime.py.in");
const FSSPEC: &str = include_str!("fsspec.py.in");

pub(super) fn package(metadata: &Metadata, plugin: &Plugin, library: &Path) -> Result<Contents> {
    let names = function_names(plugin.ops.iter().map(|op| op.bare_name()), &RESERVED);
    let functions: Vec<_> = names.into_iter().zip(plugin.ops.iter().map(|op| &**op)).collect();
    let library_name = match library.extension() {
        Some(ending) if ending == "dll" || ending == "dylib" => {
            format!("lib{}.{}", metadata.import_name, ending.display())
        }
        _ => format!("lib{}.so", metadata.import_name),
    };
    let mut files = top_module(metadata, plugin, &functions, &library_name).to_vec();
    for (module, dialect) in &FRAMEWORKS {
        let framework = dialect.framework.map(|framework| framework.to_string()).unwrap_or_default();
        let doc = literal::docstring(&format!("The ops of {} in {framework}.", metadata.import_name), "");
        let stubs = Stubs { dialect, functions: &functions };
        files.push((format!("{module}.py"), format!("{doc}\nfrom . import _Package\n\n_Package.define(__name__)\n")));
        files.push((format!("{module}.pyi"), format!("{doc}\n{}{}", stubs.imports(), stubs.definitions())));
    }
    files.push(("onnxruntime.py".into(), ONNX_RUNTIME.into()));
    files.push(("py.typed".into(), String::new()));

    let schemes = &plugin.info.schemes;
    let new = schemes.iter().enumerate().filter(|(_, scheme)| FSSPEC_SCHEMES.split(' ').all(|own| own != *scheme));
    let (mut classes, mut entries) = (String::new(), String::new());
    for (index, scheme) in new {
        classes += &format!("\"_Scheme{index}\": {}, ", literal::string(scheme));
        entries += &format!("{scheme} = {}.fsspec:_Scheme{index}\n", metadata.import_name);
    }
    if !schemes.is_empty() {
        files.push(("fsspec.py".into(), FSSPEC.replace("@classes@", classes.trim_end_matches(", "))));
    }

    let mut files: Vec<_> = files.into_iter().map(|(name, text)| (name, text.into_bytes())).collect();
    files.push((library_name, std::fs::read(library)?));
    Ok(Contents { files, entry_points: (!entries.is_empty()).then(|| format!("[fsspec.specs]\n{entries}")) })
}

/// `__init__.py` and its stub.
fn top_module(
    metadata: &Metadata,
    plugin: &Plugin,
    functions: &[(String, &OpSchema)],
    library: &str,
) -> [(String, String); 2] {
    let doc = metadata.summary.clone().unwrap_or_else(|| format!("The opdock plugin {}.", plugin.info.name));
    let row = |(name, op): &(String, &OpSchema)| {
        format!("        {}: {},\n", literal::string(name), literal::string(op.bare_name()))
    };
    let (doc, rows) = (literal::docstring(&doc, ""), functions.iter().map(row).collect::<String>());
    let (version, library) = (literal::string(&metadata.version), literal::string(library));
    let source = format!(include_str!("init.py.in"), doc = doc, version = version, library = library, rows = rows);

    let stubs = Stubs { dialect: &NUMPY, functions };
    let modules = FRAMEWORKS.iter().map(|row| row.0).chain(["onnxruntime"]);
    let modules = modules.chain((!plugin.info.schemes.is_empty()).then_some("fsspec"));
    let modules: String = modules.map(|module| format!("from . import {module} as {module}\n")).collect();
    let stub = format!(
        include_str!("init.pyi.in"),
        doc = doc,
        imports = stubs.imports(),
        modules = modules,
        str = stubs.builtin("str"),
        definitions = stubs.definitions()
    );
    [("__init__.py".into(), source), ("__init__.pyi".into(), stub)]
}
