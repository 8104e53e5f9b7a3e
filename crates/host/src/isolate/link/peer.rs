//! The other process: the channels to it, the objects that it holds of ours, and how it ended.

use std::any::Any;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use foldhash::HashMap;

use super::channel::{self, Channel, Fault};
use super::message::{Id, PluginRequest, Reply, Request};
use super::segment::Segments;
use super::{Exchange, Process, exchange};
use crate::fork::ThisProcess;
use crate::host::Logger;
use crate::{Code, Error, LogLevel, Result};

/// How often a waiting parent looks at the time, at the child and for a cancellation.
const TICK: Duration = Duration::from_millis(10);
/// How long a child that has closed its sockets gets to end by itself.
const GRACE: Duration = Duration::from_secs(1);
const MAX_IDLE_CHANNELS: usize = 64;
/// The most threads that a parent starts for the calls of a plugin's own threads.
const MAX_THREADS_FOR_CHILD: usize = 1024;
/// That of a program's main thread, where the plugin may have been tested.
const STACK: usize = 8 << 20;

type Object = Arc<dyn Any + Send + Sync>;
type ServePlugin = fn(&mut Exchange, PluginRequest) -> Result<Reply>;

pub(crate) struct Peer {
    role: Role,
    pub(super) logger: Logger,
    home: ThisProcess<()>,
    next_id: AtomicU64,
    /// `None` once the peer has ended, so that what still refers to it costs next to nothing.
    holdings: Mutex<Option<Holdings>>,
    /// A code, and words such as `exited with status 3`.
    fate: OnceLock<(Code, String)>,
    is_fate_known: AtomicBool,
}

enum Role {
    Parent(ServePlugin),
    Child { process: Process, timeout: Option<Duration>, name: OnceLock<String> },
}

pub(super) struct Holdings {
    control: Arc<UnixStream>,
    idle: Vec<Arc<Channel>>,
    exports: HashMap<Id, Object>,
    /// Its objects that we no longer need. They go with the next message.
    pub(super) released: Vec<Id>,
    pub(super) segments: Segments,
}

impl Peer {
    pub(crate) fn child(process: Process, control: UnixStream, timeout: Option<Duration>, logger: Logger) -> Arc<Peer> {
        Peer::new(Role::Child { process, timeout, name: OnceLock::new() }, control, logger)
    }

    pub(crate) fn parent(control: UnixStream, serve: ServePlugin) -> Arc<Peer> {
        Peer::new(Role::Parent(serve), control, Logger::default())
    }

    fn new(role: Role, control: UnixStream, logger: Logger) -> Arc<Peer> {
        let (idle, exports, released, segments) = Default::default();
        let holdings = Mutex::new(Some(Holdings { control: Arc::new(control), idle, exports, released, segments }));
        let (next_id, fate, is_fate_known) = Default::default();
        Arc::new(Peer { role, logger, home: ThisProcess::new(()), next_id, holdings, fate, is_fate_known })
    }

    /// Gives a child the name of its plugin, for messages.
    pub(crate) fn set_name(&self, plugin: &str) {
        if let Role::Child { name, .. } = &self.role {
            name.get_or_init(|| plugin.into());
        }
    }

    pub(super) fn is_child(&self) -> bool {
        matches!(self.role, Role::Child { .. })
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        if let Role::Child { timeout, .. } = self.role { timeout } else { None }
    }

    /// What answers the requests that only a parent may make.
    pub(super) fn plugin_server(&self) -> Option<ServePlugin> {
        if let Role::Parent(serve) = self.role { Some(serve) } else { None }
    }

    /// Whether it is known to have ended, or belongs to a process of which this one is a fork.
    pub(crate) fn is_gone(&self) -> bool {
        self.home.get().is_none() || self.fate.get().is_some()
    }

    /// Asks the system, because a process that the child has forked would keep the sockets open.
    pub(super) fn is_running(&self) -> bool {
        if let Role::Child { process, .. } = &self.role { process.is_running() } else { true }
    }

    /// A number that it has not given before.
    pub(crate) fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// `change` drops no object, since that could call the peer.
    pub(super) fn holdings<T>(&self, change: impl FnOnce(&mut Holdings) -> T) -> Result<T> {
        let changed = self.home.get().and_then(|()| self.lock().as_mut().map(change));
        changed.ok_or_else(|| self.error())
    }

    fn lock(&self) -> MutexGuard<'_, Option<Holdings>> {
        self.holdings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps an object until the peer releases it or ends.
    pub(crate) fn export(&self, object: Object) -> Result<Id> {
        let id = self.new_id();
        self.holdings(|holdings| holdings.exports.insert(id, object.clone())).map(|_| id)
    }

    pub(crate) fn object<T: Any + Send + Sync>(&self, id: Id) -> Result<Arc<T>> {
        let object = self.holdings(|holdings| holdings.exports.get(&id).cloned())?;
        object
            .and_then(|object| object.downcast().ok())
            .ok_or_else(|| self.distrust("an id that leads to no such object"))
    }

    pub(super) fn release(&self, id: Id) {
        drop(self.holdings(|holdings| holdings.exports.remove(&id)));
    }

    pub(crate) fn release_all(&self) {
        drop(self.holdings(|holdings| mem::take(&mut holdings.exports)));
    }

