//! Limits the flows of a capture to the number whose table entries fit in free memory.

use spillway::Result;
use spillway::host::MemoryBudget;

pub(crate) struct FlowLimit {
    most: u64,
    budget: MemoryBudget,
}

impl FlowLimit {
    /// Sets the limit from the memory that is free now, for a table that takes `bytes_per_flow` at
    /// its peak.
    pub fn new(bytes_per_flow: u64) -> Self {
        let budget = MemoryBudget::now();
        Self { most: budget.bytes.0 / bytes_per_flow, budget }
    }

    #[inline]
    pub fn check(&self, flows: usize) -> Result<()> {
        if flows as u64 <= self.most {
            return Ok(());
        }
        let subject = format!("the capture has over {} flows, which take", self.most);
        Err(self.budget.refusal(subject, "take a part of it with `editcap -c`"))
    }
}
