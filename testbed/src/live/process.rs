//! Runs nodes and forwarders as child processes of the lab.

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

const TIMEOUT: Duration = Duration::from_secs(30);
/// The control socket of every process that the lab starts. Inside the process's namespace,
/// `spill-node status` finds this socket without a flag.
pub(crate) const CONTROL: &str = "@spillway/lab";

/// Runs `spill-node` as the child of a [`NodeProcess`]. A program calls this from its `node`
/// subcommand. The child exits when its standard input closes. The parent holds the other end of
/// that pipe, so the child ends with the parent, however the parent ends.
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
        Self::launch_wrapped(&[], lab, namespace, arguments)
    }

    /// Like [`NodeProcess::launch`], but through `wrapper`: a command, such as `prlimit`, that
    /// executes its arguments in its own process.
    pub(crate) fn launch_wrapped(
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
        while let Some(line) = self.next_logged(TIMEOUT) {
            if line.starts_with("ready") {
                return Ok(());
            }
            self.banner += &(line + "\n");
        }
        let said = self.banner.trim_end().trim_start_matches("error: ");
        Err(Error::new(said).within("spill-node did not start"))
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The lines that the node logged before it was ready.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// The next line of the process's log, or `None` if no line comes within `timeout`.
    pub fn next_logged(&self, timeout: Duration) -> Option<String> {
        self.log.lock().ok()?.recv_timeout(timeout).ok()
    }

    /// Sends the node a command, and returns the node's status afterwards.
    pub fn ask(&self, command: Command) -> Result<Status> {
        self.namespace.enter(|| self.control.ask(command))
    }

    /// Sends the process a command, and returns its reply, of whatever kind.
    pub fn request(&self, command: Command) -> Result<Reply> {
        self.namespace.enter(|| self.control.request(command))
    }

    /// Waits until the node holds nothing and has received nothing for 100 ms, and returns its
    /// status. After `TIMEOUT` it returns the latest status anyway.
    pub(crate) fn status_when_idle(&self) -> Result<Status> {
        let (deadline, mut status) = (Instant::now() + TIMEOUT, self.ask(Command::Status)?);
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

    /// Runs a `spill-node` subcommand against this node, and returns what the subcommand printed.
    /// The output must fit in a pipe, because it is read only after the subcommand has ended.
    pub(crate) fn run_command(&self, lab: &Path, arguments: &[&str]) -> Result<String> {
        let mut child = spawn(&[], lab, &self.namespace, arguments)?;
        wait_for(arguments[0], TIMEOUT, || {
            child.try_wait().map(|it| it.is_some()).context("cannot wait")
        })?;
        let output = child.wait_with_output().context("cannot read what it printed")?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(Error::new(String::from_utf8_lossy(&output.stderr).trim())),
        }
    }

    /// The processor time that all of the process's threads have used.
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

    pub(crate) fn resident_memory(&self) -> Result<ByteCount> {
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

    /// Sends the process a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal).context("cannot signal the node")
    }

    /// Waits for the process to end. Returns its exit status and the report that it printed.
    pub fn wait(mut self) -> Result<(ExitStatus, String)> {
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            if let Some(status) = self.child.try_wait().context("cannot wait for the node")? {
                let (mut stdout, mut report) =
                    (self.child.stdout.take().expect("it was piped"), String::new());
                stdout.read_to_string(&mut report).context("cannot read the node's report")?;
                return Ok((status, report));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(Error::new(format!("the node was still running after {TIMEOUT:?}")))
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
        // Both calls fail only if the child has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
