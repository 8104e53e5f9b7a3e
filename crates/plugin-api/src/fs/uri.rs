//! The parts of a URI.

use super::FsPath;
use crate::secrets::{is_web, mask_uri};

/// Whether this may stand before `://`.
pub fn is_scheme(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.iter().all(|c| c.is_ascii_alphanumeric() || b"+-.".contains(c))
}

/// What precedes `://`, as typed, if that is a scheme.
pub fn scheme_of(uri: &FsPath) -> Option<&str> {
    let bytes = uri.as_bytes();
    let (name, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b':')?);
    str::from_utf8(name).ok().filter(|_| rest.starts_with(b"://") && is_scheme(name))
}

impl FsPath {
    /// The URI for a message: without the password before its host, and without a query, which may be signed. A web
    /// address's user name goes too, since tokens are put there.
    pub fn without_secrets(&self) -> String {
        mask_uri(&self.to_string())
    }

    /// A web address up to its query or fragment. Any other URI stays whole, since `?` and `#` are part of its names.
    pub fn without_query(&self) -> &FsPath {
        let bytes = self.as_bytes();
        let end = bytes.iter().position(|byte| b"?#".contains(byte)).filter(|_| scheme_of(self).is_some_and(is_web));
        FsPath::new(&bytes[..end.unwrap_or(bytes.len())])
    }

    /// The last name in the URI, which a copy of it takes. It has nothing of a web address's user or query.
    ///
    /// ```
    /// # use opdock_plugin_api::fs::FsPath;
    /// let name = |uri| FsPath::new(uri).file_name().map(ToString::to_string);
    /// assert_eq!(name("https://host/a/x.npy?sig=a/b").unwrap(), "x.npy");
    /// assert_eq!(name("https://user:password@host/").unwrap(), "host");
    /// assert_eq!(name("a/what?/").unwrap(), "what?");
    /// assert_eq!(name("mem://"), None);
    /// ```
    pub fn file_name(&self) -> Option<&FsPath> {
        let scheme = scheme_of(self);
        let mut path = &self.without_query().as_bytes()[scheme.map_or(0, |scheme| scheme.len() + "://".len())..];
        let authority = path.split(|byte| *byte == b'/').next().unwrap_or_default();
        if let Some(end) = authority.iter().rposition(|byte| *byte == b'@')
            && scheme.is_some_and(|scheme| is_web(scheme) || authority[..end].contains(&b':'))
        {
            path = &path[end + 1..];
        }
        path.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty()).map(FsPath::new)
    }
}
