//! `spill-node plan`: the controller for forwarders that have `balance = "planned"`.

use crate::logging::Throttle;
use crate::protocol::ControlAddress;
use clap::Args;
use forwarder::plan::Controller;
use log::Level;
use spillway::Result;
use spillway::units::parse_duration;
use std::time::Duration;

#[derive(Args)]
pub(crate) struct Flags {
    /// The control socket of every forwarder in the fabric
    #[arg(required = true, value_name = "PATH")]
    switches: Vec<ControlAddress>,
    /// How often to ask the forwarders for their flows
    #[arg(long, value_name = "TIME", default_value = "5ms", value_parser = parse_duration)]
    interval: Duration,
}

pub(crate) fn run(Flags { switches, interval }: &Flags) -> Result<()> {
    let (mut controller, mut log) = (Controller::new(switches.len()), Throttle::default());
    let mut round = || controller.round(|switch, order| switches[switch].order(&order));
    let mut outcome: Result<usize> = Ok(round()?);
    log::info!("planning for {} switches, until Ctrl-C", switches.len());
    loop {
        match outcome {
            Ok(0) => {}
            Ok(moved) => log.write(Level::Info, format!("moved {moved} flows")),
            // That forwarder gets its pinned paths when it answers again.
            Err(error) => log.write(Level::Warn, error.to_string()),
        }
        std::thread::sleep(*interval);
        outcome = round();
    }
}
