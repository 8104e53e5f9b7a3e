//! What is looked at before an object is written, all in one round trip.

use futures_util::future::{OptionFuture, join3};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use opdock_plugin_api::fs::{WriteMode, WriteOptions};
use opdock_plugin_api::{Code, Error, Result};

use super::bucket::Bucket;
use super::location::Location;
use super::writer::{has_changed, name_is_taken};
use crate::failure;

/// The condition on which the object is written. Looking first spares a useless upload; the last request decides.
///
/// A target that would hide a directory, or be hidden by a file, is refused. Credentials that cannot look are trusted.
pub(super) fn admit(bucket: &Bucket, target: &Location, options: &WriteOptions) -> Result<PutMode> {
    let (key, must_be_new) = (&target.key, options.mode != WriteMode::REPLACE);
    let (has_condition, is_unknown) = (must_be_new || options.version.is_some(), !options.is_checked);
    let (object, is_directory, above) = bucket.spawner.run(join3(
        OptionFuture::from((has_condition && !target.names_directory).then(|| bucket.store.head(key))),
        OptionFuture::from(is_unknown.then(|| bucket.ask_is_directory(key))),
        OptionFuture::from((is_unknown && !bucket.abilities.lists_below_objects).then(|| bucket.object_above(key))),
    ));
    let is_directory = match is_directory {
        Some(Err(error)) if error.code() != Code::PERMISSION_DENIED => return Err(error),
        answer => matches!(answer, Some(Ok(true))),
    };
    let mode = match (&options.version, object.map(|object| object.map_err(failure::of_store))) {
        (Some(_), Some(Ok(ObjectMeta { e_tag: None, .. }))) => return Err(failure::no_version()),
        (Some(expected), Some(Ok(ObjectMeta { e_tag, version, .. }))) if e_tag.as_ref() == Some(expected) => {
            // Google's condition is on a generation, which a server that only imitates it does not give.
            if bucket.abilities.needs_generation && version.is_none() {
                return Err(failure::no_version());
            }
            PutMode::Update(UpdateVersion { e_tag, version })
        }
        (Some(_), Some(Err(error))) if error.code() != Code::NOT_FOUND => return Err(error),
        (Some(_), _) => return Err(has_changed()),
        (None, _) if !must_be_new => PutMode::Overwrite,
        (None, object) if is_directory || matches!(object, Some(Ok(_))) => return Err(name_is_taken()),
        (None, _) => PutMode::Create,
    };
    match above.flatten() {
        _ if is_directory => Err(Error::failed_precondition("it is a directory")),
        _ if target.names_directory => Err(Error::failed_precondition("a name that ends in '/' is a directory's")),
        Some(file) => Err(Error::failed_precondition(format!("'{file}' is a file, not a directory"))),
        None => Ok(mode),
    }
}
