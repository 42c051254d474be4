//! The control socket, through which the command `nodalloc` looks inside a running process.
//!
//! 1. The socket has an abstract name, `nodalloc/<process id>/<random>`. So nothing is left behind,
//!    and nobody can take the name first. Clients find it in `/proc/PID/net/unix`.
//! 2. The *listener* thread has a descriptor table of its own. The program cannot see, close or
//!    reuse its descriptors, and children do not inherit them.
//! 3. Trimming, limits and the figures of the program's own back ends run its callbacks, which need
//!    its descriptors. The listener hands those requests to the *worker* thread, which shares them.
//! 4. The worker starts first and ends last. Whichever thread of a process ends last runs its exit
//!    handlers, and those too need the program's descriptors.
//! 5. Both threads allocate behind the re-entry guard, so they work when the heap is at its limit.

mod answer;
mod request;
mod server;
mod status;

use core::hash::BuildHasher;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};
use core::time::Duration;
use std::hash::RandomState;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{io, panic, thread};

use request::Request;
use server::Reply;

use crate::process;
use crate::sys::{self, socket, socket::KernelThread};
use crate::thread_cache::{self, with_reentry_guard};

/// Most processes of a shell script are gone by then, and so never pay for a socket.
const OPENING_DELAY: Duration = Duration::from_millis(100);

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static IS_STARTED: AtomicBool = AtomicBool::new(false);
/// Carries a boxed [`Link`] from the worker to the listener that it is starting.
static NEW_LINK: AtomicPtr<Link> = AtomicPtr::new(ptr::null_mut());

/// The listener's ends of the channels to the worker.
struct Link {
    messages: SyncSender<Message>,
    replies: Receiver<Reply>,
}

enum Message {
    Request(Request),
    Ending(KernelThread, io::Result<()>),
}

pub(super) fn enable() {
    IS_ENABLED.store(true, Relaxed);
}

/// Starts the worker, if the socket is wanted and this process has none.
pub(super) fn start_thread() {
    if IS_ENABLED.load(Relaxed) && !IS_STARTED.load(Relaxed) && !IS_STARTED.swap(true, Relaxed) {
        // A child in a new process id namespace can have no thread, and that is no cause for noise.
        IS_STARTED.store(with_reentry_guard(|| sys::spawn(c"nodalloc-work", work)), Relaxed);
    }
}

/// A forked child has neither thread, and no descriptor of the socket.
pub(super) fn forget_threads() {
    IS_STARTED.store(false, Relaxed);
}

/// A fault in an answer must not take the program down.
fn catching(answer: impl FnOnce() -> Reply + panic::UnwindSafe) -> Reply {
    panic::catch_unwind(answer).unwrap_or_else(|_| Err("nodalloc panicked".to_owned()))
}

extern "C" fn work() {
    thread::sleep(OPENING_DELAY);
    if let Err(problem) = serve_listener() {
        with_reentry_guard(|| {
            sys::print_line(format_args!("cannot open the control socket: {problem}"));
        });
    }
}

/// Starts the listener, and serves its requests until it has ended.
fn serve_listener() -> io::Result<()> {
    let (messages, replies) = with_reentry_guard(|| {
        let (to_listener, replies) = sync_channel(1);
        let (messages, from_listener) = sync_channel(1);
        NEW_LINK.store(Box::into_raw(Box::new(Link { messages, replies })), Release);
        let is_started = sys::spawn(c"nodalloc-listen", listen);
        is_started.then_some((from_listener, to_listener)).ok_or(io::ErrorKind::WouldBlock)
    })?;
    while let Ok(message) = with_reentry_guard(|| messages.recv()) {
        match message {
            Message::Request(request) => {
                let reply = catching(|| match request {
                    Request::Ask(question) => with_reentry_guard(|| answer::ask(question)),
                    Request::Apply(change) => answer::apply(change),
                });
                drop(with_reentry_guard(|| replies.send(reply)));
            }
            Message::Ending(listener, outcome) => {
                while listener.is_alive() {
                    thread::sleep(Duration::from_millis(1));
                }
                return outcome;
            }
        }
    }
    Ok(())
}

extern "C" fn listen() {
    with_reentry_guard(|| {
        // SAFETY: the worker has stored a box for this thread, and starts no other listener.
        let link = unsafe { Box::from_raw(NEW_LINK.swap(ptr::null_mut(), Acquire)) };
        let respond = |request| match request {
            Request::Ask(question) if has_only_builtins() => catching(|| answer::ask(question)),
            _ => {
                let sent = link.messages.send(Message::Request(request)).ok();
                sent.and_then(|()| link.replies.recv().ok()).ok_or("the worker has ended")?
            }
        };
        let name =
            format!("nodalloc/{}/{:016x}", std::process::id(), RandomState::new().hash_one(0));
        // SAFETY: by rule 3, this thread runs nothing that holds descriptors or starts threads.
        let listener = unsafe { socket::listen_privately(&name) };
        let outcome = listener.map(|listener| server::serve(&listener, respond, program_has_ended));
        drop(link.messages.send(Message::Ending(KernelThread::current(), outcome)));
    });
}

fn has_only_builtins() -> bool {
    process::existing().is_none_or(|state| state.uses_only_builtins())
}

/// Whether only threads of nodalloc are left, which must not keep the process alive.
fn program_has_ended() -> bool {
    socket::has_thread_not_named("nodalloc-")
        .map_or_else(|_| thread_cache::is_deserted(), |has| !has)
}
