//! A new version of an object that starts with the old one, and keeps its content type and other attributes. S3 copies
//! the old contents by itself, once there are enough for a part.

use std::ops::Range;

use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderName, HeaderValue};
use object_store::{GetOptions, PutMode, UpdateVersion};
use opdock_plugin_api::fs::WritableFile;
use opdock_plugin_api::{Code, Error, Result, Services};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::bucket::Bucket;
use super::location::Location;
use super::writer::{Writer, has_changed};
use crate::failure;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

pub(super) fn open(bucket: &Bucket, location: &Location, version: &str, services: Services) -> Result<Writer> {
    start_with_old(bucket, location, version, services).map_err(|error| match error.code() {
        Code::NOT_FOUND | Code::ABORTED => has_changed(),
        _ => error,
    })
}

fn start_with_old(bucket: &Bucket, location: &Location, version: &str, services: Services) -> Result<Writer> {
    let get = |options| bucket.run(bucket.store.get_opts(&location.key, options));
    let old = get(GetOptions::new().with_head(true))?;
    if old.meta.e_tag.is_none() || (bucket.abilities.needs_generation && old.meta.version.is_none()) {
        return Err(failure::no_version());
    }
    if old.meta.e_tag.as_deref() != Some(version) {
        return Err(has_changed());
    }
    let mode = PutMode::Update(UpdateVersion { e_tag: old.meta.e_tag.clone(), version: old.meta.version });
    let mut writer = Writer::new(bucket.clone(), location.key.clone(), mode, services).with_attributes(old.attributes);
    let copied = bucket.parts.copied(old.meta.size);
    copied.iter().try_for_each(|range| writer.start_part(source(location, version, range)?))?;
    writer.wait_until(0)?;

    let rest = copied.last().map_or(0, |range| range.end)..old.meta.size;
    if !rest.is_empty() {
        let answer =
            get(GetOptions { range: Some(rest.into()), if_match: Some(version.into()), ..Default::default() })?;
        // Not every server heeds the condition.
        if answer.meta.e_tag != old.meta.e_tag {
            return Err(has_changed());
        }
        let mut body = answer.into_stream();
        while let Some(bytes) = bucket.run(body.try_next())? {
            writer.append(&bytes)?;
        }
    }
    Ok(writer)
}

/// The headers that have S3 fill a part with a range of this version.
fn source(location: &Location, version: &str, range: &Range<u64>) -> Result<HeaderMap> {
    let headers = [
        (
            "x-amz-copy-source",
            format!("{}/{}", location.bucket, utf8_percent_encode(location.key.as_ref(), ESCAPED_IN_PATH)),
        ),
        ("x-amz-copy-source-if-match", version.into()),
        ("x-amz-copy-source-range", format!("bytes={}-{}", range.start, range.end - 1)),
    ];
    let parse = |(name, value): (_, String)| {
        Ok((HeaderName::from_static(name), HeaderValue::try_from(value).map_err(|_| Error::internal("bad ETag"))?))
    };
    headers.into_iter().map(parse).collect()
}
