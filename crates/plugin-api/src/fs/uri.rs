//! The scheme of a URI, and the parts of one that no message shows.

use super::FsPath;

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
    /// The URI for a message: without the password before its host, and without the query of a web address, which may
    /// be signed. A web address's user name goes too, since tokens are put there.
    pub fn without_secrets(&self) -> String {
        let Some(scheme) = scheme_of(self).filter(|scheme| !scheme.eq_ignore_ascii_case("file")) else {
            return self.to_string();
        };
        let is_web = ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
        let mut path = self.to_string().split_off(scheme.len() + "://".len());
        if let Some(mark) = path.find('?').filter(|_| is_web) {
            path.replace_range(mark + 1.., "***");
        }
        // Secret keys are pasted with their slashes, so after `name:` anything up to an `@` is hidden, unless it is a port.
        let authority = path.split('/').next().unwrap_or_default();
        let has_password = authority.rsplit_once(':').is_some_and(|(_, rest)| rest.parse::<u16>().is_err());
        let end = match authority.rfind('@') {
            Some(end) => Some(end).filter(|end| is_web || authority[..*end].contains(':')),
            None => path.find('@').filter(|_| has_password),
        };
        if let Some(end) = end {
            path.replace_range(..end, "***");
        }
        format!("{scheme}://{path}")
    }
}
