//! The forwarder in virtual time.

mod config;
mod credit;
mod ports;
mod rig;
mod routing;
mod steering;
