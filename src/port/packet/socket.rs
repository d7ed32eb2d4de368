//! A raw packet socket on one interface.

use crate::host::Interface;
use crate::port::Intake;
use crate::wire::{ether_type, protocol};
use crate::{Context, Error, Result};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// A plain, blocking packet socket, for the few frames that need no pool.
pub struct PacketSocket {
    fd: OwnedFd,
    interface: u32,
}

impl PacketSocket {
    /// A socket that receives every frame that arrives on `interface`, except TCP.
    pub fn open(interface: &Interface) -> Result<Self> {
        let socket = Self::unbound(interface)?;
        // The kernel caps the size at what the system allows, so asking for more is not an error.
        let _ = sockopt::set_socket_recv_buffer_size(&socket.fd, 16 << 20);
        socket.listen(Intake::Deflected).context(format!("cannot listen on {}", interface.name))?;
        Ok(socket)
    }

    /// Sends one frame.
    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        Ok(net::send(&self.fd, frame, SendFlags::empty()).map(drop)?)
    }

    /// The next frame, without its outer VLAN tag. Returns `None` if none comes within `timeout`.
    pub fn receive(&self, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        // To the kernel a timeout of zero means for ever.
        let timeout = timeout.max(Duration::from_micros(1));
        sockopt::set_socket_timeout(&self.fd, sockopt::Timeout::Recv, Some(timeout))?;
        let mut frame = [0; Interface::MAX_MTU + 64];
        match net::recv(&self.fd, &mut frame, RecvFlags::empty()) {
            Ok((len, _)) => Ok(Some(frame[..len].to_vec())),
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// A socket that receives nothing, and keeps `interface` promiscuous while it is open.
    pub(in crate::port) fn promiscuous(interface: &Interface) -> Result<Self> {
        let socket = Self::unbound(interface)?;
        let request = libc::packet_mreq {
            mr_ifindex: interface.index as i32,
            mr_type: libc::PACKET_MR_PROMISC as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        socket.set(libc::PACKET_ADD_MEMBERSHIP, &request).map_err(|error| {
            Error::new(format!("cannot make {} promiscuous: {error}", interface.name))
                .fix("pass --no-promiscuous")
        })?;
        Ok(socket)
    }

    pub(super) fn unbound(interface: &Interface) -> Result<Self> {
        match net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None) {
            Ok(fd) => Ok(Self { fd, interface: interface.index }),
            Err(errno) => Err(Error::new(format!(
                "cannot open a packet socket on {}: {errno}",
                interface.name
            ))
            .fix("run as root or with CAP_NET_RAW; `spill-lab replay` needs neither")),
        }
    }

    /// Starts receiving.
    pub(super) fn listen(&self, intake: Intake) -> io::Result<()> {
        self.take_tcp(intake == Intake::Everything)?;
        self.bind(libc::ETH_P_ALL as u16)
    }

    /// Attaches the filter, with or without its TCP test. Leaving TCP out keeps the server's own
    /// traffic from crowding out the rest.
    pub(super) fn take_tcp(&self, is_taken: bool) -> io::Result<()> {
        let mut filter = FILTER;
        if is_taken {
            filter[TCP_TEST_START] = filter[FILTER.len() - 1];
        }
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        self.set_at(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
    }

    /// Protocol 0 binds for sending only.
    pub(super) fn bind(&self, protocol: u16) -> io::Result<()> {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: self.interface as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let len = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::bind(self.fd.as_raw_fd(), (&raw const address).cast(), len) })
    }

    pub(super) fn set<T>(&self, option: i32, value: &T) -> io::Result<()> {
        self.set_at(libc::SOL_PACKET, option, value)
    }

    fn set_at<T>(&self, level: i32, option: i32, value: &T) -> io::Result<()> {
        let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the pointer and the length describe `value`, which the kernel only reads.
        check(unsafe { libc::setsockopt(self.fd.as_raw_fd(), level, option, value, len) })
    }

    /// The bytes of kernel memory used by frames that were sent on this socket and have not yet
    /// left the NIC.
    pub(super) fn bytes_sending(&self) -> u64 {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the call, which sockets know as `SIOCOUTQ`, writes one `int`.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as u64
    }

    /// Reads an option that is `N` words long.
    pub(super) fn get<const N: usize>(&self, option: i32) -> io::Result<[u32; N]> {
        let mut words = [0; N];
        let (value, mut len) = (words.as_mut_ptr().cast(), size_of_val(&words) as libc::socklen_t);
        let fd = self.fd.as_raw_fd();
        // SAFETY: the kernel writes at most `len` bytes, and any bits are valid words.
        check(unsafe { libc::getsockopt(fd, libc::SOL_PACKET, option, value, &raw mut len) })?;
        Ok(words)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn check(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The index in [`FILTER`] of the first instruction after the test for outgoing frames.
const TCP_TEST_START: usize = 2;

/// A classic BPF filter that rejects outgoing frames and TCP. Unlike eBPF, it needs no privilege.
const FILTER: [libc::sock_filter; 11] = {
    const fn step(code: u32, k: u32, jt: u8, jf: u8) -> libc::sock_filter {
        libc::sock_filter { code: code as u16, jt, jf, k }
    }
    const fn load(size: u32, offset: i32) -> libc::sock_filter {
        step(libc::BPF_LD | size | libc::BPF_ABS, offset as u32, 0, 0)
    }
    const fn if_equal(value: u32, skip: u8, otherwise_skip: u8) -> libc::sock_filter {
        step(libc::BPF_JMP | libc::BPF_JEQ, value, skip, otherwise_skip)
    }
    [
        load(libc::BPF_B, libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE),
        if_equal(libc::PACKET_OUTGOING as u32, 7, 0),
        load(libc::BPF_H, 12),
        if_equal(ether_type::IPV4 as u32, 0, 2),
        load(libc::BPF_B, 14 + 9),
        step(libc::BPF_JMP | libc::BPF_JA, 2, 0, 0),
        if_equal(ether_type::IPV6 as u32, 0, 3),
        load(libc::BPF_B, 14 + 6),
        if_equal(protocol::TCP as u32, 0, 1),
        step(libc::BPF_RET, 0, 0, 0),
        step(libc::BPF_RET, u32::MAX, 0, 0),
    ]
};
