//! The requests to one bucket, and the directories that its keys imply.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use opdock_plugin_api::{Code, Error, Result};

use super::location::Location;
use super::parts::Parts;
use super::provider::{Abilities, Store};
use crate::failure;
use crate::patience::Patience;
use crate::runtime::Spawner;

/// How many requests at once suit a store. The services take thousands a second under one prefix.
pub(super) const CONCURRENCY: usize = 64;

#[derive(Clone)]
pub(super) struct Bucket {
    pub(super) store: Arc<dyn Store>,
    pub(super) signer: Option<Arc<dyn Signer>>,
    pub(super) parts: Parts,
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

impl Found {
    pub(super) fn into_object(self) -> Result<ObjectMeta> {
        match self {
            Found::Object(object) => Ok(object),
            Found::Directory => Err(Error::failed_precondition("it is a directory")),
            Found::Nothing => Err(not_found()),
        }
    }
}

pub(super) fn not_found() -> Error {
    Error::not_found("no object has that name, and none lies below it")
}

pub(super) fn failed_read(error: object_store::Error) -> Error {
    failure::while_reading(failure::of_store(error))
}

impl Bucket {
    pub(super) fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.spawner.run(request).map_err(failure::of_store)
    }

    pub(super) fn find(&self, location: &Location) -> Result<Found> {
        if location.names_directory {
            return Ok(if self.is_directory(&location.key)? { Found::Directory } else { Found::Nothing });
        }
        self.run(self.store.head(&location.key)).map(Found::Object).or_else(|error| self.explain(location, error))
    }

    /// What has a name whose object cannot be had. The answer to a HEAD has no body, but a listing's says whether the
    /// bucket or the credentials are at fault.
    pub(super) fn explain(&self, Location { key, .. }: &Location, error: Error) -> Result<Found> {
        match error.code() {
            Code::NOT_FOUND => match self.is_directory(key) {
                Ok(true) => Ok(Found::Directory),
                Err(error) if error.code() != Code::PERMISSION_DENIED => Err(error),
                _ => Ok(Found::Nothing),
            },
            Code::PERMISSION_DENIED | Code::INVALID_ARGUMENT if self.is_directory(key)? => Ok(Found::Directory),
            _ => Err(error),
        }
    }

    pub(super) fn object(&self, location: &Location) -> Result<ObjectMeta> {
        self.find(location)?.into_object()
    }

    /// Whether any key starts with `key/`.
    pub(super) fn is_directory(&self, key: &Path) -> Result<bool> {
        self.spawner.run(self.ask_is_directory(key))
    }

    pub(super) async fn ask_is_directory(&self, key: &Path) -> Result<bool> {
        let (has_keys, has_marker) = join(self.has_keys_below(key), self.has_hidden_marker(key)).await;
        Ok(has_keys? || has_marker?)
    }

    async fn has_keys_below(&self, key: &Path) -> Result<bool> {
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions { max_keys: Some(1), page_token, ..Default::default() };
            let page = match self.request_page(&prefix_of(key), options).await {
                Err(object_store::Error::InvalidPath { .. }) => return Ok(true),
                page => page.map_err(failure::of_store)?,
            };
            if key.is_root() || !page.result.objects.is_empty() || !page.result.common_prefixes.is_empty() {
                return Ok(true);
            }
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(false);
            }
        }
    }

    /// An object whose key is that of a directory above `key`. One that may not be looked at does not count.
    pub(super) async fn object_above(&self, key: &Path) -> Option<Path> {
        let above = std::iter::successors(key.parent(), Path::parent).filter(|key| !key.is_root());
        let heads = stream::iter(above).map(|key| async move { self.store.head(&key).await }).buffered(CONCURRENCY);
        heads.filter_map(|head| std::future::ready(head.ok())).next().await.map(|object| object.location)
    }

    /// Where a marker cannot be reached it is also left out of its own listing, but it shows in the one above.
    pub(super) async fn has_hidden_marker(&self, key: &Path) -> Result<bool> {
        Ok(!self.abilities.reaches_markers
            && !key.is_root()
            && self.page(key.as_ref(), None).await?.result.common_prefixes.contains(key))
    }

    /// One page of the names that start with `prefix`, up to the next slash.
    pub(super) async fn page(&self, prefix: &str, page_token: Option<String>) -> Result<PaginatedListResult> {
        let options = PaginatedListOptions { page_token, ..Default::default() };
        self.request_page(prefix, options).await.map_err(failure::of_store)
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
        let options = GetOptions { range: Some(range.into()), if_match: object.e_tag.clone(), ..Default::default() };
        let answer = self.store.get_opts(&object.location, options).await.map_err(failed_read)?;
        // Not every server heeds the condition.
        if (&answer.meta.e_tag, answer.meta.size) != (&object.e_tag, object.size) {
            return Err(failure::changed());
        }
        answer.bytes().await.map_err(failed_read)
    }
}

/// What the keys in a directory start with.
pub(super) fn prefix_of(directory: &Path) -> String {
    if directory.is_root() { String::new() } else { format!("{directory}/") }
}
