//! The control socket of a Rust program that turns it on in its `Config`. The tests of the command,
//! in `cli/tests`, cover forks, descriptors, other users and containers.
#![cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;
use std::{fs, hint, process, thread};

use nodalloc::reclaim::{self, Phase};
use nodalloc::{Config, NumaAlloc};
use parking_lot::Mutex;

#[global_allocator]
static ALLOC: NumaAlloc = NumaAlloc::with(Config::new().control(true));

/// The tests share one heap and one socket.
static TURN: Mutex<()> = Mutex::new(());

fn connect() -> UnixStream {
    let prefix = format!("nodalloc/{}/", process::id());
    for _ in 0..3000 {
        let table = String::from_utf8_lossy(&fs::read("/proc/self/net/unix").unwrap()).into_owned();
        let mut names = table.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
        let address =
            names.find(|name| name.starts_with(&prefix)).map(SocketAddr::from_abstract_name);
        if let Some(Ok(stream)) = address.map(|address| UnixStream::connect_addr(&address?)) {
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            return stream;
        }
        thread::sleep(Duration::from_millis(10));
    }
    panic!("the socket never opened");
}

fn reply(mut stream: UnixStream) -> Result<String, String> {
    let mut bytes = Vec::new();
    // A request that was not read to its end shows as a reset, after the reply.
    drop(stream.read_to_end(&mut bytes));
    let text = String::from_utf8(bytes).unwrap();
    let (header, body) = text.split_once('\n').unwrap();
    let (word, length) = header.split_once(' ').unwrap();
    assert_eq!(length.parse(), Ok(body.len()));
    if word == "ok" { Ok(body.to_owned()) } else { Err(body.to_owned()) }
}

fn ask(request: impl AsRef<[u8]>) -> Result<String, String> {
    let mut stream = connect();
    stream.write_all(&[request.as_ref(), b"\n"].concat()).unwrap();
    reply(stream)
}

#[test]
fn requests_switch_sampling_and_set_limits() {
    let _turn = TURN.lock();
    assert_eq!(ask("start 64K").unwrap(), "sampling a stack in every 64 KiB");
    assert!(nodalloc::profile::is_running());
    assert_eq!(ask("stop\r").unwrap(), "sampling is off");
    assert!(!nodalloc::profile::is_running());

    ask("limit 3 GiB").unwrap();
    ask("soft-limit 2G").unwrap();
    let limits = || (nodalloc::stats().total.memory.limit, nodalloc::stats().soft_limit);
    assert_eq!(limits(), (Some(3 << 30), Some(2 << 30)));
    assert!(ask("limit 1B").unwrap_err().contains("would fail at once"));
    ask("limit none").unwrap();
    ask("soft-limit 0").unwrap();
    assert_eq!(limits(), (None, None));
}

#[test]
fn a_scopes_name_stays_one_json_string() {
    let _turn = TURN.lock();
    let _held = nodalloc::scope("a\"b\\\n").run(|| hint::black_box(vec![1u8; 4 << 20]));
    let status = ask("status").unwrap();
    assert!(status.contains(r#""a\u0022b\u005c\u000a":4194304"#), "{status}");
}

#[test]
fn the_status_lists_arenas() {
    let _turn = TURN.lock();
    let _arena = nodalloc::Bfc::builder().name("tensors").build();
    assert!(ask("status").unwrap().contains(r#""arenas":[{"name":"tensors","#));
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let _turn = TURN.lock();
    for (request, cause) in [
        (&b""[..], "does not know"),
        (b"\xff\x00", "does not know"),
        (b"trim now", "does not know"),
        (b"report heap.txt", "expected txt"),
        (b"limit 200%", "expected a size"),
        (b"start 0", "expected a size"),
        (&[b'x'; 5000], "under 256 bytes"),
    ] {
        assert!(ask(request).unwrap_err().contains(cause), "{request:?}");
    }
}

#[test]
fn stalled_clients_hold_nothing_up() {
    let _turn = TURN.lock();
    let mut stalled: Vec<_> = (0..40).map(|_| connect()).collect();
    let mut slow = connect();
    slow.write_all(b"sta").unwrap();
    assert!(ask("status").unwrap().contains("\"pressure\":false"));
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0, "the oldest has made room");
    slow.write_all(b"tus\n").unwrap();
    assert!(reply(slow).is_ok());
}

#[test]
fn reclaim_passes_have_the_programs_descriptors() {
    let _turn = TURN.lock();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let pass = reclaim::register("spill", Phase::Program, 0, move |_goal| {
        (&writer).write_all(b"spilled").unwrap();
        0
    });
    assert!(ask("trim").unwrap().starts_with("released "));
    drop(pass);
    let mut written = [0; 7];
    reader.read_exact(&mut written).unwrap();
    assert_eq!(&written, b"spilled");
}