    pub(super) fn take_channel(&self) -> Result<Arc<Channel>> {
        if let Some(channel) = self.holdings(|holdings| holdings.idle.pop())? {
            return Ok(channel);
        }
        let open = || {
            let (ours, theirs) = UnixStream::pair()?;
            let tick = self.is_child().then_some(TICK);
            ours.set_read_timeout(tick).and(ours.set_write_timeout(tick)).map(|()| (ours, theirs))
        };
        let (ours, theirs) =
            open().map_err(|error| Error::resource_exhausted(format!("cannot open a socket: {error}")))?;
        let control = self.holdings(|holdings| holdings.control.clone())?;
        channel::offer(&control, theirs.as_fd()).map_err(|fault| self.fail(fault))?;
        Ok(Arc::new(Channel::new(ours)))
    }

    pub(super) fn keep_channel(&self, channel: Arc<Channel>) {
        let _ = self.holdings(|holdings| {
            if holdings.idle.len() < MAX_IDLE_CHANNELS {
                holdings.idle.push(channel);
            }
        });
    }

    /// Starts a thread for each channel that the peer opens, until it ends.
    pub(crate) fn listen(self: &Arc<Peer>) {
        let Ok(control) = self.holdings(|holdings| holdings.control.clone()) else { return };
        let threads = Arc::new(());
        let fault = loop {
            let (channel, peer, count) = match channel::accept(&control) {
                Ok(_) if self.is_child() && Arc::strong_count(&threads) > MAX_THREADS_FOR_CHILD => {
                    break Fault::Invalid("calls from more than 1024 threads at once");
                }
                Ok(channel) => (Arc::new(channel), self.clone(), threads.clone()),
                Err(fault) => break fault,
            };
            let serve = move || {
                let fault = exchange::serve(&peer, &channel);
                if !matches!(fault, Fault::Closed) {
                    peer.end(fault);
                }
                drop(count);
            };
            if let Err(error) = thread::Builder::new().name("opdock-call".into()).stack_size(STACK).spawn(serve) {
                break Fault::Io(error);
            }
        };
        self.end(fault);
    }

    /// Closes the control socket, at which a child ends, and waits for that.
    pub(crate) fn dismiss(&self) {
        let _ = self.holdings(|holdings| holdings.control.shutdown(std::net::Shutdown::Both));
        self.end(Fault::Closed);
    }

    /// Kills a child that has sent what it must not.
    pub(crate) fn distrust(&self, sent: &'static str) -> Error {
        self.fail(Fault::Invalid(sent))
    }

    /// Ends the peer, and gives the error for a call that this cuts short.
    pub(super) fn fail(&self, fault: Fault) -> Error {
        self.end(fault);
        self.error()
    }

    fn end(&self, fault: Fault) {
        self.fate.get_or_init(|| {
            let grace = if matches!(fault, Fault::Closed) { GRACE } else { Duration::ZERO };
            let own_end = if let Role::Child { process, .. } = &self.role { process.stop(grace) } else { None };
            match fault {
                Fault::Closed => (Code::INTERNAL, own_end.unwrap_or("closed its connection".into())),
                Fault::Invalid(sent) => (Code::INTERNAL, format!("was killed, because it sent {sent}")),
                Fault::Io(error) => (Code::INTERNAL, format!("was killed, because its connection failed: {error}")),
                Fault::TimedOut => {
                    let timeout = self.timeout().unwrap_or_default();
                    (Code::DEADLINE_EXCEEDED, format!("was killed, because it did not answer within {timeout:?}"))
                }
            }
        });
        let holdings = self.lock().take();
        // This aborts the writers that it had open.
        holdings.into_iter().for_each(|holdings| _ = holdings.control.shutdown(std::net::Shutdown::Both));
    }

    /// Such as `the process of plugin 'x' exited with status 3`.
    fn obituary(&self) -> String {
        let fate = self.fate.get().map_or("stayed with the process that forked this one", |fate| &fate.1);
        match &self.role {
            Role::Child { name, .. } if let Some(name) = name.get() => format!("the process of plugin '{name}' {fate}"),
            Role::Child { .. } => format!("its process {fate}"),
            Role::Parent(_) => "the host cannot be reached from this process".into(),
        }
    }

    fn error(&self) -> Error {
        self.is_fate_known.store(true, Ordering::Relaxed);
        match self.fate.get() {
            // The host names the plugin in every error with this code.
            Some((Code::INTERNAL, fate)) if self.is_child() => Error::internal(format!("its process {fate}")),
            fate => Error::new(fate.map_or(Code::ABORTED, |fate| fate.0), self.obituary()),
        }
    }

    /// Logs an end that no call has failed with.
    pub(crate) fn warn_of_unseen_end(&self) {
        if self.fate.get().is_some() && !self.is_fate_known.swap(true, Ordering::Relaxed) {
            self.logger.log(LogLevel::WARNING, "opdock", &format!("{} between calls", self.obituary()));
        }
    }

    /// Makes a call whose failure has nobody to go to.
    pub(crate) fn tell(self: &Arc<Peer>, request: Request) {
        if !self.is_gone() && Exchange::new(self).call::<()>(request).is_err() && self.is_child() && self.is_gone() {
            self.logger.log(LogLevel::WARNING, "opdock", &format!("{} in a destructor", self.obituary()));
        }
    }
}

/// An object in the other process. Dropping this destroys it.
pub(crate) struct Remote {
    pub(crate) peer: Arc<Peer>,
    pub(crate) id: Id,
}

impl Remote {
    /// Fails if the object has ended with its process.
    pub(crate) fn check(&self) -> Result<()> {
        match self.peer.is_gone() {
            true => Err(Error::new(Code::ABORTED, format!("it was lost when {}", self.peer.obituary()))),
            false => Ok(()),
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.peer.tell(Request::Release(self.id));
    }
}
