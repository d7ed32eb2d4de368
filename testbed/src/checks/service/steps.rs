//! Defines the steps that an operator would take with the package, and checks the result of each.

use crate::checks::interop::deflected;
pub(super) use crate::checks::interop::{NODE_MAC, SWITCH_MAC};
use crate::guest::Guest;
use crate::live::wait::{ensure, wait_for};
use crate::live::{Pair, replay};
use spill_node::Status;
use spillway::port::PacketSocket;
use spillway::wire::{Encapsulation, TunnelKind};
use spillway::{Context, Result};
use std::time::Duration;

const UNIT: &str = "spill-node@eth0";
const CONFIG: &str = "/etc/spillway/spill-node.toml";
const MAX_EXPOSURE: f64 = 3.0;
const TIMEOUT: Duration = Duration::from_secs(60);

type Step = fn(&mut Server) -> Result<String>;

pub(super) const STEPS: [(&str, Step); 12] = [
    ("install", Server::install),
    ("verify", Server::verify),
    ("security", Server::security),
    ("start", Server::start),
    ("packets", |server| server.pass_packets(5000)),
    ("reload", Server::reload),
    ("settings", Server::settings),
    ("operator", Server::operator),
    ("watchdog", Server::watchdog),
    ("stop", Server::stop),
    ("capabilities", Server::capabilities),
    ("purge", Server::purge),
];

pub(super) struct Server {
    pub guest: Guest,
    pub switch: PacketSocket,
    /// The number of packets sent so far. Each has had a PSN of its own.
    pub sent: u32,
}

impl Server {
    pub fn journal(&mut self) -> String {
        self.guest.run("journalctl -n 30 -o cat").unwrap_or_else(|error| error.to_string())
    }

    fn status(&mut self) -> Result<Status> {
        self.guest.json("spill-node status --json")
    }

    fn property(&mut self, name: &str) -> Result<String> {
        self.guest.run(&format!("systemctl show --value -p {name} {UNIT}"))
    }

    fn frames(&mut self, count: u32) -> Vec<Vec<u8>> {
        let tunnels = TunnelKind::ALL.iter().map(|&kind| Some((kind, Pair::endpoints(false).0, 7)));
        self.sent += count;
        let psns = self.sent - count..self.sent;
        tunnels
            .chain([None])
            .cycle()
            .zip(psns)
            .map(|(tunnel, psn)| deflected(tunnel, psn, 1024))
            .collect()
    }

    fn pass_packets(&mut self, count: u32) -> Result<String> {
        let frames = self.frames(count);
        let tally = replay::verify(&self.switch, (NODE_MAC, SWITCH_MAC), false, &frames)?;
        let io = self.status()?.io;
        ensure(tally.is_clean(count.into()), serde_json::to_string(&tally).unwrap_or_default())?;
        ensure(io.starts_with("xdp-native"), format!("the node is on {io}"))?;
        Ok(format!("{count} of {count} came back whole and in order, on {io}"))
    }

