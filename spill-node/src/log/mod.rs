//! The log, which is standard error. Under the journal each line carries its priority.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// As syslog numbers them.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Error = 3,
    Warning = 4,
    Info = 6,
}

macro_rules! log {
    ($($text:tt)*) => { $crate::log::write($crate::log::Level::Info, format_args!($($text)*)) };
}

/// systemd names the stream that it connected. A child with another stream inherits the name.
static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let stream =
        rustix::fs::fstat(std::io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|ours| std::env::var("JOURNAL_STREAM") == Ok(ours))
});

/// A log that has gone away stops nothing.
pub(crate) fn write(level: Level, message: impl Display) {
    let text = match level {
        Level::Error => format!("error: {message}"),
        Level::Warning => format!("warning: {message}"),
        Level::Info => message.to_string(),
    };
    let prefix = if *IS_JOURNAL { format!("<{}>", level as u8) } else { String::new() };
    let lines: String = text.lines().map(|line| format!("{prefix}{line}\n")).collect();
    let _ = std::io::stderr().write_all(lines.as_bytes());
}

/// Bounds the lines that events outside the node can cause, such as a link that flaps.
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
            write(level, message);
        }
    }

    fn admits(&mut self, now: Instant) -> bool {
        self.tick(now);
        self.until.get_or_insert(now + Self::PERIOD);
        self.lines += 1;
        self.lines <= Self::LINES
    }

    /// Ends the period if that is due, and says what it left out.
    pub fn tick(&mut self, now: Instant) {
        if self.until.take_if(|until| *until <= now).is_some()
            && let left_out @ 1.. = std::mem::take(&mut self.lines).saturating_sub(Self::LINES)
        {
            write(
                Level::Warning,
                format_args!("{left_out} more lines were left out of the last minute's log"),
            );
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
