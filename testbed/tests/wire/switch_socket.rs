//! The tests' sender and receiver. It goes through `pnet`, so that the code which moves a test's
//! frames is not the code under test.

use pnet_datalink::{Channel, Config, DataLinkReceiver, DataLinkSender};
use spill_lab::End;
use spillway::port::PacketSocket;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, IntoRawFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub struct SwitchSocket {
    sender: Mutex<Box<dyn DataLinkSender>>,
    receiver: Mutex<Box<dyn DataLinkReceiver>>,
}

impl SwitchSocket {
    pub fn open(end: &End) -> Self {
        let channel = end.with_interface(|interface| {
            // pnet cannot enlarge a socket's buffer, which must hold a node's whole backlog.
            let socket = PacketSocket::open(&interface)?;
            rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 512 << 20).unwrap();
            let config = Config {
                read_buffer_size: 1 << 16,
                read_timeout: Some(Duration::from_millis(5)),
                promiscuous: false,
                socket_fd: Some(socket.as_fd().try_clone_to_owned().unwrap().into_raw_fd()),
                ..Config::default()
            };
            let all = pnet_datalink::interfaces();
            let found = all.iter().find(|it| it.index == interface.index).unwrap();
            Ok(pnet_datalink::channel(found, config).unwrap())
        });
        let Channel::Ethernet(sender, receiver) = channel.unwrap() else { panic!("not Ethernet") };
        Self { sender: sender.into(), receiver: receiver.into() }
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.sender.lock().unwrap().send_to(frame, None).expect("Linux can send any slice")
    }

    /// The next frame, unless none comes within `timeout`.
    pub fn receive(&self, timeout: Duration) -> Option<Vec<u8>> {
        let (deadline, mut receiver) = (Instant::now() + timeout, self.receiver.lock().unwrap());
        loop {
            match receiver.next().map_err(|error| error.kind()) {
                Ok(frame) => return Some(frame.to_vec()),
                Err(ErrorKind::TimedOut) if Instant::now() >= deadline => return None,
                Err(ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
                Err(kind) => panic!("cannot receive: {kind}"),
            }
        }
    }
}
