//! These commands check the product from outside: `faults`, `interop` and `service`.

pub(crate) mod faults;
pub(crate) mod interop;
pub(crate) mod service;
pub(crate) mod skip;
