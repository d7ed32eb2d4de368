//! `spill-bench replay`.

mod pace;
mod player;
mod playlist;
mod renumber;
mod report;
mod settings;
mod target;

pub(crate) use settings::Settings;

use indicatif::{ProgressBar, ProgressStyle};
use pace::Pace;
use player::Player;
use playlist::{Playlist, Preparation};
use report::Report;
use signal_hook::consts::{SIGINT, SIGTERM};
use spillway::host::Interface;
use spillway::pool::Cache;
use spillway::port::{self, Intake, Opened, Options, ZeroCopy};
use spillway::trace::Reader;
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Enough for a full transmit ring, and within the memory that an ordinary user may lock.
const POOL: ByteCount = ByteCount(4 << 20);
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let interface = Interface::find(&settings.iface)?;
    let Interface { name, mtu, .. } = &interface;
    let mut opened = open(settings, &interface)?;
    let addressing = target::addressing(settings, &interface)?;
    let preparation =
        Preparation { addressing, pad: settings.pad, mtu: *mtu.min(&Interface::MAX_MTU) };
    let mut playlist = Playlist::default();
    settings.files.iter().try_for_each(|path| playlist.load(Reader::open(path)?, &preparation))?;
    playlist.check_not_empty(name, *mtu)?;
    if settings.renumber {
        playlist.renumber_each_loop();
    }

    let (bar, interrupted) = (progress_bar(settings, &playlist), stop_on_signals()?);
    let mut player = Player {
        port: opened.ports[0][0].as_mut(),
        cache: Cache::new(&opened.pool),
        pace: settings.pace(),
        loops: if settings.loops == 0 { u64::MAX } else { settings.loops },
        duration: settings.duration.unwrap_or(A_CENTURY),
        interrupted: &interrupted,
        bar: &bar,
        refused: 0,
    };
    let last_sent = player.play(&mut playlist);
    bar.finish_and_clear();
    let report =
        Report::new(name, opened.mode, &playlist, settings.pace(), last_sent?, player.refused);
    spillway::report(&report, settings.json)?;
    match report {
        Report { failed: failed @ 1.., .. } => Err(Error::new(format!("{name} refused {failed} packets"))
            .fix("check that its link stayed up and that its peer's MTU is as large, or send more slowly")),
        Report { packets: 0, .. } => Err(Error::new("stopped before anything was sent")),
        _ => Ok(()),
    }
}

fn open(settings: &Settings, interface: &Interface) -> Result<Opened> {
    if interface.is_up && !interface.has_carrier {
        return Err(Error::new(format!("{} has no carrier", interface.name))
            .fix("connect it, or bring its peer up"));
    }
    let mut options = Options::new(Intake::Nothing, POOL);
    options.io = settings.io;
    // Zero-copy would take the queue's receiving side from the host.
    options.zero_copy = ZeroCopy::Off;
    let opened = port::open(std::slice::from_ref(interface), &options, &mut drop)?;
    opened.reasons.iter().for_each(|reason| eprintln!("note: {reason}"));
    Ok(opened)
}

/// Ctrl-C ends the replay with its report.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))
            .context("cannot handle signals")?;
    }
    Ok(interrupted)
}

/// A bar where the number of packets can be foreseen, and a counter where not. Neither is drawn
/// unless standard error is a terminal.
fn progress_bar(settings: &Settings, playlist: &Playlist) -> ProgressBar {
    let one_loop = playlist.one_loop();
    let by_loops = (settings.loops > 0).then(|| one_loop.packets.saturating_mul(settings.loops));
    let by_time = (settings.duration.filter(|_| settings.pace() != Pace::TopSpeed)).map(|time| {
        (time.div_duration_f64(settings.pace().due(one_loop)) * one_loop.packets as f64) as u64
    });
    let (bar, template) = match by_loops.into_iter().chain(by_time).min() {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {human_pos}/{human_len} packets, {per_sec:0}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} packets, {per_sec:0}, {elapsed}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}
