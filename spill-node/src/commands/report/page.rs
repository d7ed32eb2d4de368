//! Writes a report as one page of HTML.

use super::plot::Plot;
use super::text::Section;
use crate::protocol::Report;
use spillway::markup::{Escaped, begin_page, sentence};
use std::fmt;

const TERMS: &str = "A loss is one time that a sender went back to resend. It is before this point if \
    the packet never came here, and after it if it did. The time lost runs from a flow's last new \
    packet to its last resent one, and is added up over the flows.";

pub(super) struct Page<'a>(pub &'a Report);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        begin_page(f, &format!("Spillway on {}", report.title()))?;
        writeln!(f, r#"<p class="verdict">{}</p>"#, sentence(&report.verdict.summary))?;
        write!(f, "{}", Plot(report))?;
        for Section { heading, sentences, table } in report.sections(usize::MAX) {
            writeln!(f, "<h2>{}</h2>", Escaped(&heading))?;
            sentences.iter().try_for_each(|it| writeln!(f, "<p>{}</p>", sentence(it)))?;
            table.iter().try_for_each(|it| it.write_html(f))?;
        }
        writeln!(f, r#"<p class="note">{TERMS}</p></html>"#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::NetworkTraffic;

    #[test]
    fn names_stay_text_and_an_empty_timeline_can_be_drawn() {
        let network = NetworkTraffic { network: "<script>".into(), ..NetworkTraffic::default() };
        let report = Report {
            ifaces: vec!["<script>".into()],
            networks: vec![network],
            ..Report::default()
        };
        let page = Page(&report).to_string();
        assert!(
            page.contains("&#60;script") && !page.contains("<script") && !page.contains("NaN"),
            "{page}"
        );
    }
}
