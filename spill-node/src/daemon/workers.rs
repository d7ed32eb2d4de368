//! The control thread's side of the worker threads: starts them, sends them the desired state, and
//! collects their reports.

use super::ServedInterface;
use super::capacity::Capacity;
use crate::daemon::worker::{
    ControlChannel, ControlMessage, DesiredState, Detail, InterfacePorts, PrefixLoad, Progress,
    Report, Worker,
};
use crate::logging;
use crate::settings::{Settings, WorkerConfig};
use async_io::Timer;
use crossbeam_queue::ArrayQueue;
use reinjector::Link;
use reinjector::Tap;
use spillway::pool::Pool;
use spillway::port::{Doorbell, Mode, Port, cost};
use spillway::units::{Rate, Time};
use spillway::{Context, Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_micros(200);

pub(super) struct Workers {
    pub pool: Arc<Pool>,
    pub config: Arc<WorkerConfig>,
    /// Whether routed packets no longer wait for their window, from the next `reconfigure` on.
    pub is_releasing: bool,
    /// One for each interface.
    links: Vec<Arc<Link>>,
    handles: Vec<WorkerHandle>,
    mode: Mode,
    /// What the slowest worker spends on a packet, as measured, or else as assumed for the mode.
    packet_time: Duration,
    /// Whether `packet_time` has changed since `config` was made.
    pub is_config_stale: bool,
    serial: u64,
}

struct WorkerHandle {
    channel: Arc<ControlChannel>,
    doorbell: Doorbell,
    progress: Progress,
    /// The number of sockets in each of the worker's lanes.
    sockets: Vec<usize>,
    thread: JoinHandle<Worker>,
}

impl Workers {
    /// Starts `count` workers. `ports` has a list of sockets for each interface.
    pub fn start(
        settings: &Settings,
        served: &[ServedInterface],
        pool: &Arc<Pool>,
        ports: Vec<Vec<Box<dyn Port>>>,
        (mode, count): (Mode, usize),
    ) -> Result<Self> {
        let links = Vec::from_iter(
            served.iter().map(|it| Arc::new(Link::new(it.rate(settings), it.speed))),
        );
        let wire = |(i, ports): (usize, _)| InterfacePorts {
            mac: served[i].current.mac,
            link: Arc::clone(&links[i]),
            ports,
        };
        let packet_time = cost::packet_time(mode);
        let config = worker_config(settings, served, packet_time, false);
        let mut workers =
            Worker::all(&config, pool, ports.into_iter().enumerate().map(wire).collect(), count)?;
        workers.iter_mut().filter(|_| settings.observe).for_each(Worker::observe);
        let cores_for_order = cores_for_order(served, mode, count);
        let start = |(index, worker): (usize, Worker)| {
            let channel = Arc::new(ControlChannel {
                to_worker: ArrayQueue::new(1),
                from_worker: ArrayQueue::new(1),
            });
            let (doorbell, sockets) =
                (worker.doorbell(), worker.lanes.iter().map(|it| it.ports.len()).collect());
            let progress = worker.progress.clone();
            let core = settings.machine.core(index).or(cores_for_order.get(index).copied());
            let thread = spawn(index, core, worker, Arc::clone(&channel))?;
            Ok(WorkerHandle { channel, doorbell, progress, sockets, thread })
        };
        let handles = workers.into_iter().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Self {
            pool: Arc::clone(pool),
            config,
            is_releasing: false,
            links,
            handles,
            mode,
            packet_time,
            is_config_stale: false,
            serial: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.handles.len()
    }

    pub fn capacity(&self, settings: &Settings, served: &[ServedInterface]) -> Capacity {
        Capacity::of(settings, served, self.packet_time, self.len())
    }

    /// Follows the workers' measurements, but not their noise: only a change of a tenth counts.
    fn on_reports(&mut self, reports: &[Report]) {
        let measured = reports.iter().filter_map(|report| report.packet_time).max();
        let time = measured.unwrap_or(cost::packet_time(self.mode));
        if time.abs_diff(self.packet_time) > self.packet_time / 10 {
            (self.packet_time, self.is_config_stale) = (time, true);
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.handles.iter().map(|handle| handle.progress.clone()).collect()
    }

    /// Applies new settings. The workers receive them with the next call to `apply`.
    pub fn reconfigure(&mut self, settings: &Settings, served: &[ServedInterface]) {
        self.config = worker_config(settings, served, self.packet_time, self.is_releasing);
        self.is_config_stale = false;
        for (link, port) in self.links.iter().zip(served) {
            link.set_rate(port.rate(settings));
            link.set_speed(port.speed);
        }
    }

    /// Sends `desired` to every worker. Returns their reports, which they make after applying it.
    /// `taps` is either empty, or has a tap for each lane of each worker, the first worker's first.
    pub async fn apply(
        &mut self,
        desired: &DesiredState,
        taps: Vec<Box<dyn Tap>>,
    ) -> Result<Vec<Report>> {
        self.serial += 1;
        let mut taps = taps.into_iter().map(Some).chain(std::iter::repeat_with(|| None));
        let prefixes = if let Detail::Loads(count) = desired.detail { count } else { 0 };
        for (worker, handle) in self.handles.iter().enumerate() {
            let blank = |(interface, sockets): (usize, &usize)| Report {
                loads: vec![PrefixLoad::default(); prefixes],
                ..Report::blank(worker, interface, *sockets)
            };
            let reports = handle.sockets.iter().enumerate().map(blank).collect();
            let taps = taps.by_ref().take(self.links.len()).collect();
            let message =
                ControlMessage { serial: self.serial, desired: desired.clone(), taps, reports };
            handle.channel.to_worker.force_push(Box::new(message));
            handle.doorbell.ring();
        }
        let (mut reports, mut waited) = (Vec::new(), Duration::ZERO);
        while let Some(handle) = self.handles.get(reports.len()) {
            match handle.channel.from_worker.pop() {
                Some(message) if message.serial == self.serial => reports.push(message.reports),
                _ if waited < REPLY_TIMEOUT => {
                    let start = Instant::now();
                    Timer::after((waited / 4).clamp(POLL, 50 * POLL)).await;
                    // Cap each step, so that a stop of the whole process does not count as a
                    // worker's delay.
                    waited += start.elapsed().min(100 * POLL);
                }
                _ => {
                    return Err(Error::new(format!("worker {} does not answer", reports.len()))
                        .fix("see whether something else is keeping it off the CPU"));
                }
            }
        }
        let reports = Vec::from_iter(reports.into_iter().flatten());
        self.on_reports(&reports);
        Ok(reports)
    }

    /// Joins the workers, which must have been told to stop. Counts the packets that they still
    /// hold as dropped, and returns their final reports.
    pub fn join_all(&mut self) -> Vec<Report> {
        let join =
            |handle: WorkerHandle| handle.thread.join().expect("a worker's panic ends the process");
        let mut workers: Vec<Worker> = self.handles.drain(..).map(join).collect();
        // This takes two passes, because a worker may hand packets over to one that has already had
        // its turn in the first.
        workers.iter_mut().for_each(Worker::catch_up);
        workers.iter_mut().for_each(Worker::abandon);
        let report = |worker: &mut Worker| {
            let mut reports = worker.blank_reports();
            worker.report(Time::now(), Detail::Nothing, &mut reports);
            // Dropping the worker returns its cached frames to the pool, which counts them.
            reports[0].frames_cached = 0;
            reports
        };
        workers.iter_mut().flat_map(report).collect()
    }
}

/// Builds the workers' configuration. Without `--worker-rate`, credit reports use the same estimate
/// of a worker's rate as `--serve` does.
fn worker_config(
    settings: &Settings,
    served: &[ServedInterface],
    packet_time: Duration,
    is_releasing: bool,
) -> Arc<WorkerConfig> {
    let (mut config, rate) =
        (settings.worker_config(), Capacity::of(settings, served, packet_time, 1).of_worker);
    config.engine.shard_rate = Some(Rate::from_bps(rate.bps() / served.len() as u64));
    config.engine.is_releasing = is_releasing;
    Arc::new(config)
}

/// The cores to pin `count` workers to if the user names none. Under packet sockets and below a bond
/// or a VLAN device, the kernel may choose the NIC's TX queue by the core that sends. A worker that
/// moved would then reorder packets. Otherwise the list is empty.
fn cores_for_order(served: &[ServedInterface], mode: Mode, count: usize) -> Vec<usize> {
    let may_reorder = |it: &ServedInterface| {
        it.current.is_stacked() || mode == Mode::Packet && it.current.tx_queues > 1
    };
    // Start at the present core, so that several nodes on one server do not all take the first.
    let (mut cores, present) = (spillway::host::allowed_cores(), rustix::thread::sched_getcpu());
    cores.sort_by_key(|core| *core < present);
    cores.into_iter().cycle().take(if served.iter().any(may_reorder) { count } else { 0 }).collect()
}

fn spawn(
    index: usize,
    core: Option<usize>,
    mut worker: Worker,
    channel: Arc<ControlChannel>,
) -> Result<JoinHandle<Worker>> {
    spawn_critical(format!("worker-{index}"), move || {
        if let Some(Err(error)) = core.map(spillway::host::pin_thread) {
            log::warn!("worker {index} is not pinned: {error}");
        }
        worker.run(&channel);
        worker
    })
}

/// Starts a thread whose panic ends the process. Otherwise the node would look alive while it lost
/// packets.
pub(crate) fn spawn_critical<T: Send + 'static>(
    name: String,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = thread::Builder::new().name(name.clone());
    let guarded = move || {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
            log::error!("{name} failed, so the process stops; the packets that it held are lost");
            logging::flush();
            std::process::exit(70)
        })
    };
    builder.spawn(guarded).context("cannot start a thread")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_workers_panic_ends_the_process_visibly() {
        if std::env::var_os("BE_THE_WORKER").is_some() {
            let spawn = || super::spawn_critical("worker-7".into(), || panic!("on purpose"));
            crate::logging::run(|| spawn().unwrap().join().unwrap());
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again
            .args(["a_workers_panic", "--nocapture"])
            .env("BE_THE_WORKER", "")
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains("on purpose") && said.contains("error: worker-7 failed"), "{said}");
        assert_eq!(output.status.code(), Some(70));
    }
}
