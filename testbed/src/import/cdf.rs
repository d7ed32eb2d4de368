//! Draws flows from a cumulative distribution of flow sizes, as HPCC's traffic generator does: each
//! host starts flows at random times, to other hosts at random.

use super::Flags;
use super::fabric::Fabric;
use super::lines;
use super::traffic::{Endpoint, Traffic, Transfer};
use crate::model::scenario::{MAX_FLOWS, MAX_TIME, MAX_TRANSFER};
use foldhash::quality::FixedState;
use spillway::document::Document;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::hash::BuildHasher;
use std::time::Duration;

pub(super) const DEFAULT_HOSTS: usize = 16;
const DEFAULT_DURATION: Duration = Duration::from_millis(50);

/// Sizes in bytes, each with the share of flows that are no larger. Sizes between two of them are
/// equally likely.
struct Distribution(Vec<(f64, f64)>);

pub(super) fn share(text: &str) -> Result<f64> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |it| (it, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|it| it / whole);
    share.filter(|it| *it > 0.0 && *it <= 1.0).ok_or_else(|| {
        Error::new("that is no share of a link").fix("write it like 0.3 or 30%, up to 100%")
    })
}

pub(super) fn draw(document: &Document, flags: &Flags, fabric: &Fabric) -> Result<Traffic> {
    let sizes = Distribution::read(document)?;
    let (load, duration) =
        (flags.load.unwrap_or(0.3), flags.duration.map_or(DEFAULT_DURATION, |it| it.0));
    let default = if flags.fabric.is_some() { fabric.hosts() } else { DEFAULT_HOSTS };
    let (hosts, seconds) = (flags.hosts.map_or(default, usize::from), duration.as_secs_f64());
    let per_second = load * fabric.slowest_host().bps() as f64 / 8.0 / sizes.mean() * hosts as f64;
    if per_second * seconds > MAX_FLOWS as f64 || duration >= MAX_TIME {
        let cause = format!("that is {:.0} flows in {duration:?}", per_second * seconds);
        let fix =
            format!("lower --duration, --load or --hosts, to {MAX_FLOWS} flows and under 10min");
        return Err(document.error(Error::new(cause).fix(fix)));
    }
    let (hasher, mut drawn) = (FixedState::with_seed(flags.seed), 0u64);
    let mut random = || {
        drawn += 1;
        (hasher.hash_one(drawn) >> 11) as f64 / (1u64 << 53) as f64
    };
    let (mut traffic, mut now) = (Traffic { declared_hosts: hosts, ..Traffic::default() }, 0.0);
    loop {
        now -= (1.0 - random()).ln() / per_second;
        if now >= seconds {
            break;
        }
        let from = (random() * hosts as f64) as u64;
        let to = (from + 1 + (random() * (hosts - 1) as f64) as u64) % hosts as u64;
        let [from, to] = [from, to].map(Endpoint::Number);
        let (bytes, start) = (sizes.at(random()).max(1.0) as u64, Duration::from_secs_f64(now));
        traffic
            .add(Transfer { from, to, bytes, start, ..Transfer::default() })
            .map_err(|it| document.error(it))?;
    }
    if traffic.transfers.is_empty() {
        let error = Error::new(format!("no flow starts within {duration:?}"));
        return Err(document.error(error.fix("raise --duration or --load")));
    }
    traffic.notes.push(format!(
        "For {duration:?}, each of {hosts} hosts starts flows of {} on average, to fill {}% of its link. --duration, --hosts and --load change that.",
        ByteCount(sizes.mean() as u64),
        (load * 1e3).round() / 10.0
    ));
    Ok(traffic)
}

impl Distribution {
    fn read(document: &Document) -> Result<Self> {
        let (mut points, mut last) = (Vec::<(f64, f64)>::new(), None);
        for line in lines::of(document) {
            let [size, share] =
                line.fields(["a size in bytes", "the percentage of flows up to it"])?;
            let point = (line.number(size, "size")?, line.number(share, "percentage")?);
            if points.last().is_some_and(|last| point.0 < last.0 || point.1 < last.1) {
                return Err(
                    line.error("a value here is below the one before", "sort the lines by size")
                );
            }
            if point.0 > MAX_TRANSFER.0 as f64 {
                return Err(line.error("a flow cannot be so large", "give 16GiB or less"));
            }
            points.push(point);
            last = Some((line, point));
        }
        match last {
            Some((_, (1.0.., whole @ (1.0 | 100.0)))) => {
                // The flows up to the first size all have that size.
                points.insert(0, (points[0].0, 0.0));
                Ok(Self(points.into_iter().map(|(size, share)| (size, share / whole)).collect()))
            }
            Some((line, _)) => {
                Err(line.error("the distribution ends early", "end it with a size, and 100 or 1"))
            }
            None => Err(document.error(Error::new("it is empty"))),
        }
    }

    fn mean(&self) -> f64 {
        self.0.array_windows().map(|[a, b]| a.0.midpoint(b.0) * (b.1 - a.1)).sum::<f64>().max(1.0)
    }

    /// The size that `share` of all flows are below. `share` is below 1.
    fn at(&self, share: f64) -> f64 {
        let above = self.0.partition_point(|point| point.1 <= share);
        let (a, b) = (self.0[above - 1], self.0[above]);
        a.0 + (b.0 - a.0) * (share - a.1) / (b.1 - a.1)
    }
}
