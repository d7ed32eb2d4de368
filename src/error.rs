//! The error type that operators see. It says what went wrong, and what to do next.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

/// A result whose error is ready to be shown to an operator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A cause and, where one is known, its fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    cause: String,
    fix: Option<String>,
}

impl Error {
    /// An error with no fix yet.
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: None }
    }

    /// Adds advice on what the operator can do about the error.
    #[must_use]
    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    /// Names the file or the step that the error belongs to.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// What the operator can do, if that is known.
    pub fn remedy(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// What went wrong, without the fix.
    pub fn cause(&self) -> &str {
        &self.cause
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.as_ref().map_or(Ok(()), |fix| write!(f, "\n  fix: {fix}"))
    }
}

impl std::error::Error for Error {}

/// Turns a system or library error into an [`Error`] that says what was being done.
pub trait Context<T> {
    /// Prefixes the error with `doing`.
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{doing}: {error}")))
    }
}

/// Ends a program: prints the error, if there is one, and picks the exit code.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // If standard error is closed too, only the exit code reports the failure.
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

/// Prints a program's result for people, or as JSON.
pub fn report(result: &(impl Display + serde::Serialize), json: bool) -> Result<()> {
    if !json {
        return print(result);
    }
    // The text may be far larger than the result, so it is written as it is made.
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let written = match serde_json::to_writer_pretty(&mut out, result) {
        Err(error) if !error.is_io() => return Err(error).context("cannot write JSON"),
        outcome => outcome.map_err(io::Error::from),
    };
    finish_printing(written.and_then(|()| writeln!(out)).and_then(|()| out.flush()))
}

/// Prints a program's result. It is not an error if the reader closes the pipe early, as `head`
/// does.
pub fn print(result: impl Display) -> Result<()> {
    finish_printing(writeln!(io::stdout(), "{}", result.to_string().trim_end()))
}

fn finish_printing(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
