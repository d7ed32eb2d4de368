//! Draws a fabric as SVG: a column for each site, and in it a row for each tier of switches. The
//! hosts and the nodes of a switch are drawn as one box each.

use super::svg::{self, Escaped};
use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Formatter};

const MAX_WIDTH: f64 = 1180.0;
/// The widest slot for a switch, and the narrowest in which it has labels.
const SLOT: f64 = 150.0;
const LABELLED: f64 = 64.0;
const ROW: f64 = 70.0;
const TOP: f64 = 88.0;
const HEIGHT: f64 = 22.0;

pub(super) struct Fabric<'a> {
    plan: &'a Plan<'a>,
    /// The centre of each switch.
    places: BTreeMap<usize, (f64, f64)>,
    slot: f64,
    size: (f64, f64),
}

impl<'a> Fabric<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let (sites, tiers) = (plan.topology.sites(plan.scenario, plan.settings), tiers(plan));
        let mut columns = BTreeMap::<usize, BTreeMap<usize, Vec<usize>>>::new();
        for (&switch, &tier) in &tiers {
            columns.entry(sites[switch]).or_default().entry(tier).or_default().push(switch);
        }
        let slots =
            |rows: &BTreeMap<_, Vec<_>>| rows.values().map(Vec::len).max().unwrap_or(1) as f64;
        let slot = SLOT.min(MAX_WIDTH / columns.values().map(|it| slots(it) + 1.0).sum::<f64>());
        let top_tier = tiers.values().copied().max().unwrap_or(0);
        let (mut places, mut left) = (BTreeMap::new(), slot / 2.0);
        for rows in columns.values() {
            let width = slots(rows) * slot;
            for (tier, row) in rows {
                let x = |i| left + (f64::from(i) + 0.5) * width / row.len() as f64;
                let y = TOP + (top_tier - tier) as f64 * ROW;
                places.extend((0..).zip(row).map(|(i, &switch)| (switch, (x(i), y))));
            }
            left += width + slot;
        }
        Self { plan, places, slot, size: (left, TOP + (top_tier + 1) as f64 * ROW) }
    }

    fn links(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut is_labelled = false;
        for (&switch, &(x, y)) in &self.places {
            for port in self.plan.ports(switch).filter(|port| port.peer > switch) {
                let Some(&(to_x, to_y)) = self.places.get(&port.peer) else { continue };
                let link = &self.plan.scenario.links[port.link];
                let is_long = self.plan.scenario.is_long_haul(link, self.plan.settings);
                // A link within a row bends, so that it misses the switches between its ends.
                let bend = if y == to_y { 64.0 } else { 0.0 };
                let (mid_x, mid_y) = (x.midpoint(to_x), y.midpoint(to_y) - bend);
                let pen = if is_long { r##"#2b6cb0" stroke-width="3"## } else { "#a0aec0" };
                let path = format!("M{x:.0} {y}Q{mid_x:.0} {mid_y} {to_x:.0} {to_y}");
                write!(f, r#"<path d="{path}" fill="none" stroke="{pen}"/>"#)?;
                if is_long && !std::mem::replace(&mut is_labelled, true) {
                    let label = format!("{}, {:?} each way", link.rate, link.delay.0);
                    svg::centred(
                        f,
                        (mid_x, mid_y + bend / 2.0 - 10.0 - (y - to_y).abs() / 4.0),
                        &label,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Draws a switch, with its hosts and its nodes. All stay within its slot.
    fn switch(&self, f: &mut Formatter<'_>, switch: usize, (x, y): (f64, f64)) -> fmt::Result {
        let count =
            |kind| self.plan.ports(switch).filter(|it| self.plan.kind(it.peer) == kind).count();
        let (hosts, ports) = (count(Kind::Host), count(Kind::Node));
        let nodes = ports / usize::from(self.plan.settings.node_ports);
        let apart = if hosts > 0 && nodes > 0 { self.slot / 4.0 } else { 0.0 };
        let beside = match hosts {
            0 if y == TOP => (x, y - ROW),
            0 => (x + self.slot / 4.0, y + ROW / 2.0),
            _ => (x + apart, y + 46.0),
        };
        let attached =
            [(hosts, "host", (x - apart, y + 46.0), "#fdebd3"), (nodes, "node", beside, "#b7ebd5")];
        for (count, what, at, colour) in attached.into_iter().filter(|it| it.0 > 0) {
            write!(f, r##"<path d="M{x:.0} {y}L{:.0} {}" stroke="#a0aec0"/>"##, at.0, at.1)?;
            let plural = if count == 1 { "" } else { "s" };
            self.device(f, at, colour, &format!("{count} {what}{plural}"))?;
        }
        self.device(f, (x, y), "#e2e8f0", &self.plan.topology.devices[switch].name)
    }

    fn device(
        &self,
        f: &mut Formatter<'_>,
        (x, y): (f64, f64),
        colour: &str,
        name: &str,
    ) -> fmt::Result {
        let width = self.slot * 0.47;
        write!(
            f,
            r##"<rect x="{:.1}" y="{}" width="{width:.1}" height="{HEIGHT}" rx="3" fill="{colour}" stroke="#718096"><title>{}</title></rect>"##,
            x - width / 2.0,
            y - HEIGHT / 2.0,
            Escaped(name)
        )?;
        if self.slot < LABELLED {
            return Ok(());
        }
        let size = (1.7 * width / name.len() as f64).min(12.0);
        write!(f, r#"<g font-size="{size:.1}">"#)?;
        svg::centred(f, (x, y + 4.0), name)?;
        f.write_str("</g>")
    }
}

/// The tier of each switch: the number of links to the nearest switch that has hosts.
fn tiers(plan: &Plan<'_>) -> BTreeMap<usize, usize> {
    let (mut tiers, mut tier) = (BTreeMap::new(), 0);
    let mut below = BTreeSet::from_iter(plan.all(Kind::Host));
    while !below.is_empty() {
        let peers = below.iter().flat_map(|&it| plan.ports(it)).map(|port| port.peer);
        below =
            peers.filter(|it| plan.kind(*it) == Kind::Switch && !tiers.contains_key(it)).collect();
        tiers.extend(below.iter().map(|&switch| (switch, tier)));
        tier += 1;
    }
    tiers
}

impl fmt::Display for Fabric<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        svg::begin(f, self.size, "The fabric")?;
        self.links(f)?;
        self.places.iter().try_for_each(|(&switch, &at)| self.switch(f, switch, at))?;
        writeln!(f, "</svg>")
    }
}
