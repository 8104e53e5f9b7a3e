//! The platform tag of a wheel, which follows from what its library needs of a system.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::path::Path;

use clap::ValueEnum;
use opdock_check::plugin::Needs;
use opdock_host::{Error, LogLevel, Result};
use opdock_plugin_api::ensure;

use crate::console;

/// The minor version of the glibc that projects are linked to, which is the oldest that opdock itself runs on.
pub(super) const GLIBC: u32 = 28;
/// The oldest macOS that a native build there is for.
pub(super) const MACOS: &str = "11.0";

/// The libraries that every manylinux system has.
const SYSTEM_LIBRARIES: &str = "ld-linux-aarch64.so.1 ld-linux-x86-64.so.2 libGL.so.1 libICE.so.6 libSM.so.6 \
    libX11.so.6 libXext.so.6 libXrender.so.1 libanl.so.1 libatomic.so.1 libc.so.6 libdl.so.2 libexpat.so.1 \
    libgcc_s.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0 libm.so.6 libmvec.so.1 libnsl.so.1 \
    libpthread.so.0 libresolv.so.2 librt.so.1 libstdc++.so.6 libutil.so.1 libz.so.1";

const FAMILIES: [&str; 6] = ["GLIBCXX", "CXXABI", "CXXABI_TM", "GCC", "LIBATOMIC", "ZLIB"];

/// From a minor version of glibc on, the latest symbols of each family that every system has, as auditwheel has them.
const POLICIES: [(u32, [&str; FAMILIES.len()]); 6] = [
    (GLIBC, ["3.4.24", "1.3.11", "1", "7.0.0", "1.2", "1.2.9"]),
    (31, ["3.4.28", "1.3.12", "1", "7.0.0", "1.2", "1.2.9"]),
    (34, ["3.4.29", "1.3.13", "1", "11.0", "1.2", "1.2.9"]),
    (35, ["3.4.30", "1.3.13", "1", "12.0.0", "1.2", "1.2.9"]),
    (37, ["3.4.30", "1.3.13", "1", "12.0.0", "1.2", "1.2.12"]),
    (39, ["3.4.33", "1.3.15", "1", "14.0.0", "1.2", "1.2.12"]),
];

/// The symbol versions without a number that a wheel may use, and the minor version of glibc that each calls for.
const UNNUMBERED: [(&str, u32); 2] = [("CXXABI_FLOAT128", GLIBC), ("GLIBC_ABI_DT_RELR", 36)];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Arch {
    #[value(name = "x86_64", aliases = ["x86-64", "amd64"])]
    X86_64,
    #[value(alias = "arm64")]
    Aarch64,
}

impl Arch {
    pub(super) fn own() -> Result<Arch> {
        Arch::from_str(ARCH, false).map_err(|_| Error::unimplemented(format!("on {ARCH}, give --target or --native")))
    }

    /// Whether this process can load a Linux library for it.
    pub(super) fn runs_here(self) -> bool {
        OS == "linux" && self.to_string() == ARCH
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Arch::X86_64 { "x86_64" } else { "aarch64" })
    }
}

/// The tag that promises nothing but this kind of machine.
pub(super) fn native_tag() -> String {
    let arch = match (OS, ARCH) {
        ("macos" | "windows", "aarch64") => "arm64",
        ("windows", "x86_64") => "amd64",
        _ => ARCH,
    };
    match OS {
        "macos" => format!("macosx_{}_{arch}", MACOS.replace('.', "_")),
        "windows" => format!("win_{arch}"),
        _ => format!("{OS}_{arch}"),
    }
}

/// The tag of the oldest systems that a library runs on, and their processor.
pub(super) fn manylinux_tag(library: &Path) -> Result<(String, Arch)> {
    let needs = Needs::read(library).ok_or_else(|| Error::invalid_argument("it is not a shared library for Linux"))?;
    let arch = needs.architecture.and_then(|name| Arch::from_str(name, false).ok());
    let arch = arch.ok_or_else(|| Error::unimplemented("the library is for neither x86_64 nor aarch64"))?;
    let (glibc, cause) = oldest_glibc(&needs).map_err(|error| {
        let advice = "link that statically, or give --native for a wheel that is just for this machine";
        Error::failed_precondition(format!("{error}, which not every Linux has; {advice}"))
    })?;
    if glibc > GLIBC {
        let text = format!(
            "the library needs {cause}, so the wheel installs only where glibc is 2.{glibc} or later; \
             one that `opdock package` builds with Cargo, or with make's $(CC), needs 2.{GLIBC}"
        );
        console::log(LogLevel::WARNING, "opdock", &text);
    }
    Ok((format!("manylinux_2_{glibc}_{arch}"), arch))
}

/// Its minor version, and the symbols that call for it.
fn oldest_glibc(needs: &Needs) -> Result<(u32, String)> {
    for library in &needs.libraries {
        ensure!(SYSTEM_LIBRARIES.split(' ').any(|known| known == library), "the library needs {library}");
    }
    let numbered = needs.versions.iter().map(|(family, own)| (glibc_with(family, own), format!("{family}_{own}")));
    let listed = |name: &String| UNNUMBERED.iter().find(|row| row.0 == name).map(|row| row.1);
    let mut oldest = (GLIBC, String::new());
    for (glibc, name) in numbered.chain(needs.unnumbered.iter().map(|name| (listed(name), name.clone()))) {
        let glibc = glibc.ok_or_else(|| Error::invalid_argument(format!("the library needs the symbols of {name}")))?;
        oldest = oldest.max((glibc, name));
    }
    Ok(oldest)
}

fn glibc_with(family: &str, version: &str) -> Option<u32> {
    let numbers = |version: &str| version.split('.').filter_map(|part| part.parse().ok()).collect::<Vec<u32>>();
    if family == "GLIBC" {
        // auditwheel knows of no system between these policies.
        let minor = *numbers(version).get(1)?;
        return Some([GLIBC, 31, 34].into_iter().find(|known| *known >= minor).unwrap_or(minor));
    }
    let column = FAMILIES.iter().position(|known| *known == family)?;
    POLICIES.iter().find(|(_, latest)| numbers(version) <= numbers(latest[column])).map(|policy| policy.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn glibc_for(versions: &[(&str, &str)], unnumbered: &[&str]) -> Option<u32> {
        let versions = versions.iter().map(|&(family, version)| (family.into(), version.into())).collect();
        let unnumbered = unnumbered.iter().map(ToString::to_string).collect();
        let needs = Needs { architecture: None, libraries: vec!["libc.so.6".into()], versions, unnumbered };
        oldest_glibc(&needs).ok().map(|found| found.0)
    }

    #[test]
    fn the_tag_follows_the_latest_symbols_of_any_family() {
        assert_eq!(glibc_for(&[("GLIBC", "2.2.5")], &[]), Some(28));
        assert_eq!(glibc_for(&[("GLIBC", "2.29")], &[]), Some(31));
        assert_eq!(glibc_for(&[("GLIBC", "2.43")], &[]), Some(43));
        assert_eq!(glibc_for(&[("GLIBC", "2.14"), ("GLIBCXX", "3.4.30")], &[]), Some(35));
        assert_eq!(glibc_for(&[("GLIBC", "2.34")], &["GLIBC_ABI_DT_RELR"]), Some(36));
        assert_eq!(glibc_for(&[("GLIBCXX", "3.4.99")], &[]), None);
        assert_eq!(glibc_for(&[], &["GLIBC_PRIVATE"]), None);
    }
}
