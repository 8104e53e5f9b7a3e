//! The names that imported nodes get. They are the same as in TensorFlow.

use foldhash::{HashMap, HashSet};
use opdock_host::AttrValue;

use super::ImportOptions;
use crate::graph::Store;
use crate::proto::NodeDef;

pub(super) struct Names {
    prefix: String,
    /// The new name for each that clashes, both with the prefix.
    renamed: HashMap<String, String>,
}

impl Names {
    pub(super) fn choose(store: &Store, defs: &[NodeDef], options: &ImportOptions) -> Names {
        let mut names = Names { prefix: options.prefix.clone(), renamed: HashMap::default() };
        if !options.renames && !options.renames_prefix {
            return names;
        }
        let old: HashSet<_> = store.nodes().iter().flat_map(|node| with_scopes(node.name())).collect();
        if let Some(scope) = options.prefix.strip_suffix('/').filter(|scope| old.contains(scope))
            && options.renames_prefix
        {
            names.prefix = numbered(scope, |name| old.contains(name)) + "/";
        }
        if options.renames {
            let wanted: Vec<_> = defs.iter().map(|def| names.of(&def.name)).collect();
            let new: HashSet<_> = wanted.iter().flat_map(|name| with_scopes(name)).collect();
            // The numbered forms of two different names differ.
            let rename =
                |name: &String| (name.clone(), numbered(name, |name| old.contains(name) || new.contains(name)));
            names.renamed = wanted.iter().filter(|name| old.contains(name.as_str())).map(rename).collect();
        }
        names
    }

    pub(super) fn of(&self, node: &str) -> String {
        let name = format!("{}{node}", self.prefix);
        self.renamed.get(&name).cloned().unwrap_or(name)
    }

    /// Keeps a request to be on the same device as another node pointing at that node.
    pub(super) fn rename_group(&self, group: &mut AttrValue) {
        const MARK: &str = "loc:@";
        if let AttrValue::String(text) = group
            && let Some(node) = str::from_utf8(text).ok().and_then(|text| text.strip_prefix(MARK))
        {
            *text = format!("{MARK}{}", self.of(node)).into();
        }
    }
}

/// `a`, `a/b` and `a/b/c` for `a/b/c`.
fn with_scopes(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(end, _)| &name[..end]).chain([name])
}

fn numbered(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    (1_u64..).map(|number| format!("{name}_{number}")).find(|name| !is_taken(name)).unwrap_or_default()
}
