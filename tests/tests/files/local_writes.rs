//! A local write keeps what the old file had, is durable, and survives a kill or a full disk.

#![allow(unsafe_code)]

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host};
use opdock_tests::{assert_fails, succeed};

use crate::fixture::Fixture;

const CHILD_FILE: &str = "OPDOCK_TEST_CHILD_FILE";

/// Runs the current test again in a process of its own, in which [`file_of_child`] gives `file`.
fn child(file: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(CHILD_FILE, file);
    command
}

fn file_of_child() -> Option<PathBuf> {
    std::env::var_os(CHILD_FILE).map(Into::into)
}

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn a_replacement_keeps_the_permissions_and_a_new_copy_takes_its_sources() {
    let fixture = Fixture::new(&["f=old", "private=1"]);
    fs::set_permissions(fixture.path("private"), Permissions::from_mode(0o700)).unwrap();
    for bits in [0o600, 0o666, 0o751] {
        fs::set_permissions(fixture.path("f"), Permissions::from_mode(bits)).unwrap();
        fixture.files().write(fixture.path("f"), "new").unwrap();
        assert_eq!(mode(fixture.path("f")), bits);
        fixture.files().copy(fixture.path("private"), fixture.path("f")).unwrap();
        assert_eq!(mode(fixture.path("f")), bits);
    }
    fixture.files().copy(fixture.path("private"), fixture.path("copy")).unwrap();
    assert_eq!(mode(fixture.path("copy")), 0o700);
}

#[test]
fn a_new_file_has_the_usual_permissions_and_not_those_of_a_temporary_one() {
    let fixture = Fixture::new(&["usual="]);
    fixture.files().write(fixture.path("f"), "").unwrap();
    assert_eq!(mode(fixture.path("f")), mode(fixture.path("usual")));
}

#[test]
fn a_write_goes_through_links_even_dangling_ones() {
    let fixture = Fixture::new(&["d/f=old", "d/l>f", "dangling>d/g", "loop>loop", "outer>d/l"]);
    let files = fixture.files();
    assert_fails(files.open_writer(fixture.path("dangling"), WriteMode::CREATE_NEW), Code::ALREADY_EXISTS, &[]);
    assert_fails(files.write(fixture.path("loop"), ""), Code::FAILED_PRECONDITION, &["circle"]);
    files.write(fixture.path("outer"), "new").unwrap();
    files.write(fixture.path("dangling"), "made").unwrap();
    assert_eq!(fixture.tree(), ["d/f=new", "d/g=made", "d/l>f", "dangling>d/g", "loop>loop", "outer>d/l"]);
}

#[test]
fn the_null_device_takes_a_write_and_stays_a_device() {
    let host = Host::new();
    let mut writer = host.files().open_writer("/dev/null", WriteMode::REPLACE).unwrap();
    writer.append(b"gone").unwrap();
    writer.sync().unwrap();
    writer.close().unwrap();
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());
    assert_eq!(host.files().read("/dev/null").unwrap(), b"");
}

#[test]
fn a_pipe_carries_a_copy_and_stays_a_pipe() {
    let fixture = Fixture::new(&[]);
    let (files, pipe, bytes) = (fixture.files(), fixture.path("pipe"), vec![7; 300_000]);
    succeed(Command::new("mkfifo").arg(&pipe));
    std::thread::scope(|scope| {
        scope.spawn(|| files.write(&pipe, &bytes).unwrap());
        files.copy(&pipe, fixture.path("f")).unwrap();
    });
    assert!(fs::read(fixture.path("f")).unwrap() == bytes);
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
    let refusal = fixture.host.transfer().copy_tree(fixture.path(""), "mem://d");
    assert_fails(refusal, Code::FAILED_PRECONDITION, &["pipe", "not a regular file"]);
}

