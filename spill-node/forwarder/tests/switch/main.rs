//! The forwarder in virtual time.

mod config;
mod credit;
mod failover;
mod ports;
mod rig;
mod routing;
mod steering;
