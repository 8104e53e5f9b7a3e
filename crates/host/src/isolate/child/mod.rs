//! The child's side: it loads one library, and runs what the parent asks for.

#![allow(unsafe_code)]

mod plugin;
mod services;

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
use opdock_plugin_api::ensure;
use rustix::process::Signal;

use self::plugin::Plugin;
use super::link::message::{PluginRequest, Reply};
use super::link::{Exchange, Peer, Remote};
use crate::{Code, Error, Result};

static PLUGIN: ArcSwapOption<Plugin> = ArcSwapOption::const_empty();
/// Whether the plugin's code may be running, so that the process cannot exit in good order.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

/// Serves the host that started this process for an isolated plugin, and returns when that has no more need of it.
///
/// The `opdock` program calls this when its first argument is [`Isolation::CHILD_COMMAND`](crate::Isolation). A program
/// that does the same can be its own [`child_program`](crate::HostBuilder::child_program).
///
/// # Safety
/// This runs the library that the parent names, as [`Host::load`](crate::Host::load) does.
pub unsafe fn serve_isolated() -> Result<()> {
    let control = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    ensure!(control.metadata()?.file_type().is_socket(), "only a host starts this command, for an isolated plugin");
    // A parent that has died by now shows as the end of the control socket.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(std::io::Error::from)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?).map_err(std::io::Error::from)?;
    Peer::parent(std::os::fd::OwnedFd::from(control).into(), answer).listen();
    if IS_BUSY.load(Ordering::Acquire) {
        // SAFETY: ending the process is always allowed. Exit handlers could wait for a call that hangs.
        unsafe { libc::_exit(1) };
    }
    Ok(())
}

fn answer(exchange: &mut Exchange, request: PluginRequest) -> Result<Reply> {
    let plugin = || PLUGIN.load_full().ok_or_else(|| Error::internal("no plugin is loaded"));
    match request {
        PluginRequest::Load { path, threads, files } => {
            IS_BUSY.store(true, Ordering::Release);
            services::connect(Remote { peer: exchange.peer.clone(), id: files });
            // SAFETY: whoever called `serve_isolated` trusts the parent's choice of library.
            let loaded = unsafe { Plugin::load(exchange.peer, path.as_ref(), threads) };
            let (plugin, manifest) = loaded.inspect_err(|_| IS_BUSY.store(false, Ordering::Release))?;
            PLUGIN.store(Some(Arc::new(plugin)));
            Ok(Box::new(manifest).into())
        }
        PluginRequest::Unload => {
            exchange.peer.release_all();
            PLUGIN.store(None);
            IS_BUSY.store(false, Ordering::Release);
            Ok(().into())
        }
        PluginRequest::ChangeDirectory(path) => std::env::set_current_dir(path).map(Reply::from).map_err(|error| {
            Error::new(Code::UNAVAILABLE, format!("the child cannot enter the working directory: {error}"))
        }),
        PluginRequest::Mount { scheme, options } => plugin()?.mount(exchange, scheme, options).map(Reply::from),
        PluginRequest::InferShapes { op, attrs, inputs } => {
            plugin()?.infer_shapes(exchange, op, attrs, inputs).map(Reply::from)
        }
        PluginRequest::Prepare { kernel, attrs, inputs, outputs } => {
            plugin()?.prepare(exchange, kernel, attrs, &inputs, &outputs).map(Reply::from)
        }
        PluginRequest::Compute { op, call, inputs } => plugin()?.compute(exchange, op, call, inputs).map(Reply::from),
        PluginRequest::Cancel { call } => Ok(plugin()?.cancel(call).into()),
    }
}
