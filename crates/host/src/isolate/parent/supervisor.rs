//! Keeps a child for a plugin: one in each process that uses it, and a new one after each crash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::files::FileLayer;
use crate::fork::PerProcess;
use crate::host::{Logger, Shared};
use crate::isolate::link::message::{Id, Manifest, PluginRequest, Request, VERSION};
use crate::isolate::link::{Exchange, Peer, Process, Remote, export_filesystem};
use crate::load::LibraryFile;
use crate::reentry::Gate;
use crate::{Code, Error, Isolation, Result};

pub(super) struct Supervisor {
    launch: Launch,
    pub(super) manifest: Manifest,
    child: PerProcess<Slot<Child>>,
}

struct Child {
    peer: Arc<Peer>,
    /// Its working directory, once it has been told one.
    directory: Mutex<Option<PathBuf>>,
    telling: Gate,
    keeper: Mutex<Option<Keeper>>,
}

/// The thread that has started a child. It lasts as long as the child, which the system kills when that thread ends.
struct Keeper {
    thread: JoinHandle<()>,
    /// Gives the child, and disconnects when the thread is done.
    news: mpsc::Receiver<Result<Arc<Peer>>>,
}

impl Keeper {
    /// Lets the thread abort what its child had open. That runs the code of other plugins, so the wait has a limit.
    fn join(self) {
        if matches!(self.news.recv_timeout(Duration::from_secs(1)), Err(mpsc::RecvTimeoutError::Disconnected)) {
            let _ = self.thread.join();
        }
    }
}

/// All that it takes to start a child.
struct Launch {
    program: Vec<OsString>,
    file: LibraryFile,
    isolation: Isolation,
    threads: usize,
    logger: Logger,
    files: FileLayer,
}

/// A value that one thread makes anew when it is of no more use.
struct Slot<T> {
    value: ArcSwapOption<T>,
    making: Gate,
}

impl<T> Default for Slot<T> {
    fn default() -> Slot<T> {
        Slot { value: ArcSwapOption::empty(), making: Gate::default() }
    }
}

impl<T> Slot<T> {
    fn get_or_make(&self, is_gone: fn(&T) -> bool, make: impl FnOnce(Option<&T>) -> Result<T>) -> Result<Arc<T>> {
        let current = || self.value.load_full().filter(|value| !is_gone(value));
        if let Some(value) = current() {
            return Ok(value);
        }
        let circular = || Error::failed_precondition("the plugin is used by its own set-up");
        let _making = self.making.enter().ok_or_else(circular)?;
        current().map_or_else(
            || {
                let value = Arc::new(make(self.value.load_full().as_deref())?);
                self.value.store(Some(value.clone()));
                Ok(value)
            },
            Ok,
        )
    }
}

impl Launch {
    fn start(&self) -> Result<(Child, Manifest)> {
        let _span = tracing::info_span!("start child", path = %self.file.real_path.display()).entered();
        let (peer, keeper) = self.spawn()?;
        match self.load(&peer) {
            Ok(manifest) => {
                peer.set_name(&manifest.name);
                let (directory, telling) = Default::default();
                Ok((Child { peer, directory, telling, keeper: Mutex::new(Some(keeper)) }, manifest))
            }
            Err(error) => {
                peer.dismiss();
                Err(error)
            }
        }
    }

    fn spawn(&self) -> Result<(Arc<Peer>, Keeper)> {
        let (program, path) = (self.program.clone(), self.file.real_path.clone());
        let (timeout, logger) = (self.isolation.timeout(), self.logger.clone());
        let (sender, news) = mpsc::channel();
        let thread = thread::Builder::new().name("opdock-child".into()).spawn(move || {
            let spawned = Process::spawn(&program, &path);
            let peer = spawned.map(|(process, control)| Peer::child(process, control, timeout, logger));
            let _ = sender.send(peer.clone());
            peer.iter().for_each(Peer::listen);
        })?;
        let peer = news.recv().map_err(|_| Error::internal("the thread for the child has ended"))??;
        Ok((peer, Keeper { thread, news }))
    }

