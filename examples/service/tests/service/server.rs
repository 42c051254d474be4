//! Starting the service on loopback, and talking to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use ureq::Agent;
use ureq::http::{Method, Request};

pub struct Server {
    process: Child,
    address: String,
    agent: Agent,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn figure(&self, name: &str) -> usize {
        figure(self.text(), name)
    }
}

/// The number on the line that starts with `name`.
fn figure(text: &str, name: &str) -> usize {
    let found = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

impl Server {
    pub fn start(soft_limit: &str, cgroup: Option<&Cgroup>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodalloc-service"));
        command.arg("127.0.0.1:0").env("NODALLOC_SOFT_LIMIT", soft_limit).stdout(Stdio::piped());
        if let Some(Cgroup(directory)) = cgroup {
            let members = File::create(directory.join("cgroup.procs")).unwrap();
            // SAFETY: between `fork` and `exec` the closure only makes one `write`.
            unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        }
        let mut process = command.spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let address = line.strip_prefix("listening on ").unwrap().to_owned();
        let settings = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_global(Some(Duration::from_secs(120)));
        Self { process, address, agent: settings.build().into() }
    }

    pub fn send(&self, method: Method, path: &str, body: &[u8]) -> Result<Answer, ureq::Error> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let mut response = self.agent.run(request.body(body)?)?;
        Ok(Answer { status: response.status().as_u16(), body: response.body_mut().read_to_vec()? })
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(Method::GET, path, &[]).unwrap()
    }

    pub fn metric(&self, name: &str) -> usize {
        self.get("/metrics").figure(&format!("nodalloc_{name}"))
    }

    /// The highest resident size that it has had.
    pub fn peak(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn assert_in_guest() {
    assert!(env::var_os("NUMA_VM_LAYOUT").is_some(), "this test runs only in the guest");
}

/// The guest boots without it.
pub fn start_loopback() {
    assert_in_guest();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
}

/// It goes with the guest.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(name: &str, limit: usize) -> Self {
        assert_in_guest();
        let directory = PathBuf::from("/sys/fs/cgroup").join(name);
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("memory.max"), limit.to_string()).unwrap();
        Self(directory)
    }

    pub fn kills(&self) -> usize {
        figure(&fs::read_to_string(self.0.join("memory.events")).unwrap(), "oom_kill")
    }

    pub fn peak(&self) -> usize {
        fs::read_to_string(self.0.join("memory.peak")).unwrap().trim().parse().unwrap()
    }
}

/// Waits for `condition`. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
