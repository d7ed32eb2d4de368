//! Writes the log to standard error. Under systemd's journal, each line carries its priority.
//!
//! A daemon's lines go through a queue, so that a stalled reader of the log delays neither packets
//! nor signals.

mod queue;

use env_logger::Target;
use log::{Level, LevelFilter};
use queue::{Queue, wait_for};
use spillway::{Context, Result};
use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::process::ExitCode;
use std::sync::{LazyLock, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Whether standard error goes to the journal. systemd puts the stream's device and inode in
/// `JOURNAL_STREAM`. They must be compared, because a child process inherits the variable even if
/// its standard error has been redirected.
static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream =
        rustix::fs::fstat(std::io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|ours| std::env::var("JOURNAL_STREAM") == Ok(ours))
});

/// Only commands that run until they are stopped use the queue. The others write each line
/// directly.
static QUEUE: OnceLock<Queue> = OnceLock::new();

/// Runs a command that serves until it is stopped, with its log queued. The command's error and any
/// thread's panic go through the queue too. The last lines are written before this function
/// returns, unless the reader has stalled.
pub(crate) fn run(command: impl FnOnce() -> ExitCode) -> ExitCode {
    install();
    let notice = |count| format!("{count} lines were left out here, while nothing read the log");
    let queue = Queue::start(io::stderr(), move |count| lines(Level::Warn, notice(count)));
    match queue.context("cannot start the log's thread") {
        Ok(queue) => QUEUE.get_or_init(|| queue),
        Err(error) => return spillway::exit_code(Err(error)),
    };
    std::panic::set_hook(Box::new(log_panic));
    let code = command();
    flush();
    code
}

/// Logs the error, if there is one, and picks the exit code.
pub(crate) fn exit_code(outcome: Result<()>) -> ExitCode {
    let outcome = outcome.inspect_err(|error| log::error!("{error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Installs a logger for the `log` crate's macros, unless the program already has one.
pub(crate) fn install() {
    let mut logger = env_logger::Builder::new();
    // Other crates' lines are left out: they are no use to an operator, and are not rate-limited.
    for own in ["spill", "reinjector", "forwarder"] {
        logger.filter_module(own, LevelFilter::Info);
    }
    logger.format(|out, record| out.write_all(lines(record.level(), record.args()).as_bytes()));
    let _ = logger.target(Target::Pipe(Box::new(Output))).try_init();
}

/// Standard error, by way of the queue once there is one.
struct Output;

impl Write for Output {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(text) };
        queue.push(&String::from_utf8_lossy(text));
        Ok(text.len())
    }

    /// The logger calls this after each message, so it must not wait for the reader.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits up to a second for what has been logged to be written.
pub(crate) fn flush() {
    QUEUE.get().into_iter().for_each(|queue| _ = queue.flush());
}

/// Runs `print`, which writes a stopping program's last report to standard output, and waits up to
/// a second for it. A reader that has stalled or has gone away is not an error.
pub(crate) fn print_last(print: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    // Flush first, so that on a terminal the report appears after the log.
    flush();
    let (sender, outcome) = mpsc::channel();
    let printer = thread::Builder::new().spawn(move || sender.send(print()));
    printer.context("cannot start a thread")?;
    wait_for(&outcome).unwrap_or_else(|| {
        log::warn!("nothing reads standard output, so the last status is left out");
        Ok(())
    })
}

fn lines(level: Level, message: impl Display) -> String {
    // The numbers are syslog's priorities.
    let (priority, text) = match level {
        Level::Error => (3, format!("error: {message}")),
        Level::Warn => (4, format!("warning: {message}")),
        _ => (6, message.to_string()),
    };
    let prefix = if *IS_JOURNAL { format!("<{priority}>") } else { String::new() };
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    log::error!("{} {panic}", thread::current().name().unwrap_or("a thread"));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        log::info!("{backtrace}");
    }
    flush();
}

/// Limits the lines that outside events, such as a flapping link, can cause to 20 a minute.
#[derive(Default)]
pub(crate) struct Throttle {
    /// When the current period ends.
    until: Option<Instant>,
    lines: u64,
}

impl Throttle {
    const PERIOD: Duration = Duration::from_secs(60);
    const LINES: u64 = 20;

    pub fn write(&mut self, level: Level, message: impl Display) {
        if self.admits(Instant::now()) {
            log::log!(level, "{message}");
        }
    }

    fn admits(&mut self, now: Instant) -> bool {
        self.tick(now);
        self.until.get_or_insert(now + Self::PERIOD);
        self.lines += 1;
        self.lines <= Self::LINES
    }

    /// Ends the current period if it is over, and logs how many lines were suppressed in it.
    pub fn tick(&mut self, now: Instant) {
        if self.until.take_if(|until| *until <= now).is_some()
            && let left_out @ 1.. = std::mem::take(&mut self.lines).saturating_sub(Self::LINES)
        {
            log::warn!("{left_out} more lines were left out of the last minute's log");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_twenty_lines_a_minute() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let times = (0..180_000).map(|millis| start + Duration::from_millis(millis));
        assert_eq!(times.filter(|now| throttle.admits(*now)).count(), 60);
    }
}
