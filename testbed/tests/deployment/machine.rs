//! A machine for a test: namespaces with their own network, processes, `/etc` and `/run`.

use spill_lab::{End, Namespace};
use spillway::wire::Mac;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

pub const LAB: &str = env!("CARGO_BIN_EXE_spill-lab");
pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The machine's first process. When it ends, with its standard input, the kernel ends the others.
/// `/etc` has what the packages install, and the name of each protocol for `ip rule`.
const BOOT: &str = r#"
    mount -t tmpfs none /etc
    mount -t tmpfs none /run
    mkdir /etc/bird /etc/spillway /run/bird
    mkfifo /run/never
    touch /run/log
    echo 'udp 17 UDP' > /etc/protocols
    echo 'router id 198.18.0.1; protocol device {}' > /etc/bird/bird.conf
    cp "$0/systemd/spill-node.toml" /etc/spillway
    ip link set lo up
    echo
    read -r"#;

pub struct Machine {
    namespace: Arc<Namespace>,
    first: Child,
}

impl Machine {
    pub fn new() -> Self {
        let namespace = Arc::new(Namespace::new().unwrap());
        let mut boot = Command::new("unshare");
        boot.args(["--mount", "--pid", "--fork", "--mount-proc", "bash", "-ec", BOOT, REPOSITORY]);
        boot.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut first = namespace.enter(|| Ok(boot.spawn().unwrap())).unwrap();
        first.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the machine boots");
        Self { namespace, first }
    }

    /// Runs `script` in `directory`, and returns what it prints. Any failing command fails the test.
    #[track_caller]
    pub fn run_in(&self, directory: &Path, script: &str) -> String {
        let spaces = format!("/proc/{}/ns", self.first.id());
        let mut shell = Command::new("nsenter");
        shell.args([format!("--mount={spaces}/mnt"), format!("--pid={spaces}/pid_for_children")]);
        shell.arg(format!("--net={spaces}/net")).arg(format!("--wd={}", directory.display()));
        shell.args(["bash", "-ec", script]).stdin(Stdio::null());
        shell.env("BASH_ENV", format!("{REPOSITORY}/testbed/tests/deployment/commands.sh"));
        shell.env("LAB", LAB).env("SERVICE", format!("{REPOSITORY}/systemd/spill-node@.service"));
        let output = shell.output().unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(String::from_utf8);
        let (printed, errors) = (printed.unwrap(), errors.unwrap());
        assert!(output.status.success(), "{script}\n{printed}{errors}");
        printed
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.run_in(Path::new("/"), script)
    }

    /// Lays a cable from the port `name` to the port `peer_name` of `peer`. Both are left down.
    pub fn connect(&self, name: &str, peer: &Self, peer_name: &str) -> [End; 2] {
        static PORTS: AtomicU8 = AtomicU8::new(0);
        let ends = [(self, name), (peer, peer_name)].map(|(machine, name)| End {
            namespace: Arc::clone(&machine.namespace),
            name: name.into(),
            mac: Mac([2, 0, 0, 0, 0, PORTS.fetch_add(1, Ordering::Relaxed)]),
        });
        let [own, other] = ends.each_ref().map(|End { name, mac, .. }| {
            format!("name {name} address {mac} numrxqueues 2 numtxqueues 2")
        });
        let there =
            format!("/proc/{}/fd/{}", std::process::id(), peer.namespace.as_fd().as_raw_fd());
        let mut ip = Command::new("ip");
        ip.args(format!("link add {own} type veth peer {other} netns {there}").split(' '));
        self.namespace.enter(|| spill_lab::output(&mut ip)).unwrap();
        ends
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // This closes the first process's standard input before it waits.
        let _ = self.first.wait();
    }
}
