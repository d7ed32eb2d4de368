//! Provides what the tests share: a node on a veth pair, and a packet socket in place of its
//! switch.

pub use crate::support::Json;
pub use crate::switch_socket::SwitchSocket;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;
use spill_lab::{NodeProcess, Pair};
use spill_node::{Command, Status};
use spillway::Result;
use spillway::trace::Reader;
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Psn, Roce, RoceBuilder, Tunnel, TunnelKind,
};
use std::io::{PipeReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

pub const LAB: &str = env!("CARGO_BIN_EXE_spill-lab");
/// How long to wait for an expected event. No test depends on the event coming sooner.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait before concluding that no further packet is coming.
pub const QUIET_TIME: Duration = Duration::from_millis(60);
pub const BOTH_IO_MODES: [&str; 2] = ["xdp", "packet"];

/// Ends the test early, and says so, where there is no root.
macro_rules! needs_root {
    () => {
        if spill_lab::skip_without_root() {
            return;
        }
    };
}
pub(crate) use needs_root;

/// Makes the tests run one at a time, so that they do not starve each other's workers.
pub fn serial_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Cable {
    pub pair: Pair,
    pub socket: SwitchSocket,
    _lock: MutexGuard<'static, ()>,
}

impl Cable {
    pub fn new(mtu: usize, queues: u32) -> Self {
        let _lock = serial_lock();
        let pair = Pair::new(mtu, queues).unwrap();
        let socket = SwitchSocket::open(&pair.switch);
        Self { pair, socket, _lock }
    }

    /// Starts a node. Unless `flags` has `--max-hold` or `--config`, the hold time is 60 s, so that
    /// no stall expires a packet.
    pub fn try_start(&self, flags: &[&str]) -> Result<NodeProcess> {
        let pool: &[&str] = if flags.contains(&"--pool") { &[] } else { &["--pool", "64MiB"] };
        let sets_hold = |it: &&str| it.starts_with("--max-hold") || it.starts_with("--config");
        let hold: &[&str] = if flags.iter().any(sets_hold) { &[] } else { &["--max-hold=60s"] };
        NodeProcess::start(Path::new(LAB), &self.pair.node, &[flags, pool, hold].concat())
    }

    pub fn start(&self, flags: &[&str]) -> NodeProcess {
        self.try_start(flags).unwrap()
    }

    /// Starts `spill-node` in the node's namespace. The process runs until its standard input
    /// closes.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = process::Command::new(LAB);
        command.arg("node").args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.pair.node.namespace.enter(|| Ok(command.spawn().unwrap())).unwrap()
    }

    /// Runs `spill-node` in the node's namespace, and returns its standard output and standard
    /// error.
    pub fn output_of(&self, arguments: &[&str]) -> String {
        let Output { stdout, stderr, .. } = finish(self.spawn(arguments));
        String::from_utf8([stdout, stderr].concat()).unwrap()
    }

    pub fn header(&self, packet: &[u8]) -> Ethernet {
        Ethernet::new(self.pair.node.mac, self.pair.switch.mac, Ip::ether_type_of(packet))
    }

    /// The frame in which a switch routes `packet` to the node.
    pub fn routed(&self, packet: &[u8]) -> Vec<u8> {
        self.header(packet).frame(packet)
    }

    /// The frame in which a switch deflects `packet` without a tunnel: a copy that is addressed to
    /// the packet's next hop.
    pub fn plain(&self, packet: &[u8]) -> Vec<u8> {
        let mut header = self.header(packet);
        header.destination = Mac([2, 0, 0, 0, 3, 9]);
        header.frame(packet)
    }

    pub fn tunnelled(&self, kind: TunnelKind, id: u32, ipv6: bool, packet: &[u8]) -> Vec<u8> {
        let (source, destination) = Pair::endpoints(ipv6);
        Tunnel { kind, id, source, destination }.wrap(
            self.header(packet),
            &self.header(packet),
            packet,
            0,
        )
    }

    pub fn send(&self, frame: &[u8]) {
        self.socket.send(frame).unwrap();
    }

    /// Deflects `packets` in groups of `burst`, and waits for the node after each group. A receive
    /// ring must be able to hold one group.
    pub fn deflect(&self, node: &NodeProcess, packets: &[Vec<u8>], burst: usize) {
        for burst in packets.chunks(burst) {
            burst.iter().for_each(|packet| self.send(&self.plain(packet)));
            status(node);
        }
    }

    /// Routes `packets` to the node, and waits until it has taken them in.
    pub fn route(&self, node: &NodeProcess, packets: &[Vec<u8>]) {
        packets.iter().for_each(|packet| self.send(&self.routed(packet)));
        status(node);
    }

    /// The next RoCEv2 packet from the node, from its IP header on.
    pub fn next(&self, timeout: Duration) -> Option<(Roce, Vec<u8>)> {
        let deadline = Instant::now() + timeout;
        loop {
            let frame = self.socket.receive(deadline.saturating_duration_since(Instant::now()))?;
            if let Ok((encap, roce)) = Encapsulation::with_roce(&frame) {
                assert_eq!(encap.tunnel, None);
                return Some((roce, frame[encap.start..].to_vec()));
            }
        }
    }

    /// Receives exactly `count` packets, and checks that no more follow.
    pub fn expect(&self, count: usize) -> Vec<Vec<u8>> {
        let next =
            |i| self.next(TIMEOUT).unwrap_or_else(|| panic!("only {i} of {count} came back")).1;
        let packets = (0..count).map(next).collect();
        assert!(self.next(QUIET_TIME).is_none(), "more than {count} came back");
        packets
    }
}

