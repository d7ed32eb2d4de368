//! Encodes a test case, a workload and its faults, as an array of small numbers. In that form a
//! case is easy to draw at random, to mutate and to simplify.

use super::choices::{CHOICES, ChoiceReader, Rng};
use super::fabric::{Fabric, Scale};
use super::traffic::Traffic;
use clap::ValueEnum;
use serde::Serialize;
use spillway::units::Span;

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

/// One test case. Each choice picks from a list of options whose first is the simplest, so lower
/// numbers make a simpler case.
#[derive(Clone, Copy)]
pub(super) struct CaseSpec {
    pub mode: Mode,
    /// Whether links and nodes may fail, hosts limit ping, and nodes be too small for their load.
    pub has_faults: bool,
    /// Overrides the scenario's default `withdraw_after`.
    pub withdraw_after: Option<Span>,
    pub choices: [u8; CHOICES],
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
        let mut fabric = Fabric::new(choices);
        let traffic = Traffic::new(choices, &mut fabric);
        fabric.add_nodes(choices, traffic.load_mbit, self.mode == Mode::Echo);
        let alpha = choices.pick([0.5, 1.0, 2.0]);
        let classes =
            [format!("dscp = 26, alpha = {alpha}, deflect = true"), "dscp = 40, alpha = 8".into()];
        let variants = [
            r#"name = "drop", use_nodes = false"#,
            r#"name = "spill""#,
            r#"name = "ideal", use_nodes = false, unlimited_buffer = true"#,
        ];
        [
            format!("version = 2\n{}", fabric.devices()),
            list("link", &fabric.links),
            list("class", &classes),
            list("flow", &traffic.flows),
            faults(choices, &fabric, traffic.arrival),
            list("variant", &variants.map(String::from)),
            self.settings(choices, fabric.scale),
            hosts(choices, &fabric, traffic.arrival),
        ]
        .concat()
    }

    fn settings(&self, choices: &mut ChoiceReader<'_>, scale: Scale) -> String {
        let buffer = scale.bytes(choices.pick([150, 600, 72, 36]));
        let mode = match self.mode {
            Mode::Credit => "credit = \"pooled\"",
            Mode::PerFlow => "credit = \"per-flow\"",
            Mode::Bounce => {
                "feedback = \"bounce\"\nreceiver = \"out-of-order\"\ngap_delay = \"220ms\""
            }
            Mode::BounceGoBackN => "feedback = \"bounce\"",
            Mode::Echo => "feedback = \"echo\"",
        };
        let (period, marks) = (if scale.is_fast() { 55 } else { 1100 }, 50_000 * scale.factor);
        let ecn = format!(
            "ecn = true\necn_thresholds = \"{marks}..{}\"\ndcqcn_period = \"{period}us\"\n",
            4 * marks
        );
        let max_hold = choices.pick_fault([None, Some(200), Some(50), Some(5)]);
        let max_hold = max_hold.map(|ms| format!("max_hold = \"{ms}ms\"\n")).unwrap_or_default();
        let optional = [
            max_hold.as_str(),
            choices.pick_fault(["", "", "node_pool = \"2MiB\"\n", "node_pool = \"1MiB\"\n"]),
            choices.pick(["", "tunnel = \"vxlan\"\n", "tunnel = \"erspan3\"\n"]),
            choices.pick(["", "node_choice = \"load\"\n"]),
            choices.pick(["", "", "", "ipv6 = true\n"]),
            choices.pick(["", "", "", &ecn]),
            choices.pick(["", "obey_every_nak = true\n"]),
        ];
        let withdrawal =
            self.withdraw_after.map(|it| format!("withdraw_after = \"{}ns\"\n", it.0.as_nanos()));
        format!(
            "\n[settings]\n{mode}\nrdma_mtu = {}\nbuffer = {buffer}\n{}",
            scale.mtu,
            optional.concat() + &withdrawal.unwrap_or_default()
        )
    }
}

/// The settings that say how the hosts answer ping, and when they resend.
fn hosts(choices: &mut ChoiceReader<'_>, fabric: &Fabric, arrival: u64) -> String {
    // The early timer is that of fast NICs, and is of use only if it outlasts a round trip.
    let may_resend_early = fabric.scale.is_fast() && fabric.long_haul <= 5000;
    let limit = choices.pick_fault([None, None, None, None, Some(1000), Some(0)]);
    let limited_from = choices.pick([0, arrival + fabric.scale.micros(100)]);
    let micros = [
        ("echo_delay", choices.pick([30, 10, 100])),
        ("echo_jitter", choices.pick([0, 20, 70, 300])),
        ("echo_spread", choices.pick([0, 0, 100])),
        ("interrupt_moderation", choices.pick([0, 0, 64, 256])),
        ("early_resend", choices.pick([0, 0, 12_000]) * u64::from(may_resend_early)),
        ("ping_limit_from", limit.map_or(0, |_| limited_from)),
    ];
    let times =
        micros.iter().filter(|it| it.1 > 0).map(|(key, us)| format!("{key} = \"{us}us\"\n"));
    times.chain(limit.map(|count| format!("ping_limit = {count}\n"))).collect()
}

/// `arrival` is the microsecond at which the measured flows can first reach the receivers' site.
fn faults(choices: &mut ChoiceReader<'_>, fabric: &Fabric, arrival: u64) -> String {
    let mut fault = |key: &str, what: &str, lengths: [u64; 4]| {
        let (is_on, lasts) =
            (choices.pick_fault([false, false, false, true]), choices.pick(lengths));
        let at = arrival + fabric.scale.micros(choices.pick([10, 40, 100, 200, 400]));
        if is_on {
            list(key, &[format!(r#"{what}, at = "{at}us", lasts = "{lasts}ms""#)])
        } else {
            String::new()
        }
    };
    fault("stall", r#"node = "node1""#, [1, 10, 50, 150])
        + &fault("cut", &format!(r#"ends = ["far", "{}"]"#, fabric.borders[0]), [1, 2, 10, 50])
}

/// Formats a TOML list of inline tables.
fn list(key: &str, tables: &[String]) -> String {
    format!(
        "\n{key} = [\n{}]\n",
        String::from_iter(tables.iter().map(|it| format!("  {{ {it} }},\n")))
    )
}
