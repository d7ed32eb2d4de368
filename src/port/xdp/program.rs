//! Loads and attaches the XDP program, and keeps its maps up to date.

use crate::host::{Claim, Host, Interface, Source};
use crate::port::{Attachment, Intake, XdpMode};
use crate::wire::Address;
use crate::{Context, Error, Result};
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, MapError, PerCpuArray, XskMap};
use aya::programs::{self, Xdp, links::FdLink};
use aya::{Ebpf, EbpfLoader, Pod};
use rustix::io::Errno;
use std::os::fd::BorrowedFd;

#[cfg(target_endian = "big")]
compile_error!("select.o is built for little-endian machines");

static OBJECT: &[u8] = aya::include_bytes_aligned!("select.o");

// SAFETY: a `Claim` is `repr(C)` integers without padding, and any bits are a valid one.
unsafe impl Pod for Claim {}

/// The size of the socket map. It is more than any driver's number of RX queues, because some
/// drivers add queues when a program is attached.
const MAX_QUEUES: u32 = 4096;

/// What the program counts, in the order of `enum counter` in `select.c`.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::port) enum Counter {
    /// Frames that it dropped, since their source is not allowed.
    Refused,
    /// Frames for the node that went to the server, since their RX queue has no socket.
    NoSocket,
    /// Frames for the server that are neither IP nor ARP.
    OtherProtocol,
}

/// The program on one interface.
pub(in crate::port) struct Program {
    /// A `bpf_link`. The kernel detaches the program when this descriptor closes, even if the
    /// process crashes.
    link: Option<FdLink>,
    ebpf: Ebpf,
    name: &'static str,
    /// How many frames found no socket while the sockets were still being made. `count` leaves them
    /// out.
    missed_at_start: u64,
}

impl Program {
    pub(super) fn load(intake: Intake, multi_buffer: bool) -> Result<Self, Errno> {
        let name = match (intake, multi_buffer) {
            (Intake::Everything, false) => "everything",
            (Intake::Everything, true) => "everything_frags",
            (_, false) => "deflected",
            (_, true) => "deflected_frags",
        };
        let mut loader = EbpfLoader::new();
        let ebpf = loader.btf(None).map_max_entries("sockets", MAX_QUEUES).load(OBJECT);
        let ebpf = ebpf.map_err(|error| errno(&error))?;
        let mut program = Self { link: None, ebpf, name, missed_at_start: 0 };
        program.xdp().load().map_err(|error| errno(&error))?;
        Ok(program)
    }

    pub(super) fn attach(&mut self, interface: &Interface, mode: XdpMode) -> Result<(), Errno> {
        let mode = match mode {
            XdpMode::Generic => programs::XdpMode::Skb,
            XdpMode::Native | XdpMode::Auto => programs::XdpMode::Driver,
        };
        let xdp = self.xdp();
        let link = xdp.attach_to_if_index(interface.index, mode).and_then(|id| xdp.take_link(id));
        // Before Linux 5.9 aya attaches by netlink instead, which would outlive a crash.
        let link = link.map_err(|error| errno(&error))?.try_into().map_err(|_| Errno::NOSYS)?;
        self.link = Some(link);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.link = None;
    }

    /// Starts sending the frames of `queue` to `socket`.
    pub(super) fn serve(&mut self, queue: u32, socket: BorrowedFd<'_>) -> Result<()> {
        let map = self.ebpf.map_mut("sockets").expect("select.c has this map");
        XskMap::try_from(map)
            .and_then(|mut sockets| sockets.set(queue, socket, 0))
            .context(format!("cannot give the XDP program the socket for queue {queue}"))?;
        self.missed_at_start += self.count(Counter::NoSocket);
        Ok(())
    }

