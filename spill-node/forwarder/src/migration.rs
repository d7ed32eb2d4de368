//! The steps that bring a forwarder's config file to the current version.

use spillway::Error;
use spillway::document::{Step, Table};

pub(crate) const STEPS: &[Step<'_>] = &[&drop_mirrored_marks];

fn drop_mirrored_marks(file: Table<'_>) {
    let gone = || Error::new("the forwarder no longer mirrors ECN marks");
    for steer in file.tables("steer") {
        // Version 1 mirrored by default.
        if steer.get("mirror") != Some(false) {
            file.note("steer", "[steer] only routes", gone().fix("run its nodes in echo mode"));
        }
        for key in ["mirror", "mark_above", "tunnel"] {
            steer
                .remove(key, gone().fix(format!("remove `{key}`, and run the nodes in echo mode")));
        }
    }
}
