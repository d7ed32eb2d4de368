//! Lists the remedies that `advise` compares, and the settings of each.

use crate::model::scenario::{Feedback, Place, Scenario, Settings, Tier};

/// The long-haul class's weights that are tried, in percent. Of equally good ones the first wins.
const WEIGHTS: [u8; 3] = [50, 20, 80];
const MODES: [Feedback; 2] = [Feedback::Echo, Feedback::Bounce];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    Nothing,
    /// The long-haul class gets this weight, and the local classes the rest of 100.
    Weight(u8),
    Trim,
    Nodes(Feedback, Tier),
    /// An unlimited buffer. It is never advised, and shows the most that any buffer could gain.
    Ideal,
}

impl Remedy {
    /// Every remedy that applies, except for `Nothing`, from the cheapest to the dearest.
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
        let has_long_haul = scenario.classes.iter().any(|class| class.deflect);
        let modes = MODES.into_iter().filter(|_| has_long_haul);
        let nodes = modes.flat_map(|mode| places.iter().map(move |it| Self::Nodes(mode, it.0)));
        weights.map(Self::Weight).chain([Self::Trim]).chain(nodes).chain([Self::Ideal]).collect()
    }

    pub fn name(self) -> String {
        match self {
            Self::Nothing => "drop".into(),
            Self::Weight(weight) => format!("weight-{weight}"),
            Self::Trim => "trim".into(),
            Self::Nodes(mode, place) => format!("{mode}-at-{}", place.name()),
            Self::Ideal => "ideal".into(),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Weight(_) => "qos",
            Self::Trim => "trim",
            Self::Nodes(..) => "nodes",
            Self::Ideal => "ideal",
        }
    }

    /// `base` with this remedy. The search then sets the nodes' number and pool.
    pub fn apply(self, base: &Settings) -> Settings {
        let mut settings = base.clone();
        (settings.name, settings.use_nodes) = (self.name(), false);
        match self {
            Self::Nothing => {}
            Self::Weight(weight) => settings.long_haul_weight = Some(weight),
            Self::Trim => settings.trim = true,
            Self::Nodes(mode, place) => {
                (settings.use_nodes, settings.feedback) = (true, mode);
                (settings.node_place, settings.nodes_per_switch) =
                    (Some(Place::Tier(place)), Some(1));
            }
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
            Self::Nodes(mode, place) => vec![
                format!("feedback={mode}"),
                match &settings.node_place {
                    Some(Place::Switches(names)) => format!("node_place={names:?}"),
                    _ => format!("node_place={}", place.name()),
                },
                format!("nodes_per_switch={}", settings.nodes_per_switch.unwrap_or(1)),
                format!("node_pool={}MiB", settings.node_pool.map_or(0, |it| it.0 >> 20)),
                format!("node_cost={}ns", settings.node_cost.0.as_nanos()),
            ],
            Self::Ideal => vec!["unlimited_buffer=true".into()],
        };
        [vec![format!("use_nodes={}", settings.use_nodes)], own].concat()
    }
}
