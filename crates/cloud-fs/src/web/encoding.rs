//! Tells a file that is stored compressed from one that its server has compressed, although it was asked not to.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use object_store::client::HttpResponse;
use opdock_plugin_api::{Error, Result};

use super::resource::header;

/// Each coding, with the endings of the names of files that are stored in it.
const CODINGS: &[(&str, &[&str])] = &[
    ("gzip", &[".gz", ".tgz", ".gzip", ".bgz", ".svgz"]),
    ("br", &[".br"]),
    ("zstd", &[".zst", ".tzst", ".zstd"]),
    ("deflate", &[".zz"]),
    ("compress", &[".z"]),
];

/// An object store compresses nothing, and repeats the coding that an object was stored with.
const OF_OBJECT_STORES: [&str; 3] = ["x-amz-request-id", "x-goog-stored-content-encoding", "x-ms-blob-type"];

/// Whether an answer has to be decompressed to give the file at this path. Only gzip can be.
pub(super) fn is_gzipped_by_server(path: &str, response: &HttpResponse) -> Result<bool> {
    let text = |name| header(response, name).unwrap_or_default().to_ascii_lowercase();
    let (label, path) = (text(CONTENT_ENCODING), path.to_ascii_lowercase());
    let Some((coding, endings)) = CODINGS.iter().find(|row| row.0 == label.trim_start_matches("x-")) else {
        return Ok(false);
    };
    let is_stored_so = endings.iter().any(|ending| path.ends_with(ending))
        || text(CONTENT_TYPE).ends_with(coding)
        || OF_OBJECT_STORES.iter().any(|name| response.headers().contains_key(*name));
    if is_stored_so || *coding == "gzip" {
        return Ok(!is_stored_so);
    }
    Err(Error::failed_precondition(format!("the server compresses it with '{coding}', although it was asked not to")))
}
