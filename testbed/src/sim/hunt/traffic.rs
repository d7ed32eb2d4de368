//! Draws a case's flows, and adds their hosts to the fabric.

use super::choices::ChoiceReader;
use super::fabric::{Fabric, SENDERS};

/// The first three receivers share a leaf, and so its uplinks.
const RECEIVERS: [&str; 4] = ["a", "b", "c", "d"];
const BURSTS: usize = 4;
const SIZES: [u64; 5] = [8, 32, 128, 256, 512];
const STARTS: [u64; 6] = [0, 10, 40, 100, 200, 400];
/// The fastest long-haul sender, in Mbit/s. A flow stays on one core of one node.
const FASTEST_SENDER: u64 = 200_000;

/// Which queue a local burst takes from a receiver's traffic.
#[derive(Clone, Copy)]
enum Burst {
    /// The receiver's port, from a host on its leaf.
    Port,
    /// The receiver's port and the link down to its leaf, from a host on the other leaf.
    Downlink,
    /// The way back from the receiver's leaf, between two other hosts.
    Uplink,
    /// The way back from the receiver itself, which sends the burst.
    Nic,
}

/// One long-haul sender. Its size is in the scale's units, and its start in microseconds.
struct Sender {
    name: String,
    to: usize,
    units: u64,
    start: u64,
    count: u64,
    mbit: u64,
}

pub(super) struct Traffic {
    pub flows: Vec<String>,
    /// The sum of the long-haul senders' rates, in Mbit/s.
    pub load_mbit: u64,
    /// The microsecond at which the measured flows can first reach the receivers' site.
    pub arrival: u64,
}

impl Traffic {
    pub fn new(choices: &mut ChoiceReader<'_>, fabric: &mut Fabric) -> Self {
        let senders = Vec::from_iter((0..SENDERS).filter_map(|i| Sender::new(choices, fabric, i)));
        // Some receivers have a link of half the rate.
        for (i, divisor) in RECEIVERS.map(|_| choices.pick([1, 1, 1, 2])).into_iter().enumerate() {
            if senders.iter().any(|it| it.to == i) {
                fabric.attach(RECEIVERS[i], fabric.leaves[i / 3], fabric.scale.mbit / divisor);
            }
        }
        let load_mbit = senders.iter().map(|it| it.mbit).sum();
        let mut traffic = Self { flows: Vec::new(), load_mbit, arrival: 0 };
        let begin = traffic.add_earlier_flows(choices, fabric, &senders);
        traffic.arrival = begin + fabric.long_haul;
        for Sender { name, to, units, start, count, mbit } in &senders {
            let (size, rate, start) =
                (fabric.scale.bytes(units / count), mbit / count, begin + start);
            let rest = format!(r#"count = {count}, rate = "{rate}Mbit""#);
            traffic.add([name, RECEIVERS[*to]], size, start, &rest);
        }
        // The bursts of a collective begin together.
        let together = choices.pick([None, None, Some(40), Some(100)]);
        (0..BURSTS).for_each(|i| traffic.add_burst(choices, fabric, &senders, i, together));
        traffic
    }

    fn add(&mut self, [from, to]: [&str; 2], size: u64, start: u64, rest: &str) {
        self.flows.push(format!(
            r#"from = "{from}", to = "{to}", size = {size}, start = "{start}us", {rest}"#
        ));
    }

    /// Has the nodes carry other traffic first: from none, one or all of the senders, to the same
    /// receivers, at the same rate or another. Its time is not measured. Returns the microsecond at
    /// which the measured flows begin.
    fn add_earlier_flows(
        &mut self,
        choices: &mut ChoiceReader<'_>,
        fabric: &Fabric,
        senders: &[Sender],
    ) -> u64 {
        let (count, units) = (choices.pick([0, 1, senders.len()]), choices.pick([8, 32, 128]));
        let (quarters, pause) = (choices.pick([4, 1, 8]), choices.pick([1000, 10_000, 100_000]));
        let (size, mut end) = (fabric.scale.bytes(units), 0);
        for Sender { name, to, mbit, .. } in &senders[..count] {
            let rate = (mbit * quarters / 4).min(fabric.scale.mbit).min(FASTEST_SENDER);
            let rest = format!(r#"rate = "{rate}Mbit", bystander = true"#);
            self.add([name, RECEIVERS[*to]], size, 0, &rest);
            end = end.max(8 * size / rate + pause);
        }
        end
    }

    fn add_burst(
        &mut self,
        choices: &mut ChoiceReader<'_>,
        fabric: &mut Fabric,
        senders: &[Sender],
        number: usize,
        together: Option<u64>,
    ) {
        use Burst::{Downlink, Nic, Port, Uplink};
        let is_on = choices.pick([false, true, true]);
        let kind = choices.pick([Port, Port, Port, Downlink, Uplink, Nic]);
        let to = senders[(number + choices.pick([0, 1, 2])) % senders.len()].to;
        let (units, start) = (choices.pick(SIZES), together.unwrap_or(choices.pick(STARTS)));
        let [local, sink] = ["local", "sink"].map(|name| format!("{name}{}", number + 1));
        let (own, other) = (fabric.leaves[to / 3], fabric.leaves[1 - to / 3]);
        let ends = match kind {
            Port => [(&*local, own), (RECEIVERS[to], own)],
            Downlink => [(&*local, other), (RECEIVERS[to], own)],
            Uplink => [(&*local, own), (&*sink, other)],
            Nic => [(RECEIVERS[to], own), (&*sink, other)],
        };
        if is_on {
            let scale = fabric.scale;
            ends.iter().for_each(|(host, leaf)| fabric.attach(host, leaf, scale.mbit));
            let (size, start) = (scale.bytes(units), self.arrival + scale.micros(start));
            self.add(ends.map(|it| it.0), size, start, "dscp = 40, local = true");
        }
    }
}

impl Sender {
    /// The first sender is in every case, and each other one in half of them.
    fn new(choices: &mut ChoiceReader<'_>, fabric: &mut Fabric, number: u64) -> Option<Self> {
        let (is_on, scale) = (choices.pick([false, true]) || number == 0, fabric.scale);
        let sender = Self {
            name: format!("remote{}", number + 1),
            to: choices.pick([0, 0, 1, 2, 3]),
            units: choices.pick(SIZES),
            start: scale.micros(choices.pick(STARTS)),
            count: choices.pick([1, 2, 8]),
            mbit: (scale.mbit / choices.pick([1, 2, 4, 8])).min(FASTEST_SENDER),
        };
        is_on.then(|| fabric.attach(&sender.name, "far", scale.mbit)).map(|()| sender)
    }
}
