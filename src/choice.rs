//! The `choice!` macro defines an enum for a setting that is `auto` unless an operator sets it.

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub enum $name {
            /// Use the best choice that works.
            #[default]
            Auto,
            $($(#[$about])* $variant),*
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text.trim().to_lowercase().as_str() {
                    "auto" => Ok(Self::Auto),
                    $($text => Ok(Self::$variant),)*
                    _ => Err($crate::Error::new(format!("{text:?} is not one of the choices"))
                        .fix(concat!("use one of auto", $(", ", $text),*))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { Self::Auto => "auto", $(Self::$variant => $text),* })
            }
        }
    };
}

pub(crate) use choice;
