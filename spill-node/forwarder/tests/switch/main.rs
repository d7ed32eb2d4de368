//! Tests the forwarder through its public interface, in virtual time.

mod balance;
mod buffers;
mod config;
mod credit;
mod failover;
mod links;
mod lossless;
mod marking;
mod ports;
mod qos;
mod rig;
mod routing;
mod steering;
