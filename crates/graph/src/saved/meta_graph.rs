//! One of the graphs in `saved_model.pb`, as it is described there.

use std::collections::{BTreeSet, HashMap};

use opdock_host::fs::{Files, FsPath, FsPathBuf, identify};
use opdock_host::{Error, Result, Tensor};
use opdock_plugin_api::ensure;

use super::branches::constant;
use super::folder::Folder;
use super::outline::Outline;
use super::{references, signature};
use crate::ImportOptions;
use crate::proto::{
    self, AssetFileDef, Bytes, CollectionDef, GraphDef, Message, MetaGraphDef, NodeDef, SignatureDef, node_name,
};

/// The signature, and its output, that name the init op. TensorFlow's other internal signatures start alike.
const INIT_OP: &str = "__saved_model_init_op";
const INTERNAL: &str = "__saved_model_";
/// Where TensorFlow 1 names the init op, in order of preference.
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];
const ASSET_COLLECTION: &str = "saved_model_assets";
/// Each that fails is imported alone, to find out why.
const MAX_SIGNATURES: usize = 1000;
const MAX_META_GRAPHS: usize = 1000;

/// What a SavedModel says of one of its graphs. Reading it runs nothing, and needs none of its ops.
#[derive(Debug)]
pub struct MetaGraph {
    folder: Folder,
    bytes: Bytes,
    def: MetaGraphDef,
    tag_sets: Vec<BTreeSet<String>>,
}

impl MetaGraph {
    /// Reads the graph that has exactly these tags from a folder on any scheme. Without tags, that is the model's only
    /// graph, or else the one whose tag is `serve`.
    pub fn read(files: &Files, folder: impl AsRef<FsPath>, tags: Option<&[&str]>) -> Result<MetaGraph> {
        let folder = Folder::new(folder.as_ref());
        let mut graphs = decode(folder.read_model(files)?.into()).map_err(|error| folder.blame(error))?;
        let tag_sets: Vec<BTreeSet<_>> =
            graphs.iter().map(|(_, def)| def.meta_info_def.tags.iter().cloned().collect()).collect();
        let wanted = match (tags, &tag_sets[..]) {
            (None, [only]) => only.clone(),
            _ => tags.unwrap_or(&["serve"]).iter().map(ToString::to_string).collect(),
        };
        let Some(position) = tag_sets.iter().position(|tags| *tags == wanted) else {
            let show = |tags: &BTreeSet<String>| format!("{{{}}}", Vec::from_iter(tags.clone()).join(","));
            let (wanted, all) = (show(&wanted), tag_sets.iter().map(show).collect::<Vec<_>>().join(", "));
            return Err(folder.blame(Error::not_found(format!("no graph has the tags {wanted}; there are {all}"))));
        };
        let (bytes, def) = graphs.swap_remove(position);
        Ok(MetaGraph { folder, bytes, def, tag_sets })
    }

    /// Whether `uri` is for [`read`](Self::read) rather than for [`Graph::load`](crate::Graph::load): a folder, or a
    /// `saved_model.pb`.
    pub fn is_at(files: &Files, uri: impl AsRef<FsPath>) -> bool {
        Folder::is_meant(files, uri.as_ref())
    }

    /// The message.
    pub fn def(&self) -> &MetaGraphDef {
        &self.def
    }

    /// The message as it is in the file, with the fields that are not decoded.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The tags of each graph in the model, this one included.
    pub fn tag_sets(&self) -> &[BTreeSet<String>] {
        &self.tag_sets
    }

    /// Its signatures, without those that are TensorFlow's own.
    pub fn signatures(&self) -> impl Iterator<Item = (&str, &SignatureDef)> {
        let entries = self.def.signature_def.iter().filter(|entry| !entry.key.starts_with(INTERNAL));
        entries.map(|entry| (entry.key.as_str(), &entry.value))
    }

    /// The files that it reads from the folder `assets`.
    pub fn assets(&self) -> Result<Vec<AssetFileDef>> {
        let collection = self.collection(ASSET_COLLECTION).and_then(|collection| collection.any_list.as_ref());
        let Some(list) = collection.filter(|_| self.def.asset_file_def.is_empty()) else {
            return Ok(self.def.asset_file_def.clone());
        };
        let assets = list.value.iter().map(|any| AssetFileDef::decode(any.value.clone()));
        assets.collect::<Result<_, _>>().map_err(|error| Error::data_loss(format!("an asset is damaged: {error}")))
    }

