//! Encodes a test case, a workload and its faults, as an array of small numbers. In that form a
//! case is easy to draw at random, to mutate and to simplify.

use clap::ValueEnum;
use foldhash::quality::FixedState;
use serde::Serialize;
use spillway::units::Span;
use std::hash::BuildHasher;

/// The length of the array, which is more than [`CaseSpec::scenario`] reads.
pub(super) const CHOICES: usize = 64;
/// Each choice is a number below this. The length of every list of options must divide it.
const CHOICE_RANGE: u8 = 60;
const SENDERS: usize = 4;
const BURSTS: usize = 3;

/// The nodes' mode, together with what the switch and the receivers do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mode {
    /// Credit mode, with pooled credit and detours
    Credit,
    /// Credit mode, with credit for each flow
    PerFlow,
    /// Bounce mode, with out-of-order receivers that wait for gaps to fill
    Bounce,
    /// Bounce mode with go-back-N receivers, which a node cannot help
    BounceGoBackN,
    /// Echo mode: the switch steers traffic through the nodes, which ping the receivers
    Echo,
}

/// A repeatable source of random numbers. Its fields are the seed and the count of numbers drawn.
pub(super) struct Rng(pub u64, pub u64);

impl Rng {
    pub fn below(&mut self, count: usize) -> usize {
        self.1 += 1;
        (FixedState::with_seed(self.0).hash_one(self.1) % count as u64) as usize
    }

    pub fn choice(&mut self) -> u8 {
        self.below(CHOICE_RANGE.into()) as u8
    }
}

/// One test case. Each choice picks from a list of options whose first is the simplest, so lower
/// numbers make a simpler case.
#[derive(Clone, Copy)]
pub(super) struct CaseSpec {
    pub mode: Mode,
    /// Whether links and nodes may fail, and nodes be too small for their load.
    pub has_faults: bool,
    /// Overrides the scenario's default `withdraw_after`.
    pub withdraw_after: Option<Span>,
    pub choices: [u8; CHOICES],
}

struct ChoiceReader<'a> {
    choices: std::slice::Iter<'a, u8>,
    has_faults: bool,
}

impl ChoiceReader<'_> {
    fn pick<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        const { assert!((CHOICE_RANGE as usize).is_multiple_of(N)) };
        let choice = *self.choices.next().expect("there are enough choices");
        options[usize::from(choice) * N / usize::from(CHOICE_RANGE)]
    }

    /// Like `pick`, where every option but the first is a fault. With faults off, it picks the
    /// first.
    fn pick_fault<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        Some(self.pick(options)).filter(|_| self.has_faults).unwrap_or(options[0])
    }
}

/// The link rate and the RDMA MTU, which the other sizes and times of a case are scaled by.
#[derive(Clone, Copy)]
struct Scale {
    mbit: u64,
    mtu: u64,
}

impl Scale {
    fn bytes(self, packets: u64) -> u64 {
        packets * self.mtu
    }

    /// The microseconds that a receiver's port takes to carry this many packets.
    fn micros(self, packets: u64) -> u64 {
        self.bytes(packets) * 8 / self.mbit
    }
}

impl CaseSpec {
    pub fn random(mode: Mode, has_faults: bool, rng: &mut Rng) -> Self {
        Self {
            mode,
            has_faults,
            withdraw_after: None,
            choices: std::array::from_fn(|_| rng.choice()),
        }
    }

    /// The values that choice `i` could be lowered to, lowest first.
    pub fn simpler(&self, i: usize) -> impl Iterator<Item = u8> + use<> {
        (0..self.choices[i]).step_by(10)
    }

