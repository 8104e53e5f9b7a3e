//! An object store as a filesystem. A path is `BUCKET/KEY`, and a directory exists while a key lies below it.

mod azure;
mod bucket;
mod directory;
mod extender;
mod google;
mod location;
mod parts;
mod provider;
mod reader;
mod s3;
mod settings;
mod target;
mod writer;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use object_store::{Attribute, GetOptions, GetResult, ObjectStoreExt};
use opdock_plugin_api::fs::{
    Capabilities, Entry, Filesystem, FsPath, Listing, Metadata, Options, ReadableFile, WritableFile, WriteMode,
    WriteOptions,
};
use opdock_plugin_api::{Error, LogLevel, Result, Services, ensure};

pub(crate) use self::azure::Azure;
use self::bucket::{Bucket, CONCURRENCY, Found, not_found};
pub(crate) use self::google::Google;
use self::location::Location;
use self::provider::Connection;
pub(crate) use self::provider::Provider;
pub(crate) use self::s3::S3;
use self::settings::Settings;
use self::writer::{Writer, name_is_taken};
use crate::read_ahead::SMALLEST_BLOCK;
use crate::runtime::Threads;

/// S3 copies no more than this in one request.
const LARGEST_COPY: u64 = 5_000_000_000;
/// The limit of all three services.
const LONGEST_SIGNATURE: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct ObjectStorage<P: Provider> {
    settings: Settings<P>,
    /// Kept, because each holds the credentials that it has fetched.
    buckets: Mutex<HashMap<String, Bucket>>,
    services: Services,
    threads: Threads,
}

impl<P: Provider> ObjectStorage<P> {
    pub(crate) fn new(options: &Options, services: Services) -> Result<Self> {
        let variables = std::env::vars_os();
        let variables = variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(ObjectStorage {
            settings: Settings::new(variables, options.iter())?,
            buckets: Mutex::default(),
            services,
            threads: Threads::start()?,
        })
    }

    fn locate<'a>(&self, path: &'a FsPath) -> Result<(Bucket, Location<'a>)> {
        let location = Location::parse(path)?;
        ensure!(P::ABILITIES.keeps_backslashes || !location.key.as_ref().contains('\\'), "a key cannot hold '\\' here");
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = buckets.get(location.bucket) {
            return Ok((bucket.clone(), location));
        }
        let (Connection { store, signer, parts }, patience) = self.settings.open(location.bucket)?;
        let bucket =
            Bucket { store, signer, parts, patience, abilities: P::ABILITIES, spawner: self.threads.spawner.clone() };
        buckets.insert(location.bucket.into(), bucket.clone());
        Ok((bucket, location))
    }

    /// Warns if a directory outlives its deletion because its markers cannot be addressed.
    fn warn_of_markers(&self, bucket: &Bucket, Location { key, .. }: &Location) -> Result<()> {
        if !bucket.abilities.reaches_markers && bucket.is_directory(key)? {
            let message = format!("'{key}' stays as an empty directory: its markers cannot be deleted here");
            self.services.log(LogLevel::WARNING, &message);
        }
        Ok(())
    }
}

/// Why something that has to be a directory, and is none, cannot be used.
fn no_directory(bucket: &Bucket, location: &Location) -> Error {
    match bucket.run(bucket.store.head(&location.key)) {
        Ok(_) => Error::failed_precondition("it is not a directory"),
        Err(_) => not_found(),
    }
}

