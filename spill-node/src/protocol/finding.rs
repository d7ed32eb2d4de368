//! The findings of `doctor` and `verify`. Each has a grade, a description, and perhaps a fix.

use serde::Serialize;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grade {
    Ok,
    /// A node would run, but slowly, or would miss some traffic.
    Warning,
    /// A node would not start, or would not get its packets through.
    Problem,
}

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    /// How serious it is.
    pub status: Grade,
    /// What was found, in a sentence.
    pub finding: String,
    /// What to do about it.
    pub fix: Option<String>,
}

pub(crate) fn ok(finding: impl ToString) -> Verdict {
    Verdict { status: Grade::Ok, finding: finding.to_string(), fix: None }
}

pub(crate) fn warning(finding: impl ToString, fix: impl ToString) -> Verdict {
    Verdict { status: Grade::Warning, fix: Some(fix.to_string()), ..ok(finding) }
}

pub(crate) fn problem(finding: impl ToString, fix: impl ToString) -> Verdict {
    Verdict { status: Grade::Problem, ..warning(finding, fix) }
}

/// A verdict, with the name of the check that produced it.
#[derive(Serialize)]
pub(crate) struct Finding {
    /// The check's name.
    pub check: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { check, verdict } = self;
        let grade = match verdict.status {
            Grade::Ok => "ok",
            Grade::Warning => "warning",
            Grade::Problem => "PROBLEM",
        };
        writeln!(f, "{grade:<8} {:<14} {}", check.replace('_', " "), verdict.finding)?;
        verdict.fix.iter().try_for_each(|fix| writeln!(f, "{:<23} fix: {fix}", ""))
    }
}