    /// Writes the case as a scenario file, with the variants `drop`, `spill` and `ideal`.
    pub fn scenario(&self) -> String {
        let choices =
            &mut ChoiceReader { choices: self.choices.iter(), has_faults: self.has_faults };
        let scale =
            Scale { mbit: choices.pick([200, 1000, 10_000]), mtu: choices.pick([4096, 1024]) };
        let delay = choices.pick([10_000, 5000, 1000, 100]);
        let (mut hosts, mut links, mut flows) = (Vec::new(), Vec::new(), Vec::new());
        let mut attach = |host: String, switch: &str| {
            if !hosts.contains(&host) {
                links
                    .push(format!(r#"ends = ["{host}", "{switch}"], rate = "{}Mbit""#, scale.mbit));
                hosts.push(host);
            }
        };
        for i in 0..SENDERS + BURSTS {
            let is_on = choices.pick([false, true, true]) || i == 0;
            let (to, packets) =
                (choices.pick(["a", "a", "b"]), choices.pick([8, 32, 128, 256, 512]));
            let start = scale.micros(choices.pick([0, 10, 40, 100, 200, 400]));
            let (from, switch, rest) = match i.checked_sub(SENDERS) {
                None => {
                    let (count, share) = (choices.pick([1, 2, 8]), choices.pick([1, 2, 4]));
                    let (size, rate) = (scale.bytes(packets / count), scale.mbit / share);
                    let rest = format!(
                        r#"size = {size}, count = {count}, rate = "{rate}Mbit", start = "{start}us""#
                    );
                    (format!("remote{}", i + 1), "far", rest)
                }
                Some(burst) => {
                    let (size, start) = (scale.bytes(packets), delay + start);
                    let rest =
                        format!(r#"size = {size}, start = "{start}us", dscp = 40, local = true"#);
                    (format!("local{}", burst + 1), "near", rest)
                }
            };
            if is_on {
                flows.push(format!(r#"from = "{from}", to = "{to}", {rest}"#));
                attach(from, switch);
                attach(to.into(), "near");
            }
        }
        links.push(format!(
            r#"ends = ["far", "near"], rate = "{}Mbit", delay = "{delay}us""#,
            4 * scale.mbit
        ));
        let nodes = Vec::from_iter((1..=choices.pick([1, 2, 3])).map(|n| format!("node{n}")));
        let (rate, lag) =
            (scale.mbit * choices.pick_fault([5, 3, 2]), choices.pick([0, 0, 20, 200]));
        links.extend(nodes.iter().map(|node| {
            format!(r#"ends = ["near", "{node}"], rate = "{rate}Mbit", delay = "{lag}us""#)
        }));
        let alpha = choices.pick([0.5, 1.0, 2.0]);
        let classes =
            [format!("dscp = 26, alpha = {alpha}, deflect = true"), "dscp = 40, alpha = 8".into()];
        let variants = [
            r#"name = "drop", use_nodes = false"#,
            r#"name = "spill""#,
            r#"name = "ideal", use_nodes = false, unlimited_buffer = true"#,
        ];
        [
            format!("version = 2\nhosts = {hosts:?}\nswitches = [\"far\", \"near\"]\nnodes = {nodes:?}\n"),
            list("link", &links),
            list("class", &classes),
            list("flow", &flows),
            faults(choices, scale, delay),
            list("variant", &variants.map(String::from)),
            self.settings(choices, scale),
        ]
        .concat()
    }

    fn settings(&self, choices: &mut ChoiceReader<'_>, scale: Scale) -> String {
        let buffer = scale.bytes(choices.pick([150, 600, 72, 36]));
        let mode = match self.mode {
            Mode::Credit => "credit = \"pooled\"".into(),
            Mode::PerFlow => "credit = \"per-flow\"".into(),
            Mode::Bounce => {
                "feedback = \"bounce\"\nreceiver = \"out-of-order\"\ngap_delay = \"220ms\"".into()
            }
            Mode::BounceGoBackN => "feedback = \"bounce\"".into(),
            // The smallest queue is a third of the buffer.
            Mode::Echo => format!("feedback = \"echo\"\nwindow = {}", buffer / 4),
        };
        let max_hold = choices.pick_fault([1000, 200, 50, 5]);
        let optional = [
            choices.pick_fault(["", "", "node_pool = \"2MiB\"\n", "node_pool = \"1MiB\"\n"]),
            choices.pick(["", "tunnel = \"vxlan\"\n", "tunnel = \"erspan3\"\n"]),
            choices.pick(["", "node_choice = \"load\"\n"]),
            choices.pick(["", "", "", "ipv6 = true\n"]),
            choices.pick(["", "", "", "ecn = true\n"]),
            choices.pick(["", "obey_every_nak = true\n"]),
        ];
        let withdrawal =
            self.withdraw_after.map(|it| format!("withdraw_after = \"{}ns\"\n", it.0.as_nanos()));
        format!(
            "\n[settings]\n{mode}\nrdma_mtu = {}\nbuffer = {buffer}\nmax_hold = \"{max_hold}ms\"\n{}",
            scale.mtu,
            optional.concat() + &withdrawal.unwrap_or_default()
        )
    }
}

fn faults(choices: &mut ChoiceReader<'_>, scale: Scale, delay: u64) -> String {
    let mut fault = |key: &str, what: &str, lengths: [u64; 4]| {
        let (is_on, lasts) =
            (choices.pick_fault([false, false, false, true]), choices.pick(lengths));
        let at = delay + scale.micros(choices.pick([10, 40, 100, 200, 400]));
        if is_on {
            list(key, &[format!(r#"{what}, at = "{at}us", lasts = "{lasts}ms""#)])
        } else {
            String::new()
        }
    };
    fault("stall", r#"node = "node1""#, [1, 10, 50, 150])
        + &fault("cut", r#"ends = ["far", "near"]"#, [1, 2, 10, 50])
}

/// Formats a TOML list of inline tables.
fn list(key: &str, tables: &[String]) -> String {
    format!(
        "\n{key} = [\n{}]\n",
        String::from_iter(tables.iter().map(|it| format!("  {{ {it} }},\n")))
    )
}
