//! Checks a config for the mistakes that its types cannot rule out.

use crate::config::{Class, Config, Credit, Deflect, Failover, Pfc, Steer};
use spillway::document::{Document, Spanned};
use spillway::wire::{Address, TunnelKind};
use spillway::{Error, Result};
use std::time::Duration;

/// Each port may need a queue id for each of its 8 priorities, and ERSPAN has only 1,023 ids.
const MAX_PORTS: usize = 120;

pub(crate) fn check(config: &Config, document: &Document) -> Result<()> {
    if !(1..=MAX_PORTS).contains(&config.ports.len()) {
        let error = Error::new(format!("it has {} ports", config.ports.len()));
        return Err(
            document.error(error.fix(format!("give from 1 to {MAX_PORTS} [[port]] tables")))
        );
    }
    for (i, port) in config.ports.iter().enumerate() {
        if config.ports[..i].iter().any(|earlier| earlier.iface == port.iface) {
            let error = Error::new(format!("{} is a port already", port.iface.get_ref()));
            return Err(
                document.error_at(port.iface.span(), error.fix("give each interface one [[port]]"))
            );
        }
    }
    config.routes.iter().try_for_each(|route| on_link(&route.via, config, document))?;
    Class::check_all(&config.classes, document)?;
    check_reserved(config).map_err(|error| document.error(error))?;
    config.deflect.iter().try_for_each(|deflect| check_deflect(deflect, config, document))?;
    config.steer.iter().try_for_each(|steer| check_steer(steer, config, document))?;
    config.pfc.iter().try_for_each(|pfc| check_pfc(pfc, config, document))?;
    config.failover.iter().try_for_each(|failover| check_failover(failover, document))?;
    check_marking(config).map_err(|error| document.error(error))
}

fn check_reserved(config: &Config) -> Result<()> {
    let each: u64 = Class::reserved_bytes(&config.classes).iter().sum();
    let all = each * config.ports.len() as u64;
    let fits = config.ports.iter().all(|port| each <= port.buffer.0)
        && config.shared_buffer.is_none_or(|shared| all <= shared.0);
    fits.then_some(()).ok_or_else(|| {
        Error::new(format!("the classes reserve {each} bytes at each port, and {all} in all"))
            .fix("lower `reserved`, or raise `buffer` and `shared_buffer`")
    })
}

fn check_marking(config: &Config) -> Result<()> {
    let (cause, fix) = match config {
        Config { ecn: None, tune_ecn: Some(_), .. }
        | Config { ecn: None, cnp_interval: Some(_), .. } => {
            ("`tune_ecn` and `cnp_interval` need thresholds", "add `ecn = \"50KB..200KB\"`")
        }
        Config { tune_ecn: Some(period), .. } if period.0.is_zero() => {
            ("`tune_ecn` is 0", "give a few round trips, or remove it")
        }
        Config { deflect_to_neighbours: true, classes, .. }
            if classes.iter().all(|it| !it.deflect) =>
        {
            ("no class is deflected to the neighbours", "add a [[class]] with deflect = true")
        }
        _ => return Ok(()),
    };
    Err(Error::new(cause).fix(fix))
}

fn check_pfc(pfc: &Pfc, config: &Config, document: &Document) -> Result<()> {
    if let Some(port) = config.ports.iter().find(|it| it.rate.is_none() && it.pfc != Some(false)) {
        let error = Error::new("a pause is counted in bit times, and this port has no rate");
        return Err(document.error_at(port.iface.span(), error.fix("give it a `rate`")));
    }
    let (cause, fix) = match pfc {
        _ if config.classes.iter().all(|class| !class.lossless) => {
            ("no class is lossless", "add a [[class]] with lossless = true")
        }
        Pfc { xon: Some(xon), xoff, .. } if xon > xoff => {
            ("`xon` is above `xoff`", "lower it, or leave it out")
        }
        _ if pfc.watchdog.0.is_zero() => {
            ("`watchdog` is 0", "give more than any sound pause lasts")
        }
        _ => return Ok(()),
    };
    Err(document.error(Error::new(cause).fix(fix).within("[pfc]")))
}

