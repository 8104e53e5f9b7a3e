//! A host with a local folder, which `faulty://` shows too.

use std::fs;
use std::path::{Path, PathBuf};

use opdock_host::Host;
use opdock_host::fs::Files;
use opdock_tests::{example_c, example_sqlar, load, rust_plugin};
use tempfile::TempDir;

pub struct Fixture {
    pub host: Host,
    folder: TempDir,
}

impl Fixture {
    /// The folder starts with `entries`, in the notation of [`Fixture::tree`].
    pub fn new(entries: &[&str]) -> Fixture {
        Fixture::with_faults(entries, &[])
    }

    pub fn with_faults(entries: &[&str], options: &[(&str, &str)]) -> Fixture {
        Fixture::inside(tempfile::tempdir().unwrap(), entries, options)
    }

    pub fn inside(folder: TempDir, entries: &[&str], options: &[(&str, &str)]) -> Fixture {
        let [root, log] = ["root", "log"].map(|name| folder.path().join(name).display().to_string());
        fs::create_dir(&root).unwrap();
        let builder = Host::builder().option("faulty", "root", &root).option("faulty", "log", &log);
        let host = options.iter().fold(builder, |builder, (key, value)| builder.option("faulty", key, value)).build();
        for plugin in [rust_plugin("faulty_fs"), example_sqlar(), example_c()] {
            load(&host, plugin).unwrap();
        }
        host.link("bucket", crate::bucket::register).unwrap();
        let fixture = Fixture { host, folder };
        entries.iter().for_each(|entry| fixture.add(entry));
        fixture
    }

    pub fn add(&self, entry: &str) {
        let place = |name: &str| {
            fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            self.path(name)
        };
        match (entry.split_once('='), entry.split_once('>')) {
            (Some((name, text)), _) => fs::write(place(name), text),
            (_, Some((name, target))) => std::os::unix::fs::symlink(target, place(name)),
            _ => fs::create_dir_all(self.path(entry)),
        }
        .unwrap();
    }

    pub fn files(&self) -> &Files {
        self.host.files()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("root").join(name)
    }

    /// The URI of a member of `a.db`.
    pub fn archived(&self, name: &str) -> String {
        format!("sqlar://{}!/{name}", self.path("a.db").display())
    }

    /// What is in the folder, sorted: `file=text`, `link>target` and `empty_directory/`. The host plays no part.
    pub fn tree(&self) -> Vec<String> {
        let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
            let entry = entry.unwrap();
            let (path, name) = (entry.path(), entry.path().strip_prefix(self.path("")).unwrap().display());
            match entry.file_type() {
                kind if kind.is_dir() => path.read_dir().unwrap().next().is_none().then(|| format!("{name}/")),
                kind if kind.is_symlink() => Some(format!("{name}>{}", path.read_link().unwrap().display())),
                _ => Some(format!("{name}={}", String::from_utf8_lossy(&fs::read(path).unwrap()))),
            }
        };
        walkdir::WalkDir::new(self.path("")).min_depth(1).sort_by_file_name().into_iter().filter_map(describe).collect()
    }

    /// The calls of these kinds that `faulty://` has had, in order.
    pub fn calls(&self, kinds: &[&str]) -> Vec<String> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        log.lines().filter(|line| kinds.contains(&line.split(' ').next().unwrap())).map(Into::into).collect()
    }
}
