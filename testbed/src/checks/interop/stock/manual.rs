//! Reads the commands in `docs/interop.md`. The lab runs them from that page, so that the manual
//! shows exactly what was tested.

use crate::checks::interop::layout::Device;
use std::sync::LazyLock;

/// The page, with the lab's addresses in place of the manual's examples.
static MANUAL: LazyLock<String> = LazyLock::new(|| {
    include_str!("../../../../../docs/interop.md")
        .replace("198.18.3.1", &Device::Node.address().to_string())
        .replace("198.18.3.254", &Device::Node.gateway().to_string())
});

/// The rest of the code block whose first line is the comment `title`.
pub(super) fn block(title: &str) -> &'static str {
    let start = MANUAL.split_once(&format!("```sh\n# {title}\n"));
    let block = start.and_then(|(_, rest)| rest.split_once("```"));
    block.unwrap_or_else(|| panic!("docs/interop.md has no block {title:?}")).0
}

/// The flags of the node that the block `title` starts, without `--iface`.
pub(super) fn node_flags(title: &str) -> Vec<&'static str> {
    let words = block(title).split_whitespace().skip_while(|word| *word != "--iface").skip(2);
    words.filter(|word| *word != "\\").collect()
}
