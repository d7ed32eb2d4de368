//! Checks the invariants that must hold at the end of every simulation, whatever its traffic and
//! faults were.

use super::world::World;
use crate::model::plan::Plan;
use crate::model::scenario::Feedback;
use crate::model::trial::Accounts;
use crate::model::workload::Workload;
use forwarder::config::Balance;

/// Whether every packet has been received or lost, and no detour or grant is outstanding.
pub(super) fn is_at_rest(accounts: &Accounts, workload: &Workload) -> bool {
    accounts.unaccounted(workload) == 0 && left_over(accounts).iter().all(|(count, _)| *count == 0)
}

fn left_over(accounts: &Accounts) -> [(u64, &'static str); 3] {
    [
        (accounts.sum_over_nodes(|node| node.held), "packets never left a node"),
        (accounts.switches.iter().map(|it| it.detours).sum(), "detours never ended"),
        (
            accounts.sum_over_queues(|queue| queue.granted_bytes),
            "granted bytes were never used or taken back",
        ),
    ]
}

/// A sentence for each invariant that is broken.
pub(super) fn violations(
    plan: &Plan<'_>,
    accounts: &Accounts,
    world: &World,
    leaked: usize,
) -> Vec<String> {
    let workload = &world.workload;
    let missing = accounts.unaccounted(workload) - accounts.sum_over_nodes(|node| node.held) as i64;
    let overtaken = workload.connections().map(|(.., receiver)| receiver.overtaken).sum();
    let counts = [
        (missing.max(0) as u64, "packets neither arrived nor were counted as lost"),
        (missing.min(0).unsigned_abs(), "more packets arrived or were lost than were sent"),
        (
            if promises_order(plan, accounts) && !world.has_rerouted { overtaken } else { 0 },
            "packets were reordered or duplicated on their way through a node",
        ),
        (workload.total(|host| host.corrupt), "packets arrived changed"),
        (leaked as u64, "frames leaked"),
    ];
    let broken = counts.into_iter().chain(left_over(accounts)).filter(|(count, _)| *count > 0);
    broken.map(|(count, what)| format!("{count} {what}")).collect()
}

/// Whether packets must have arrived in order: the mode keeps order, each flow stayed on one path,
/// and no detour timed out.
fn promises_order(plan: &Plan<'_>, accounts: &Accounts) -> bool {
    let keeps_order = match plan.settings.feedback {
        Feedback::Credit => plan.settings.detour,
        Feedback::Echo => true,
        Feedback::Bounce | Feedback::None => false,
    };
    // Order is judged by a count of 16 bits, which a longer run of losses would seem to turn back.
    let can_judge = accounts.lost() < i16::MAX as u64;
    if !keeps_order || !can_judge || plan.settings.balance != Balance::Ecmp {
        return false;
    }
    let is_steady =
        |switch: &forwarder::Status| switch.reroutes.is_empty() && switch.detours_timed_out == 0;
    accounts.switches.iter().all(is_steady) && accounts.sum_over_queues(|queue| queue.diverted) == 0
}
