//! Replacing, copying or moving something never lets more people use it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use opdock_host::TransferKind;
use opdock_tests::build_dir;
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::fixture::Fixture;

const ACL: &str = "system.posix_acl_access";

fn on_disk(entries: &[&str]) -> Fixture {
    Fixture::inside(tempfile::tempdir_in(build_dir()).unwrap(), entries, &[])
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Lets the owner read and write, and also by name. The group has no rights, though the mode shows the mask, `rw`.
fn acl() -> Vec<u8> {
    let own = std::os::unix::fs::MetadataExt::uid(&fs::metadata("/proc/self").unwrap());
    let entries = [(1, 6, u32::MAX), (2, 6, own), (4, 0, u32::MAX), (16, 6, u32::MAX), (32, 0, u32::MAX)];
    let words = entries.into_iter().flat_map(|(tag, rights, who): (u32, u32, _)| [tag | rights << 16, who]);
    std::iter::once(2).chain(words).flat_map(u32::to_le_bytes).collect()
}

fn set(path: impl AsRef<Path>, name: &str, value: &[u8]) {
    setxattr(path.as_ref(), name, value, XattrFlags::empty()).unwrap();
}

fn get(path: impl AsRef<Path>, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    getxattr(path.as_ref(), name, &mut value).ok().map(|len| value[..len].to_vec())
}

#[test]
fn a_replaced_file_keeps_its_acl_and_attributes() {
    let fixture = on_disk(&["f=old", "source=new"]);
    let (files, path) = (fixture.files(), fixture.path("f"));
    set(&path, ACL, &acl());
    set(&path, "user.tag", b"kept");
    files.write(&path, "new").unwrap();
    files.copy(fixture.path("source"), &path).unwrap();
    files.copy("faulty://source", &path).unwrap();
    assert_eq!((get(&path, ACL), get(&path, "user.tag")), (Some(acl()), Some(b"kept".into())));
}

#[test]
fn a_replaced_file_takes_no_acl_from_its_directory() {
    let fixture = on_disk(&["f=old"]);
    chmod(fixture.path("f"), 0o640);
    set(fixture.path(""), "system.posix_acl_default", &acl());
    fixture.files().write(fixture.path("f"), "new").unwrap();
    assert_eq!((get(fixture.path("f"), ACL), mode(fixture.path("f"))), (None, 0o640));
}

#[test]
fn the_mask_of_an_acl_never_becomes_the_rights_of_a_group() {
    let (fixture, other_device) = (on_disk(&["f=1"]), tempfile::tempdir_in("/dev/shm").unwrap());
    set(fixture.path("f"), ACL, &acl());
    fixture.files().copy(fixture.path("f"), fixture.path("copy")).unwrap();
    assert_eq!((mode(fixture.path("f")), mode(fixture.path("copy"))), (0o660, 0o600));
    fixture.files().rename(fixture.path("f"), other_device.path().join("f")).unwrap();
    assert_eq!(get(other_device.path().join("f"), ACL), Some(acl()));
}

#[test]
fn a_private_tree_stays_private_through_every_scheme_that_has_permissions() {
    let modes = [("e/f", 0o600), ("e/run", 0o700), ("e", 0o500), ("", 0o700)];
    for kind in [TransferKind::CopyTree, TransferKind::Move] {
        let fixture = Fixture::new(&["d/e/f=1", "d/e/run=2"]);
        let modes = modes.map(|(name, mode)| (name, if kind == TransferKind::Move { mode | 0o200 } else { mode }));
        modes.iter().for_each(|(name, mode)| chmod(fixture.path("d").join(name), *mode));
        let [first, second, last] = ["d", "second", "last"].map(|name| fixture.path(name).display().to_string());
        for pair in [&first, &second, "mem://d", &fixture.archived("d"), &last].windows(2) {
            let kind = if pair[1] == "mem://d" { TransferKind::CopyTree } else { kind };
            let job = fixture.host.transfer().prepare(&[(kind, pair[0], pair[1])]).remove(0).unwrap();
            fixture.host.transfer().run(&job).unwrap();
        }
        assert_eq!(modes.map(|(name, _)| (name, mode(fixture.path("last").join(name)))), modes);
        assert_eq!(mode(fixture.path("a.db")), 0o600);
        for read_only in ["d/e", "second/e", "last/e"].map(|name| fixture.path(name)) {
            fs::set_permissions(read_only, Permissions::from_mode(0o700)).ok();
        }
    }
}

#[test]
fn a_directory_is_private_before_anything_is_put_in_it() {
    let (fixture, mut seen) = (Fixture::new(&["d/f=1"]), Vec::new());
    chmod(fixture.path("d"), 0o700);
    let transfer = fixture.host.transfer().with_progress(|_, _| seen.push(mode(fixture.path("copy"))));
    transfer.copy_tree(fixture.path("d"), fixture.path("copy")).unwrap();
    assert_eq!(seen.first(), Some(&0o700));
}

#[test]
fn a_private_file_that_moves_onto_a_public_one_stays_private() {
    let fixture = Fixture::new(&["private=1", "public=2"]);
    chmod(fixture.path("private"), 0o600);
    chmod(fixture.path("public"), 0o644);
    fixture.files().rename(fixture.path("private"), fixture.archived("f")).unwrap();
    fixture.files().rename(fixture.archived("f"), fixture.path("public")).unwrap();
    assert_eq!((&fixture.tree()[1..], mode(fixture.path("public"))), (&["public=1".to_owned()][..], 0o600));
}
