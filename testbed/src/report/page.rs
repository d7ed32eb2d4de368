//! Writes the HTML report, a single page that needs no other file and runs no script.

use super::fabric::Fabric;
use super::results::Results;
use super::svg::Escaped;
use super::{Table, assumptions, write_file};
use crate::model::plan::Plan;
use std::fmt::{self, Formatter};
use std::path::Path;

const STYLE: &str = "body{font:15px/1.5 sans-serif;color:#1a202c;max-width:1240px;margin:2em auto;padding:0 1em}\
h1{font-size:1.4em;margin-bottom:0}h2{font-size:1.1em;margin:1.6em 0 .4em}svg{max-width:100%}\
table{border-collapse:collapse;margin:1em 0;display:block;overflow-x:auto}\
th,td{padding:.2em .5em;font-size:14px;text-align:right;border-bottom:1px solid #dde1e6}td{white-space:nowrap}\
.words{text-align:left}pre{background:#f3f5f8;padding:.8em;overflow-x:auto}dt{font-weight:bold}\
dl{display:grid;grid-template-columns:max-content auto;gap:.1em 1em}dd{margin:0}\
.verdict{font-size:1.15em;background:#ebf4ff;border-left:4px solid #2b6cb0;padding:.6em 1em}\
.warning{color:#9b2c2c}.note{color:#4a5568}";

pub(crate) struct Page<'a> {
    pub results: &'a Results,
    /// The variant whose fabric and assumptions are shown.
    pub plan: &'a Plan<'a>,
    /// What comes between the fabric and the results, each under its heading.
    pub sections: Vec<(&'a str, Section)>,
}

pub(crate) enum Section {
    Table(Table),
    Code(String),
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.opening(f)?;
        for (heading, section) in &self.sections {
            writeln!(f, "<h2>{heading}</h2>")?;
            match section {
                Section::Table(rows) => table(f, rows)?,
                Section::Code(text) => {
                    let lines = Vec::from_iter(text.lines().map(|it| Escaped(it).to_string()));
                    writeln!(f, "<pre>{}</pre>", lines.join("\n"))?;
                }
            }
        }
        self.figures(f)?;
        f.write_str("</html>\n")
    }
}

impl Page<'_> {
    /// Writes the page, or only its plots if the name ends in `.svg`.
    pub fn save(&self, path: &Path) -> spillway::Result<()> {
        let is_plot = path.extension().is_some_and(|it| it == "svg");
        write_file(path, &if is_plot { self.results.plot() } else { self.to_string() })
    }

    fn opening(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Results { title, scenario, verdict, .. } = self.results;
        let title = Escaped(if title.is_empty() { scenario } else { title });
        writeln!(
            f,
            r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">"#
        )?;
        writeln!(f, "<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>")?;
        let verdict = Vec::from_iter(verdict.lines().map(sentence)).join("<br>");
        writeln!(f, r#"<p class="verdict">{verdict}</p>"#)?;
        writeln!(f, r#"<p class="note">{}</p>"#, Escaped(&self.results.method()))?;
        writeln!(
            f,
            "<h2>Assumptions and fabric of {}</h2><ul>",
            Escaped(&self.plan.settings.name)
        )?;
        assumptions(self.plan).iter().try_for_each(|it| writeln!(f, "<li>{}", Escaped(it)))?;
        write!(f, "</ul>{}", Fabric::new(self.plan))
    }

    fn figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = self.results;
        write!(f, "<h2>Results</h2>{}", results.plot())?;
        if results.sweep.is_none() && results.repeat > 1 {
            writeln!(f, r#"<p class="note">The plots show the repeat with the median time.</p>"#)?;
        }
        table(f, &results.table())?;
        for note in results.footnotes() {
            writeln!(f, r#"<p class="note">{}</p>"#, sentence(&note))?;
        }
        for warning in results.warnings() {
            writeln!(f, r#"<p class="warning">{}</p>"#, sentence(&warning))?;
        }
        f.write_str(r#"<dl class="note">"#)?;
        for (heading, meaning) in results.legend() {
            writeln!(f, "<dt>{heading}</dt><dd>{meaning}</dd>")?;
        }
        f.write_str("</dl>\n")?;
        match results.loss_table() {
            losses if losses.is_empty() => Ok(()),
            losses => {
                f.write_str("<h2>Where switches dropped</h2>").and_then(|()| table(f, &losses))
            }
        }
    }
}

/// Escapes `text`, and sets what it has between backticks as code.
fn sentence(text: &str) -> String {
    let part = |(i, part)| match i % 2 {
        0 => Escaped(part).to_string(),
        _ => format!("<code>{}</code>", Escaped(part)),
    };
    text.split('`').enumerate().map(part).collect()
}

fn table(f: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    f.write_str("<table>")?;
    for (i, row) in table.rows().iter().enumerate() {
        let cell = if i == 0 { "th" } else { "td" };
        f.write_str("<tr>")?;
        for (column, text) in row.iter().enumerate() {
            let class = if column < table.left_aligned { r#" class="words""# } else { "" };
            write!(f, "<{cell}{class}>{}</{cell}>", Escaped(text))?;
        }
        f.write_str("</tr>\n")?;
    }
    f.write_str("</table>\n")
}
