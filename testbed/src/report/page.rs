//! Writes the HTML report, a single page that needs no other file and runs no script.

use super::results::Results;
use super::svg::Escaped;
use std::fmt::{self, Formatter};

const STYLE: &str = "body{font:15px/1.5 sans-serif;color:#1a202c;max-width:1240px;margin:2em auto;padding:0 1em}\
h1{font-size:1.4em;margin-bottom:0}svg{max-width:100%}table{border-collapse:collapse;margin:1em 0;display:block;overflow-x:auto}\
th,td{padding:.2em .5em;font-size:14px;text-align:right;border-bottom:1px solid #dde1e6}td{white-space:nowrap}\
th:first-child,td:first-child{text-align:left}\
.warning{color:#9b2c2c}.note{color:#4a5568}";

pub(crate) struct Page<'a>(pub &'a Results);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = self.0;
        let title =
            Escaped(if results.title.is_empty() { &results.scenario } else { &results.title });
        writeln!(
            f,
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">"#
        )?;
        writeln!(f, "<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>")?;
        writeln!(
            f,
            r#"<p class="note">{}</p>{}<table>"#,
            Escaped(&results.method()),
            results.plot()
        )?;
        for (i, row) in results.table().rows().iter().enumerate() {
            let cell = if i == 0 { "th" } else { "td" };
            f.write_str("<tr>")?;
            row.iter().try_for_each(|text| write!(f, "<{cell}>{}</{cell}>", Escaped(text)))?;
            f.write_str("</tr>\n")?;
        }
        f.write_str("</table>\n")?;
        results.warnings().try_for_each(|warning| {
            writeln!(f, r#"<p class="warning">{}</p>"#, Escaped(&warning))
        })?;
        f.write_str(
            r#"<p class="note">The flow completion time (fct) is that of the slowest flow that is neither local nor a bystander, from its start to its last ACK.
An iteration lasts until every job has ended.
Counts are of packets. Lost ones were dropped by a modelled queue or a node; unplanned ones by the machine.
A plot over time shows the repeat with the median time.</p></html>"#,
        )
    }
}
