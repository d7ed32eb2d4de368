//! Runs the controller of a fabric whose load balancer is `planned`, on a thread of its own.

use crate::live::Namespace;
use crate::live::process::CONTROL;
use forwarder::plan::Controller;
use spill_node::ControlAddress;
use spillway::Result;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The controller's thread, which runs until this value is dropped.
pub(super) struct Planner {
    running: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Planner {
    pub fn start(switches: Vec<Arc<Namespace>>, interval: Duration) -> Self {
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let control: ControlAddress = CONTROL.parse()?;
            let mut controller = Controller::new(switches.len());
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                controller.round(|switch, order| {
                    switches[switch].move_in()?;
                    control.order(&order)
                })?;
            }
            Ok(())
        });
        Self { running, thread }
    }

    /// Stops the controller. Returns the error that ended it early, if there was one.
    pub fn finish(self) -> Result<()> {
        drop(self.running);
        self.thread
            .join()
            .expect("the planner does not panic")
            .map_err(|error| error.within("the planner"))
    }
}
