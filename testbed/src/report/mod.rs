//! Presents the lab's output: tables, plots, the HTML page, and progress bars.

mod assumptions;
mod columns;
mod fabric;
mod files;
pub(crate) mod page;
mod plot;
mod progress;
pub(crate) mod results;
mod svg;
mod sweep;
pub(crate) mod verdict;

pub(crate) use assumptions::assumptions;
pub(crate) use files::{make_directory, write_file};
pub(crate) use progress::ParallelProgress;
pub use progress::Progress;
pub use spillway::markup::Table;
