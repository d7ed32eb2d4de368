//! The queues. Each holds the packets that wait for one congestion point, which is the switch queue
//! that they must pass next.

mod admit;
mod episode;
mod fifo;
mod flows;
mod inspect;
mod key;
mod packets;
mod queues;
mod state;
mod table;

pub(crate) use admit::{Arrival, Framing, Role, Room, edit_ip_header, headers_of, roce_of};
pub use episode::{Bursts, Episode, Gaps, Losses, Share};
pub(crate) use fifo::{Fifo, Fifos, Index};
pub(crate) use flows::{FlowEntry, FlowTable};
pub(crate) use key::QueueKey;
pub(crate) use packets::{Held, Identity, Note, Stamp};
pub(crate) use queues::Queues;
pub(crate) use state::{QueueId, Status};
