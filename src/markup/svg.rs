//! SVG drawing helpers that the plots share.

use super::escape::Escaped;
use std::fmt::{self, Formatter};

/// Writes the opening `<svg>` tag, the title and a white background.
pub fn begin(f: &mut Formatter<'_>, (width, height): (f64, f64), title: &str) -> fmt::Result {
    write!(
        f,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" "#
    )?;
    writeln!(f, r##"role="img" font-family="sans-serif" font-size="12" fill="#1a202c">"##)?;
    writeln!(
        f,
        r#"<title>{}</title><rect width="100%" height="100%" fill="white"/>"#,
        Escaped(title)
    )
}

/// Draws a panel's horizontal grid lines, from 0 at the bottom to `highest` at the top.
pub fn grid(
    f: &mut Formatter<'_>,
    (width, height): (f64, f64),
    highest: f64,
    has_labels: bool,
) -> fmt::Result {
    for value in ticks(highest, height / 33.0) {
        let y = height * (1.0 - value / highest);
        write!(f, r##"<path d="M0 {y:.1}h{width}" stroke="#dde1e6"/>"##)?;
        if has_labels {
            write!(f, r#"<text x="-6" y="{:.1}" text-anchor="end">{value}</text>"#, y + 4.0)?;
        }
    }
    Ok(())
}

/// A label that is centred on `x`.
pub fn centred(f: &mut Formatter<'_>, (x, y): (f64, f64), text: &str) -> fmt::Result {
    write!(f, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{}</text>"#, Escaped(text))
}

/// Picks the unit in which `highest` has few digits, and returns its name and size. Each of `units`
/// is 1,000 times the one before.
pub fn unit_for<'a>(highest: f64, units: &[&'a str]) -> (&'a str, f64) {
    let power = (((highest / 3.0).log10() / 3.0) as usize).min(units.len() - 1);
    (units[power], 1000f64.powi(power as i32))
}

/// About `count` round values from 0 to `highest`.
pub fn ticks(highest: f64, count: f64) -> impl Iterator<Item = f64> {
    let rough = (highest / count).max(1e-3);
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|it| it * power >= rough).unwrap_or(10.0) * power;
    (0..)
        .map(move |i| (f64::from(i) * step * 1e3).round() / 1e3)
        .take_while(move |value| *value <= highest)
}
