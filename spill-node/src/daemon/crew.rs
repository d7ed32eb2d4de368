//! The worker threads, as the control thread sees them.

use crate::capture::Tap;
use crate::log::{self, Level};
use crate::node::{Node, Peers, ReturnPath, Tuning};
use crate::settings::Settings;
use crate::worker::{Desk, Detail, Dispatch, Orders, Report, Worker};
use async_io::Timer;
use crossbeam_queue::ArrayQueue;
use reinjector::Link;
use spillway::host::Interface;
use spillway::pool::{Cache, Pool};
use spillway::port::{Doorbell, Port};
use spillway::units::{Rate, Time};
use spillway::wire::Mac;
use spillway::{Context, Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_micros(200);

pub(super) struct Crew {
    pub pool: Arc<Pool>,
    pub rate: Rate,
    pub tuning: Arc<Tuning>,
    speed: Rate,
    link: Arc<Link>,
    members: Vec<Member>,
    serial: u64,
}

struct Member {
    desk: Arc<Desk>,
    doorbell: Doorbell,
    ports: usize,
    thread: JoinHandle<Worker>,
}

impl Crew {
    /// Starts the workers.
    pub fn start(
        settings: &Settings,
        interface: &Interface,
        speed: Rate,
        pool: &Arc<Pool>,
        ports: Vec<Vec<Box<dyn Port>>>,
    ) -> Result<Self> {
        let count = settings.workers(interface).min(ports[0].len());
        let (rate, tuning) = (settings.rate.unwrap_or(speed), Arc::new(settings.tuning()));
        let (link, ports) = (Arc::new(Link::new(rate, speed)), ports.into_iter().flatten());
        let workers = assemble(settings, &tuning, interface.mac, &link, pool, ports, count)?;
        let start = |(shard, worker): (usize, Worker)| {
            let desk =
                Arc::new(Desk { to_worker: ArrayQueue::new(1), from_worker: ArrayQueue::new(1) });
            let (doorbell, ports) = (worker.doorbell(), worker.port_count());
            let thread = spawn(shard, settings.machine.core(shard), worker, Arc::clone(&desk))?;
            Ok(Member { desk, doorbell, ports, thread })
        };
        let members = workers.into_iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self { pool: Arc::clone(pool), rate, tuning, speed, link, members, serial: 0 })
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// The workers take it on with their next orders.
    pub fn retune(&mut self, settings: &Settings) {
        (self.rate, self.tuning) =
            (settings.rate.unwrap_or(self.speed), Arc::new(settings.tuning()));
        self.link.set_rate(self.rate);
    }

    /// Gives every worker `orders`. Returns their reports, made once the orders were in force.
    /// `taps` has one for each worker, or none.
    pub async fn order(&mut self, orders: &Orders, mut taps: Vec<Tap>) -> Result<Vec<Report>> {
        self.serial += 1;
        for member in &self.members {
            let report = Report::blank(member.ports);
            let tap = taps.pop().unwrap_or_default();
            let dispatch = Dispatch { serial: self.serial, orders: orders.clone(), tap, report };
            member.desk.to_worker.force_push(Box::new(dispatch));
            member.doorbell.ring();
        }
        let (mut reports, mut waited) = (Vec::new(), Duration::ZERO);
        while let Some(member) = self.members.get(reports.len()) {
            match member.desk.from_worker.pop() {
                Some(dispatch) if dispatch.serial == self.serial => reports.push(dispatch.report),
                _ if waited < ANSWER_WITHIN => {
                    let start = Instant::now();
                    Timer::after((waited / 4).clamp(POLL, 50 * POLL)).await;
                    // Time in which the whole process was stopped is not held against a worker.
                    waited += start.elapsed().min(100 * POLL);
                }
                _ => {
                    return Err(Error::new(format!("worker {} does not answer", reports.len()))
                        .fix("see whether something else is keeping it off the CPU"));
                }
            }
        }
        Ok(reports)
    }

    /// Collects the workers, which have been ordered to stop, and settles their accounts.
    pub fn dismiss(&mut self) -> Vec<Report> {
        let join =
            |member: Member| member.thread.join().expect("a worker's panic ends the process");
        let mut workers: Vec<Worker> = self.members.drain(..).map(join).collect();
        // What the first pass takes from the rings may be handed to a worker that it has passed.
        workers.iter_mut().for_each(Worker::catch_up);
        workers.iter_mut().for_each(Worker::abandon);
        let report = |worker: &mut Worker| {
            let mut report = Report::default();
            worker.report(Time::now(), Detail::Nothing, &mut report);
            report
        };
        workers.iter_mut().map(report).collect()
    }
}

/// Makes `count` workers, and deals the ports out to them in turn.
pub(crate) fn assemble(
    settings: &Settings,
    tuning: &Arc<Tuning>,
    own: Mac,
    link: &Arc<Link>,
    pool: &Arc<Pool>,
    ports: impl Iterator<Item = Box<dyn Port>>,
    count: usize,
) -> Result<Vec<Worker>> {
    let mut hands: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
    ports.enumerate().for_each(|(i, port)| hands[i % count].push(port));
    let (config, return_path) = (&tuning.config, ReturnPath { own, gateway: tuning.gateway });
    let doorbells = (0..count).map(|_| Doorbell::new()).collect::<Result<Vec<_>>>()?;
    let make = |(shard, (ports, peers))| {
        let mut node = Node::new(config.clone(), link, peers, return_path, pool.frames());
        node.steering = tuning.steering.clone();
        let mut worker = Worker::new(shard, node, tuning, ports, Cache::new(pool), &doorbells)?;
        worker.history = settings.history.then(Default::default);
        (worker.batch, worker.never_sleeps) =
            (settings.machine.batch.into(), settings.machine.busy_poll);
        Ok(worker)
    };
    hands.into_iter().zip(Peers::all(pool, count, config.seed)).enumerate().map(make).collect()
}

fn spawn(
    shard: usize,
    core: Option<usize>,
    mut worker: Worker,
    desk: Arc<Desk>,
) -> Result<JoinHandle<Worker>> {
    spawn_vital(format!("worker-{shard}"), move || {
        if let Some(Err(error)) = core.map(spillway::host::pin_thread) {
            log::write(Level::Warning, format!("worker {shard} is not pinned: {error}"));
        }
        worker.run(&desk);
        worker
    })
}

/// Starts a thread whose panic ends the process, which would otherwise swallow packets while it
/// seemed to be alive.
pub(crate) fn spawn_vital<T: Send + 'static>(
    name: String,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = thread::Builder::new().name(name.clone());
    let guarded = move || {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            let message =
                format!("{name} failed, so the process stops; the packets that it held are lost");
            log::write(Level::Error, message);
            std::process::exit(70)
        })
    };
    builder.spawn(guarded).context("cannot start a thread")
}
