//! The parts of a URI that no message shows. Every [`Error`](crate::Error) and every line of the log passes through here.

const MASK: &str = "***";
const SEPARATOR: &str = "://";
/// What a sentence may put right behind a URI.
const PUNCTUATION: [char; 9] = [':', ',', ';', '.', ')', ']', '}', '\'', '"'];

/// The text with `***` for the secrets of each URI in it. One that starts inside quotes lasts until they close.
pub fn without_secrets(text: String) -> String {
    if !text.contains(SEPARATOR) {
        return text;
    }
    let (mut shown, mut rest) = (String::new(), text.as_str());
    while let Some(separator) = rest.find(SEPARATOR) {
        let start = rest[..separator].trim_end_matches(is_in_scheme).len();
        let (before, uri) = rest.split_at(start);
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let length = match word.chars().rev().find(|c| matches!(c, '\'' | '"')) {
            Some(quote) => uri.match_indices(quote).map(|found| found.0).find(|at| is_boundary(&uri[at + 1..])),
            None => uri.split(char::is_whitespace).next().map(|word| word.trim_end_matches(PUNCTUATION).len()),
        };
        let (uri, after) = uri.split_at(length.unwrap_or(uri.len()));
        shown += before;
        shown += &mask_uri(uri);
        rest = after;
    }
    shown + rest
}

/// One URI, and those that it holds, without the password before a host and without a query, which may be signed. A web
/// address's user name goes too, since tokens are put there.
pub(crate) fn mask_uri(uri: &str) -> String {
    let (mut shown, mut rest) = (String::new(), uri);
    while let Some((before, path)) = rest.split_once(SEPARATOR) {
        let scheme = &before[before.trim_end_matches(is_in_scheme).len()..];
        shown += before;
        shown += SEPARATOR;
        rest = path;
        if scheme.is_empty() || scheme.eq_ignore_ascii_case("file") {
            continue;
        }
        let own = path.split(SEPARATOR).next().unwrap_or_default();
        let (user, query) = (end_of_user(own, is_web(scheme)), start_of_query(own, is_web(scheme)));
        shown += if user.is_some() { MASK } else { "" };
        let host = user.unwrap_or(0);
        match query {
            // Either the password has a `?` or the query has an `@`.
            Some(mark) if mark < host => return shown,
            Some(mark) => return shown + &path[host..=mark] + MASK,
            None => rest = &path[host..],
        }
    }
    shown + rest
}

pub(crate) fn is_web(scheme: &str) -> bool {
    let last = scheme.rsplit('+').next().unwrap_or_default();
    ["http", "https"].iter().any(|web| last.eq_ignore_ascii_case(web))
}

fn is_in_scheme(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+-.".contains(character)
}

fn is_boundary(after: &str) -> bool {
    after.chars().next().is_none_or(|next| next.is_whitespace() || PUNCTUATION.contains(&next))
}

/// The position of the `@` that ends a secret.
fn end_of_user(path: &str, is_web: bool) -> Option<usize> {
    let authority = path.split('/').next().unwrap_or_default();
    if let Some(end) = authority.rfind('@') {
        return (is_web || authority[..end].contains(':')).then_some(end);
    }
    // Secret keys are pasted with their slashes, so after `name:` anything up to an `@` is hidden, unless it is a port.
    let (_, after) = authority.rsplit_once(':')?;
    path.find('@').filter(|_| after.parse::<u16>().is_err() && !after.ends_with(']'))
}

/// The position of the `?`. Outside the web that is also a letter of names and patterns, so `KEY=` has to follow it.
fn start_of_query(path: &str, is_web: bool) -> Option<usize> {
    let is_assignment = |rest: &str| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
        after.len() < rest.len() && after.starts_with('=')
    };
    path.match_indices('?').map(|found| found.0).find(|mark| is_web || is_assignment(&path[mark + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    const MASKED: [(&str, &str); 11] = [
        ("https://h/x.npy?sig=S&a=1#w", "https://h/x.npy?***"),
        ("HTTP://token@h:80/x", "HTTP://***@h:80/x"),
        ("ftp://u:S@S@h/x", "ftp://***@h/x"),
        ("s3://key:S/S@bucket/x", "s3://***@bucket/x"),
        ("az://box/blob?sv=1&sig=S", "az://box/blob?***"),
        ("http://u:S?S@h/x", "http://***"),
        ("http://h?mail=a@b&sig=S", "http://***"),
        ("http://h/x?next=http://h/y&sig=S", "http://h/x?***"),
        ("tar://https://u:S@h/a.tar?sig=S!/m", "tar://https://***@h/a.tar?***"),
        ("file://into/https://u:S@h/x", "file://into/https://***@h/x"),
        ("http://u:it'S@h/x?é=it'S", "http://***@h/x?***"),
    ];

    #[test]
    fn an_error_holds_no_secret_of_a_uri_however_it_is_quoted() {
        for (uri, shown) in MASKED {
            for form in ["@", "cannot read '@': no", "@: no", "(see @), then @.", "write '\"@\"'", "use 'x=@' or @"] {
                let (typed, expected) = (form.replace('@', uri), form.replace('@', shown));
                assert_eq!(Error::internal(&typed).message(), expected);
                assert_eq!(Error::internal("no").context(&typed).message(), format!("{expected}: no"));
                assert_eq!(without_secrets(expected.clone()), expected);
            }
        }
        assert_eq!(Error::internal("'ftp://u:two words@h' is down").message(), "'ftp://***@h' is down");
    }

    #[test]
    fn names_without_secrets_stay_whole() {
        let names = ["s3://b/a?.txt", "az://box@account/x", "http://[::1]/a@b", "http://h:80/a@b", "file://a:b@c?d=e"];
        for name in names.into_iter().chain(["a:b@c", "://", "mem://", "é://é", "sqlar:///a.db!/x@2"]) {
            let text = format!("'{name}' and {name}, by me@home?x=1");
            assert_eq!(without_secrets(text.clone()), text);
        }
    }
}
