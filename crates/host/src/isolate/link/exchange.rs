//! One request and its reply, from the side that asks and from the side that answers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use opdock_plugin_api::boundary::catch;

use super::channel::{Channel, Delivery, Fault, Frame, Watch};
use super::message::{CallRequest, Message, Reply, Request, VERSION};
use super::segment::Segment;
use super::{Peer, file_server};
use crate::{Error, LogLevel, Result};

/// How deep calls may go back and forth. A plugin that calls itself without end must not overflow the parent's stack.
const MAX_DEPTH: usize = 16;
/// The most of one pause that counts towards a time-out. In a longer one, this process was suspended.
const MAX_PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    /// The channel at whose far end a thread waits for this one, and so can take its calls.
    static ANSWERING: Cell<Option<(*const Peer, Arc<Channel>)>> = const { Cell::new(None) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Replaces this thread's `ANSWERING`. Objects may be dropped after that has gone, when the thread ends.
fn swap_answering(new: Option<(*const Peer, Arc<Channel>)>) -> Option<(*const Peer, Arc<Channel>)> {
    ANSWERING.try_with(|answering| answering.replace(new)).ok().flatten()
}

/// A kernel's call, for the requests that belong to it.
pub(crate) trait Scope {
    fn answer(&self, exchange: &mut Exchange, request: CallRequest) -> Result<Reply>;

    /// Runs now and then while the peer works.
    fn while_waiting(&self) {}
}

/// Holds the shared memory of the tensors that have been packed for a message, and of those in the last to arrive.
pub(crate) struct Exchange<'a> {
    pub(crate) peer: &'a Arc<Peer>,
    pub(super) outgoing: Vec<Arc<Segment>>,
    pub(super) incoming: VecDeque<OwnedFd>,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(peer: &'a Arc<Peer>) -> Exchange<'a> {
        Exchange { peer, outgoing: Vec::new(), incoming: VecDeque::new() }
    }

    pub(crate) fn call<T: TryFrom<Reply>>(&mut self, request: Request) -> Result<T> {
        self.call_in(None, request)
    }

    pub(crate) fn call_in<T: TryFrom<Reply>>(&mut self, scope: Option<&dyn Scope>, request: Request) -> Result<T> {
        let (peer, frame) = (self.peer, Frame::new(&Message::Request(request))?);
        let outer = swap_answering(None);
        let reply = match &outer {
            Some((asker, channel)) if *asker == Arc::as_ptr(peer) && !peer.is_gone() => {
                self.converse(channel, frame, scope).map_err(|fault| peer.fail(fault))
            }
            _ => peer.take_channel().and_then(|channel| {
                let reply = self.converse(&channel, frame, scope).map_err(|fault| peer.fail(fault))?;
                peer.keep_channel(channel);
                Ok(reply)
            }),
        };
        swap_answering(outer);
        reply??.try_into().map_err(|_| peer.distrust("a reply of the wrong kind"))
    }

    /// Sends a request, and answers the peer's own until the reply comes.
    fn converse(
        &mut self,
        channel: &Arc<Channel>,
        frame: Frame,
        scope: Option<&dyn Scope>,
    ) -> Result<Result<Reply>, Fault> {
        let peer = self.peer;
        let (begin, last_look) = (channel.waited.load(Ordering::Relaxed), Cell::new(Instant::now()));
        let waited = || {
            let now = Instant::now();
            let pause = (now - last_look.replace(now)).min(MAX_PAUSE).as_nanos() as u64;
            Duration::from_nanos(channel.waited.fetch_add(pause, Ordering::Relaxed) + pause - begin)
        };
        let watch: Watch = &mut || {
            if !peer.is_running() {
                return Err(Fault::Closed);
            }
            if peer.timeout().is_some_and(|timeout| waited() > timeout) {
                return Err(Fault::TimedOut);
            }
            scope.inspect(|scope| scope.while_waiting());
            Ok(())
        };
        self.send(channel, frame, watch)?;
        loop {
            match self.receive(channel, watch)? {
                Message::Reply(reply) => {
                    // A quick reply is never watched, but counts in the call around this one.
                    if DEPTH.get() > 0 {
                        waited();
                    }
                    return Ok(reply.map_err(Error::from));
                }
                Message::Request(request) => {
                    let start = Instant::now();
                    let frame = self.answer(Some(channel), request, scope);
                    // The time that this process takes is not the plugin's fault.
                    last_look.set(last_look.get() + start.elapsed());
                    self.send(channel, frame?, watch)?;
                    watch()?;
                }
            }
        }
    }

    fn send(&mut self, channel: &Channel, frame: Frame, watch: Watch) -> Result<(), Fault> {
        let released = self.peer.holdings(|holdings| mem::take(&mut holdings.released)).map_err(|_| Fault::Closed)?;
        let segments = mem::take(&mut self.outgoing);
        channel.send(frame, &released, &segments.iter().map(AsFd::as_fd).collect::<Vec<_>>(), watch)
    }

    fn receive(&mut self, channel: &Channel, watch: Watch) -> Result<Message, Fault> {
        let Delivery { message, released, descriptors } = channel.receive(watch)?;
        released.into_iter().for_each(|id| self.peer.release(id));
        self.incoming = descriptors.into();
        Ok(message)
    }

    /// Calls to the peer that are made meanwhile go over `channel`, if there is one.
    fn answer(
        &mut self,
        channel: Option<&Arc<Channel>>,
        request: Request,
        scope: Option<&dyn Scope>,
    ) -> Result<Frame, Fault> {
        let outer = swap_answering(channel.map(|channel| (Arc::as_ptr(self.peer), channel.clone())));
        let depth = DEPTH.replace(DEPTH.get() + 1);
        let reply = match depth < MAX_DEPTH {
            true => catch(|| self.dispatch(request, scope)),
            false => {
                Err(Error::resource_exhausted(format!("calls to and from the plugin are more than {MAX_DEPTH} deep")))
            }
        };
        DEPTH.set(depth);
        swap_answering(outer);
        let frame = reply.and_then(|reply| Frame::new(&Message::Reply(Ok(reply))));
        frame.or_else(|error| Frame::new(&Message::Reply(Err(error.into())))).map_err(|error| Fault::Io(error.into()))
    }

    fn dispatch(&mut self, request: Request, scope: Option<&dyn Scope>) -> Result<Reply> {
        match (request, scope, self.peer.plugin_server()) {
            (Request::Hello, ..) => return Ok(VERSION.to_owned().into()),
            (Request::Release(id), ..) => self.peer.release(id),
            (Request::Log { level, source, text }, ..) => self.peer.logger.log(LogLevel(level), &source, &text),
            (Request::File(id, request), ..) => return file_server::answer(self.peer, id, request),
            (Request::Call(request), Some(scope), _) => return scope.answer(self, request),
            (Request::Call(_), None, _) => {
                return Err(Error::internal("a resource is used outside the thread of a call"));
            }
            (Request::Plugin(request), _, Some(serve)) => return serve(self, request),
            (Request::Plugin(_), _, None) => return Err(self.peer.distrust("a request that only a parent makes")),
        }
        Ok(().into())
    }
}

/// Answers the requests on a channel that the peer has opened, for as long as that works.
pub(super) fn serve(peer: &Arc<Peer>, channel: &Arc<Channel>) -> Fault {
    let (mut exchange, watch): (_, Watch) = (Exchange::new(peer), &mut || Ok(()));
    // Such a socket has no time-out, so a parent makes no call of its own there.
    let for_calls = (!peer.is_child()).then_some(channel);
    loop {
        let served = exchange.receive(channel, watch).and_then(|message| {
            let Message::Request(request) = message else { return Err(Fault::Invalid("a reply to no request")) };
            let frame = exchange.answer(for_calls, request, None)?;
            exchange.send(channel, frame, watch)
        });
        if let Err(fault) = served {
            return fault;
        }
    }
}
