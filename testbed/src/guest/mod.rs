//! Linux guests under QEMU, built from Debian's packages, and driven through their consoles.

mod archive;
mod image;
mod jack;
mod kernel;
mod nic;
mod programs;

pub(crate) use image::Image;
pub(crate) use jack::{Jack, Plug};
pub(crate) use kernel::{Kernel, Source, newest_series};
pub(crate) use nic::Nic;
pub(crate) use programs::{check_installed, command, find};

use serde::Serialize;
use serde::de::DeserializeOwned;
use spillway::wire::Mac;
use spillway::{Context, Error, Result};
use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// For booting, and for any one command. Emulation on a busy machine is slow.
const PATIENCE: Duration = Duration::from_secs(150);
/// Room for a full RDMA packet in any tunnel.
const MTU: usize = 4400;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Accelerator {
    /// The processor's own virtualisation
    Kvm,
    /// Emulation
    Tcg,
}

impl Accelerator {
    /// A `/dev/kvm` on a processor without VMX or SVM opens, and then hangs on an ordinary kernel.
    pub fn best() -> Self {
        let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let is_capable = processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
        let may_use = OpenOptions::new().read(true).write(true).open("/dev/kvm").is_ok();
        if is_capable && may_use { Self::Kvm } else { Self::Tcg }
    }

    fn arguments(self) -> [&'static str; 4] {
        match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host"],
            Self::Tcg => ["-accel", "tcg", "-cpu", "qemu64"],
        }
    }
}

/// A running guest. It ends when it is dropped, and when the lab ends, however that comes about.
pub(crate) struct Guest {
    name: &'static str,
    qemu: Child,
    console: Receiver<String>,
    taps: Vec<String>,
    /// One for each NIC, once it is ready.
    pub jacks: Vec<Jack>,
}

/// How a command went.
pub(crate) struct Outcome {
    pub succeeded: bool,
    pub output: String,
}

impl Guest {
    /// Starts it, with a NIC for each MAC. Call this on the main thread, since the kernel ends QEMU
    /// with the thread that started it, and only once the lab has left the machine's network.
    pub fn start(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        macs: &[Mac],
    ) -> Result<Self> {
        Self::start_with(name, image, accelerator, macs, Nic::Virtio)
    }

    /// The same, with NICs of this kind.
    pub fn start_with(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        macs: &[Mac],
        nic: Nic,
    ) -> Result<Self> {
        let mut qemu = programs::command("setpriv");
        qemu.args(["--pdeathsig", "KILL", programs::QEMU]).args(accelerator.arguments());
        qemu.args(["-m", "1024", "-nodefaults", "-no-user-config", "-no-reboot"]);
        qemu.args(["-display", "none", "-serial", "stdio", "-initrd", &image.initramfs.path()]);
        qemu.args(["-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable"]);
        qemu.arg("-kernel").arg(&image.vmlinuz);
        let taps = Vec::from_iter((0..macs.len()).map(|i| format!("{name}{i}")));
        for (tap, mac) in taps.iter().zip(macs) {
            qemu.args(nic.arguments(tap, *mac));
        }
        // An abstract socket, which only the lab's own network namespace can reach.
        let monitor =
            format!("socket,id=monitor,path={name}-monitor,abstract=on,server=on,wait=off");
        qemu.args(["-smp", nic.cores(), "-chardev", &monitor, "-mon", "chardev=monitor"]);
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        qemu.stdin(Stdio::piped())
            .stdout(writer.try_clone().context("cannot share a pipe")?)
            .stderr(writer);
        let qemu = qemu.spawn().context("cannot start QEMU")?;

        let (sender, console) = mpsc::channel();
        let mut lines = BufReader::new(reader).split(b'\n').map_while(io::Result::ok);
        thread::spawn(move || {
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().into()))
        });
        Ok(Self { name, qemu, console, taps, jacks: Vec::new() })
    }

    /// Waits until it has booted, and gives each NIC its jack.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        let booted = self.finish().and_then(|outcome| self.expect_success("booting", outcome));
        booted.map_err(|error| match error.cause() {
            cause if cause.contains("/dev/net/tun") => {
                error.fix("run as root, or make /dev/net/tun available")
            }
            _ => error.fix("if the guests ran on KVM, try --accel tcg"),
        })?;
        self.jacks = self.taps.iter().map(|tap| Jack::adopt(tap, MTU)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Plugs its first NIC's cable in, or pulls it. The guest notices a little later.
    pub fn set_link(&self, is_up: bool) -> Result<()> {
        let order = format!("set_link nic-{} {}\n", self.taps[0], if is_up { "on" } else { "off" });
        let tell = || {
            let address = SocketAddr::from_abstract_name(format!("{}-monitor", self.name))?;
            let mut monitor = UnixStream::connect_addr(&address)?;
            monitor.set_read_timeout(Some(PATIENCE))?;
            monitor.write_all(order.as_bytes())?;
            // It prompts once on connecting, and again when it has obeyed.
            BufReader::new(monitor).split(b')').take(2).try_for_each(|text| text.map(drop))
        };
        tell().context("QEMU's monitor does not answer")
    }

    /// Gives it one line of shell, without waiting. [`Guest::finish`] does that.
    pub fn begin(&mut self, command: &str) -> Result<()> {
        let console = self.qemu.stdin.as_mut().expect("it was piped");
        writeln!(console, "{command}").context(format!("the guest `{}` has stopped", self.name))
    }

    pub fn finish(&mut self) -> Result<Outcome> {
        let (deadline, mut output) = (Instant::now() + PATIENCE, String::new());
        let problem = loop {
            match self.console.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => match line.strip_prefix("@@ ") {
                    Some(status) => {
                        return Ok(Outcome {
                            succeeded: status == "0",
                            output: output.trim().into(),
                        });
                    }
                    None => output += &(line + "\n"),
                },
                Err(RecvTimeoutError::Timeout) => break "does not answer",
                Err(RecvTimeoutError::Disconnected) => break "has stopped",
            }
        };
        Err(Error::new(format!("the guest `{}` {problem}\n{output}", self.name).trim()))
    }

    /// Runs each line of `script`, which may be continued with `\`. Returns what the last printed.
    pub fn run(&mut self, script: &str) -> Result<String> {
        script.replace("\\\n", " ").lines().try_fold(String::new(), |_, line| {
            self.begin(line)?;
            let outcome = self.finish()?;
            self.expect_success(line, outcome)
        })
    }

    pub fn json<T: DeserializeOwned>(&mut self, command: &str) -> Result<T> {
        let output = self.run(command)?;
        serde_json::from_str(&output)
            .context(format!("cannot read what `{command}` printed, {output:?}"))
    }

    fn expect_success(
        &self,
        doing: &str,
        Outcome { succeeded, output }: Outcome,
    ) -> Result<String> {
        match succeeded {
            true => Ok(output),
            false => Err(Error::new(format!(
                "in the guest `{}`, `{}` failed: {output}",
                self.name,
                doing.trim()
            ))),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
