//! The steps of a copy. All are listed before anything is written, so that a copy can never feed on its own results.

use std::collections::HashSet;

use super::identity::{FileMap, Identity};
use crate::files::tree::{check_depth, has_directories};
use crate::files::uri::{Uri, ancestors};
use crate::files::{ABSENT, FileLayer, local, tolerate};
use crate::fs::{Entry, FileKind, Filesystem, FsPath, FsPathBuf, Metadata};
use crate::{Error, Result};

/// How many links to directories may lie behind other such links. A few levels of them multiply without end.
const MAX_NESTED_LINKS: usize = 10_000;
/// How many files may be stored one in another. Filesystems that claim more are taken to be going in circles.
const MAX_CONTAINERS: usize = 32;

/// One thing to copy.
pub(super) struct Step {
    pub(super) from: FsPathBuf,
    pub(super) to: FsPathBuf,
    /// Of what `from` leads to.
    pub(super) metadata: Metadata,
    pub(super) role: Role,
}

/// What a move does with a source once it has been copied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Own,
    /// The link is deleted.
    Link,
    /// It was reached through a link, and stays.
    BehindLink,
}

/// Where the metadata of the files in a tree comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sizes {
    /// From their listing, if that has sizes.
    Listed,
    /// From `stat`, with which it is compared later.
    Asked,
}

fn into_itself(from: &FsPath, to: &FsPath) -> Error {
    Error::failed_precondition(format!("cannot copy '{from}' to '{to}': it would be copied into itself"))
}

/// A directory without its contents.
pub(super) fn plan_entry(layer: &FileLayer, from: &FsPath, to: &FsPath, metadata: Metadata) -> Result<Vec<Step>> {
    if layer.same_file(from, to)? {
        return Ok(Vec::new());
    }
    if is_inside(layer, to, from) {
        return Err(into_itself(from, to));
    }
    Ok(vec![Step { from: from.into(), to: to.into(), metadata, role: Role::Own }])
}

/// Each directory comes before its contents.
pub(super) fn plan(
    layer: &FileLayer,
    from: &FsPath,
    to: &FsPath,
    metadata: Metadata,
    sizes: Sizes,
) -> Result<Vec<Step>> {
    let into_itself = || into_itself(from, to);
    if metadata.is_dir() && is_inside(layer, to, from) {
        return Err(into_itself());
    }
    if metadata.is_dir() {
        layer.look_below(from)?;
    }
    let (mut steps, mut nested_links, containers) = (Vec::new(), 0, containers(layer, from)?);
    let mut pending = vec![(Step { from: from.into(), to: to.into(), metadata, role: Role::Own }, 0, true)];
    while let Some((step, depth, may_exist)) = pending.pop() {
        for container in &containers {
            if layer.same_file(container, &step.to)? {
                return Err(Error::failed_precondition(format!(
                    "cannot put '{}' at '{}': that is the file in which it is stored",
                    step.from, step.to
                )));
            }
        }
        if step.metadata.is_dir() {
            check_depth(depth, from)?;
            if layer.same_file(from, &step.to)? {
                return Err(into_itself());
            }
            let links = if may_exist { links_in(layer, &step.to)? } else { None };
            for entry in layer.list(&step.from)? {
                let entry = entry?;
                let child = plan_child(layer, &step, &entry, sizes)?;
                // A write goes through a link in the target, which may lead to another part of the source.
                if links.as_ref().is_some_and(|links| links.contains(&entry.name))
                    && is_inside(layer, &child.to, from)
                    && !layer.same_file(&child.from, &child.to)?
                {
                    return Err(into_itself().context(format_args!("'{}' is a link into the source", child.to)));
                }
                let is_directory_link = entry.metadata.kind == FileKind::LINK && child.metadata.is_dir();
                nested_links += usize::from(is_directory_link && child.role == Role::BehindLink);
                if nested_links > MAX_NESTED_LINKS {
                    return Err(Error::resource_exhausted(format!(
                        "cannot copy '{}': its links lead to more than {MAX_NESTED_LINKS} links to directories",
                        from
                    )));
                }
                pending.push((child, depth + 1, links.is_some()));
            }
        }
        steps.push(step);
    }
    // Without directories there are no links, and then it is quicker to compare the names than to ask.
    if metadata.is_dir() && (!has_directories(layer, to)? || layer.stat(to).is_ok()) {
        if has_directories(layer, to)? {
            layer.look_up(steps.iter().map(|step| &*step.to))?;
        }
        check_apart(layer, &steps)?;
    }
    Ok(steps)
}

