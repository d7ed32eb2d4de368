//! Nodes as child processes of the lab.

use crate::live::wait::wait_for;
use crate::live::{End, Namespace};
use rustix::process::{Pid, Signal, kill_process};
use spill_node::{Command, ControlAddress, Reply, Status};
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{self, Child, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(30);
/// `spill-node status` finds this by itself, from inside the namespace.
pub(crate) const CONTROL: &str = "@spillway/lab";

/// The child's side of a [`NodeProcess`], for a program's `node` command. The parent holds the other end of standard input, and the kernel closes it
/// however the parent ends.
pub fn be_node(arguments: Vec<OsString>) -> ExitCode {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    spill_node::main(std::iter::once("spill-node".into()).chain(arguments))
}

/// A running node or forwarder. Dropping it kills the process.
pub struct NodeProcess {
    child: Child,
    namespace: Arc<Namespace>,
    control: ControlAddress,
    banner: String,
    log: Mutex<Receiver<String>>,
}

impl NodeProcess {
    /// Starts a node on `end`, and waits until it is ready. `lab` is the `spill-lab` program.
    pub fn start(lab: &Path, end: &End, flags: &[&str]) -> Result<Self> {
        Self::launch(lab, &end.namespace, &[&["run", "--iface", &end.name], flags].concat())
    }

    /// Starts `spill-node` with these arguments, and waits until it is ready.
    pub fn launch(lab: &Path, namespace: &Arc<Namespace>, arguments: &[&str]) -> Result<Self> {
        Self::launch_behind(&[], lab, namespace, arguments)
    }

    /// The same, through a `wrapper` that replaces itself with its arguments.
    pub(crate) fn launch_behind(
        wrapper: &[&str],
        lab: &Path,
        namespace: &Arc<Namespace>,
        arguments: &[&str],
    ) -> Result<Self> {
        let (control, mut child) = (CONTROL.parse()?, spawn(wrapper, lab, namespace, arguments)?);

        let (sender, log) = mpsc::channel();
        let lines = BufReader::new(child.stderr.take().expect("it was piped")).lines();
        thread::spawn(move || {
            lines.map_while(io::Result::ok).try_for_each(|line| sender.send(line))
        });
        let (namespace, log) = (Arc::clone(namespace), Mutex::new(log));
        let mut node = Self { child, namespace, control, banner: String::new(), log };
        node.wait_until_ready()?;
        Ok(node)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        while let Some(line) = self.next_logged(PATIENCE) {
            if line.starts_with("ready") {
                return Ok(());
            }
            self.banner += &(line + "\n");
        }
        let said = self.banner.trim_end().trim_start_matches("error: ");
        Err(Error::new(said).within("spill-node did not start"))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the node said as it started.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// The next line of its log, unless none comes within `timeout`.
    pub fn next_logged(&self, timeout: Duration) -> Option<String> {
        self.log.lock().ok()?.recv_timeout(timeout).ok()
    }

    /// Sends it a command, and returns its status afterwards.
    pub fn ask(&self, command: Command) -> Result<Status> {
        self.namespace.enter(|| self.control.ask(command))
    }

    /// Sends it a command, and returns whatever it answers.
    pub fn request(&self, command: Command) -> Result<Reply> {
        self.namespace.enter(|| self.control.request(command))
    }

    /// A node's status, once it holds nothing and nothing more comes.
    pub(crate) fn at_rest(&self) -> Result<Status> {
        let (deadline, mut status) = (Instant::now() + PATIENCE, self.ask(Command::Status)?);
        loop {
            thread::sleep(Duration::from_millis(100));
            let earlier = std::mem::replace(&mut status, self.ask(Command::Status)?);
            if earlier.held == 0 && earlier.received == status.received || Instant::now() > deadline
            {
                return Ok(status);
            }
        }
    }

    pub(crate) fn forwarder_status(&self) -> Result<forwarder::Status> {
        match self.request(Command::Status)? {
            Reply::Forwarder(status) => Ok(*status),
            other => Err(Error::new(format!("that is no forwarder's status: {other:?}"))),
        }
    }

    /// Runs one of `spill-node`'s commands on it. Returns what that printed, which must be little.
    pub(crate) fn tool(&self, lab: &Path, arguments: &[&str]) -> Result<String> {
        let mut child = spawn(&[], lab, &self.namespace, arguments)?;
        wait_for(arguments[0], PATIENCE, || {
            child.try_wait().map(|it| it.is_some()).context("cannot wait")
        })?;
        let output = child.wait_with_output().context("cannot read what it printed")?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(Error::new(String::from_utf8_lossy(&output.stderr).trim())),
        }
    }

    /// How long all its threads have run.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let of = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.id()))
            .context("cannot list a node's threads")?;
        threads
            .flatten()
            .map(of)
            .sum::<Option<u64>>()
            .map(Duration::from_nanos)
            .ok_or_else(|| Error::new("the kernel keeps no scheduler statistics"))
    }

    pub(crate) fn resident(&self) -> Result<ByteCount> {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.id()))
            .context("cannot read a node's memory")?;
        let pages: u64 = pages
            .split(' ')
            .nth(1)
            .unwrap_or_default()
            .parse()
            .context("cannot read a node's memory")?;
        Ok(ByteCount(pages * rustix::param::page_size() as u64))
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal).context("cannot signal the node")
    }

    /// Waits for it to end. Returns how it did, and its closing report.
    pub fn wait(mut self) -> Result<(ExitStatus, String)> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(status) = self.child.try_wait().context("cannot wait for the node")? {
                let (mut stdout, mut report) =
                    (self.child.stdout.take().expect("it was piped"), String::new());
                stdout.read_to_string(&mut report).context("cannot read the node's report")?;
                return Ok((status, report));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(Error::new(format!("the node was still running after {PATIENCE:?}")))
    }
}

fn spawn(wrapper: &[&str], lab: &Path, namespace: &Namespace, arguments: &[&str]) -> Result<Child> {
    let words = Vec::from_iter(wrapper.iter().map(Path::new).chain([lab]));
    let mut command = process::Command::new(words[0]);
    command.args(&words[1..]).arg("node").args(arguments).args(["--control", CONTROL]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    namespace.enter(|| command.spawn().context(format!("cannot run {}", words[0].display())))
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
