//! Implements `spill-bench replay`, which sends captures out of an interface.

mod carrier;
mod player;
mod report;
mod settings;

pub(crate) use settings::Settings;

use crate::pace::Pace;
use crate::playlist::{Playlist, Preparation};
use crate::ports::with_kernel;
use carrier::CarrierWatch;
use indicatif::{ProgressBar, ProgressStyle};
use player::{Fault, Player, STUCK_AFTER};
use report::Report;
use signal_hook::consts::{SIGINT, SIGTERM};
use spillway::host::Interface;
use spillway::pool::Cache;
use spillway::port::{Intake, Opened, Options, ZeroCopy};
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Enough for a full transmit ring, and within the memory that an ordinary user may lock.
const POOL: ByteCount = ByteCount(4 << 20);
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) fn run(settings: &Settings) -> Result<()> {
    if settings.stream && settings.loops != 1 {
        crate::playlist::check_rereadable(&settings.files)?;
    }
    let (interface, mut opened) = open(settings)?;
    let Interface { name, .. } = &interface;
    let addressing = with_kernel(&mut opened, || settings.target.addressing(&interface))?;
    let preparation = Preparation::new(&interface, addressing, settings.pad);
    let mut playlist =
        Playlist::open(&settings.files, &preparation, settings.renumber, settings.stream)?;
    if playlist.is_streamed() && !settings.stream {
        eprintln!("note: the captures are too large to load, so they are read while sending");
    }

    let (bar, interrupted) = (progress_bar(settings, &playlist), stop_on_signals()?);
    let mut player = Player {
        port: opened.ports[0][0].as_mut(),
        cache: Cache::new(&opened.pool),
        schedule: settings.schedule(),
        loops: if settings.loops == 0 { u64::MAX } else { settings.loops },
        duration: settings.duration.unwrap_or(A_CENTURY),
        interrupted: &interrupted,
        carrier: CarrierWatch::start(&interface)?,
        bar: &bar,
        refused: 0,
        last_sent: Duration::ZERO,
    };
    let outcome = player.play(&mut playlist);
    bar.finish_and_clear();
    let report = Report::new(name, opened.mode, &playlist, &player);
    if let steps @ 1.. = playlist.notes.clock_steps {
        let times = if steps == 1 { "once".into() } else { format!("{steps} times") };
        eprintln!("note: the capture's clock steps back {times}; the gaps after that are kept");
    }
    spillway::report(&report, settings.json)?;
    outcome.map_err(|fault| match fault {
        Fault::CarrierLost => {
            Error::new(format!("{name} lost its carrier, so the last packets may not have left"))
                .fix("check its cable and its peer, and send again")
        }
        Fault::Stuck => Error::new(format!("{name} has taken no frame for {STUCK_AFTER:?}"))
            .fix("check that its link is up, and that its peer is not pausing it"),
    })?;
    if let Some(failure) = playlist.failure.filter(|_| playlist.loops_done < player.loops) {
        return Err(failure);
    }
    match report {
        Report { failed: failed @ 1.., .. } => Err(Error::new(format!("{name} refused {failed} packets"))
            .fix("check that its link stayed up and that its peer's MTU is as large, or send more slowly")),
        Report { packets: 0, .. } => Err(Error::new("stopped before anything was sent")),
        _ => Ok(()),
    }
}

fn open(settings: &Settings) -> Result<(Interface, Opened)> {
    let mut options = Options::new(Intake::Nothing, POOL);
    // On AF_XDP, zero-copy would take the queue's receiving side from the host.
    options.zero_copy = ZeroCopy::Off;
    let (mut found, opened) = settings.io.open(std::slice::from_ref(&settings.iface), options)?;
    match found.remove(0) {
        interface if interface.has_carrier => Ok((interface, opened)),
        interface => Err(Error::new(format!("{} has no carrier", interface.name))
            .fix("connect it, or bring its peer up")),
    }
}

/// The first Ctrl-C ends the replay and prints its report. A second ends the process at once, even
/// while it is blocked on a pipe.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))
            .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&interrupted)))
            .context("cannot handle signals")?;
    }
    Ok(interrupted)
}

/// Returns a bar if the number of packets is known in advance, and otherwise a counter. Neither is
/// drawn unless standard error is a terminal.
fn progress_bar(settings: &Settings, playlist: &Playlist) -> ProgressBar {
    let foreseen = playlist.one_loop().and_then(|one_loop| {
        let by_loops =
            (settings.loops > 0).then(|| one_loop.packets.saturating_mul(settings.loops));
        let by_time =
            (settings.duration.filter(|_| settings.pace() != Pace::TopSpeed)).map(|time| {
                (time.div_duration_f64(settings.pace().due(one_loop)) * one_loop.packets as f64)
                    as u64
            });
        by_loops.into_iter().chain(by_time).min()
    });
    let (bar, template) = match foreseen {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {human_pos}/{human_len} packets, {per_sec:0}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} packets, {per_sec:0}, {elapsed}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}
