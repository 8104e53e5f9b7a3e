//! Tensors in files, on any scheme: `FILE.npy`, `FILE.npz#NAME` and `FILE.safetensors#NAME`.
//!
//! ```
//! use opdock_host::{Host, Tensor, formats};
//!
//! let host = Host::new();
//! let bias = Tensor::from_slice(&[2], &[0.5_f32, -1.0])?;
//! formats::write(host.files(), "mem://model.safetensors#bias", &bias)?;
//! let back = formats::read(host.files(), "mem://model.safetensors#bias")?;
//! assert_eq!(back.as_slice::<f32>()?, [0.5, -1.0]);
//! # Ok::<(), opdock_host::Error>(())
//! ```
//!
//! Memory is allocated for bytes that are there, never on the word of a header. A `.npy` header may have 64 KiB and a
//! `.safetensors` header 100 MB. A compressed `.npz` member may not both exceed 1 GiB and expand more than 100 times.

mod elements;
mod location;
mod mapping;
mod npy;
mod npy_header;
mod npz;
mod safetensors;

use std::collections::HashSet;

use opdock_plugin_api::ensure;
use opdock_plugin_api::fs::{Files, FsPath, Reader, WriteMode};

use self::location::{Format, Location};
pub use self::mapping::map_all;
use self::npz::Npz;
use self::safetensors::Safetensors;
use crate::{Code, Error, Result, Tensor, TensorView};

const _: () = assert!(cfg!(target_endian = "little"), "elements go to files as they lie in memory");

/// A file of named tensors.
trait Archive {
    fn names(&self) -> Vec<String>;

    /// Reads the tensor that has this position in `names`.
    fn read(&mut self, index: usize) -> Result<Tensor>;
}

/// Reads one tensor, and no other's bytes. `#NAME` may be left out if the file holds only one.
pub fn read(files: &Files, uri: impl AsRef<FsPath>) -> Result<Tensor> {
    Location::parse(uri.as_ref())?.visit(|location| {
        let mut reader = files.open_reader(location.file)?;
        if location.format == Format::Npy {
            let size = reader.size()?;
            return npy::read(&mut reader, size.map_or(npy::Length::Unknown, npy::Length::Present));
        }
        let mut archive = open_archive(reader, location.format)?;
        let names = archive.names();
        let index = location.select(&names)?;
        archive.read(index).map_err(in_tensor(&names[index]))
    })
}

/// Reads every tensor of a `.npz` or `.safetensors` file, each with its name, in the order in which they are stored.
pub fn read_all(files: &Files, uri: impl AsRef<FsPath>) -> Result<Vec<(String, Tensor)>> {
    Location::parse_archive(uri.as_ref())?.visit(|location| {
        let mut archive = open_archive(files.open_reader(location.file)?, location.format)?;
        collect(archive.names(), |index| archive.read(index))
    })
}

/// Writes one tensor. `FILE#NAME` adds or replaces that member, and keeps the file's other members and its metadata.
///
/// If this fails, the file stays as it was. Of two processes that write to one file at once, the last wins.
pub fn write(files: &Files, uri: impl AsRef<FsPath>, tensor: &TensorView) -> Result<()> {
    Location::parse(uri.as_ref())?.visit(|location| {
        ensure!(
            location.format == Format::Npy || location.name.is_some(),
            "add #NAME to say what the tensor is called"
        );
        let old = match location.name.map(|_| files.open_reader(location.file)) {
            Some(Err(error)) if error.code() == Code::NOT_FOUND => None,
            old => old.transpose()?,
        };
        // An empty file, such as `mktemp` leaves, has nothing to keep.
        let old = old.filter(|reader| reader.size() != Ok(Some(0)));
        replace(files, location, old, &[(location.name.unwrap_or_default(), tensor)])
    })
}

/// Replaces a `.npz` or `.safetensors` file with one that holds just these tensors. If this fails, it stays as it was.
pub fn write_all(files: &Files, uri: impl AsRef<FsPath>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    Location::parse_archive(uri.as_ref())?.visit(|location| {
        let mut names = HashSet::new();
        for (name, _) in tensors {
            ensure!(names.insert(name), "two tensors are called '{name}'");
        }
        replace(files, location, None, tensors)
    })
}

/// Whether a URI stands for a whole `.npz` or `.safetensors` file, rather than for one tensor. Fails if it is neither.
pub fn is_archive(uri: impl AsRef<FsPath>) -> Result<bool> {
    Ok(Location::parse(uri.as_ref())?.is_archive())
}

/// The file that a URI names, and the `NAME` of `FILE#NAME`. Fails if it is not the name of a tensor file.
pub fn split(uri: &FsPath) -> Result<(&FsPath, Option<&str>)> {
    Location::parse(uri).map(|location| (location.file, location.name))
}

fn open_archive(reader: Reader, format: Format) -> Result<Box<dyn Archive>> {
    Ok(if format == Format::Npz { Box::new(Npz::open(reader)?) } else { Box::new(Safetensors::open(reader)?) })
}

fn collect(names: Vec<String>, mut read: impl FnMut(usize) -> Result<Tensor>) -> Result<Vec<(String, Tensor)>> {
    let named = |(index, name): (usize, String)| read(index).map_err(in_tensor(&name)).map(|tensor| (name, tensor));
    names.into_iter().enumerate().map(named).collect()
}

/// Writes `tensors`, and the members of `old` that have other names.
fn replace(files: &Files, location: &Location, old: Option<Reader>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    let mut writer = files.open_writer(location.file, WriteMode::REPLACE)?;
    let written = match location.format {
        Format::Npy => npy::Encoder::new(tensors[0].1).and_then(|encoder| encoder.write(&mut writer)),
        Format::Npz => npz::write(&mut writer, old, tensors),
        Format::Safetensors => safetensors::write(&mut writer, old, tensors),
    };
    match written {
        Ok(()) => writer.close(),
        Err(error) => {
            writer.abort();
            Err(error)
        }
    }
}

fn in_tensor(name: &str) -> impl Fn(Error) -> Error + use<> {
    let name = name.to_owned();
    move |error| error.context(format_args!("tensor '{}'", name.escape_debug()))
}

/// The size of a file whose format has to be read out of order.
fn seekable_size(reader: &Reader) -> Result<u64> {
    reader
        .size()?
        .ok_or_else(|| Error::failed_precondition("this format cannot be read from a pipe; copy it to a file"))
}
