//! Finds settings that are each valid, but do not work together.
//!
//! Most get only a warning, because a config that an earlier version accepted must keep working.

use super::Settings;
use super::echo::LEAST_WINDOW;
use reinjector::Feedback;
use spillway::units::ByteCount;
use spillway::wire::Prefix;
use spillway::{Error, Result};

impl Settings {
    /// Rejects settings that would attract traffic only to discard it.
    pub(super) fn refuse_conflicts(&self) -> Result<()> {
        let is_allowed = |prefix| self.allow_to.iter().any(|it| it.overlaps(prefix));
        if let Some(prefix) = self.served_under_allow_to().find(|it| !is_allowed(*it)) {
            return Err(Error::new(format!(
                "--serve {prefix} draws traffic, all of which --allow-to discards"
            ))
            .fix(format!("add {prefix} to --allow-to, or do not serve it")));
        }
        let is_for_marks =
            |address| self.steering.mark_address.is_some_and(|it| it.contains(address));
        match self.anycast.iter().find(|it| is_for_marks(**it)) {
            Some(address) => Err(Error::new(format!(
                "--mark-address covers --anycast {address}, so each packet deflected there would be taken for a mark"
            ))
            .fix("mirror marks to an address of their own")),
            None => Ok(()),
        }
    }

    /// Warns of steered mode without mirrored marks, where PFC is the only feedback left. `doctor`
    /// can see whether the NIC obeys PFC.
    pub fn lack_of_feedback(&self) -> Option<Error> {
        (self.feedback == Feedback::Steered && !self.steering.has_mark_source()).then(|| {
            Error::new("feedback is steered, but no marks are set up, so unless the switch sends PFC nothing tells the node of a filling queue")
                .fix("set feedback to echo, or set mark_tunnel or mark_address")
        })
    }

    /// Warnings about settings that are allowed, but are usually mistakes.
    pub fn cautions(&self) -> Vec<Error> {
        let checks = [
            Self::senders_not_allowed,
            Self::steering_without_feedback,
            Self::echo_flags_unused,
            Self::window_out_of_range,
            Self::ecn_out_of_range,
            Self::hold_shorter_than_quiet,
            Self::served_in_part,
        ];
        checks.into_iter().filter_map(|check| check(self)).collect()
    }

    fn senders_not_allowed(&self) -> Option<Error> {
        (self.feedback.is_steered() && !self.allow_from.is_empty()).then(|| {
            Error::new("a steered packet has its sender's address, so allow_from discards it even if the switch is listed")
                .fix("see that allow_from has the senders' networks too")
        })
    }

    fn steering_without_feedback(&self) -> Option<Error> {
        let is_steering = self.steering.has_mark_source() || !self.steering.remark.is_empty();
        (is_steering && !self.feedback.is_steered()).then(|| {
            Error::new(format!(
                "remark, mark_tunnel and mark_address are for a switch that steers, but feedback is {}, which does not pace steered traffic",
                self.feedback
            ))
            .fix("if the switch steers, set feedback to echo or steered")
        })
    }

    fn echo_flags_unused(&self) -> Option<Error> {
        (self.echo.is_set() && self.feedback != Feedback::Echo).then(|| {
            Error::new(format!(
                "window, shared_by, split_hosts and marker_source do nothing while feedback is {}",
                self.feedback
            ))
            .fix("set feedback to echo, or remove them")
        })
    }

    fn window_out_of_range(&self) -> Option<Error> {
        let config = (self.feedback == Feedback::Echo).then(|| self.queues())?;
        let shares = config.prefix_windows.iter().map(|it| it.1).chain([config.window]);
        shares.min().filter(|share| *share < LEAST_WINDOW).map(|share| {
            Error::new(format!(
                "each port's share of a window is {share}, which holds no full packet"
            ))
            .fix("raise window, or route each host to fewer ports and lower shared_by")
        })
    }

    fn ecn_out_of_range(&self) -> Option<Error> {
        let (start, pool) = (self.ecn?.min(), self.pool);
        if start >= pool {
            return Some(
                Error::new(format!(
                    "ecn starts at {start}, which no queue reaches in a pool of {pool}"
                ))
                .fix("lower ecn, or remove it"),
            );
        }
        (self.feedback == Feedback::Echo && start.0 < pool.0 / 16).then(|| {
            Error::new(format!(
                "ecn starts at {start}, so under echo it slows senders for the very backlog that the node is there to hold"
            ))
            .fix(format!("remove ecn, or start it at about {}", ByteCount(pool.0 / 4)))
        })
    }

    fn hold_shorter_than_quiet(&self) -> Option<Error> {
        let wait = self.quiet.min(self.max_quiet);
        (self.feedback == Feedback::Bounce && self.max_hold <= wait).then(|| {
            Error::new(format!(
                "max_hold is {:?}, so packets expire during the {wait:?} before their port is probed",
                self.max_hold
            ))
            .fix("raise max_hold above the longest burst, or lower quiet")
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
            super::super::check(&Document::new("file", &format!("version = 1\n{text}")))?;
        Ok(cautions.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn each_doubtful_combination_gets_one_warning_with_its_fix() {
        for (text, expected) in [
            ("feedback = 'steered'", "nothing tells the node"),
            ("feedback = 'none'\nremark = '26=27'", "does not pace steered traffic"),
            ("mark_tunnel = 7", "does not pace steered traffic"),
            ("feedback = 'echo'\nallow_from = '198.18.3.254'", "senders' networks"),
            ("window = '64KB'", "do nothing while feedback is bounce"),
            ("feedback = 'echo'\nwindow = '8KB'\nshared_by = 8", "is 1000 B"),
            ("feedback = 'echo'\necn = '64KiB..256KiB'", "about 64 MiB"),
            ("ecn = '1GiB..2GiB'", "no queue reaches"),
            ("max_hold = '150us'", "packets expire"),
            (
                "feedback = 'echo'\nserve = '198.18.2.0/24'\nallow_to = '198.18.2.0/25'",
                "covers all",
            ),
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
            "window = '512KiB'\nallow_from = '198.18.3.254'\necn = '64KiB..256KiB'",
            "feedback = 'steered'\nmark_address = '198.18.3.9'\nremark = '26=27'",
            "feedback = 'echo'\nwindow = '1MB'\nserve = '198.18.2.0/24'\nallow_to = '198.18.0.0/15'",
        ] {
            assert_eq!(check(text), Ok(Vec::new()), "{text}");
        }
    }

    #[test]
    fn settings_that_attract_traffic_only_to_discard_it_are_refused() {
        for (text, expected) in [
            (
                "feedback = 'echo'\nserve = '198.18.2.0/24'\nallow_to = '198.18.4.0/24'",
                "add 198.18.2.0/24",
            ),
            ("anycast = '198.18.255.1'\nmark_address = '198.18.0.0/15'", "an address of their own"),
        ] {
            let error = check(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