fn check_failover(failover: &Failover, document: &Document) -> Result<()> {
    let heartbeat = failover.heartbeat.0;
    if heartbeat < Duration::from_micros(10)
        || failover.timeout.is_some_and(|it| it.0 < 2 * heartbeat)
    {
        let error = Error::new("the heartbeat does not suit the timeout").within("[failover]");
        return Err(
            document.error(error.fix("make it at least 10us, and at most half the timeout"))
        );
    }
    Ok(())
}

fn check_steer(steer: &Steer, config: &Config, document: &Document) -> Result<()> {
    on_link(&steer.nodes, config, document)?;
    let stray = steer.rules.iter().find(|it| !steer.nodes.get_ref().contains(it.node.get_ref()));
    let (span, cause, fix) = if config.deflect.is_some() {
        (
            steer.nodes.span(),
            "a switch cannot both steer and deflect",
            "remove [steer] or [deflect]",
        )
    } else if let Some(rule) = stray {
        (rule.node.span(), "this rule's node is not one of `nodes`", "correct it, or add it there")
    } else if !config.classes.iter().any(|class| class.deflect) {
        (
            steer.nodes.span(),
            "no class is steered to these nodes",
            "add a [[class]] with deflect = true",
        )
    } else {
        return Ok(());
    };
    Err(document.error_at(span, Error::new(cause).fix(fix)))
}

fn on_link(addresses: &Spanned<Vec<Address>>, config: &Config, document: &Document) -> Result<()> {
    let error = match addresses.get_ref().iter().find(|it| config.port_toward(**it).is_none()) {
        Some(address) => Error::new(format!("{address} is on no port's network"))
            .fix("correct it, or give a port an address beside it"),
        None if addresses.get_ref().is_empty() => {
            Error::new("an address is missing").fix("list at least one in `via` and in `nodes`")
        }
        None => return Ok(()),
    };
    Err(document.error_at(addresses.span(), error))
}

fn check_deflect(deflect: &Deflect, config: &Config, document: &Document) -> Result<()> {
    on_link(&deflect.nodes, config, document)?;
    let tunnel = *deflect.tunnel.get_ref();
    let (span, error) = if deflect.credit != Credit::Off && tunnel.max_id() == 0 {
        let error = Error::new(format!("{tunnel} has no key in which to name a queue for credit"));
        let fix = format!("set credit = \"off\", or use one of {}", TunnelKind::names_with_id());
        (deflect.tunnel.span(), error.fix(fix))
    } else if deflect.heartbeat.0 < Duration::from_micros(100)
        || deflect.timeout.0 < 2 * deflect.heartbeat.0
    {
        let error = Error::new("the heartbeat does not suit the timeout");
        (deflect.nodes.span(), error.fix("make it at least 100us, and at most half the timeout"))
    } else if !config.classes.iter().any(|class| class.deflect) {
        (
            deflect.nodes.span(),
            Error::new("no class is deflected to these nodes")
                .fix("add a [[class]] with deflect = true"),
        )
    } else {
        return Ok(());
    };
    Err(document.error_at(span, error))
}

impl Class {
    /// Checks the classes that were read from `document`.
    pub fn check_all(classes: &[Self], document: &Document) -> Result<()> {
        for (i, class) in classes.iter().enumerate() {
            let (cause, fix) = match class {
                _ if *class.dscp.get_ref() > 63 => ("there is no such DSCP", "use 0 to 63"),
                _ if classes[..i].iter().any(|it| it.dscp == class.dscp) => {
                    ("this DSCP has a class already", "merge the two")
                }
                Self { priority: Some(8..), .. } => {
                    ("this class's priority is too high", "use 0 to 7")
                }
                Self { alpha: Some(alpha), .. } if !(0.001..=1000.0).contains(alpha) => {
                    ("this class's alpha is out of range", "use 0.001 to 1000")
                }
                Self { reserved: Some(size), .. } if size.0 > 1 << 36 => {
                    ("this class reserves too much", "give 64GiB or less")
                }
                Self { weight: Some(0 | 101..), .. } => {
                    ("this class's weight is out of range", "use 1 to 100")
                }
                _ if classes[..i]
                    .iter()
                    .any(|it| it.queue() == class.queue() && it.weight != class.weight) =>
                {
                    (
                        "an earlier class has this one's queue, and another weight",
                        "give both the same `weight`, or one of them another `priority`",
                    )
                }
                _ => continue,
            };
            return Err(document.error_at(class.dscp.span(), Error::new(cause).fix(fix)));
        }
        Ok(())
    }
}
