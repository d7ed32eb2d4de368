//! Advances PSNs on each loop of a replay, so that a looped flow looks like one long flow.

use crate::flow_limit::FlowLimit;
use indexmap::IndexMap;
use spillway::Result;
use spillway::trace::Decoded;
use spillway::wire::{Flow, Opcode, Psn, Roce, Tenant};

/// The bytes that one flow takes while the table of flows grows.
const FLOW_BYTES: u64 = 320;
/// The most bytes of extended headers that come between a BTH and a payload.
const MAX_EXTENDED_HEADERS: u32 = 64;

/// The PSNs that a flow uses in one loop.
#[derive(Clone, Copy)]
struct PsnRange {
    lowest: Psn,
    len: u32,
    /// If the last of them is that of a READ request, the bytes that it asks for. It takes a PSN
    /// for each packet of its response, so the flow's RDMA MTU decides where the range ends.
    final_read: Option<u32>,
    /// A bit for each of [`Roce::MTUS`] that the flow's packets have not ruled out.
    mtus: u8,
}

impl PsnRange {
    fn of(roce: &Roce, packet: &[u8]) -> Self {
        let mut range =
            Self { lowest: roce.psn, len: 1, final_read: roce.read_len(packet), mtus: !0 };
        let body_len = (roce.icrc_start() - roce.body_start()) as u32;
        // The first and the middle packets of a SEND, a WRITE or a READ response are full.
        let is_full = matches!(roce.opcode.0 & 0x1f, 0x00 | 0x01 | 0x06 | 0x07 | 0x0d | 0x0e);
        range.keep_mtus(|_, mtu| {
            body_len <= mtu + MAX_EXTENDED_HEADERS && (mtu <= body_len || !is_full)
        });
        range
    }

    /// Rules out the MTUs that do not fit, unless none fits. `fits` also gets each one's bit.
    fn keep_mtus(&mut self, fits: impl Fn(u8, u32) -> bool) {
        let bits = [1, 2, 4, 8, 16].into_iter().zip(Roce::MTUS.map(|it| it as u32));
        let kept: u8 = bits.filter(|&(bit, mtu)| fits(bit, mtu)).map(|(bit, _)| bit).sum();
        if self.mtus & kept != 0 {
            self.mtus &= kept;
        }
    }

    fn add_packet(&mut self, packet: Self) {
        let ahead = packet.lowest.since(self.lowest + (self.len - 1));
        if ahead > 0
            && let Some(len) = self.final_read
        {
            self.keep_mtus(|_, mtu| psns_of_read(len, mtu) == ahead as u32);
        }
        if ahead > 0 {
            self.final_read = packet.final_read;
        }
        self.keep_mtus(|bit, _| packet.mtus & bit != 0);
        self.include(packet);
    }

    /// Extends the range over its final READ. If the MTU is in doubt, this takes the smallest, so
    /// that no PSN is used twice.
    fn close(&mut self) {
        let mtu = Roce::MTUS[self.mtus.trailing_zeros() as usize] as u32;
        self.len += self.final_read.take().map_or(0, |len| psns_of_read(len, mtu) - 1);
    }

    fn include(&mut self, other: Self) {
        let offset = other.lowest.since(self.lowest);
        let end = (offset + other.len as i32).max(self.len as i32);
        self.lowest = if offset < 0 { other.lowest } else { self.lowest };
        self.len = (end - offset.min(0)) as u32;
    }

    fn contains(self, psn: Psn) -> bool {
        (0..self.len as i32).contains(&psn.since(self.lowest))
    }
}

fn psns_of_read(len: u32, mtu: u32) -> u32 {
    len.div_ceil(mtu).max(1)
}

type ByFlow = IndexMap<(Flow, Tenant), PsnRange, foldhash::fast::RandomState>;

/// The PSNs that each flow has been seen to use.
pub(super) struct PsnRanges {
    by_flow: ByFlow,
    limit: FlowLimit,
}

/// The amount that is added to each flow's PSNs on each loop, as the length of its range.
#[derive(Default)]
pub(super) struct PsnSteps(ByFlow);

impl PsnRanges {
    pub fn new() -> Self {
        Self { by_flow: ByFlow::default(), limit: FlowLimit::new(FLOW_BYTES) }
    }

    pub fn add(&mut self, frame: &[u8]) -> Result<()> {
        if let Some((roce, decoded)) = numbered(frame) {
            let one = PsnRange::of(&roce, &frame[decoded.packet]);
            self.by_flow.entry((roce.flow(), decoded.tenant)).or_insert(one).add_packet(one);
        }
        self.limit.check(self.by_flow.len())
    }

