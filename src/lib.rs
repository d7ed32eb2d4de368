//! The library that the Spillway programs share: packet formats, the frame pool, ports and
//! captures.
//!
//! `unsafe` is confined to [`pool`], [`port`] and [`sys`].

mod choice;
pub mod document;
pub mod ecn;
mod error;
pub mod hash;
pub mod history;
pub mod host;
pub mod markup;
#[allow(unsafe_code)]
pub mod pool;
#[allow(unsafe_code)]
pub mod port;
#[allow(unsafe_code)]
pub mod sys;
pub mod trace;
pub mod units;
pub mod wire;

pub use error::{Context, Error, Result, exit_code, print, report};
