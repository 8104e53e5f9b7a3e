//! The names that a package can have.

use opdock_bridges::python::is_keyword;
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

/// A package of one of these names would hide one that it needs itself.
const NEEDED: [&str; 8] = ["fsspec", "jax", "ml_dtypes", "numpy", "onnxruntime", "opdock", "tensorflow", "torch"];

/// Python imports its own modules before any that are installed.
const STANDARD_MODULES: &str = "\
    abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit audioop base64 bdb \
    binascii bisect builtins bz2 calendar cgi cgitb chunk cmath cmd code codecs codeop collections colorsys \
    compileall compression concurrent configparser contextlib contextvars copy copyreg crypt csv ctypes curses \
    dataclasses datetime dbm decimal difflib dis distutils doctest email encodings ensurepip enum errno faulthandler \
    fcntl filecmp fileinput fnmatch fractions ftplib functools gc genericpath getopt getpass gettext glob graphlib \
    grp gzip hashlib heapq hmac html http idlelib imaplib imghdr imp importlib inspect io ipaddress itertools json \
    keyword lib2to3 linecache locale logging lzma mailbox mailcap marshal math mimetypes mmap modulefinder msilib \
    msvcrt multiprocessing netrc nis nntplib nt ntpath nturl2path numbers opcode operator optparse os ossaudiodev \
    pathlib pdb pickle pickletools pipes pkgutil platform plistlib poplib posix posixpath pprint profile profiling \
    pstats pty pwd py_compile pyclbr pydoc pydoc_data pyexpat queue quopri random re readline reprlib resource \
    rlcompleter runpy sched secrets select selectors shelve shlex shutil signal site smtpd smtplib sndhdr socket \
    socketserver spwd sqlite3 sre_compile sre_constants sre_parse ssl stat statistics string stringprep struct \
    subprocess sunau symtable sys sysconfig syslog tabnanny tarfile telnetlib tempfile termios test textwrap this \
    threading time timeit tkinter token tokenize tomllib trace traceback tracemalloc tty turtle turtledemo types \
    typing unicodedata unittest urllib uu uuid venv warnings wave weakref webbrowser winreg winsound wsgiref xdrlib \
    xml xmlrpc zipapp zipfile zipimport zlib zoneinfo";

/// The name of a distribution or of an extra, in lower case and with `separator` between its words.
pub(super) fn normalized(name: &str, separator: &str) -> Result<String> {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    ensure!(
        name.starts_with(is_letter)
            && name.ends_with(is_letter)
            && name.chars().all(|c| is_letter(c) || "-_.".contains(c)),
        "Python does not take '{}' as a name: use letters and digits, with '-' or '_' between them",
        name.escape_debug()
    );
    let words: Vec<_> = name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect();
    Ok(words.join(separator).to_ascii_lowercase())
}

/// What users import after they have installed the distribution `name`.
pub(super) fn import_name(name: &str) -> Result<String> {
    let advice = "give another with --name, or in the table [project] of pyproject.toml";
    let own = normalized(name, "_").map_err(|error| Error::invalid_argument(format!("{error}; {advice}")))?;
    let conflicts = [
        (own.starts_with(|c: char| c.is_ascii_digit()), "starts with a digit"),
        (is_keyword(&own), "is a keyword"),
        (STANDARD_MODULES.split(' ').any(|module| module == own), "is that of a module of its own"),
        (NEEDED.contains(&own.as_str()), "is that of a package that opdock uses"),
    ];
    for (is_conflict, cause) in conflicts {
        ensure!(!is_conflict, "Python could not import '{own}', since the name {cause}; {advice}");
    }
    Ok(own)
}
