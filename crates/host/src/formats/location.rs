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
    /// The index of a model in several `.safetensors` files.
    Shards,
}

const EXTENSIONS: [(&str, Format); 3] =
    [(".npy", Format::Npy), (".npz", Format::Npz), (".safetensors", Format::Safetensors)];

/// How many names an error lists.
const LISTED: usize = 10;

#[derive(Clone, Copy)]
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
        // A web address has its extension before the query, or else at the end of that.
        let format_at =
            |end| format_of(FsPath::new(&bytes[..end]).without_query().as_bytes()).or(format_of(&bytes[..end]));
        let Some((end, format)) = ends.find_map(|end| Some((end, format_at(end)?))) else {
            let expected = "FILE.npy, FILE.npz#NAME or FILE.safetensors#NAME";
            return Err(Error::invalid_argument(format!("'{uri}' is not the name of a tensor file: use {expected}")));
        };
        let name = bytes.get(end + 1..).map(|name| FsPath::new(name).to_str()).transpose();
        let name = name.map_err(|error| error.context(uri))?;
        ensure!(name.is_none() || format != Format::Npy, "{uri}: a .npy file holds one tensor, so it takes no #NAME");
        ensure!(name != Some(""), "{uri}: the name after the # is missing");
        let has_late_query = uri.without_query() != uri && name.is_some_and(|name| name.contains('?'));
        ensure!(!has_late_query, "{uri}: put the #NAME after the query");
        Ok(Location { file: FsPath::new(&bytes[..end]), format, name })
    }

    pub(super) fn parse_archive(uri: &'a FsPath) -> Result<Location<'a>> {
        let location = Location::parse(uri)?;
        ensure!(location.is_archive(), "{uri}: expected a whole .npz or .safetensors file, but this is one tensor");
        Ok(location)
    }

    pub(super) fn for_writing(self) -> Result<Location<'a>> {
        ensure!(self.format != Format::Shards, "{}: an index of shards can only be read; write to a shard", self.file);
        Ok(self)
    }

    pub(super) fn is_archive(&self) -> bool {
        self.format != Format::Npy && self.name.is_none()
    }

    /// Runs `work`, and names the file in its error unless the file layer has done so.
    pub(super) fn visit<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| {
            let file = self.file.without_secrets();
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
    let ends_in = |extension: &str| tail(extension.len()).eq_ignore_ascii_case(extension.as_bytes());
    // A variant's name may come between the words, as in `model.safetensors.index.fp16.json`.
    let is_index = || {
        let name = file.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let has = |word: &[u8]| name.split(|byte| *byte == b'.').skip(1).any(|part| part.eq_ignore_ascii_case(word));
        has(b"safetensors") && has(b"index")
    };
    let plain = EXTENSIONS.iter().find(|row| ends_in(row.0)).map(|row| row.1);
    plain.or_else(|| (ends_in(".json") && is_index()).then_some(Format::Shards))
}

fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(LISTED).map(|name| format!("'{}'", name.escape_debug())).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