#[test]
fn after_a_kill_at_any_moment_the_file_is_wholly_old_or_wholly_new() {
    let size = |version: u8| 200_000 + 1000 * usize::from(version);
    if let Some(file) = file_of_child() {
        let host = Host::new();
        eprintln!("ready");
        for version in (1..=u8::MAX).cycle().take(100_000) {
            let mut writer = host.files().open_writer(&file, WriteMode::REPLACE).unwrap();
            vec![version; size(version)].chunks(70_000).for_each(|chunk| writer.append(chunk).unwrap());
            writer.close().unwrap();
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (file, mut has_seen_new) = (folder.path().join("f"), false);
    // The delays go on growing until one is long enough for a write, however slow the machine.
    for round in 0..1000 {
        fs::write(&file, vec![0; size(0)]).unwrap();
        let mut writer = child(&file).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(writer.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap(), "ready");
        std::thread::sleep(Duration::from_micros(round * 137));
        writer.kill().unwrap();
        assert_eq!(writer.wait().unwrap().code(), None, "it ended before it was killed");
        let bytes = fs::read(&file).unwrap();
        assert!(bytes == vec![bytes[0]; size(bytes[0])], "round {round}");
        has_seen_new |= bytes[0] != 0;
        if has_seen_new && round >= 60 {
            return;
        }
    }
    panic!("no write ever closed");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_device_is_an_error_at_close_at_the_latest() {
    for mode in [WriteMode::REPLACE, WriteMode::TRUNCATE, WriteMode::APPEND] {
        let mut writer = Host::new().files().open_writer("/dev/full", mode).unwrap();
        writer.append(b"buffered").unwrap();
        assert_fails(writer.close(), Code::RESOURCE_EXHAUSTED, &["/dev/full", "No space"]);
    }
}

#[test]
fn running_out_of_room_keeps_the_old_file_and_the_source_of_a_move() {
    if let Some(file) = file_of_child() {
        // SAFETY: neither call takes a pointer that it keeps.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 1000, rlim_max: 1000 }), 0);
        }
        let host = Host::new();
        let (files, large) = (host.files(), file.with_file_name("large"));
        files.copy(&large, "mem://large").unwrap();
        for outcome in [files.write(&file, [7; 2000]), files.copy(&large, &file), files.rename("mem://large", &file)] {
            assert_fails(outcome, Code::RESOURCE_EXHAUSTED, &[file.to_str().unwrap()]);
        }
        return assert_eq!(files.stat("mem://large").unwrap().size, Some(2000));
    }
    let before = ["f=old", &format!("large={}", "x".repeat(2000))];
    let fixture = Fixture::new(&before);
    let output = succeed(&mut child(&fixture.path("f")));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    assert_eq!(fixture.tree(), before);
}

/// This program's own `fsync` takes the place of the C library's, and shows what is synced when.
#[cfg(target_os = "linux")]
mod durability {
    use std::cell::RefCell;

    use super::*;

    /// For each sync, whether it was of a directory, and what the watched file held.
    type Syncs = Vec<(bool, String)>;

    thread_local! {
        static WATCH: RefCell<Option<(PathBuf, Syncs)>> = const { RefCell::new(None) };
    }

    #[unsafe(no_mangle)]
    extern "C" fn fsync(descriptor: libc::c_int) -> libc::c_int {
        WATCH.with_borrow_mut(|watch| {
            if let Some((file, syncs)) = watch {
                let is_dir = Path::new(&format!("/proc/self/fd/{descriptor}")).is_dir();
                syncs.push((is_dir, fs::read_to_string(file).unwrap()));
            }
        });
        // SAFETY: the system call takes only a number.
        unsafe { libc::syscall(libc::SYS_fsync, descriptor) as libc::c_int }
    }

    fn syncs_of(mode: WriteMode) -> Syncs {
        let fixture = Fixture::new(&["f=old"]);
        WATCH.set(Some((fixture.path("f"), Vec::new())));
        let mut writer = fixture.files().open_writer(fixture.path("f"), mode).unwrap();
        writer.append(b"new").unwrap();
        if mode.is_in_place() {
            writer.sync().unwrap();
        }
        writer.close().unwrap();
        WATCH.take().unwrap().1
    }

    #[test]
    fn close_syncs_the_bytes_before_the_rename_and_the_directory_after_it() {
        assert_eq!(syncs_of(WriteMode::REPLACE), [(false, "old".into()), (true, "new".into())]);
    }

    #[test]
    fn sync_covers_the_bytes_and_the_name_of_a_file_written_in_place() {
        assert_eq!(syncs_of(WriteMode::TRUNCATE), [(false, "new".into()), (true, "new".into())]);
    }
}
