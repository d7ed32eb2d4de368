//! Reads the commands in `packaging/routing/linux-deflect.conf`. The lab runs them from that file,
//! so that users get exactly what was tested.

use crate::checks::interop::layout::Device;
use std::sync::LazyLock;

/// The file, with the lab's addresses in place of its examples.
static MANUAL: LazyLock<String> = LazyLock::new(|| {
    include_str!("../../../../../packaging/routing/linux-deflect.conf")
        .replace("198.18.3.1", &Device::Node.address().to_string())
        .replace("198.18.3.254", &Device::Node.gateway().to_string())
});

/// The commands under the heading `title`, from the end of its comment to the next empty line.
pub(super) fn block(title: &str) -> &'static str {
    let start = MANUAL.split_once(&format!("\n## {title}\n"));
    let mut rest = start.unwrap_or_else(|| panic!("linux-deflect.conf has no block {title:?}")).1;
    while rest.starts_with('#') {
        rest = rest.split_once('\n').map_or("", |(_, after)| after);
    }
    rest.find("\n\n").map_or(rest, |end| &rest[..=end])
}

/// The flags of the node that the block `title` starts, without `--iface`.
pub(super) fn node_flags(title: &str) -> Vec<&'static str> {
    let words = block(title).split_whitespace().skip_while(|word| *word != "--iface").skip(2);
    words.filter(|word| *word != "\\").collect()
}
