//! The node's side of `spill-node capture`.
//!
//! ```text
//! worker ─ ring ─> control thread ─ control socket ─> `capture` ─ io_uring ─> file
//!  (tap)            (session: pcapng)                  (command)
//! ```
//!
//! A worker only copies into its ring. If anything after it is slow, the ring fills, and packets are
//! counted as missed. The file is written with the caller's rights, not the node's.

mod session;
mod tap;

pub(crate) use session::Session;
pub(crate) use tap::taps;