    pub fn take_steps(&mut self) -> PsnSteps {
        let mut ranges = std::mem::take(&mut self.by_flow);
        // Responses carry their requests' PSNs, so both must move together.
        let pairs = responses_and_requests(&ranges);
        for &(response, request) in &pairs {
            let mtus = ranges[response].mtus;
            ranges[request].keep_mtus(|bit, _| mtus & bit != 0);
        }
        ranges.values_mut().for_each(PsnRange::close);
        for &(response, request) in &pairs {
            let range = ranges[response];
            ranges[request].include(range);
        }
        for (response, request) in pairs {
            ranges[response] = ranges[request];
        }
        PsnSteps(ranges)
    }
}

/// The position of each flow of responses, with that of its requests. No header links the two, so
/// they are matched by their hosts and by overlapping PSNs, within one tenant if possible.
fn responses_and_requests(ranges: &ByFlow) -> Vec<(usize, usize)> {
    let key = |at| *ranges.get_index(at).expect("it is in the table").0;
    let hosts = |at: &usize| (key(*at).0.source, key(*at).0.destination);
    let (responses, mut requests): (Vec<_>, Vec<_>) =
        (0..ranges.len()).partition(|at| key(*at).0.is_response);
    requests.sort_unstable_by_key(hosts);
    let pair = |response: usize| {
        let (flow, tenant) = key(response);
        let wanted = (flow.destination, flow.source);
        let candidates = requests[requests.partition_point(|at| hosts(at) < wanted)..].iter();
        let request = (candidates.take_while(|at| hosts(at) == wanted))
            .filter(|at| ranges[**at].contains(ranges[response].lowest))
            .min_by_key(|at| (key(**at).1 != tenant, key(**at)))?;
        Some((response, *request))
    };
    responses.into_iter().filter_map(pair).collect()
}

impl PsnSteps {
    pub fn of(&self, frame: &[u8]) -> u32 {
        let range = numbered(frame).and_then(|(roce, it)| self.0.get(&(roce.flow(), it.tenant)));
        range.map_or(0, |range| range.len)
    }
}

/// Adds `step` to the frame's PSN, and recalculates its ICRC.
pub(super) fn advance(frame: &mut [u8], step: u32) {
    if step > 0
        && let Some((roce, mut decoded)) = numbered(frame)
    {
        decoded.set_psn(roce.psn + step, frame);
    }
}

fn numbered(frame: &[u8]) -> Option<(Roce, Decoded)> {
    let decoded = Decoded::new(frame, 0);
    decoded.roce.ok().filter(|roce| roce.opcode != Opcode::CNP).map(|roce| (roce, decoded))
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::wire::{Ethernet, RoceBuilder, ether_type};

    fn frame(vlan: u16, opcode: u8, psn: u32, body: &[u8]) -> Vec<u8> {
        let mut hosts = [1, 2].map(|last| [198, 18, 0, last].into());
        hosts.rotate_left(Opcode(opcode).is_response().into());
        let mut builder = RoceBuilder::new(hosts[0], hosts[1], 7, Psn::new(psn));
        builder.opcode = Opcode(opcode);
        let header = Ethernet::new(Default::default(), Default::default(), ether_type::IPV4);
        header.on_vlan(vlan).frame(&builder.packet(body))
    }

    fn steps(frames: &[Vec<u8>]) -> Vec<u32> {
        let mut ranges = PsnRanges::new();
        frames.iter().for_each(|frame| ranges.add(frame).unwrap());
        let steps = ranges.take_steps();
        frames.iter().map(|frame| steps.of(frame)).collect()
    }

    #[test]
    fn a_final_read_takes_as_many_psns_as_the_flows_mtu_gives_it() {
        let reth = [&[0; 12][..], &4096u32.to_be_bytes()].concat();
        let read = |psn| frame(1, 0x0c, psn, &reth);
        let xrc_read = |psn| frame(1, 0xac, psn, &[&[0; 4][..], &reth].concat());
        assert_eq!(steps(&[read(0xff_fffe), read(2)]), [8, 8]);
        assert_eq!(steps(&[xrc_read(0), xrc_read(2)]), [4, 4]);
        assert_eq!(steps(&[frame(1, 0x07, 0, &[0; 512]), read(1)]), [9, 9]);
        assert_eq!(steps(&[read(0), frame(1, 0x0d, 0, &[0; 1028])]), [4, 4]);
        assert_eq!(steps(&[read(0), frame(1, 0x10, 0, &[0; 4100])]), [1, 1]);
        assert_eq!(steps(&[read(0)]), [16], "with nothing to go by, the MTU may be 256");
    }

    #[test]
    fn each_tenant_has_its_own_step_and_its_own_responses() {
        let (write, ack) =
            (|vlan, psn| frame(vlan, 0x0a, psn, b"data"), |vlan| frame(vlan, 0x11, 1, &[0; 4]));
        let frames = [write(1, 0), write(1, 1), write(2, 1), write(2, 5), ack(1), ack(2)];
        assert_eq!(steps(&frames), [2, 2, 5, 5, 2, 5]);
    }
}
