//! The node's side of `spill-node capture`.
//!
//! ```text
//! worker ─ ring ─> control thread ─ control socket ─> `capture` ─ io_uring ─> file
//!  (tap)            (session: pcapng)                  (command)
//! ```
//!
//! A worker only copies packets into its ring. If a later stage is slow, the ring fills, and
//! further packets are counted as missed. The `capture` command writes the file, so the file is
//! created with the user's permissions, and not the node's.

mod session;
mod tap;

pub(crate) use session::Session;
pub(crate) use tap::taps;
