//! Listing and deleting directories, a page at a time.
//!
//! Both go level by level. object_store drops the slash from a marker such as `a/b/`, so in a flat listing of `a` it
//! would pass for the file `a/b`. In the listing of `a/b` itself it cannot be mistaken.

use futures_util::future::try_join_all;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta};
use opdock_plugin_api::fs::{Entry, Listing, Metadata};
use opdock_plugin_api::{Error, Result};

use super::bucket::{Bucket, CONCURRENCY, prefix_of};

pub(super) fn entry(name: &str, object: &ObjectMeta) -> Entry {
    // Listings have fractions of a second and HEAD has none, yet the two have to agree.
    let seconds = u64::try_from(object.last_modified.timestamp()).ok();
    let modified = seconds.map(|seconds| std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds));
    // Azure's listings leave out the quotes that its other answers have.
    let quote = |tag: &str| if tag.starts_with("0x") { format!("\"{tag}\"") } else { tag.into() };
    Entry::new(name, Metadata::file(object.size).modified_at(modified)).with_version(object.e_tag.as_deref().map(quote))
}

/// Part of what is directly in a directory.
struct Page {
    entries: Vec<(Path, Entry)>,
    has_marker: bool,
    /// The token of the next page.
    next: Option<String>,
}

impl Page {
    /// The first page has no token.
    async fn fetch(bucket: &Bucket, directory: &Path, token: Option<String>) -> Result<Page> {
        let prefix = prefix_of(directory);
        let page = bucket.page(&prefix, token.clone()).await?;
        if token.is_some() && page.page_token == token {
            return Err(Error::data_loss("the server sends the same page of the listing again"));
        }
        let ListResult { common_prefixes, objects, .. } = page.result;
        let (markers, files): (Vec<_>, _) = objects.into_iter().partition(|object| object.location == *directory);
        let files = files.into_iter().map(|object| (object.location.clone(), Some(object)));
        let to_entry = |(key, object): (Path, Option<ObjectMeta>)| {
            let name = key.as_ref().strip_prefix(&prefix).filter(|name| !name.is_empty());
            let unusable =
                || Error::invalid_argument("the bucket has a key that no path can express: it starts with '/'");
            let name = name.ok_or_else(unusable)?;
            let entry = object.map_or_else(|| Entry::new(name, Metadata::directory()), |object| entry(name, &object));
            Ok((key, entry))
        };
        let directories = common_prefixes.into_iter().map(|key| (key, None));
        let entries = files.chain(directories).map(to_entry).collect::<Result<_>>()?;
        Ok(Page { entries, has_marker: !markers.is_empty(), next: page.page_token })
    }
}

struct Pages {
    bucket: Bucket,
    directory: Path,
    /// `None` at the end.
    next: Option<Option<String>>,
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        let page = self.bucket.spawner.run(Page::fetch(&self.bucket, &self.directory, self.next.take()?));
        Some(page.inspect(|page| self.next = page.next.clone().map(Some)))
    }
}

/// The entries of a directory, or `None` if no key shows in it, not even a marker.
pub(super) fn list(bucket: &Bucket, directory: &Path) -> Result<Option<Listing>> {
    let mut pages = Pages { bucket: bucket.clone(), directory: directory.clone(), next: Some(None) };
    let is_blank = |page: &Page| page.entries.is_empty() && !page.has_marker;
    let Some(first) = pages.find(|page| !page.as_ref().is_ok_and(is_blank)).transpose()? else { return Ok(None) };
    let entries = |page: Result<Page>| match page {
        Ok(page) => page.entries.into_iter().map(|(_, entry)| Ok(entry)).collect(),
        Err(error) => vec![Err(error)],
    };
    Ok(Some(Box::new([Ok(first)].into_iter().chain(pages).flat_map(entries))))
}

/// Deletes all that lies below a directory. A page's token stays good when the keys before it go.
pub(super) fn delete_tree(bucket: &Bucket, root: &Path) -> Result<()> {
    let mut pending = vec![(root.clone(), None)];
    while !pending.is_empty() {
        let (round, mut keys) = (pending.split_off(pending.len().saturating_sub(CONCURRENCY)), Vec::new());
        let pages = round.iter().map(|(directory, token)| Page::fetch(bucket, directory, token.clone()));
        for (page, (directory, _)) in bucket.spawner.run(try_join_all(pages))?.into_iter().zip(&round) {
            keys.extend(marker_of(bucket, directory).filter(|_| page.has_marker));
            pending.extend(page.next.map(|token| (directory.clone(), Some(token))));
            for (key, entry) in page.entries {
                if entry.metadata.is_dir() { pending.push((key, None)) } else { keys.push(key) }
            }
        }
        bucket.delete(keys)?;
    }
    Ok(())
}

/// The key `directory/`, which other tools store to show an empty directory.
pub(super) fn marker_of(bucket: &Bucket, directory: &Path) -> Option<Path> {
    // object_store does not promise that this leaves a slash at the end. Without one, it would name a file.
    Some(directory.clone().join("")).filter(|key| bucket.abilities.reaches_markers && key.as_ref().ends_with('/'))
}
