//! Presents the lab's output: tables, plots, the HTML page, and progress bars.

pub(crate) mod page;
mod plot;
mod progress;
pub(crate) mod results;
mod svg;
mod sweep;
mod table;

pub(crate) use progress::ParallelProgress;
pub use progress::Progress;
pub use table::Table;