    fn load(&self, peer: &Arc<Peer>) -> Result<Manifest> {
        let program = self.program.join(" ".as_ref());
        let version: String = Exchange::new(peer)
            .call(Request::Hello)
            .map_err(|error| error.context(format_args!("'{}' did not start as opdock does", program.display())))?;
        if version != VERSION {
            let message = format!("'{}' is opdock {version}, but the child has to be {VERSION}", program.display());
            return Err(Error::failed_precondition(message));
        }
        let files = export_filesystem(peer, Arc::new(self.files.clone()))?;
        let load = PluginRequest::Load { path: self.file.real_path.clone().into(), threads: self.threads, files };
        Exchange::new(peer).call(Request::Plugin(load)).map(|manifest: Box<Manifest>| *manifest)
    }
}

impl Supervisor {
    pub(super) fn start(host: &Shared, file: LibraryFile, isolation: Isolation) -> Result<Supervisor> {
        let launch = Launch {
            program: host.child_program.clone(),
            file,
            isolation,
            threads: host.pool.threads(),
            logger: host.logger.clone(),
            files: FileLayer::weak(&host.registry),
        };
        let (child, manifest) = launch.start()?;
        let supervisor = Supervisor { launch, manifest, child: PerProcess::default() };
        supervisor.child.get().value.store(Some(Arc::new(child)));
        Ok(supervisor)
    }

    fn child(&self) -> Result<Arc<Child>> {
        let restart = |old: Option<&Child>| {
            if let Some(Child { peer, keeper, .. }) = old {
                peer.warn_of_unseen_end();
                keeper.lock().unwrap_or_else(PoisonError::into_inner).take().into_iter().for_each(Keeper::join);
            }
            // A code such as `NOT_FOUND` would be taken for the answer to the call.
            let context = format!("cannot restart plugin '{}'", self.manifest.name);
            self.restart().map_err(|error| Error::new(Code::UNAVAILABLE, error.message()).context(context))
        };
        self.child.get().get_or_make(|child| child.peer.is_gone(), restart)
    }

    fn restart(&self) -> Result<Child> {
        LibraryFile::identify(&self.launch.file.real_path)?.check_same_as(&self.launch.file)?;
        let (child, manifest) = self.launch.start()?;
        if manifest != self.manifest {
            child.peer.dismiss();
            return Err(Error::failed_precondition("it now offers other ops, kernels or schemes"));
        }
        Ok(child)
    }

    /// The child, which is started if there is none.
    pub(super) fn peer(&self) -> Result<Arc<Peer>> {
        Ok(self.child()?.peer.clone())
    }

    /// Makes a relative path mean the same in the child as it does here.
    pub(super) fn share_directory(&self) -> Result<()> {
        let (child, Ok(current)) = (self.child()?, std::env::current_dir()) else { return Ok(()) };
        // The reply may release an object whose destructor comes back here.
        let Some(_telling) = child.telling.enter() else { return Ok(()) };
        let directory = || child.directory.lock().unwrap_or_else(PoisonError::into_inner);
        if directory().as_ref() != Some(&current) {
            let request = PluginRequest::ChangeDirectory(current.clone().into());
            Exchange::new(&child.peer).call::<()>(Request::Plugin(request))?;
            *directory() = Some(current);
        }
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if let Some(child) = self.child.get().value.swap(None) {
            child.peer.warn_of_unseen_end();
            child.peer.tell(Request::Plugin(PluginRequest::Unload));
            child.peer.dismiss();
        }
    }
}

type Recipe = Box<dyn Fn(&Arc<Peer>) -> Result<Id> + Send + Sync>;

/// An object that is made again in each new child: a kernel's state, or a filesystem.
pub(super) struct Revived {
    remote: PerProcess<Slot<Remote>>,
    make: Recipe,
    /// Last, so that the object is destroyed before its plugin.
    supervisor: Arc<Supervisor>,
}

impl Revived {
    pub(super) fn new(
        supervisor: Arc<Supervisor>,
        make: impl Fn(&Arc<Peer>) -> Result<Id> + Send + Sync + 'static,
    ) -> Result<Revived> {
        let revived = Revived { remote: PerProcess::default(), make: Box::new(make), supervisor };
        revived.get().map(|_| revived)
    }

    pub(super) fn get(&self) -> Result<Arc<Remote>> {
        let make =
            |_: Option<&Remote>| self.supervisor.peer().and_then(|peer| Ok(Remote { id: (self.make)(&peer)?, peer }));
        self.remote.get().get_or_make(|remote| remote.peer.is_gone(), make)
    }
}
