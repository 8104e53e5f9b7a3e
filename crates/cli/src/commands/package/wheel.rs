//! Writes the archive. It holds no time, owner or path of this machine, so the same files give the same bytes.

use std::fs;
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use opdock_host::Result;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use super::metadata::Metadata;

/// What a wheel has beside its metadata.
pub(super) struct Contents {
    /// The files of the Python package, by their names in its folder.
    pub(super) files: Vec<(String, Vec<u8>)>,
    /// The text of `entry_points.txt`, if it has any.
    pub(super) entry_points: Option<String>,
}

/// Gives the wheel's path. One of the same name is replaced in one step.
pub(super) fn write(folder: &Path, metadata: &Metadata, platform: &str, contents: Contents) -> Result<PathBuf> {
    let Metadata { import_name, version, .. } = metadata;
    let (tag, info) = (format!("py3-none-{platform}"), format!("{import_name}-{version}.dist-info"));
    let generator = concat!("opdock ", env!("CARGO_PKG_VERSION"));
    let about = format!("Wheel-Version: 1.0\nGenerator: {generator}\nRoot-Is-Purelib: false\nTag: {tag}\n");

    let mut files: Vec<_> =
        contents.files.into_iter().map(|(name, data)| (format!("{import_name}/{name}"), data)).collect();
    files.extend(metadata.licences.iter().map(|(name, text)| (format!("{info}/licenses/{name}"), text.clone())));
    files.extend(contents.entry_points.map(|text| (format!("{info}/entry_points.txt"), text.into())));
    files.push((format!("{info}/METADATA"), metadata.text.clone().into()));
    files.push((format!("{info}/WHEEL"), about.into()));
    let record: String = files.iter().map(|(name, data)| record_row(name, data)).collect();
    files.push((format!("{info}/RECORD"), format!("{record}{info}/RECORD,,\n").into()));

    let path = folder.join(format!("{import_name}-{version}-{tag}.whl"));
    fs::create_dir_all(folder)?;
    // Unlike a plain temporary file, this one has the user's default permissions.
    let mut unfinished = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    unfinished.write_all(&archive(&files)?)?;
    unfinished.persist(&path).map_err(io::Error::from)?;
    Ok(path)
}

fn record_row(name: &str, data: &[u8]) -> String {
    let name = if name.contains([',', '"']) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.into() };
    format!("{name},sha256={},{}\n", BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(data)), data.len())
}

fn archive(files: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let options = options.last_modified_time(DateTime::default()).unix_permissions(0o644);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, data) in files {
        archive.start_file(name, options)?;
        archive.write_all(data)?;
    }
    Ok(archive.finish()?.into_inner())
}