    fn install(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "ip address add {}/24 dev eth0; ip link set eth0 up
             dpkg -i /root/package.deb
             ls /usr/share/man/man1/spill-node-run.1.gz /usr/share/bash-completion/completions/spill-lab
             spill-node check {CONFIG}
             spill-node doctor --iface eth0
             echo $(spill-node --version), $(systemctl --version | head -1), Linux $(uname -r)",
            Pair::endpoints(false).1
        ))
    }

    /// The guest has no `man`, so the `install` step checks for the man pages instead.
    fn verify(&mut self) -> Result<String> {
        let said = self.guest.run(&format!("systemd-analyze verify --man=no {UNIT}.service"))?;
        ensure(said.is_empty(), said).map(|()| "systemd-analyze verify says nothing".into())
    }

    fn security(&mut self) -> Result<String> {
        let command =
            format!("systemd-analyze security {UNIT} | tail -1 | grep -o '[0-9]*\\.[0-9] '");
        let exposure: f64 = self.guest.json(&command)?;
        let found = format!("the exposure is {exposure:.1}");
        ensure(exposure <= MAX_EXPOSURE, &found).map(|()| found)
    }

    fn start(&mut self) -> Result<String> {
        self.guest.run(&format!("systemctl enable --now {UNIT}"))?;
        // The unit is of type notify, so the node must answer as soon as the unit has started.
        let (state, pid) = (self.status()?.state, self.property("MainPID")?);
        let user = self.guest.run(&format!("stat -c %U /proc/{pid}"))?;
        let found = format!("{state}, as {user}");
        ensure(state == "running" && user == "spillway", &found).map(|()| found)
    }

    fn reload(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "echo 'rate = \"2 Gbps\"' >>{CONFIG}; echo 'max_hold = \"5min\"' >>{CONFIG}
             systemctl reload {UNIT}
             echo 'rtae = 1' >>{CONFIG}
             ! systemctl reload {UNIT}
             journalctl --sync; journalctl -u {UNIT} -p err | grep 'did you mean .rate'
             sed -i /^rtae/d {CONFIG}"
        ))?;
        ensure(self.status()?.rate_bps == 2_000_000_000, "the new rate is not in force")?;
        self.pass_packets(100)
            .map(|_| "a good file is taken on; a bad one is refused, and logged as an error".into())
    }

    /// Each of these settings needs a system call or an address family that the defaults do not.
    fn settings(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "printf 'metrics = 9791\\ncores = 0\\nnuma_node = 0\\nhuge_pages = \"on\"\\npool = \"32MiB\"\\n' >>{CONFIG}
             echo 'anycast = \"198.18.255.1\"' >>{CONFIG}
             echo 24 >/proc/sys/vm/nr_hugepages
             systemctl restart {UNIT}
             ip address show spill-any0 | grep 198.18.255.1"
        ))?;
        self.pass_packets(100)?;
        let scrape = r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/9791; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3'"#;
        self.guest.run(&format!("{scrape} | grep -x 'spillway_received_packets_total 100'"))?;
        Ok("metrics, anycast, a pinned core, a NUMA node and huge pages work under the unit".into())
    }

    fn operator(&mut self) -> Result<String> {
        const NOBODY: &str = "setpriv --reuid nobody --regid nogroup";
        self.guest.run(&format!(
            "{NOBODY} --groups spillway spill-node episodes | grep 198.18.2.2
             {NOBODY} --groups spillway spill-node capture --duration 10ms -w /tmp/some.pcapng
             ! {NOBODY} --clear-groups spill-node pause"
        ))?;
        Ok("the group spillway may ask and capture, and others may not".into())
    }

    /// Freezes only the worker. The control thread keeps running, and must stop notifying systemd's
    /// watchdog.
    fn watchdog(&mut self) -> Result<String> {
        let pid = self.property("MainPID")?;
        self.guest.run(&format!(
            "mkdir /tmp/ice; mount -t cgroup -o freezer ice /tmp/ice; mkdir /tmp/ice/box
             grep -l worker-0 /proc/{pid}/task/*/comm | cut -d/ -f5 >/tmp/ice/box/tasks
             echo FROZEN >/tmp/ice/box/freezer.state"
        ))?;
        wait_for("the watchdog", TIMEOUT, || Ok(self.property("SubState")? == "stop-watchdog"))?;
        self.guest.run("echo THAWED >/tmp/ice/box/freezer.state")?;
        wait_for("a restart", TIMEOUT, || Ok(self.property("SubState")? == "running"))?;
        self.pass_packets(100)
            .map(|_| "a frozen worker has the node restarted, and packets pass again".into())
    }

    fn stop(&mut self) -> Result<String> {
        self.guest.run("spill-node pause")?;
        let frames = self.frames(50);
        frames.iter().try_for_each(|frame| self.switch.send(frame)).context("the cable failed")?;
        wait_for("50 held packets", TIMEOUT, || Ok(self.status()?.held == 50))?;
        self.guest.run(&format!("systemctl stop {UNIT}"))?;
        let returned =
            std::iter::from_fn(|| self.switch.receive(Duration::from_millis(200)).ok()?);
        let returned =
            returned.take(1000).filter(|frame| Encapsulation::with_roce(frame).is_ok()).count();
        let found = format!(
            "{returned} of 50 held packets left; the result is {}",
            self.property("Result")?
        );
        ensure(returned == 50 && found.ends_with("success"), &found).map(|()| found)
    }

    fn capabilities(&mut self) -> Result<String> {
        let granted = self.property("AmbientCapabilities")?.to_uppercase();
        // Without CAP_NET_ADMIN an anycast address would stop the node before it tried AF_XDP.
        self.guest.run(&format!("sed -i /^anycast/d {CONFIG}"))?;
        let directory = format!("/run/systemd/system/{UNIT}.service.d");
        for capability in granted.split_whitespace() {
            let less =
                format!("AmbientCapabilities=~{capability}\\nCapabilityBoundingSet=~{capability}");
            self.guest.run(&format!(
                "mkdir -p {directory}; printf '[Service]\\nRestart=no\\n{less}\\n' >{directory}/less.conf
                 systemctl daemon-reload; systemctl restart {UNIT} || true"
            ))?;
            ensure(
                !self.status().is_ok_and(|it| it.io.starts_with("xdp")),
                format!("{capability} is not needed"),
            )?;
        }
        self.guest.run(&format!(
            "rm -r {directory}; systemctl daemon-reload; systemctl restart {UNIT}"
        ))?;
        self.pass_packets(100).map(|_| format!("AF_XDP needs each of {granted}"))
    }

    fn purge(&mut self) -> Result<String> {
        self.guest.run(&format!(
            "dpkg --purge spillway
             ! systemctl is-active {UNIT}
             ! ip link show eth0 | grep xdp
             ! find /etc /usr/bin -name 'spill*' | grep ."
        ))?;
        Ok("the node is stopped, and its program, config and links are gone".into())
    }
}