    /// The nodes and functions that running these signatures takes, the init op included.
    pub fn graph_def_for<'a>(&self, signatures: impl IntoIterator<Item = &'a SignatureDef>) -> Result<GraphDef> {
        let select = || {
            let mut roots: Vec<_> = signatures.into_iter().flat_map(signature::tensors).collect();
            roots.extend(self.init_op()?.map(String::from));
            Ok(Outline::new(&self.graph_def()?).needed_by(&roots))
        };
        select().map_err(|error| self.blame(error))
    }

    /// Options for importing it. Its weights are in variables, so its constants are given little more than they have in
    /// the file, where a small integer takes one byte in place of eight.
    pub fn import_options(&self) -> ImportOptions {
        ImportOptions::new().constant_limit(self.def.graph_def.len().saturating_mul(8).saturating_add(128 << 20))
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        self.folder.blame(error)
    }

    /// The graph, with each asset's path in it, and with resource variables only.
    pub(super) fn graph_def(&self) -> Result<GraphDef> {
        let mut def = GraphDef::reachable_from_bytes(self.def.graph_def.clone())?;
        let assets = self.assets()?;
        let names: HashMap<_, _> =
            assets.iter().map(|asset| (node_name(&asset.tensor_info.name), asset.filename.as_str())).collect();
        for node in &mut def.node {
            if let Some(name) = names.get(node.name.as_str()) {
                *node = self.asset_node(&node.name, name)?;
            }
        }
        references::convert(&mut def, &self.loading_nodes()?)?;
        Ok(def)
    }

    /// The file has a placeholder there, or a constant with the path on its author's machine.
    fn asset_node(&self, node: &str, file: &str) -> Result<NodeDef> {
        let is_inside = !file.split(['/', '\\']).any(|part| part == "..");
        ensure!(is_inside, "the asset '{}' lies outside the folder `assets`", file.escape_debug());
        let path = Tensor::from_strings(&[], [self.folder.file(&format!("assets/{file}")).as_bytes()])?;
        constant(node, path)
    }

    /// The prefix of the checkpoint's files.
    pub(super) fn checkpoint(&self) -> FsPathBuf {
        self.folder.file("variables/variables")
    }

    pub(super) fn has_checkpoint(&self, files: &Files) -> Result<bool> {
        Ok(files.stat_if_exists(self.folder.file("variables/variables.index"))?.is_some())
    }

    /// The tensors and nodes that loading feeds and runs.
    pub(super) fn loading_nodes(&self) -> Result<Vec<String>> {
        let saver = self.def.saver_def.iter().flat_map(|saver| [&*saver.filename_tensor_name, &saver.restore_op_name]);
        Ok(saver.chain(self.init_op()?).map(String::from).collect())
    }

    pub(super) fn init_op(&self) -> Result<Option<&str>> {
        let names: Vec<_> = match self.def.signature_def.iter().find(|entry| entry.key == INIT_OP) {
            Some(signature) => signature.value.outputs.iter().map(|output| &output.value.name).collect(),
            None => match INIT_COLLECTIONS.iter().find_map(|name| self.collection(name)) {
                Some(collection) => collection.node_list.iter().flat_map(|list| &list.value).collect(),
                None => return Ok(None),
            },
        };
        ensure!(names.len() == 1, "it names {} init ops, and not one", names.len());
        Ok(Some(node_name(names[0])))
    }

    fn collection(&self, name: &str) -> Option<&CollectionDef> {
        self.def.collection_def.iter().find(|entry| entry.key == name).map(|entry| &entry.value)
    }
}

/// Each graph in the file, and its bytes.
fn decode(file: Bytes) -> Result<Vec<(Bytes, MetaGraphDef)>> {
    let damaged = |problem: String| {
        let is_graph = || GraphDef::from_bytes(file.clone()).is_ok_and(|def| !def.node.is_empty());
        Error::data_loss(match identify(&file) {
            Some(kind) => format!("saved_model.pb is {kind}"),
            None if file.is_empty() => "saved_model.pb is empty".into(),
            None if is_graph() => {
                "saved_model.pb is a frozen GraphDef, and not a SavedModel; give it another name".into()
            }
            None => format!("saved_model.pb is cut short or damaged: {problem}"),
        })
    };
    let model = proto::SavedModel::decode(file.clone()).map_err(|error| damaged(error.to_string()))?;
    if !(1..=MAX_META_GRAPHS).contains(&model.meta_graphs.len()) {
        return Err(damaged(format!("it has {} graphs", model.meta_graphs.len())));
    }
    let graph = |bytes: Bytes| {
        let def = MetaGraphDef::decode(bytes.clone()).map_err(|error| damaged(error.to_string()))?;
        if def.signature_def.len() > MAX_SIGNATURES {
            return Err(Error::resource_exhausted(format!("a graph has at most {MAX_SIGNATURES} signatures")));
        }
        Ok((bytes, def))
    };
    model.meta_graphs.into_iter().map(graph).collect()
}
