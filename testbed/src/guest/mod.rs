//! Runs Linux guests under QEMU. They are built from Debian's packages, and driven through their
//! serial consoles.

mod archive;
mod cable_end;
mod flags;
mod image;
mod kernel;
mod nic;
mod programs;

pub(crate) use cable_end::{BridgePort, CableEnd};
pub(crate) use flags::GuestFlags;
pub(crate) use image::Image;
pub(crate) use kernel::{Kernel, Source, newest_series};
pub(crate) use nic::Nic;
pub(crate) use programs::{check_installed, command, find};

use crate::live::KillOnDrop;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spillway::wire::Mac;
use spillway::{Context, Error, Result};
use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// The longest that booting, or any one command, may take. Emulation on a busy machine is slow.
const TIMEOUT: Duration = Duration::from_secs(150);
/// This MTU fits a full RDMA packet in any tunnel.
const MTU: usize = 4400;
const BOOT_PARAMETERS: &str =
    "console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable intel_iommu=on iommu=pt";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Accelerator {
    /// Hardware virtualisation
    Kvm,
    /// Software emulation
    Tcg,
}

impl Accelerator {
    /// KVM if it is usable, and otherwise emulation. On a processor without VMX or SVM, `/dev/kvm`
    /// may open, but a guest with an ordinary kernel then hangs.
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

/// A running guest. It ends when this value is dropped, and when the lab ends for any reason.
pub(crate) struct Guest {
    name: &'static str,
    qemu: KillOnDrop,
    console: Receiver<String>,
    taps: Vec<String>,
    /// One cable end for each NIC. [`Guest::wait_until_ready`] fills this in.
    pub cable_ends: Vec<CableEnd>,
}

/// The result of a command that ran in a guest.
pub(crate) struct Outcome {
    pub succeeded: bool,
    pub output: String,
}

impl Guest {
    /// Starts a guest with a NIC for each of `macs`. Call this on the main thread, because the
    /// kernel kills QEMU when the thread that started it ends. Call it only after the lab has left
    /// the machine's network.
    pub fn start(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        macs: &[Mac],
    ) -> Result<Self> {
        Self::start_with(name, image, accelerator, macs, Nic::Virtio)
    }

    /// Like [`Guest::start`], with NICs of the kind `nic`.
    pub fn start_with(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        macs: &[Mac],
        nic: Nic,
    ) -> Result<Self> {
        let nics = Vec::from_iter(macs.iter().map(|mac| (nic, *mac)));
        Self::launch(name, image, accelerator, &nics, false)
    }

    /// Like [`Guest::start`], on a machine that DPDK can use: with an IOMMU, and with SSE 4.2.
    pub fn start_with_iommu(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        nics: &[(Nic, Mac)],
    ) -> Result<Self> {
        Self::launch(name, image, accelerator, nics, true)
    }

    fn launch(
        name: &'static str,
        image: &Image,
        accelerator: Accelerator,
        nics: &[(Nic, Mac)],
        has_iommu: bool,
    ) -> Result<Self> {
        let mut qemu = programs::command("setpriv");
        qemu.args(["--pdeathsig", "KILL", programs::QEMU]).args(accelerator.arguments());
        qemu.args(["-m", "1024", "-nodefaults", "-no-user-config", "-no-reboot"]);
        qemu.args(["-display", "none", "-serial", "stdio", "-initrd", &image.initramfs.path()]);
        qemu.args(["-append", BOOT_PARAMETERS]);
        if has_iommu {
            qemu.args(["-machine", "q35", "-device", "intel-iommu,intremap=on,aw-bits=48"]);
            qemu.args(
                (accelerator == Accelerator::Tcg).then_some(["-cpu", "Nehalem"]).iter().flatten(),
            );
        }
        qemu.arg("-kernel").arg(&image.vmlinuz);
        let taps = Vec::from_iter((0..nics.len()).map(|i| format!("{name}{i}")));
        for (tap, (nic, mac)) in taps.iter().zip(nics) {
            qemu.args(nic.arguments(tap, *mac));
        }
        // QEMU's monitor listens on an abstract socket, which only the lab's own network namespace
        // can reach.
        let monitor =
            format!("socket,id=monitor,path={name}-monitor,abstract=on,server=on,wait=off");
        let cores = nics.first().map_or("1", |(nic, _)| nic.cores());
        qemu.args(["-smp", cores, "-chardev", &monitor, "-mon", "chardev=monitor"]);
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        qemu.stdin(Stdio::piped())
            .stdout(writer.try_clone().context("cannot share a pipe")?)
            .stderr(writer);
        let qemu = qemu.spawn().map(KillOnDrop).context("cannot start QEMU")?;

        let (sender, console) = mpsc::channel();
        let mut lines = BufReader::new(reader).split(b'\n').map_while(io::Result::ok);
        thread::spawn(move || {
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim_end().into()))
        });
        Ok(Self { name, qemu, console, taps, cable_ends: Vec::new() })
    }

    /// Waits until the guest has booted, and creates a cable end for each NIC.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        let booted = self.finish().and_then(|outcome| self.expect_success("booting", outcome));
        booted.map_err(|error| match error.cause() {
            cause if cause.contains("/dev/net/tun") => {
                error.fix("run as root, or make /dev/net/tun available")
            }
            _ => error.fix("if the guests ran on KVM, try --accel tcg"),
        })?;
        self.cable_ends =
            self.taps.iter().map(|tap| CableEnd::adopt(tap, MTU)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Sets the carrier of the guest's first NIC, as if its cable were plugged in or pulled. The
    /// guest notices a little later.
    pub fn set_link(&self, is_up: bool) -> Result<()> {
        let line = format!("set_link nic-{} {}\n", self.taps[0], if is_up { "on" } else { "off" });
        let send = || {
            let address = SocketAddr::from_abstract_name(format!("{}-monitor", self.name))?;
            let mut monitor = UnixStream::connect_addr(&address)?;
            monitor.set_read_timeout(Some(TIMEOUT))?;
            monitor.write_all(line.as_bytes())?;
            // The monitor prints its `(qemu)` prompt on connecting, and again after the command.
            BufReader::new(monitor).split(b')').take(2).try_for_each(|text| text.map(drop))
        };
        send().context("QEMU's monitor does not answer")
    }

    /// Sends the guest one line of shell. [`Guest::finish`] waits for the result.
    pub fn begin(&mut self, command: &str) -> Result<()> {
        let console = self.qemu.0.stdin.as_mut().expect("it was piped");
        writeln!(console, "{command}").context(format!("the guest `{}` has stopped", self.name))
    }

    pub fn finish(&mut self) -> Result<Outcome> {
        let (deadline, mut output) = (Instant::now() + TIMEOUT, String::new());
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

    /// Runs each line of `script`. A line may be continued with `\`. Returns the last line's
    /// output.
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
