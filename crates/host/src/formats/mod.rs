//! Tensors in files, on any scheme: `FILE.npy`, `FILE.npz#NAME` and `FILE.safetensors#NAME`. The index of a sharded
//! model, `FILE.safetensors.index.json`, reads like one `.safetensors` file.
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
mod shards;
mod update;

use std::collections::HashSet;

use opdock_plugin_api::ensure;
use opdock_plugin_api::fs::{Files, FsPath, IDENTIFY_BYTES, Reader, WriteMode, WriteOptions, identify};

use self::location::{Format, Location};
pub use self::mapping::map_all;
use self::npz::Npz;
use self::safetensors::Safetensors;
use self::update::update;
use crate::{Error, Result, Tensor, TensorView};

const _: () = assert!(cfg!(target_endian = "little"), "elements go to files as they lie in memory");

/// A file of named tensors.
trait Archive {
    fn names(&self) -> Vec<String>;

    /// Reads the tensor that has this position in `names`.
    fn read(&mut self, index: usize) -> Result<Tensor>;
}

/// Reads one tensor, and no other's bytes. `#NAME` may be left out if the file holds only one.
pub fn read(files: &Files, uri: impl AsRef<FsPath>) -> Result<Tensor> {
    Location::parse(uri.as_ref())?.visit(|location| read_one(files, location))
}

fn read_one(files: &Files, location: &Location) -> Result<Tensor> {
    if location.format == Format::Shards {
        return shards::read(files, location);
    }
    let mut reader = files.open_reader(location.file)?;
    if location.format == Format::Npy {
        let size = reader.size()?;
        return npy::read(&mut reader, size.map_or(npy::Length::Unknown, npy::Length::Present));
    }
    let mut archive = open_archive(reader, location.format)?;
    let names = archive.names();
    let index = location.select(&names)?;
    archive.read(index).map_err(in_tensor(&names[index]))
}

/// Reads every tensor of a `.npz` or `.safetensors` file, each with its name, in the order in which they are stored.
/// Those of a sharded model come shard by shard.
pub fn read_all(files: &Files, uri: impl AsRef<FsPath>) -> Result<Vec<(String, Tensor)>> {
    each_file(files, uri.as_ref(), |location| read_whole(files, location))
}

fn read_whole(files: &Files, location: &Location) -> Result<Vec<(String, Tensor)>> {
    let mut archive = open_archive(files.open_reader(location.file)?, location.format)?;
    collect(archive.names(), |index| archive.read(index))
}

/// The tensors that `read` finds in an archive, or in each shard of an index.
fn each_file(
    files: &Files,
    uri: &FsPath,
    read: impl Fn(&Location) -> Result<Vec<(String, Tensor)>>,
) -> Result<Vec<(String, Tensor)>> {
    Location::parse_archive(uri)?.visit(|location| match location.format {
        Format::Shards => shards::read_all(files, location, read),
        _ => read(location),
    })
}

/// Writes one tensor. `FILE#NAME` adds or replaces that member, as [`write_members`] does.
///
/// If this fails, the file stays as it was.
pub fn write(files: &Files, uri: impl AsRef<FsPath>, tensor: &TensorView) -> Result<()> {
    Location::parse(uri.as_ref())?.for_writing()?.visit(|location| match location.name {
        Some(name) => update(files, location, &[(name, tensor)]),
        None => {
            ensure!(location.format == Format::Npy, "add #NAME to say what the tensor is called");
            replace(files, location, &WriteOptions::new(WriteMode::REPLACE), None, &[("", tensor)])
        }
    })
}

/// Adds or replaces members of a `.npz` or `.safetensors` file in one pass, and keeps its other members and its metadata.
///
/// That includes the members which others write at the same time. If this fails, the file stays as it was.
pub fn write_members(files: &Files, uri: impl AsRef<FsPath>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    Location::parse_archive(uri.as_ref())?.for_writing()?.visit(|location| {
        check_names(tensors)?;
        update(files, location, tensors)
    })
}

/// Replaces a `.npz` or `.safetensors` file with one that holds just these tensors. If this fails, it stays as it was.
pub fn write_all(files: &Files, uri: impl AsRef<FsPath>, tensors: &[(&str, &TensorView)]) -> Result<()> {
    Location::parse_archive(uri.as_ref())?.for_writing()?.visit(|location| {
        check_names(tensors)?;
        replace(files, location, &WriteOptions::new(WriteMode::REPLACE), None, tensors)
    })
}

fn check_names(tensors: &[(&str, &TensorView)]) -> Result<()> {
    let mut names = HashSet::new();
    for (name, _) in tensors {
        ensure!(names.insert(name), "two tensors are called '{name}'");
    }
    Ok(())
}

/// Whether a URI stands for a whole `.npz` or `.safetensors` file, rather than for one tensor. Fails if it is neither.
pub fn is_archive(uri: impl AsRef<FsPath>) -> Result<bool> {
    Ok(Location::parse(uri.as_ref())?.is_archive())
}

/// The file that a URI names, and the `NAME` of `FILE#NAME`. Fails if it is not the name of a tensor file.
pub fn split(uri: &FsPath) -> Result<(&FsPath, Option<&str>)> {
    Location::parse(uri).map(|location| (location.file, location.name))
}

/// Like [`split`], and also fails for what can only be read.
pub fn split_for_writing(uri: &FsPath) -> Result<(&FsPath, Option<&str>)> {
    Location::parse(uri)?.for_writing().map(|location| (location.file, location.name))
}

fn open_archive(reader: Reader, format: Format) -> Result<Box<dyn Archive>> {
    Ok(if format == Format::Npz { Box::new(Npz::open(reader)?) } else { Box::new(Safetensors::open(reader)?) })
}

fn collect(names: Vec<String>, mut read: impl FnMut(usize) -> Result<Tensor>) -> Result<Vec<(String, Tensor)>> {
    let named = |(index, name): (usize, String)| read(index).map_err(in_tensor(&name)).map(|tensor| (name, tensor));
    names.into_iter().enumerate().map(named).collect()
}

/// Writes `tensors`, and the members of `old` that have other names.
fn replace(
    files: &Files,
    location: &Location,
    options: &WriteOptions,
    old: Option<Reader>,
    tensors: &[(&str, &TensorView)],
) -> Result<()> {
    let mut writer = files.open_writer_with(location.file, options)?;
    let written = match location.format {
        Format::Npy => npy::Encoder::new(tensors[0].1).and_then(|encoder| encoder.write(&mut writer)),
        Format::Npz => npz::write(&mut writer, old, tensors),
        Format::Safetensors | Format::Shards => safetensors::write(&mut writer, old, tensors),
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

/// The error for a file that starts like one of another kind.
fn mistaken(start: &[u8]) -> Option<Error> {
    identify(start).map(|kind| Error::data_loss(format!("it is {kind}")))
}

/// The start of a file, to tell what it is once it has proved unreadable.
fn start_of(reader: &Reader) -> Vec<u8> {
    let mut start = vec![0; IDENTIFY_BYTES];
    let count = reader.read_at(0, &mut start).unwrap_or(0);
    start.truncate(count);
    start
}

/// The size of a file whose format has to be read out of order.
fn seekable_size(reader: &Reader) -> Result<u64> {
    reader
        .size()?
        .ok_or_else(|| Error::failed_precondition("this format cannot be read from a pipe; copy it to a file"))
}
