//! `http://` and `https://`: any URL as a read-only file.

mod encoding;
mod resource;
mod spool;

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use opdock_plugin_api::fs::{
    Capabilities, Entry, Filesystem, FsPath, Listing, Metadata, Options, ReadableFile, Versioned,
};
use opdock_plugin_api::{Code, Error, Result};
use reqwest::Url;

use self::resource::Resource;
use self::spool::Spool;
use crate::client::{self, Trust};
use crate::patience::Patience;
use crate::read_ahead::RangeReader;
use crate::runtime::Threads;
use crate::transport::Transport;

/// How many requests at once one server is given.
const CONCURRENCY: u32 = 16;

pub(crate) struct Web {
    scheme: &'static str,
    transport: Transport,
    patience: Patience,
    threads: Threads,
}

impl Web {
    pub(crate) fn new(scheme: &'static str, options: &Options) -> Result<Web> {
        options.expect_only(&Patience::OPTIONS)?;
        let mut patience = Patience::default();
        options.iter().try_for_each(|(name, value)| patience.set(name, value).map(drop))?;
        let transport = Transport::new(client::new_client(&Trust::System)?, patience.timeout);
        Ok(Web { scheme, transport, patience, threads: Threads::start()? })
    }

    fn resource(&self, path: &FsPath) -> Result<Resource> {
        let url = Url::parse(&format!("{}://{}", self.scheme, path.to_str()?))
            .map_err(|error| Error::invalid_argument(format!("it is not a valid URL: {error}")))?;
        Ok(Resource::new(url, self.transport.clone(), self.patience))
    }
}

impl Filesystem for Web {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::default())
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Ok(self.describe(path)?.metadata)
    }

    fn describe(&self, path: &FsPath) -> Result<Entry> {
        let resource = self.resource(path)?;
        let response = self.threads.spawner.run(resource.probe())?;
        let version = resource.version(&response)?;
        let content_type = resource::header(&response, CONTENT_TYPE).map(String::from);
        Ok(Entry::new("", version.metadata()).with_version(version.tag()).with_content_type(content_type))
    }

    fn concurrency(&self, _: &FsPath) -> Result<u32> {
        Ok(CONCURRENCY)
    }

    fn list(&self, _: &FsPath) -> Result<Listing> {
        Err(Error::unimplemented("HTTP has no listings"))
    }

    /// The `?` of a query is no wildcard.
    fn glob(&self, pattern: &FsPath) -> Result<Listing> {
        let address = pattern.to_str()?.split_once('?').map(|(address, _)| address);
        if address.is_none_or(|address| address.contains(['*', '\\'])) {
            return Err(Error::unimplemented("it has no query"));
        }
        let found = match self.stat(pattern) {
            Err(error) if error.code() == Code::NOT_FOUND => None,
            found => Some(Ok(Entry::new(pattern, found?))),
        };
        Ok(Box::new(found.into_iter()))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let (resource, spawner) = (self.resource(path)?, self.threads.spawner.clone());
        let mut response = spawner.run(resource.probe())?;
        if resource::is_partial(&response) {
            let version = resource.version(&response)?;
            if let Some(size) = version.size.filter(|_| version.shows_changes()) {
                let tag = version.tag();
                let opened = Arc::new((resource, version));
                return Ok(Box::new(
                    RangeReader::new(size, move |range| {
                        let opened = opened.clone();
                        spawner.spawn(async move { opened.0.read(range, &opened.1).await })
                    })
                    .with_version(tag),
                ));
            }
            response = spawner.run(resource.whole())?;
        }
        let version = resource.version(&response)?;
        let spool = Spool::new(version.size, version.is_gzipped, response.into_body(), spawner);
        Ok(match version.tag() {
            Some(tag) => Box::new(Versioned::new(spool, tag)),
            None => Box::new(spool),
        })
    }
}
