//! Finds settings that are each valid, but do not work together.
//!
//! Settings that contradict each other are an error. Those that are only doubtful get a warning.

use super::Settings;
use reinjector::{Config, Feedback};
use spillway::units::ByteCount;
use spillway::wire::Prefix;
use spillway::{Error, Result};

impl Settings {
    /// Rejects settings that contradict each other.
    pub(super) fn refuse_conflicts(&self) -> Result<()> {
        let draws = [("serve", self.routes.serve.len()), ("anycast", self.anycast.len())];
        if let Some((key, _)) = draws.iter().find(|it| self.observe && it.1 > 0) {
            return Err(Error::new(format!(
                "--{key} draws traffic, none of which a node with --observe sends on"
            ))
            .fix(format!("remove {key} to watch a mirror, or observe to carry traffic")));
        }
        let is_allowed = |prefix| self.allow_to.iter().any(|it| it.overlaps(prefix));
        if let Some(prefix) = self.served_under_allow_to().find(|it| !is_allowed(*it)) {
            return Err(Error::new(format!(
                "--serve {prefix} draws traffic, all of which --allow-to discards"
            ))
            .fix(format!("add {prefix} to --allow-to, or do not serve it")));
        }
        self.contradiction().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The key of a setting that the others defeat, and why. A file of version 1 may have such a
    /// key, and the migration drops it.
    pub(super) fn contradiction(&self) -> Option<(&'static str, Error)> {
        self.echo_flag_unused()
            .or_else(|| self.ecn_beyond_pool())
            .or_else(|| self.hold_shorter_than_quiet())
    }

    fn echo_flag_unused(&self) -> Option<(&'static str, Error)> {
        let key = self.echo.first_set().filter(|_| !self.feedback.routes())?;
        let error = Error::new(format!("{key} does nothing while feedback is {}", self.feedback));
        Some((key, error.fix(format!("set feedback to auto, or remove {key}"))))
    }

    /// A pool of the default size is known only once the node starts, and then this is a warning.
    fn ecn_beyond_pool(&self) -> Option<(&'static str, Error)> {
        let (start, pool) = (self.ecn?.min(), self.pool?);
        let cause = format!("ecn starts at {start}, which no queue reaches in a pool of {pool}");
        (start >= pool).then(|| ("ecn", Error::new(cause).fix("lower ecn, or remove it")))
    }

    fn hold_shorter_than_quiet(&self) -> Option<(&'static str, Error)> {
        let wait = self.quiet.min(self.max_quiet);
        (matches!(self.feedback, Feedback::Auto | Feedback::Bounce) && self.max_hold <= wait).then(|| {
            let error = Error::new(format!(
                "max_hold is {:?}, and deflected packets would expire during the {wait:?} before their port is probed",
                self.max_hold
            ));
            let key = if self.max_hold <= Config::default().quiet { "max_hold" } else { "quiet" };
            (key, error.fix("raise max_hold above the longest burst, or lower quiet"))
        })
    }

    /// The notes of the config file's migration, and warnings about settings that are allowed but
    /// are usually mistakes.
    pub fn cautions(&self) -> Vec<Error> {
        let checks = [
            Self::remark_without_steering,
            |it: &Self| it.ecn_beyond_pool().map(|(_, error)| error),
            Self::ecn_too_early,
            Self::served_in_part,
        ];
        let warnings = checks.into_iter().filter_map(|check| check(self));
        self.notes.iter().cloned().chain(warnings).collect()
    }

    fn remark_without_steering(&self) -> Option<Error> {
        (!self.steering.remark.is_empty() && !self.feedback.routes()).then(|| {
            Error::new(format!(
                "remark is for a switch that steers, but feedback is {}, which does not pace steered traffic",
                self.feedback
            ))
            .fix("if the switch steers, set feedback to auto")
        })
    }

    fn ecn_too_early(&self) -> Option<Error> {
        let (start, pool) = (self.ecn?.min(), self.pool());
        (self.expects_routed() && start.0 < pool.0 / 16).then(|| {
            Error::new(format!(
                "ecn starts at {start}, so it slows the senders of routed packets for the very backlog that the node is there to hold"
            ))
            .fix(format!("remove ecn, or start it at about {}", ByteCount(pool.0 / 4)))
        })
    }

    fn served_in_part(&self) -> Option<Error> {
        let is_covered = |prefix: Prefix| {
            let covers =
                |it: &Prefix| it.overlaps(prefix) && it.network_bits() <= prefix.network_bits();
            self.allow_to.iter().any(covers)
        };
        self.served_under_allow_to().find(|it| !is_covered(*it)).map(|prefix| {
            Error::new(format!(
                "no network in allow_to covers all of serve {prefix}, so traffic that the node draws may be discarded"
            ))
            .fix(format!("add {prefix} to allow_to"))
        })
    }

    /// The prefixes of `--serve` if `--allow-to` is set, and otherwise none.
    fn served_under_allow_to(&self) -> impl Iterator<Item = Prefix> {
        self.routes.serve.iter().map(|it| it.0).filter(|_| !self.allow_to.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use spillway::document::Document;

    fn check(text: &str) -> spillway::Result<Vec<String>> {
        let (_, cautions) =
            super::super::check(&mut Document::new("file", &format!("version = 2\n{text}")))?;
        Ok(cautions.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn each_doubtful_combination_gets_one_warning_with_its_fix() {
        for (text, expected) in [
            ("feedback = 'none'\nremark = '26=27'", "does not pace steered traffic"),
            ("feedback = 'echo'\npool = '256MiB'\necn = '64KiB..256KiB'", "about 64 MiB"),
            ("serve = '198.18.2.0/24'\nallow_to = '198.18.2.0/25'", "covers all"),
        ] {
            let said = check(text).unwrap();
            assert!(
                said.len() == 1 && said[0].contains(expected) && said[0].contains("fix: "),
                "{text}: {said:?}"
            );
        }
    }

    #[test]
    fn consistent_settings_get_no_warning() {
        for text in [
            "",
            "allow_from = '198.18.3.254'\necn = '64KiB..256KiB'",
            "remark = '26=27'",
            "serve = '198.18.2.0/24'\nallow_from = '198.18.0.254'",
            "window = '1MB'\nserve = '198.18.2.0/24'\nallow_to = '198.18.0.0/15'",
        ] {
            assert_eq!(check(text), Ok(Vec::new()), "{text}");
        }
    }

    #[test]
    fn settings_that_contradict_each_other_are_refused() {
        for (text, expected) in [
            ("serve = '198.18.2.0/24'\nallow_to = '198.18.4.0/24'", "add 198.18.2.0/24"),
            (
                "feedback = 'bounce'\nwindow = '64KB'",
                "window does nothing while feedback is bounce",
            ),
            ("feedback = 'credit'\nmarker_source = '198.18.3.2'", "or remove marker_source"),
            ("pool = '1GiB'\necn = '1GiB..2GiB'", "no queue reaches"),
            ("max_hold = '150us'", "packets would expire"),
            ("observe = true\nserve = '198.18.2.0/24'", "remove serve to watch"),
            ("observe = true\nanycast = '198.18.255.1'", "remove anycast to watch"),
        ] {
            let error = check(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused() {
        let flags = ["--iface=eth2", "--feedback=none", "--window=64KB"];
        let sources = super::super::ConfigSources::from_flags(flags);
        let error = sources.unwrap().settings().err().unwrap();
        assert_eq!(error.remedy(), Some("set feedback to auto, or remove window"));
    }
}
