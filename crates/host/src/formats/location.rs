//! Splits a URI into a file, its format and the name of a tensor in it.

use opdock_plugin_api::ensure;
use opdock_plugin_api::fs::FsPath;

use crate::suggest::did_you_mean;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Npy,
    Npz,
    Safetensors,
}

const EXTENSIONS: [(&str, Format); 3] =
    [(".npy", Format::Npy), (".npz", Format::Npz), (".safetensors", Format::Safetensors)];

/// How many names an error lists.
const LISTED: usize = 10;

pub(super) struct Location<'a> {
    pub(super) file: &'a FsPath,
    pub(super) format: Format,
    pub(super) name: Option<&'a str>,
}

impl<'a> Location<'a> {
    /// The file ends at the first extension that a `#` or nothing follows, so both parts may hold a `#` of their own.
    pub(super) fn parse(uri: &'a FsPath) -> Result<Location<'a>> {
        let bytes = uri.as_bytes();
        let mut ends = (0..=bytes.len()).filter(|&end| matches!(bytes.get(end), None | Some(b'#')));
        let Some((end, format)) = ends.find_map(|end| Some((end, format_of(&bytes[..end])?))) else {
            let expected = "FILE.npy, FILE.npz#NAME or FILE.safetensors#NAME";
            return Err(Error::invalid_argument(format!("'{uri}' is not the name of a tensor file: use {expected}")));
        };
        let name = bytes.get(end + 1..).map(|name| FsPath::new(name).to_str()).transpose();
        let name = name.map_err(|error| error.context(uri))?;
        ensure!(name.is_none() || format != Format::Npy, "{uri}: a .npy file holds one tensor, so it takes no #NAME");
        ensure!(name != Some(""), "{uri}: the name after the # is missing");
        Ok(Location { file: FsPath::new(&bytes[..end]), format, name })
    }

    pub(super) fn parse_archive(uri: &'a FsPath) -> Result<Location<'a>> {
        let location = Location::parse(uri)?;
        ensure!(location.is_archive(), "{uri}: expected a whole .npz or .safetensors file, but this is one tensor");
        Ok(location)
    }

    pub(super) fn is_archive(&self) -> bool {
        self.format != Format::Npy && self.name.is_none()
    }

    /// Runs `work`, and names the file in its error unless the file layer has done so.
    pub(super) fn visit<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| {
            let file = self.file.to_string();
            if error.message().contains(&file) { error } else { error.context(file) }
        })
    }

    /// Which of a file's tensors is meant.
    pub(super) fn select(&self, names: &[String]) -> Result<usize> {
        match self.name {
            _ if names.is_empty() => Err(Error::not_found("it holds no tensors")),
            None if names.len() == 1 => Ok(0),
            None => Err(Error::invalid_argument(format!("add #NAME to choose among its tensors: {}", list(names)))),
            Some(name) => names.iter().position(|other| other == name).ok_or_else(|| {
                let near = did_you_mean(name, names.iter().map(String::as_str));
                let hint = if near.is_empty() { format!("; it has {}", list(names)) } else { near };
                Error::not_found(format!("it has no tensor '{name}'{hint}"))
            }),
        }
    }
}

fn format_of(file: &[u8]) -> Option<Format> {
    let tail = |length: usize| &file[file.len().saturating_sub(length)..];
    EXTENSIONS.iter().find(|row| tail(row.0.len()).eq_ignore_ascii_case(row.0.as_bytes())).map(|row| row.1)
}

fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(LISTED).map(|name| format!("'{}'", name.escape_debug())).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
