//! Names the files that turn up in the place of a library, an archive, a tensor file or a graph.

const LFS: &str = "a Git LFS pointer; fetch the real file with `git lfs pull`";
const ANNEX: &str = "a git-annex pointer; fetch the real file with `git annex get`";
const PAGE: &str = "a web page, as a failed download leaves one; download the file itself";
const TEXT_GRAPH: &str = "a GraphDef in the text format; save it as binary, with `as_text=False`";

const SIGNATURES: [(&[u8], &str); 11] = [
    (b"version https://git-lfs.github.com/spec/", LFS),
    (b"version https://hawser.github.com/spec/", LFS),
    (b"/annex/objects/", ANNEX),
    (b"\x93NUMPY", "an array in NumPy's .npy format"),
    (b"PK\x03\x04", "a zip archive, as .npz files and PyTorch's checkpoints are"),
    (b"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"\x89HDF\r\n", "an HDF5 file"),
    (b"GGUF", "a GGUF file"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"\x7fELF", "a program or a shared library"),
];

/// How many bytes from the start of a file [`identify`] looks at.
pub const IDENTIFY_BYTES: usize = 1024;

/// What a file that could not be read is instead, judging by its start. The answer follows "it is" in a message.
///
/// ```
/// let kind = opdock_plugin_api::fs::identify(b"version https://git-lfs.github.com/spec/v1\n");
/// assert!(kind.unwrap().starts_with("a Git LFS pointer"));
/// ```
pub fn identify(start: &[u8]) -> Option<&'static str> {
    let start = &start[..start.len().min(IDENTIFY_BYTES)];
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
    if let Some((_, kind)) = SIGNATURES.iter().find(|row| start.starts_with(row.0)) {
        return Some(kind);
    }
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'))?;
    let opens = |field: &&str| {
        line.strip_prefix(field).is_some_and(|rest| rest.trim_start_matches([' ', ':']).starts_with(['{', '<']))
    };
    if ["<!doctype html", "<html"].iter().any(|tag| line.starts_with(tag)) {
        Some(PAGE)
    } else {
        ["node", "library", "versions"].iter().any(opens).then_some(TEXT_GRAPH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_named_whatever_comes_before_its_first_word() {
        for graph in ["node {\n", "# proto-file: graph.proto\r\n\r\nnode: {", "\u{feff}  versions{ producer: 1 }"] {
            assert_eq!(identify(graph.as_bytes()), Some(TEXT_GRAPH));
        }
        assert_eq!(identify(b"\n<!DOCTYPE html>"), Some(PAGE));
        for other in [&b""[..], b"nodes are many", b"version 2", b"\n\x12\n\x01x\xff"] {
            assert_eq!(identify(other), None);
        }
    }
}
