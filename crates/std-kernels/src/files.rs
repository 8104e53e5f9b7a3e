//! Ops on files, of any scheme that the host has.

use opdock_plugin_api::fs::FsPath;
use opdock_plugin_api::prelude::*;

use crate::declare::{cpu, one, op, scalars};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    op(plugin, "ReadFile(filename: string) -> contents: string", &[], "Reads a whole file.").stateful().shape(scalars);
    plugin.kernel(cpu("ReadFile").compute(|context: Context, filename: AnyInput, contents: AnyOutput| {
        contents.strings(&[], [context.services().files()?.read(string("filename", &filename)?)?])
    }))?;

    let doc = "Replaces a file, and creates its directory if that is missing.";
    op(plugin, "WriteFile(filename: string, contents: string)", &[], doc).stateful().shape(scalars);
    plugin.kernel(cpu("WriteFile").compute(write_file))?;

    let doc = "Lists the files that match a glob pattern, or any of a vector of them, in order.";
    op(plugin, "MatchingFiles(pattern: string) -> filenames: string", &[], doc)
        .stateful()
        .data_dependent_shape()
        .shape(one(|_| Ok(Shape::new([None]))));
    plugin.kernel(cpu("MatchingFiles").compute(matching_files))
}

fn string<'t>(name: &str, tensor: &'t TensorView) -> Result<&'t [u8]> {
    ensure!(tensor.rank() == 0, "{name} must be a scalar, but its shape is {:?}", tensor.dims());
    Ok(tensor.strings()?.next().unwrap_or_default())
}

fn write_file(context: Context, filename: AnyInput, contents: AnyInput) -> Result<()> {
    let (files, uri, contents) =
        (context.services().files()?, string("filename", &filename)?, string("contents", &contents)?);
    match (files.write(uri, contents), uri.iter().rposition(|byte| *byte == b'/')) {
        (Err(error), Some(slash)) if error.code() == Code::NOT_FOUND => {
            files.create_dirs(&uri[..slash])?;
            files.write(uri, contents)
        }
        (outcome, _) => outcome,
    }
}

fn matching_files(context: Context, pattern: AnyInput, filenames: AnyOutput) -> Result<()> {
    ensure!(pattern.rank() <= 1, "pattern must be a scalar or a vector, but its shape is {:?}", pattern.dims());
    let files = context.services().files()?;
    let mut uris = pattern.strings()?.map(|pattern| files.glob(pattern)).collect::<Result<Vec<_>>>()?.concat();
    uris.sort_unstable();
    filenames.strings(&[uris.len()], uris.iter().map(|uri| FsPath::as_bytes(uri)))
}