    pub fn set_host(&mut self, host: &Host) -> Result<()> {
        let claims = host.claims.iter().map(|claim| (*claim, 0));
        let addresses = host.addresses.iter().map(|(address, classes)| (address.0, *classes));
        self.replace("claims", claims.collect())?;
        self.replace("addresses", addresses.collect())?;
        self.replace(
            "macs",
            host.macs.iter().map(|(mac, owner)| (mac.0, *owner as u32)).collect(),
        )?;
        let map = self.ebpf.map_mut("observing").expect("select.c has this map");
        Array::try_from(map)
            .and_then(|mut flag| flag.set(0, u32::from(host.is_observing), 0))
            .and_then(|()| self.set_networks("sources", &host.sources))
            .and_then(|()| self.set_networks("containers", &host.container_networks))
            .map_err(|error| {
                Error::new(errno(&error)).within("cannot give the XDP program its networks")
            })
    }

    fn last_refused(&self) -> Vec<Address> {
        let map = self.ebpf.map("last_refused").expect("select.c has this map");
        let sources = PerCpuArray::<_, [u8; 16]>::try_from(map).and_then(|map| map.get(&0, 0));
        let sources = sources.iter().flat_map(|of_cores| of_cores.iter().copied().map(Address));
        sources.filter(|it| *it != Address::default()).collect()
    }

    pub fn count(&self, counter: Counter) -> u64 {
        let map = self.ebpf.map("counters").expect("select.c has this map");
        let counts =
            PerCpuArray::<_, u64>::try_from(map).and_then(|map| map.get(&(counter as u32), 0));
        let before = if counter == Counter::NoSocket { self.missed_at_start } else { 0 };
        counts.map_or(0, |counts| counts.iter().sum::<u64>() - before)
    }

    /// Adds before it removes, so that a network that stays is never missing.
    fn set_networks(&mut self, name: &str, sources: &[Source]) -> Result<(), MapError> {
        let map = self.ebpf.map_mut(name).expect("select.c has this map");
        let mut trie = LpmTrie::<_, _, u32>::try_from(map)?;
        sources.iter().try_for_each(|it| trie.insert(&Key::new(it.bits, it.bytes), 0, 0))?;
        let is_stale =
            |key: &Key<_>| !sources.contains(&Source { bits: key.prefix_len(), bytes: key.data() });
        let stale = Vec::from_iter(trie.keys().flatten().filter(is_stale));
        stale.iter().try_for_each(|key| trie.remove(key))
    }

    /// Adds before it removes, so that an entry that stays is never missing.
    fn replace<K>(&mut self, name: &str, entries: foldhash::HashMap<K, u32>) -> Result<()>
    where
        K: Pod + Eq + std::hash::Hash,
    {
        let map = self.ebpf.map_mut(name).expect("select.c has this map");
        let update = || {
            let mut map = HashMap::<_, K, u32>::try_from(map)?;
            entries.iter().try_for_each(|(key, value)| map.insert(key, value, 0))?;
            let stale: Vec<K> = map.keys().flatten().filter(|k| !entries.contains_key(k)).collect();
            stale.iter().try_for_each(|key| map.remove(key))
        };
        update().map_err(|error| {
            Error::new(format!("cannot give the XDP program the host's {name}: {}", errno(&error)))
                .fix("it has room for 16,384; on a host with more, pass --io packet")
        })
    }

    fn xdp(&mut self) -> &mut Xdp {
        let program = self.ebpf.program_mut(self.name).expect("select.c has this program");
        program.try_into().expect("it is in an XDP section")
    }
}

impl Attachment {
    /// The last source that each XDP program has refused on each core.
    pub fn last_refused(&self) -> impl Iterator<Item = Address> {
        self.programs.iter().flat_map(Program::last_refused)
    }
}

/// The system error that caused one of aya's errors, or `EINVAL` if there is none.
fn errno(error: &(dyn std::error::Error + 'static)) -> Errno {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| Errno::from_io_error(error.downcast_ref()?))
        .unwrap_or(Errno::INVAL)
}

#[cfg(test)]
mod tests;
