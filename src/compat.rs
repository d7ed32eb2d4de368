//! Released names that have been replaced. They keep working, under their old paths.

#![allow(deprecated)]

// A trait can have a second name only by a re-export, which cannot be marked as deprecated.
pub use crate::pool::OwnsFrames as Cargo;

/// The earlier name of [`LeasedAddresses`](crate::host::LeasedAddresses).
#[deprecated = "renamed to LeasedAddresses"]
pub type Beacon = crate::host::LeasedAddresses;

/// The earlier name of [`RoceBuilder`](crate::wire::RoceBuilder).
#[deprecated = "renamed to RoceBuilder"]
pub type Draft = crate::wire::RoceBuilder;

/// The earlier name of [`Encapsulation`](crate::wire::Encapsulation).
#[deprecated = "renamed to Encapsulation"]
pub type Envelope = crate::wire::Encapsulation;

/// The earlier name of [`EcnMarker`](crate::ecn::EcnMarker).
#[deprecated = "renamed to EcnMarker"]
pub type Marker = crate::ecn::EcnMarker;

/// The earlier name of [`PipeReceiver`](crate::pool::PipeReceiver).
#[deprecated = "renamed to PipeReceiver"]
pub type Outlet<T> = crate::pool::PipeReceiver<T>;

impl crate::pool::Pool {
    /// The earlier name of [`Self::free_frames`].
    #[deprecated = "renamed to free_frames"]
    pub fn in_stock(&self) -> usize {
        self.free_frames()
    }
}
