//! Values in a document are written as on the command line, and read by the same code.

use crate::ecn::Thresholds;
use crate::port::Io;
use crate::units::{ByteCount, Rate, Span};
use crate::wire::{Address, Mac, Prefix, TunnelKind};
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

struct Text<T>(PhantomData<T>);

impl<T: FromStr<Err = crate::Error>> de::Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Implements serde for each type. The expression after a type writes its value without rounding.
macro_rules! as_text {
    ($($type:ty: $exact:expr,)*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Text(PhantomData))
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let exact: fn(&Self) -> String = $exact;
                serializer.serialize_str(&exact(self))
            }
        }
    )*};
}

as_text! {
    ByteCount: |size| format!("{}B", size.0),
    Rate: |rate| format!("{}bit", rate.bps()),
    Span: |span| format!("{}ns", span.0.as_nanos()),
    Address: Self::to_string,
    Io: Self::to_string,
    Mac: Self::to_string,
    Prefix: Self::to_string,
    Thresholds: Self::to_string,
    TunnelKind: Self::to_string,
}
