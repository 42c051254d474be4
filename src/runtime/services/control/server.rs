//! Serves many clients on one thread, and never waits for any of them.
//!
//! A client sends one [`Request`]. It gets `ok <length>` or `error <length>`, a newline and that
//! many bytes. Then the connection is closed.

use core::time::Duration;
use std::collections::VecDeque;
use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use super::request::{LONGEST_REQUEST, Request};
use crate::sys::socket::{self, Interest};

/// One more takes the place of the oldest.
const MOST_CLIENTS: usize = 16;
/// How long a client has to send its request, and then to take the reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often timeouts and the end of the program are looked for.
const TICK: Duration = Duration::from_secs(1);

/// The bytes that were asked for, or why there are none.
pub(super) type Reply = Result<Vec<u8>, String>;

enum Phase {
    Receiving(Vec<u8>),
    Sending(Cursor<Vec<u8>>),
}

struct Client {
    stream: UnixStream,
    phase: Phase,
    deadline: Instant,
}

fn framed(reply: Reply) -> Vec<u8> {
    let (word, mut body) = reply.map_or_else(|why| ("error", why.into_bytes()), |it| ("ok", it));
    body.splice(..0, format!("{word} {}\n", body.len()).into_bytes());
    body
}

impl Client {
    /// Turns a stranger away without reading from it, and without giving it a place.
    fn admit(mut stream: UnixStream) -> Option<Self> {
        stream.set_nonblocking(true).ok()?;
        if !socket::is_trusted(&stream) {
            let refusal = "only the user that it runs as, and root, may connect";
            drop(stream.write(&framed(Err(refusal.to_owned()))));
            return None;
        }
        let deadline = Instant::now() + CLIENT_TIMEOUT;
        Some(Self { stream, phase: Phase::Receiving(Vec::new()), deadline })
    }

    fn interest(&self) -> Interest {
        match self.phase {
            Phase::Receiving(_) => Interest::Reading(self.stream.as_raw_fd()),
            Phase::Sending(_) => Interest::Writing(self.stream.as_raw_fd()),
        }
    }

    /// Goes on until the reply is sent, or fails with `WouldBlock` where it would have to wait.
    fn advance(&mut self, respond: &impl Fn(Request) -> Reply) -> io::Result<()> {
        loop {
            match &mut self.phase {
                Phase::Receiving(received) => {
                    let mut piece = [0; LONGEST_REQUEST];
                    let count = self.stream.read(&mut piece)?;
                    if count == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                    received.extend_from_slice(&piece[..count]);
                    if let Some(request) = Request::read(received) {
                        self.phase = Phase::Sending(Cursor::new(framed(request.and_then(respond))));
                        self.deadline = Instant::now() + CLIENT_TIMEOUT;
                    }
                }
                Phase::Sending(reply) => {
                    let rest = &reply.get_ref()[reply.position() as usize..];
                    if rest.is_empty() {
                        return Ok(());
                    }
                    let count = self.stream.write(rest)?;
                    reply.set_position(reply.position() + count as u64);
                }
            }
        }
    }

    /// Does what can be done now, and says whether to keep the client.
    fn is_pending(&mut self, respond: &impl Fn(Request) -> Reply) -> bool {
        let must_wait = self.advance(respond).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        must_wait && Instant::now() < self.deadline
    }
}

/// Answers clients until `should_stop`.
pub(super) fn serve(
    listener: &UnixListener,
    respond: impl Fn(Request) -> Reply,
    should_stop: impl Fn() -> bool,
) {
    let mut clients = VecDeque::<Client>::new();
    let mut next_check = Instant::now();
    loop {
        if Instant::now() >= next_check {
            if should_stop() {
                return;
            }
            next_check = Instant::now() + TICK;
        }
        let arrivals = Interest::Reading(listener.as_raw_fd());
        socket::wait(clients.iter().map(Client::interest).chain([arrivals]), TICK);
        match listener.accept() {
            Ok((stream, _)) => clients.extend(Client::admit(stream)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The system has no descriptor to give, and the listener stays readable.
            Err(_) => std::thread::sleep(TICK),
        }
        clients.retain_mut(|client| client.is_pending(&respond));
        if clients.len() > MOST_CLIENTS {
            clients.pop_front();
        }
    }
}
