//! Observes the RoCEv2 packets that a guest sends while a transfer runs.

use crate::live::End;
use spillway::port::PacketSocket;
use spillway::wire::{Encapsulation, Roce};
use spillway::{Context, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{panic, thread};

/// Runs `work`, and meanwhile calls `on_packet` for each RoCEv2 packet that arrives on `end`.
pub(super) fn watch<T>(
    end: &End,
    mut on_packet: impl FnMut(&Encapsulation, &Roce) + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let socket = end.with_interface(|interface| PacketSocket::open(&interface))?;
    // Without root the buffer stays small, and a stall of the lab can then make it miss a few
    // packets.
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 32 << 20);
    with_helper_thread(
        |is_over| loop {
            match socket.receive(Duration::from_millis(20)).context("cannot watch a guest")? {
                Some(frame) => {
                    Encapsulation::with_roce(&frame).iter().for_each(|it| on_packet(&it.0, &it.1))
                }
                None if is_over.load(Relaxed) => return Ok(()),
                None => {}
            }
        },
        work,
    )
}

/// Runs `work` on this thread and `helper` on another. The flag that `helper` gets is set when
/// `work` is over, and `helper` must then return.
pub(super) fn with_helper_thread<T>(
    helper: impl FnOnce(&AtomicBool) -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    struct EndsHelper<'a>(&'a AtomicBool);
    impl Drop for EndsHelper<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let helper = scope.spawn(|| helper(&is_over));
        let outcome = {
            let _even_on_a_panic = EndsHelper(&is_over);
            work()
        };
        helper.join().unwrap_or_else(|it| panic::resume_unwind(it)).and(outcome)
    })
}
