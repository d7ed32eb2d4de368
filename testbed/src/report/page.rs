//! Writes the HTML report, a single page that needs no other file and runs no script.

use super::fabric::Fabric;
use super::results::Results;
use super::{Table, assumptions, write_file};
use crate::model::plan::Plan;
use spillway::markup::{Escaped, begin_page, sentence};
use std::fmt::{self, Formatter};
use std::path::Path;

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
                Section::Table(rows) => rows.write_html(f)?,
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
        begin_page(f, if title.is_empty() { scenario } else { title })?;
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
        results.table().write_html(f)?;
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
                f.write_str("<h2>Where switches dropped</h2>").and_then(|()| losses.write_html(f))
            }
        }
    }
}
