//! Declares the flags that are common to every command that runs guests.

use super::{Accelerator, Kernel};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct GuestFlags {
    /// How QEMU runs guests [default: kvm where it works, and otherwise tcg]
    #[arg(long, value_name = "KIND")]
    accel: Option<Accelerator>,
    /// Where the kernels and root file systems of guests are kept [default: ~/.cache/spillway]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
}

impl GuestFlags {
    pub fn accelerator(&self) -> Accelerator {
        self.accel.unwrap_or_else(Accelerator::best)
    }

    pub fn cache(&self) -> PathBuf {
        self.cache.clone().unwrap_or_else(Kernel::default_cache)
    }
}
