//! Stands between a host and its real child, and falsifies the child's replies: `lying_child LIE PROGRAM ARGUMENT...`.
//!
//! | Lie | What it does |
//! |---|---|
//! | `HEX>HEX` | replaces those bytes wherever a reply has them |
//! | `unsealed`, `small`, `missing` | replaces or drops the shared memory that comes with a reply |
//! | `flip:N` | changes a byte in each reply from some point after the load, as `N` decides |

use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(8));

/// Ends this process when the other end has gone.
fn receive(socket: &UnixStream, bytes: &mut [u8]) -> Vec<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::WAITALL);
    if !received.is_ok_and(|received| received.bytes == bytes.len()) {
        std::process::exit(0);
    }
    let rights = |message| if let RecvAncillaryMessage::ScmRights(files) = message { Some(files) } else { None };
    control.drain().filter_map(rights).flatten().collect()
}

fn send(socket: &UnixStream, bytes: &[u8], files: &[OwnedFd]) {
    let (mut space, files) = ([MaybeUninit::uninit(); SPACE], files.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).unwrap();
}

/// Passes on one message, which is a mark, a length and a body.
fn pass(mut from: &UnixStream, to: &UnixStream, change: impl FnOnce(&mut Vec<u8>, &mut Vec<OwnedFd>)) {
    let mut header = [0; 8];
    let mut files = receive(from, &mut header);
    let mut body = vec![0; u32::from_le_bytes(header[4..].try_into().unwrap()) as usize];
    from.read_exact(&mut body).unwrap();
    change(&mut body, &mut files);
    send(to, &[&header[..4], &(body.len() as u32).to_le_bytes(), &body].concat(), &files);
}

fn memory(size: u64, seals: SealFlags) -> OwnedFd {
    let file = rustix::fs::memfd_create("lie", MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::fs::ftruncate(&file, size).and(rustix::fs::fcntl_add_seals(&file, seals)).unwrap();
    file
}

fn falsify(lie: &str, reply: usize, body: &mut Vec<u8>, files: &mut Vec<OwnedFd>) {
    let hex =
        |text: &str| text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect::<Vec<_>>();
    match (lie, lie.split_once('>'), lie.strip_prefix("flip:")) {
        ("missing", ..) => files.clear(),
        ("unsealed", ..) => files.fill_with(|| memory(64 << 20, SealFlags::empty())),
        ("small", ..) => files.fill_with(|| memory(4096, SealFlags::SHRINK | SealFlags::GROW)),
        (_, Some((from, to)), _) => {
            let from = hex(from);
            if let Some(start) = body.windows(from.len()).position(|window| window == from) {
                body.splice(start..start + from.len(), hex(to));
            }
        }
        (_, _, Some(seed)) if reply >= 2 + seed.parse::<usize>().unwrap() % 4 => {
            let (seed, len) = (seed.parse::<usize>().unwrap() / 4, body.len());
            body[seed % len] ^= [0x01, 0x80, 0xff][seed % 3];
        }
        _ => {}
    }
}

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let parent = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let (child, theirs) = UnixStream::pair().unwrap();
    #[expect(clippy::zombie_processes, reason = "it dies with this process")]
    Command::new(&args[1]).args(&args[2..]).stdin(OwnedFd::from(theirs)).spawn().unwrap();
    loop {
        let (above, lie) = (UnixStream::from(receive(&parent, &mut [0]).remove(0)), args[0].clone());
        let (below, theirs) = UnixStream::pair().unwrap();
        send(&child, &[0], &[theirs.into()]);
        std::thread::spawn(move || {
            for reply in 0.. {
                pass(&above, &below, |_, _| {});
                pass(&below, &above, |body, files| falsify(&lie, reply, body, files));
            }
        });
    }
}
