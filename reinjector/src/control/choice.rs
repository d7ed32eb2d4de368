//! Lists the controllers, and chooses one for each new queue.

use super::bounce::Bounce;
use super::controller::Controller;
use super::credit::Credit;
use super::none::NoControl;
use super::window::Window;
use crate::config::{Config, Feedback};
use crate::view::CongestionPoint;
use spillway::units::Time;
use std::ops::{Deref, DerefMut};

macro_rules! controllers {
    ($($name:ident),*) => {
        /// Any one controller. It is stored in its queue, so a new queue allocates nothing.
        pub(crate) enum Control {
            $($name($name)),*
        }

        impl Deref for Control {
            type Target = dyn Controller;

            #[inline(always)]
            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$name(controller) => controller),*
                }
            }
        }

        impl DerefMut for Control {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self {
                    $(Self::$name(controller) => controller),*
                }
            }
        }
    };
}

controllers!(Window, Credit, Bounce, NoControl);

impl Control {
    pub fn new(now: Time, point: CongestionPoint, is_routed: bool, config: &Config) -> Self {
        match point {
            CongestionPoint::Host(host, _) if is_routed => {
                Self::Window(Window::new(now, host, config))
            }
            CongestionPoint::Egress(_) => Self::Credit(Credit::new(now, config)),
            _ if is_routed || config.feedback == Feedback::None => Self::NoControl(NoControl),
            _ => Self::Bounce(Bounce::new(now, config)),
        }
    }
}
