//! Makes TensorFlow's server listen on one address.
//!
//! It binds the wildcard address whatever its task's is, and has no setting for that. So TensorFlow's libraries get
//! another `bind`, through the slots in which the system's loader has put the real one.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;
use std::{ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use pyo3::prelude::*;

static ADDRESS: OnceLock<SocketAddr> = OnceLock::new();

// Tags in the dynamic section of an ELF file.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// From now on, the libraries that are loaded from `folder` bind `ip` when they ask for `port` on every interface.
/// Gives false if none of them could be changed.
#[pyfunction]
pub(crate) fn confine_listeners(folder: &[u8], ip: IpAddr, port: u16, scope: u32) -> bool {
    let mut address = SocketAddr::new(ip, port);
    if let SocketAddr::V6(address) = &mut address {
        address.set_scope_id(scope);
    }
    let mut search = Search { folder, changed: 0 };
    if cfg!(target_pointer_width = "64") && ADDRESS.set(address).is_ok() {
        // SAFETY: `visit` gets back the type that it is given here, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), ptr::from_mut(&mut search).cast()) };
    }
    search.changed > 0
}

struct Search<'a> {
    folder: &'a [u8],
    changed: usize,
}

unsafe extern "C" fn visit(library: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes a library that stays loaded during the call, and passes on the `Search`.
    unsafe {
        let (library, search) = (&*library, &mut *search.cast::<Search>());
        if CStr::from_ptr(library.dlpi_name).to_bytes().starts_with(search.folder) {
            let segments = slice::from_raw_parts(library.dlpi_phdr.cast(), library.dlpi_phnum.into());
            search.changed += redirect(library.dlpi_addr as usize, segments).unwrap_or(0);
        }
    }
    0
}

/// Puts [`bind`] into each slot that a library has for the system's, and counts those.
///
/// # Safety
/// These are the segments of a 64-bit library that is loaded at `base`.
unsafe fn redirect(base: usize, segments: &[Elf64_Phdr]) -> Option<usize> {
    let segment = |kind| {
        let found = segments.iter().find(|segment| segment.p_type == kind)?;
        Some(base + found.p_vaddr as usize..base + (found.p_vaddr + found.p_memsz) as usize)
    };
    let (dynamic, protected) = (segment(libc::PT_DYNAMIC)?, segment(libc::PT_GNU_RELRO).unwrap_or_default());
    // SAFETY: the loader has used the same tables, so they are mapped and their indices hold. A slot is an aligned
    // pointer, whose page is made writable for the store if the loader has protected it.
    unsafe {
        let entries =
            slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / size_of::<[usize; 2]>());
        let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        // Some loaders make these absolute, and others leave them as they are in the file.
        let address = |tag| value(tag).map(|value| if value < base { base + value } else { value });
        let (symbols, names) = (address(DT_SYMTAB)? as *const Elf64_Sym, address(DT_STRTAB)? as *const c_char);
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(|(start, size)| {
            Some(slice::from_raw_parts(address(start)? as *const Relocation, value(size)? / size_of::<Relocation>()))
        });
        let (page_size, mut changed) = (libc::sysconf(libc::_SC_PAGESIZE) as usize, 0);
        for relocation in tables.flatten() {
            let symbol = &*symbols.add((relocation.info >> 32) as usize);
            if CStr::from_ptr(names.add(symbol.st_name as usize)) != c"bind" || relocation.addend != 0 {
                continue;
            }
            let slot = base + relocation.offset;
            let page = slot - slot % page_size;
            if libc::mprotect(page as *mut c_void, page_size, libc::PROT_READ | libc::PROT_WRITE) == 0 {
                *(slot as *mut Bind) = bind;
                changed += 1;
            }
            if protected.contains(&slot) && page + page_size <= protected.end {
                libc::mprotect(page as *mut c_void, page_size, libc::PROT_READ);
            }
        }
        Some(changed)
    }
}

type Bind = unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int;

/// A socket for IPv6 takes an IPv4 address in its mapped form. One for IPv4 cannot take the other kind.
unsafe extern "C" fn bind(socket: c_int, asked: *const sockaddr, length: socklen_t) -> c_int {
    // SAFETY: the caller keeps the contract of bind(2), so the address has `length` bytes and starts with its family.
    unsafe {
        let is = |family, size| length as usize >= size && c_int::from(asked.read_unaligned().sa_family) == family;
        let own_if = |ip: IpAddr, port: u16| {
            ADDRESS.get().filter(|own| ip.to_canonical().is_unspecified() && u16::from_be(port) == own.port())
        };
        if is(libc::AF_INET6, size_of::<sockaddr_in6>()) {
            let mut address = asked.cast::<sockaddr_in6>().read_unaligned();
            if let Some(own) = own_if(Ipv6Addr::from(address.sin6_addr.s6_addr).into(), address.sin6_port) {
                (address.sin6_addr.s6_addr, address.sin6_scope_id) = match own {
                    SocketAddr::V4(own) => (own.ip().to_ipv6_mapped().octets(), 0),
                    SocketAddr::V6(own) => (own.ip().octets(), own.scope_id()),
                };
                return libc::bind(socket, ptr::from_ref(&address).cast(), size_of_val(&address) as socklen_t);
            }
        } else if is(libc::AF_INET, size_of::<sockaddr_in>()) {
            let mut address = asked.cast::<sockaddr_in>().read_unaligned();
            if let Some(own) = own_if(Ipv4Addr::from(address.sin_addr.s_addr.to_ne_bytes()).into(), address.sin_port) {
                let IpAddr::V4(ip) = own.ip() else {
                    *libc::__errno_location() = libc::EADDRNOTAVAIL;
                    return -1;
                };
                address.sin_addr.s_addr = u32::from_ne_bytes(ip.octets());
                return libc::bind(socket, ptr::from_ref(&address).cast(), size_of_val(&address) as socklen_t);
            }
        }
        libc::bind(socket, asked, length)
    }
}
