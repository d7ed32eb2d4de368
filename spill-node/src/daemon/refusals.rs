//! Names the sources of refused tunnels and grants, in the warning about that loss.

use crate::protocol::Status;
use spillway::host::Host;
use spillway::port::Attachment;
use spillway::wire::Address;

/// Later sources are not named, so that a flood from many cannot make the node log without end.
const MOST_NAMED: usize = 4;

/// The sources that have been refused since the warning began.
#[derive(Default)]
pub(super) struct Refusals(Vec<Address>);

impl Refusals {
    pub fn name_sources(&mut self, status: &mut Status, host: &Host, attachment: &Attachment) {
        let Some(warning) = status.warnings.iter_mut().find(|it| it.contains("not_allowed")) else {
            return self.0.clear();
        };
        let sources = &mut self.0;
        for source in attachment.last_refused().chain(host.last_refused()) {
            sources.extend((!sources.contains(&source)).then_some(source));
        }
        sources.retain(|source| !host.allows(*source));
        sources.truncate(MOST_NAMED);
        if !sources.is_empty() {
            let list = Vec::from_iter(sources.iter().map(Address::to_string)).join(",");
            *warning +=
                &format!(". To accept them, if they are from your switch: --allow-from {list}");
        }
    }
}
