//! Lists the remedies that `advise` compares, and the settings of each.

use crate::model::scenario::{Feedback, Place, ReceiverKind, Scenario, Settings, Tier};
use clap::ValueEnum;

/// The long-haul class's weights that are tried, in percent. Of equally good ones the first wins.
const WEIGHTS: [u8; 3] = [50, 20, 80];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    Nothing,
    /// The long-haul class gets this weight, and the local classes the rest of 100.
    Weight(u8),
    Trim,
    /// Nodes in echo mode, the one mode that an ordinary switch can serve.
    Nodes(Tier),
    SelectiveRepeat,
    /// An unlimited buffer. It is never advised, and shows the most that any buffer could gain.
    Ideal,
}

/// The kinds of remedy that a user can choose among.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum RemedyKind {
    /// A scheduling weight for the long-haul class
    Qos,
    /// Packet trimming
    Trim,
    /// Nodes in echo mode
    Nodes,
    /// Selective repeat in place of go-back-N
    Nic,
}

impl Remedy {
    /// Every remedy that could be advised for `scenario`, from the cheapest to the dearest.
    pub fn all(scenario: &Scenario, base: &Settings) -> Vec<Self> {
        let weights = WEIGHTS.into_iter().filter(|_| scenario.has_both_classes());
        // In a small fabric one switch may be a border and a leaf at once.
        let mut places: Vec<(Tier, Vec<_>)> = Vec::new();
        for tier in [Tier::Borders, Tier::Spines, Tier::Leaves] {
            let switches = scenario.switches_of(tier, base);
            if !switches.is_empty() && places.iter().all(|(_, known)| *known != switches) {
                places.push((tier, switches));
            }
        }
        let nic = (base.receiver != ReceiverKind::SelectiveRepeat).then_some(Self::SelectiveRepeat);
        let others = (!base.trim).then_some(Self::Trim).into_iter().chain(nic);
        let nodes = places.into_iter().map(|(tier, _)| Self::Nodes(tier));
        weights.map(Self::Weight).chain(others).chain(nodes).collect()
    }

    pub fn name(self) -> String {
        match self {
            Self::Nothing => "drop".into(),
            Self::Weight(weight) => format!("weight-{weight}"),
            Self::Trim => "trim".into(),
            Self::Nodes(place) => format!("echo-at-{}", place.name()),
            Self::SelectiveRepeat => "selective-repeat".into(),
            Self::Ideal => "ideal".into(),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Weight(_) => "qos",
            Self::Trim => "trim",
            Self::Nodes(_) => "nodes",
            Self::SelectiveRepeat => "nic",
            Self::Ideal => "ideal",
        }
    }

    pub fn is_of(self, kind: RemedyKind) -> bool {
        kind.to_possible_value().is_some_and(|it| it.get_name() == self.kind())
    }

    /// `base` with this remedy. The search then sizes any nodes.
    pub fn apply(self, base: &Settings) -> Settings {
        let mut settings = base.clone();
        (settings.name, settings.use_nodes) = (self.name(), false);
        match self {
            Self::Nothing => {}
            Self::Weight(weight) => settings.long_haul_weight = Some(weight),
            Self::Trim => settings.trim = true,
            Self::Nodes(place) => {
                (settings.use_nodes, settings.feedback) = (true, Feedback::Echo);
                (settings.node_place, settings.nodes_per_switch) =
                    (Some(Place::Tier(place)), Some(1));
            }
            Self::SelectiveRepeat => settings.receiver = ReceiverKind::SelectiveRepeat,
            Self::Ideal => settings.unlimited_buffer = true,
        }
        settings
    }

    /// The settings that make a variant this remedy, as `--set` takes them.
    pub fn changes(self, settings: &Settings) -> Vec<String> {
        let own = match self {
            Self::Nothing => vec![],
            Self::Weight(weight) => vec![format!("long_haul_weight={weight}")],
            Self::Trim => vec!["trim=true".into()],
            Self::Nodes(place) => node_changes(place, settings),
            Self::SelectiveRepeat => vec!["receiver=selective-repeat".into()],
            Self::Ideal => vec!["unlimited_buffer=true".into()],
        };
        [vec![format!("use_nodes={}", settings.use_nodes)], own].concat()
    }
}

fn node_changes(place: Tier, settings: &Settings) -> Vec<String> {
    let place = match &settings.node_place {
        Some(Place::Switches(names)) => format!("{names:?}"),
        _ => place.name().into(),
    };
    let changes = [
        Some("feedback=echo".into()),
        Some(format!("node_place={place}")),
        settings.nodes_per_switch.map(|count| format!("nodes_per_switch={count}")),
        settings.node_rate.map(|rate| format!("node_rate={}bit", rate.bps())),
        settings.node_cores.map(|cores| format!("node_cores={cores}")),
        settings.node_pool.map(|pool| format!("node_pool={}MiB", pool.0 >> 20)),
        Some(format!("node_cost={}ns", settings.node_cost.0.as_nanos())),
    ];
    changes.into_iter().flatten().collect()
}
