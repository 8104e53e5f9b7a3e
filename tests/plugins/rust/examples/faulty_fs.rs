//! `faulty://`: a local folder behind the basic slots, which goes wrong on request.
//!
//! | Option | Meaning |
//! |---|---|
//! | `root` | The folder. |
//! | `log` | A file that gets a line for each call. |
//! | `fail` | `CALL:N` fails the Nth such call. Each entry of a listing is a call to `next`. |
//! | `flaw` | One way to break the contract. |
//! | `name` | A name to add to each listing. |
//! | `concurrency` | How many operations at once it asks for. |
//! | `meet` | `CALL:N` holds up such calls below the top directory until N are running, and logs `running COUNT` for each. |

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use opdock_plugin_api::fs::{
    Capabilities, Entry, FileKind, Filesystem, FsPath, Listing, Metadata, Options, ReadableFile, WritableFile,
    WriteMode,
};
use opdock_plugin_api::{Code, Error, Plugin, Result, export_plugin};

struct Faults {
    root: PathBuf,
    log: Option<File>,
    fail: Option<(String, usize)>,
    calls: AtomicUsize,
    flaw: String,
    name: Option<String>,
    concurrency: u32,
    meet: Option<(String, usize)>,
    /// How many calls that meet are running, and the most that have been.
    running: Mutex<(usize, usize)>,
    arrival: Condvar,
}

impl Faults {
    fn new(options: &Options) -> Result<Faults> {
        let counted =
            |key| options.get(key)?.split_once(':').map(|(call, count)| (call.into(), count.parse().unwrap()));
        Ok(Faults {
            root: options.get("root").ok_or_else(|| Error::invalid_argument("the option 'root' is missing"))?.into(),
            log: options.get("log").map(File::create).transpose()?,
            fail: counted("fail"),
            calls: AtomicUsize::new(0),
            flaw: options.get("flaw").unwrap_or_default().into(),
            name: options.get("name").map(Into::into),
            concurrency: options.get("concurrency").map_or(0, |count| count.parse().unwrap()),
            meet: counted("meet"),
            running: Mutex::default(),
            arrival: Condvar::new(),
        })
    }

    fn record(&self, line: &str) -> Result<()> {
        Ok(self.log.as_ref().map_or(Ok(()), |mut log| log.write_all(format!("{line}\n").as_bytes()))?)
    }

    fn wait_for_others(&self, count: usize) -> Result<()> {
        let mut running = self.running.lock().unwrap();
        *running = (running.0 + 1, running.1.max(running.0 + 1));
        self.record(&format!("running {}", running.0))?;
        self.arrival.notify_all();
        drop(self.arrival.wait_timeout_while(running, Duration::from_secs(5), |(_, most)| *most < count));
        // A call too many would show meanwhile.
        std::thread::sleep(Duration::from_millis(2));
        self.running.lock().unwrap().0 -= 1;
        Ok(())
    }

    /// Records a call, fails it if its turn has come, and gives the local path.
    fn enter(&self, call: &str, path: &FsPath) -> Result<PathBuf> {
        self.record(&format!("{call} {path}"))?;
        if let Some((_, count)) = self.meet.as_ref().filter(|(name, _)| name == call && path.components().count() > 1) {
            self.wait_for_others(*count)?;
        }
        if let Some((_, nth)) = self.fail.as_ref().filter(|(name, _)| name == call)
            && self.calls.fetch_add(1, Ordering::Relaxed) + 1 == *nth
        {
            return Err(Error::new(Code::UNAVAILABLE, format!("injected failure of {call}")));
        }
        let path = path.normalize()?.to_string();
        Ok(self.root.join(match &*self.flaw {
            "decodes" => path.replace("%20", " "),
            "folds_case" => path.to_lowercase(),
            _ => path,
        }))
    }
}

struct Faulty(Arc<Faults>);

impl Filesystem for Faulty {
    fn capabilities(&self, _: &FsPath) -> Result<Capabilities> {
        let mode = if self.0.flaw == "only_in_place" { Capabilities::TRUNCATE } else { Capabilities::REPLACE };
        Ok(Capabilities::DIRECTORIES | mode)
    }

    fn concurrency(&self, _: &FsPath) -> Result<u32> {
        Ok(self.0.concurrency)
    }

    fn stat(&self, path: &FsPath) -> Result<Metadata> {
        if self.0.flaw == "endless" {
            return Ok(Metadata::directory());
        }
        let found = fs::metadata(self.0.enter("stat", path)?)?;
        Ok(if found.is_dir() { Metadata::directory() } else { Metadata::file(found.len()) }
            .modified_at(found.modified().ok().filter(|_| self.0.flaw != "no_times")))
    }

