//! Describes a link: its rate, its delay and its random loss.

use super::{Name, Scenario, Settings};
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use spillway::document::Spanned;
use spillway::ecn::Thresholds;
use spillway::units::{ByteCount, Rate, Span};
use spillway::{Error, Result};
use std::time::Duration;

/// Light takes this many seconds for a kilometre of fibre.
const SECONDS_PER_KM: f64 = 5e-6;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    /// The two devices. At least one must be a switch.
    pub ends: Spanned<Vec<Name>>,
    /// The rate in each direction.
    pub rate: Rate,
    /// The one-way delay, up to `1s`: a time, or a length of fibre like `500km`, at 5 µs for each km
    /// [default: 0]
    #[serde(default, deserialize_with = "time_or_distance")]
    pub delay: Span,
    /// In a simulation, the share of packets that it loses at random, in each direction [default: 0,
    /// or `long_haul_loss`]
    pub loss: Option<Probability>,
    /// The buffer of each switch port on this link [default: the setting `buffer`]
    pub buffer: Option<ByteCount>,
    /// False turns PFC off at this link's switch ports [default: true, or `long_haul_pfc`]
    pub pfc: Option<bool>,
    /// False turns ECN marking off there [default: true, or `long_haul_ecn`]
    pub ecn: Option<bool>,
    /// The ECN thresholds there [default: the class's]
    pub ecn_thresholds: Option<Thresholds>,
}

/// A delay that is written as a time, or as a length of fibre such as `500km`.
#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Delay(#[serde(deserialize_with = "time_or_distance")] pub Span);

/// The share of a link's packets that it loses.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Probability(pub f64);

impl Link {
    pub(super) fn new(ends: Spanned<Vec<Name>>, rate: Rate, delay: Span) -> Self {
        let (loss, buffer, pfc, ecn, ecn_thresholds) = Default::default();
        Self { ends, rate, delay, loss, buffer, pfc, ecn, ecn_thresholds }
    }
}

impl Scenario {
    /// The share of its packets that `link` loses at random, in each direction.
    pub fn loss_of(&self, link: &Link, settings: &Settings) -> f64 {
        let is_long_haul = settings.long_haul_loss.0 > 0.0 && self.is_long_haul(link, settings);
        link.loss.or(is_long_haul.then_some(settings.long_haul_loss)).map_or(0.0, |it| it.0)
    }
}

impl TryFrom<f64> for Probability {
    type Error = Error;

    fn try_from(share: f64) -> Result<Self> {
        match share {
            0.0..=0.5 => Ok(Self(share)),
            _ => Err(Error::new(format!("a link cannot lose {share} of its packets"))
                .fix("give a share from 0 to 0.5, like 1e-5")),
        }
    }
}

fn time_or_distance<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let text = value.as_str().unwrap_or_default().trim().to_lowercase();
    let Some(km) = text.strip_suffix("km") else {
        return Span::deserialize(value.into_deserializer())
            .map_err(|error| D::Error::custom(error.message()));
    };
    let km = km.trim().replace('_', "").parse::<f64>().ok();
    let delay = km.and_then(|km| Duration::try_from_secs_f64(km * SECONDS_PER_KM).ok());
    let error = || Error::new(format!("{text:?} is not a distance")).fix("write it like 1200km");
    delay.map(Span).ok_or_else(|| D::Error::custom(error()))
}
