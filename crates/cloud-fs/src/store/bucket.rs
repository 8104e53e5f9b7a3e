//! The requests to one bucket, and the directories that its keys imply.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use opdock_plugin_api::{Code, Error, Result};

use super::location::Location;
use super::provider::{Abilities, Store};
use crate::failure;
use crate::patience::Patience;
use crate::runtime::Spawner;

const CONCURRENT_HEADS: usize = 16;

#[derive(Clone)]
pub(super) struct Bucket {
    pub(super) store: Arc<dyn Store>,
    pub(super) abilities: Abilities,
    pub(super) patience: Patience,
    pub(super) spawner: Spawner,
}

/// What has a name. If an object and a directory share it, the object counts.
pub(super) enum Found {
    Object(ObjectMeta),
    Directory,
    Nothing,
}

pub(super) fn not_found() -> Error {
    Error::not_found("no object has that name, and none lies below it")
}

impl Bucket {
    pub(super) fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.spawner.run(request).map_err(failure::of_store)
    }

    pub(super) fn find(&self, Location { key, names_directory, .. }: &Location) -> Result<Found> {
        let as_directory = || self.is_directory(key).map(|is| if is { Found::Directory } else { Found::Nothing });
        if *names_directory {
            return as_directory();
        }
        // The answer to a HEAD has no body. The listing's says whether the bucket or the credentials are at fault.
        match self.run(self.store.head(key)) {
            Ok(object) => Ok(Found::Object(object)),
            Err(error) if error.code() == Code::NOT_FOUND => match as_directory() {
                Err(error) if error.code() == Code::PERMISSION_DENIED => Ok(Found::Nothing),
                found => found,
            },
            Err(error) if matches!(error.code(), Code::PERMISSION_DENIED | Code::INVALID_ARGUMENT) => {
                if self.is_directory(key)? { Ok(Found::Directory) } else { Err(error) }
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn object(&self, location: &Location) -> Result<ObjectMeta> {
        match self.find(location)? {
            Found::Object(object) => Ok(object),
            Found::Directory => Err(Error::failed_precondition("it is a directory")),
            Found::Nothing => Err(not_found()),
        }
    }

    /// Whether any key starts with `key/`.
    pub(super) fn is_directory(&self, key: &Path) -> Result<bool> {
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions { max_keys: Some(1), page_token, ..Default::default() };
            let page = match self.spawner.run(self.request_page(&prefix_of(key), options)) {
                Err(object_store::Error::InvalidPath { .. }) => return Ok(true),
                page => page.map_err(failure::of_store)?,
            };
            if key.is_root() || !page.result.objects.is_empty() || !page.result.common_prefixes.is_empty() {
                return Ok(true);
            }
            page_token = page.page_token;
            if page_token.is_none() {
                return self.has_hidden_marker(key);
            }
        }
    }

    /// An object whose key is that of a directory above `key`. One that may not be looked at does not count.
    pub(super) fn object_above(&self, key: &Path) -> Option<Path> {
        let above = std::iter::successors(key.parent(), Path::parent).filter(|key| !key.is_root());
        let heads =
            stream::iter(above).map(|key| async move { self.store.head(&key).await }).buffered(CONCURRENT_HEADS);
        let mut objects = heads.filter_map(|head| std::future::ready(head.ok()));
        self.spawner.run(objects.next()).map(|object| object.location)
    }

    /// Where a marker cannot be reached it is also left out of its own listing, but it shows in the one above.
    fn has_hidden_marker(&self, key: &Path) -> Result<bool> {
        Ok(!self.abilities.reaches_markers && self.page(key.as_ref(), None)?.result.common_prefixes.contains(key))
    }

    /// One page of the names that start with `prefix`, up to the next slash.
    pub(super) fn page(&self, prefix: &str, page_token: Option<String>) -> Result<PaginatedListResult> {
        self.run(self.request_page(prefix, PaginatedListOptions { page_token, ..Default::default() }))
    }

    async fn request_page(
        &self,
        prefix: &str,
        options: PaginatedListOptions,
    ) -> object_store::Result<PaginatedListResult> {
        let options = PaginatedListOptions { delimiter: Some("/".into()), ..options };
        let mut page = self.store.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options).await?;
        page.page_token.take_if(|token| token.is_empty());
        Ok(page)
    }

    /// Deletes many objects in few requests. One that has gone already is no failure.
    pub(super) fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed());
        let outcomes = outcomes
            .filter(|outcome| std::future::ready(!matches!(outcome, Err(object_store::Error::NotFound { .. }))));
        self.run(outcomes.try_for_each(|_| std::future::ready(Ok(()))))
    }

    /// Fetches a range of the very version that `object` describes.
    pub(super) async fn read(self, object: ObjectMeta, range: Range<u64>) -> Result<Bytes> {
        let fail = |error| failure::while_reading(failure::of_store(error));
        let options = GetOptions { range: Some(range.into()), if_match: object.e_tag.clone(), ..Default::default() };
        let answer = self.store.get_opts(&object.location, options).await.map_err(fail)?;
        // Not every server heeds the condition.
        if (&answer.meta.e_tag, answer.meta.size) != (&object.e_tag, object.size) {
            return Err(failure::changed());
        }
        answer.bytes().await.map_err(fail)
    }
}

/// What the keys in a directory start with.
pub(super) fn prefix_of(directory: &Path) -> String {
    if directory.is_root() { String::new() } else { format!("{directory}/") }
}