/// Refuses a copy in which links make the target of one file the source or the target of another.
fn check_apart(layer: &FileLayer, steps: &[Step]) -> Result<()> {
    let files = || steps.iter().enumerate().filter(|(_, step)| !step.metadata.is_dir());
    let mut taken = FileMap::default();
    files().for_each(|(index, step)| _ = taken.insert(Identity::of(layer, &step.from), index));
    for (index, Step { from, to, .. }) in files() {
        let target = Identity::of(layer, to);
        if let Some(other) = taken.get(layer, &target).map(|other| &steps[other].from)
            && !layer.same_file(from, other)?
        {
            let message = format!("cannot copy '{from}': it would overwrite '{to}', which is from '{other}'");
            return Err(Error::failed_precondition(message));
        }
        taken.insert(target, index);
    }
    Ok(())
}

/// The file in which `uri` is stored, the file in which that is stored, and so on.
pub(super) fn containers(layer: &FileLayer, uri: &FsPath) -> Result<Vec<FsPathBuf>> {
    let mut chain = Vec::<FsPathBuf>::new();
    while let Some(container) = layer.container(chain.last().map_or(uri, |last| last))? {
        if chain.len() == MAX_CONTAINERS {
            let message = format!("'{}' is stored in more than {MAX_CONTAINERS} files, one in another", uri);
            return Err(Error::resource_exhausted(message));
        }
        chain.push(container);
    }
    Ok(chain)
}

/// The names of the links in a directory, if it exists. Only local ones can be traced, so only they are looked for.
fn links_in(layer: &FileLayer, directory: &FsPath) -> Result<Option<HashSet<FsPathBuf>>> {
    if !layer.place("access", directory)?.scheme.is_local() {
        return Ok(None);
    }
    let link = |entry: Entry| (entry.metadata.kind == FileKind::LINK).then_some(entry.name);
    let listing = tolerate(layer.list(directory), ABSENT)?;
    listing.map(|listing| listing.filter_map(|entry| entry.map(link).transpose()).collect()).transpose()
}

fn plan_child(layer: &FileLayer, directory: &Step, entry: &Entry, sizes: Sizes) -> Result<Step> {
    let (from, kind) = (directory.from.join(&entry.name), entry.metadata.kind);
    let metadata = match kind {
        FileKind::DIRECTORY => Metadata::directory(),
        FileKind::FILE if sizes == Sizes::Listed && entry.metadata.size.is_some() => entry.metadata,
        _ => layer.stat(&from)?,
    };
    let refuse = |cause: &str| Err(Error::failed_precondition(format!("cannot copy '{}': {cause}", from)));
    if !metadata.is_dir() && metadata.kind != FileKind::FILE {
        return refuse("it is not a regular file or a directory");
    }
    let leads_up = |above: &FsPath| layer.same_file(above, &from).unwrap_or(false);
    if kind == FileKind::LINK
        && metadata.is_dir()
        && (ancestors(&from).any(leads_up) || is_inside(layer, &directory.from, &from))
    {
        return refuse("it is a link to a directory above it");
    }
    let role = match directory.role {
        Role::Own if kind == FileKind::LINK => Role::Link,
        Role::Own => Role::Own,
        _ => Role::BehindLink,
    };
    Ok(Step { to: directory.to.join(&entry.name), from, metadata, role })
}

/// Whether `inner`, which need not exist, lies below `outer`.
pub(super) fn is_inside(layer: &FileLayer, inner: &FsPath, outer: &FsPath) -> bool {
    let (Ok(place), Ok(Uri { prefix, path, .. })) = (layer.place("access", inner), Uri::parse(inner)) else {
        return false;
    };
    // With links or `..` in a path, its ancestors by name are not its real ones.
    let real = place.scheme.is_local().then(|| local::real_path(path)).flatten();
    let path = real.as_deref().unwrap_or(path);
    let root: &[u8] = if path.as_bytes().starts_with(b"/") { b"/" } else { b"" };
    let root = FsPathBuf::from([prefix.as_bytes(), root].concat());
    let is_outer = |above: &FsPath| layer.same_file(above, outer).unwrap_or(false);
    // The double slash of a URI inside the path has to stay.
    let holds_uri = real.is_none() && path.as_bytes().windows(3).any(|three| three == b"://");
    let Some(plain) = path.normalize().ok().filter(|_| !holds_uri) else { return ancestors(inner).any(is_outer) };
    !plain.as_bytes().is_empty() && ancestors(&root.join(&plain)).chain([&*root]).any(is_outer)
}