pub fn trace_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/traces/{name}.pcap"))
}

pub fn trace(name: &str) -> Vec<Vec<u8>> {
    Reader::open(&trace_path(name)).unwrap().map(|record| record.unwrap().frame.unwrap()).collect()
}

pub fn host(ipv6: bool, last: u8) -> Address {
    if ipv6 { format!("2001:db8:2::{last}") } else { format!("198.18.2.{last}") }.parse().unwrap()
}

pub fn packet(to: Address, qp: u32, psn: u32, len: usize) -> Vec<u8> {
    let body: Vec<u8> = (0..len as u32).map(|i| (i ^ psn) as u8).collect();
    RoceBuilder::new(host(!to.is_ipv4(), 200), to, qp, Psn::new(psn)).packet(&body)
}

/// One flow to IPv4 host `to`, whose PSNs wrap after its first ten packets.
pub fn flow(to: u8, count: usize, len: usize) -> Vec<Vec<u8>> {
    let to = host(false, to);
    (0..count as u32).map(|i| packet(to, 7, 0xff_fff6 + i, len)).collect()
}

pub fn status(node: &NodeProcess) -> Status {
    node.ask(Command::Status).unwrap()
}

pub fn warns_of(status: &Status, text: &str) -> bool {
    status.warnings.iter().any(|it| it.contains(text))
}

pub fn wait_for(node: &NodeProcess, condition: impl Fn(&Status) -> bool) -> Status {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match status(node) {
            status if condition(&status) => return status,
            status => assert!(Instant::now() < deadline, "it never came to pass:\n{status}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Calls `ask` until it returns a value. `what` names the awaited event in the timeout's message.
#[track_caller]
pub fn poll<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A pipe that is full, so that the next write blocks until somebody reads.
pub fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

/// Waits until the node is empty, and checks that it accounts for every packet and every frame.
pub fn settle(node: &NodeProcess) -> Status {
    wait_for(node, |status| status.held == 0 && status.frames["sending"] == 0);
    let status = status(node);
    assert_eq!(status.received, status.reinjected + status.dropped_total(), "{status}");
    assert_eq!(status.frames["free"] + status.frames["receiving"], status.pool.frames, "{status}");
    for counter in ["rx_dropped", "rx_ring_full", "invalid_descriptors"] {
        assert_eq!(status.ports[0].kernel_drops[counter], 0, "{status}");
    }
    status
}

/// The flag that names the control socket of the node that a [`Cable`] starts.
pub const CONTROL: &str = "--control=@spillway/lab";

pub fn finish(mut child: Child) -> Output {
    let _keeps_it_alive = child.stdin.take();
    child.wait_with_output().unwrap()
}

/// Waits for a line of the node's log that has `text`.
pub fn logged(node: &NodeProcess, text: &str) -> String {
    let mut lines = std::iter::from_fn(|| node.next_logged(TIMEOUT));
    lines.find(|line| line.contains(text)).unwrap_or_else(|| panic!("it never logged {text:?}"))
}

/// Starts a node whose settings [`reload`] can change.
pub fn start_with_file(
    cable: &Cable,
    settings: &str,
    flags: &[&str],
) -> (NodeProcess, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("version = 2\n{settings}")).unwrap();
    (cable.start(&[&["--config", file.path().to_str().unwrap()], flags].concat()), file)
}

/// Rewrites the config file and sends SIGHUP. Returns once the node has logged `expected`, and its
/// workers have the new settings.
pub fn reload(node: &NodeProcess, file: &NamedTempFile, settings: &str, expected: &str) {
    std::fs::write(file, format!("version = 2\n{settings}")).unwrap();
    node.signal(Signal::HUP).unwrap();
    logged(node, expected);
    status(node);
}