    fn list(&self, path: &FsPath) -> Result<Listing> {
        if self.0.flaw == "endless" {
            return Ok(Box::new(["a", "b"].map(|name| Ok(Entry::new(name, Metadata::directory()))).into_iter()));
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.0.enter("list", path)?)? {
            let entry = entry?;
            // Without a kind the host asks `stat`, which calls a link to a directory a directory.
            let kind = match entry.file_type()? {
                kind if kind.is_dir() => FileKind::DIRECTORY,
                kind if kind.is_file() => FileKind::FILE,
                _ => FileKind::UNKNOWN,
            };
            entries.push(Entry::new(entry.file_name(), Metadata::new(kind)));
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.extend(self.0.name.as_ref().map(|name| Entry::new(name, Metadata::file(0))));
        entries.truncate(if self.0.flaw == "first_page_only" { 1000 } else { usize::MAX });
        let faults = self.0.clone();
        Ok(Box::new(entries.into_iter().map(move |entry| faults.enter("next", FsPath::new("")).map(|_| entry))))
    }

    fn open_reader(&self, path: &FsPath) -> Result<Box<dyn ReadableFile>> {
        let file = File::open(self.0.enter("open_reader", path)?)?;
        if file.metadata()?.is_dir() {
            return Err(Error::failed_precondition("it is a directory"));
        }
        Ok(Box::new(Reader(self.0.clone(), file)))
    }

    fn open_writer(&self, path: &FsPath, _: WriteMode) -> Result<Box<dyn WritableFile>> {
        let target = self.0.enter("open_writer", path)?;
        if matches!(&*self.0.flaw, "writes_in_place" | "only_in_place") {
            File::create(&target)?;
        }
        Ok(Box::new(Writer { faults: self.0.clone(), path: path.to_string(), bytes: Vec::new() }))
    }

    fn create_dir(&self, path: &FsPath) -> Result<()> {
        Ok(fs::create_dir(self.0.enter("create_dir", path)?)?)
    }

    fn delete_file(&self, path: &FsPath) -> Result<()> {
        if self.0.flaw == "endless" {
            return Err(Error::failed_precondition("it is a directory"));
        }
        Ok(fs::remove_file(self.0.enter("delete_file", path)?)?)
    }

    fn delete_dir(&self, path: &FsPath) -> Result<()> {
        let path = self.0.enter("delete_dir", path)?;
        Ok(if self.0.flaw == "deletes_full_directories" { fs::remove_dir_all(path) } else { fs::remove_dir(path) }?)
    }
}

struct Reader(Arc<Faults>, File);

impl ReadableFile for Reader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.0.enter("read", FsPath::new(""))?;
        let len = buffer.len();
        Ok(match &*self.0.flaw {
            "short_reads" => self.1.read_at(&mut buffer[..len.min(7)], offset)?,
            "ignores_the_offset" => self.1.read_at(buffer, 0)?,
            "overcounts" => len + 1,
            "ends_early" => 0,
            _ => self.1.read_at(buffer, offset)?,
        })
    }

    fn size(&self) -> Result<u64> {
        Ok(if self.0.flaw == "huge_size" { u64::MAX } else { self.1.metadata()?.len() })
    }
}

struct Writer {
    faults: Arc<Faults>,
    path: String,
    bytes: Vec<u8>,
}

impl WritableFile for Writer {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.faults.enter("append", self.path.as_ref()).map(|_| self.bytes.extend(bytes))
    }

    fn flush(&mut self) -> Result<()> {
        self.faults.enter("flush", self.path.as_ref()).map(drop)
    }

    fn close(self: Box<Self>) -> Result<()> {
        let is_same = || fs::read(self.faults.root.join(&self.path)).is_ok_and(|old| old == self.bytes);
        if self.faults.flaw == "skips_same_contents" && is_same() {
            return Ok(());
        }
        let lost = usize::from(self.faults.flaw == "loses_a_byte");
        Ok(fs::write(self.faults.enter("close", self.path.as_ref())?, &self.bytes[lost..])?)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.faults.flaw == "publishes_on_abort" {
            let _ = self.faults.enter("abort", self.path.as_ref()).map(|path| fs::write(path, &self.bytes));
        }
    }
}

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.filesystem("faulty", |options| Ok(Faulty(Arc::new(Faults::new(options)?))))
}

export_plugin!(register);