impl<P: Provider> Filesystem for ObjectStorage<P> {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        Ok(Capabilities::IMPLICIT_PARENTS | Capabilities::REPLACE | Capabilities::CREATE_NEW)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        Ok(self.describe(path)?.metadata)
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        let (bucket, location) = self.locate(path)?;
        match directory::list(&bucket, &location.key)? {
            Some(listing) => Ok(listing),
            None if location.key.is_root() || bucket.spawner.run(bucket.has_hidden_marker(&location.key))? => {
                Ok(Box::new(std::iter::empty()))
            }
            None if location.names_directory => Err(not_found()),
            None => Err(no_directory(&bucket, &location)),
        }
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        self.open_reader_for(path, 0, SMALLEST_BLOCK)
    }

    fn open_reader_for(&self, path: &FsPath, offset: i64, length: u64) -> Result<Box<dyn ReadableFile>> {
        let (bucket, location) = self.locate(path)?;
        Ok(Box::new(reader::open(bucket, &location, offset, length)?))
    }

    fn concurrency(&self, _: &FsPath) -> Result<u32> {
        Ok(CONCURRENCY as u32)
    }

    fn open_writer(&self, path: &FsPath, mode: WriteMode) -> Result<Box<dyn WritableFile>> {
        self.open_writer_with(path, &WriteOptions::new(mode))
    }

    fn open_writer_with(&self, path: &FsPath, options: &WriteOptions) -> Result<Box<dyn WritableFile>> {
        let (mut bucket, location) = self.locate(path)?;
        bucket.parts = bucket.parts.for_size(options.size.unwrap_or(0));
        let mode = target::admit(&bucket, &location, options)?;
        Ok(Box::new(Writer::new(bucket, location.key, mode, self.services.clone())))
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        let (bucket, location) = self.locate(path)?;
        match bucket.find(&Location { names_directory: location.key.is_root(), ..location })? {
            Found::Nothing => Ok(()),
            _ => Err(name_is_taken()),
        }
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        let (bucket, location) = self.locate(path)?;
        bucket.delete(vec![bucket.object(&location)?.location])
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        let (bucket, location) = self.locate(path)?;
        if self.list(path)?.next().transpose()?.is_some() {
            return Err(Error::failed_precondition("it is not empty"));
        }
        if location.key.is_root() {
            return Err(Error::failed_precondition("it is a bucket"));
        }
        bucket.delete(directory::marker_of(&bucket, &location.key).into_iter().collect())?;
        self.warn_of_markers(&bucket, &location)
    }

    fn copy(&self, from: &FsPath, to: &FsPath) -> Result<()> {
        self.copy_with(from, to, &WriteOptions::new(WriteMode::REPLACE))
    }

    fn copy_with(&self, from: &FsPath, to: &FsPath, options: &WriteOptions) -> Result<()> {
        let ((bucket, source), (_, target)) = (self.locate(from)?, self.locate(to)?);
        let size = || options.size.map_or_else(|| bucket.object(&source).map(|object| object.size), Ok);
        // Two buckets may be on different servers, or have different credentials.
        if !P::ABILITIES.copies || source.bucket != target.bucket || source.names_directory || size()? > LARGEST_COPY {
            return Err(Error::unimplemented("the server cannot make this copy"));
        }
        target::admit(&bucket, &target, options)?;
        bucket.run(bucket.store.copy(&source.key, &target.key))
    }

    fn same_file(&self, first: &FsPath, second: &FsPath) -> Result<bool> {
        let (first, second) = (Location::parse(first)?, Location::parse(second)?);
        // An access point is a second name of a bucket.
        if first.key == second.key && first.bucket != second.bucket {
            return Err(Error::unimplemented("the two buckets may be one"));
        }
        Ok(first.key == second.key)
    }

    fn delete_tree(&self, path: &FsPath) -> Result<()> {
        let (bucket, location) = self.locate(path)?;
        ensure!(!location.key.is_root(), "it is a whole bucket; name what is in it");
        match bucket.find(&location)? {
            Found::Nothing => Err(not_found()),
            Found::Directory => {
                directory::delete_tree(&bucket, &location.key)?;
                self.warn_of_markers(&bucket, &location)
            }
            Found::Object(_) if bucket.is_directory(&location.key)? => {
                Err(Error::failed_precondition("a file and a directory both have that name; delete the file first"))
            }
            Found::Object(_) => bucket.delete(vec![location.key]),
        }
    }

    fn describe(&self, path: &FsPath) -> Result<Entry> {
        let (bucket, location) = self.locate(path)?;
        let found = match location.names_directory {
            true => bucket.find(&location)?,
            false => match bucket.run(bucket.store.get_opts(&location.key, GetOptions::new().with_head(true))) {
                Ok(GetResult { meta, attributes, .. }) => {
                    let content_type = attributes.get(&Attribute::ContentType).map(|value| value.to_string());
                    return Ok(directory::entry("", &meta).with_content_type(content_type));
                }
                Err(error) => bucket.explain(&location, error)?,
            },
        };
        match found {
            Found::Object(object) => Ok(directory::entry("", &object)),
            Found::Directory => Ok(Entry::new("", Metadata::directory())),
            Found::Nothing => Err(not_found()),
        }
    }

    fn sign(&self, path: &FsPath, lifetime: Duration) -> Result<String> {
        let (bucket, location) = self.locate(path)?;
        ensure!(!location.names_directory, "it is the name of a directory");
        ensure!(lifetime.as_secs() > 0 && lifetime <= LONGEST_SIGNATURE, "a signature lasts from a second to 7 days");
        let signer = bucket.signer.as_ref().ok_or_else(|| Error::failed_precondition("'skip_signature' is set"))?;
        Ok(bucket.run(signer.signed_url(http::Method::GET, &location.key, lifetime))?.into())
    }

    fn open_extender(&self, path: &FsPath, version: &str) -> Result<Box<dyn WritableFile>> {
        let (bucket, location) = self.locate(path)?;
        Ok(Box::new(extender::open(&bucket, &location, version, self.services.clone())?))
    }
}
