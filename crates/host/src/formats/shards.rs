//! A model in several `.safetensors` files, with an index such as `model.safetensors.index.json` that says which has what.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use opdock_plugin_api::fs::{Files, FsPath, FsPathBuf};
use serde::Deserialize;

use super::location::{Format, Location};
use super::{in_tensor, mistaken, read_one};
use crate::{Error, Result, Tensor};

/// That of a `.safetensors` header, which says more about each tensor.
const MAX_SIZE: u64 = 100_000_000;

#[derive(Deserialize)]
#[serde(expecting = "an object with the key weight_map")]
struct Index {
    /// The shard of each tensor.
    weight_map: BTreeMap<String, String>,
}

/// Reads the tensor that `index` names, from its shard alone.
pub(super) fn read(files: &Files, index: &Location) -> Result<Tensor> {
    let (names, shards): (Vec<_>, Vec<_>) = open(files, index)?.weight_map.into_iter().unzip();
    let chosen = index.select(&names)?;
    let name = Some(names[chosen].as_str());
    visit_shard(index, &shards[chosen], |shard| read_one(files, &Location { name, ..*shard }))
}

/// The tensors that the index lists, shard by shard. `read_shard` gives all that one holds.
pub(super) fn read_all(
    files: &Files,
    index: &Location,
    read_shard: impl Fn(&Location) -> Result<Vec<(String, Tensor)>>,
) -> Result<Vec<(String, Tensor)>> {
    let mut shards: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, shard) in open(files, index)?.weight_map {
        shards.entry(shard).or_default().push(name);
    }
    let mut tensors = Vec::new();
    for (shard, names) in shards {
        visit_shard(index, &shard, |shard| {
            let mut held: HashMap<_, _> = read_shard(shard)?.into_iter().collect();
            names.iter().try_for_each(|name| {
                let missing = || in_tensor(name)(Error::data_loss("the index lists it, but the shard lacks it"));
                tensors.push(held.remove_entry(name).ok_or_else(missing)?);
                Ok(())
            })
        })?;
    }
    Ok(tensors)
}

fn open(files: &Files, index: &Location) -> Result<Index> {
    let mut text = Vec::new();
    files.open_reader(index.file)?.take(MAX_SIZE + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_SIZE {
        return Err(Error::data_loss(format!("an index of shards has at most {MAX_SIZE} bytes")));
    }
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|error| {
        mistaken(&text).unwrap_or_else(|| Error::data_loss(format!("it is no index of shards: {error}")))
    })
}

fn visit_shard<T>(index: &Location, shard: &str, work: impl FnOnce(&Location) -> Result<T>) -> Result<T> {
    let in_shard = |error: Error| error.context(format_args!("shard '{}'", shard.escape_debug()));
    let file = beside(index.file, shard).map_err(in_shard)?;
    work(&Location { file: &file, format: Format::Safetensors, name: None }).map_err(in_shard)
}

/// The URI of a shard. It keeps a web address's query, whose token may hold for the whole folder.
fn beside(index: &FsPath, shard: &str) -> Result<FsPathBuf> {
    // An index may come from anybody, so it must not lead to other files or hosts.
    if shard.contains([':', '\\', '?', '#', '%']) || shard.split('/').any(|name| matches!(name, "" | "..")) {
        return Err(Error::data_loss("that is not the name of a file in the index's folder"));
    }
    let (path, query) = index.as_bytes().split_at(index.without_query().as_bytes().len());
    let folder = &path[..path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)];
    Ok([folder, shard.as_bytes(), query].concat().into())
}
