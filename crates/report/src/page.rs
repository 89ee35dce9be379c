//! The report as one page, which has no script and loads nothing.

use ferry_protocol::Protocol;
use html_escape::encode_text;

use crate::text::{bytes, count, several};
use crate::{Findings, Pair, Report};

const STYLE: &str = include_str!("page.css");

/// The matrix's side and the margin for its labels, in the drawing's units.
const SIDE: f64 = 512.0;
const MARGIN: f64 = 48.0;
const MOST_LABELS: u32 = 8;
/// The faintest cell still shows.
const LEAST_OPACITY: f64 = 0.12;

const HOSTS_NAMED: usize = 8;

impl Findings {
    pub fn to_page(&self) -> String {
        let report = &self.report;
        let (command, hosts) = (report.command.join(" "), report.host_list());
        let (command, hosts) = (encode_text(&command), encode_text(&hosts));
        let advice = each(self.advice(), |it| format!("<p class=advice>{}</p>", encode_text(&it)));
        let facts =
            each(report.facts(), |[name, fact]| format!("<dt>{name}</dt><dd>{}</dd>", encode_text(&fact)));
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <title>Ferry report: {command}</title>\n<style>\n{STYLE}</style>\n\
             <h1>Ferry report</h1>\n<p><code>{command}</code></p>\n<p class=note>{}: {hosts}</p>\n\
             {advice}<dl>\n{facts}</dl>\n<main>\n{}{}{}{}</main>\n</html>\n",
            report.job(),
            section("Bytes from rank to rank", &report.matrix_figure()),
            section("Sizes by protocol", &report.size_bars()),
            section("Messages", &table(&report.traffic_rows(), 3)),
            section("Rails", &table(&report.rail_rows(), 3)),
        )
    }
}

impl Report {
    fn host_list(&self) -> String {
        let named = self.hosts[..self.hosts.len().min(HOSTS_NAMED)].join(", ");
        if self.hosts.len() > HOSTS_NAMED { named + ", …" } else { named }
    }

    fn matrix_figure(&self) -> String {
        let cells = self.ranks.div_ceil(self.ranks_per_cell);
        let width = SIDE / f64::from(cells);
        let place = |rank: u32| MARGIN + f64::from(rank / self.ranks_per_cell) * width;
        let most = self.matrix.iter().map(|pair| pair.bytes).max().unwrap_or(0);
        let squares = each(&self.matrix, |&Pair { from, to, messages, bytes: sent }| {
            let opacity = LEAST_OPACITY + (1.0 - LEAST_OPACITY) * (sent as f64 / most.max(1) as f64).sqrt();
            let (x, y, from, to) = (place(to), place(from), self.cell_name(from), self.cell_name(to));
            format!(
                "<rect x={x:.2} y={y:.2} width={width:.2} height={width:.2} opacity={opacity:.2}>\
                 <title>{from} to {to}: {} in {}</title></rect>",
                bytes(sent),
                several(messages, "message")
            )
        });
        let step = cells.div_ceil(MOST_LABELS) * self.ranks_per_cell;
        let labels = each((0..self.ranks).step_by(step as usize), |rank| {
            let (middle, edge) = (place(rank) + width / 2.0, MARGIN - 6.0);
            format!(
                "<text x={middle:.0} y={edge} text-anchor=middle>{rank}</text>\
                 <text x={edge} y={middle:.0} dy=5 text-anchor=end>{rank}</text>"
            )
        });
        let (whole, sharing) = (MARGIN + SIDE + 1.0, several(self.ranks_per_cell.into(), "rank"));
        format!(
            "<svg viewBox=\"0 24 {whole} {}\" role=img aria-label=\"Traffic matrix\">\n\
             <path d=\"M{MARGIN} {MARGIN}h{SIDE}v{SIDE}h-{SIDE}z\"/>\n{squares}{labels}</svg>\n\
             <p class=note>Senders are rows and receivers columns, {sharing} each. The strongest colour is {}. \
             Point at a cell for its figures.</p>\n",
            whole - 24.0,
            bytes(most)
        )
    }

    fn cell_name(&self, first: u32) -> String {
        match (first + self.ranks_per_cell).min(self.ranks) - 1 {
            last if last == first => format!("rank {first}"),
            last => format!("ranks {first}–{last}"),
        }
    }

    fn size_bars(&self) -> String {
        let classes = || self.sizes.chunk_by(|a, b| a.min_bytes == b.min_bytes);
        let total = |class: &[crate::Size]| class.iter().map(|size| size.messages).sum::<u64>();
        let most = classes().map(total).max().unwrap_or(1);
        let rows = each(classes(), |class| {
            let bars = each(class, |size| {
                let (protocol, share) =
                    (encode_text(&size.protocol), 100.0 * size.messages as f64 / most as f64);
                let messages = count(size.messages);
                format!(
                    "<i class={protocol} style=\"width:{share:.2}%\" title=\"{protocol}: {messages}\"></i>"
                )
            });
            let (from, messages) = (bytes(class[0].min_bytes), count(total(class)));
            format!("<tr><td class=figure>{from}<td class=bars><div>{bars}</div><td class=figure>{messages}")
        });
        let key = each(Protocol::ALL.map(Protocol::name), |name| format!("<i class={name}></i>{name}"));
        format!(
            "<table>\n<tr><th class=figure>from<th class=key>{key}<th class=figure>messages\n{rows}</table>\n"
        )
    }
}

fn section(title: &str, body: &str) -> String {
    format!("<section>\n<h2>{title}</h2>\n{body}</section>\n")
}

/// The first row holds the headings, and the columns after the first `words` hold figures.
fn table<const N: usize>(rows: &[[String; N]], words: usize) -> String {
    let rows = each(rows.iter().enumerate(), |(number, row)| {
        let tag = if number == 0 { "th" } else { "td" };
        let cells = row.iter().enumerate().map(|(at, cell)| {
            format!("<{tag}{}>{}", if at < words { "" } else { " class=figure" }, encode_text(cell))
        });
        format!("<tr>{}", cells.collect::<String>())
    });
    format!("<table>\n{rows}</table>\n")
}

fn each<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| line(item) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rail;

    #[test]
    fn names_from_outside_stay_text() {
        let markup = || String::from("</title><b>R&D");
        let rails = vec![Rail { transport: "tcp".into(), rail: markup(), method: "copy".into(), bytes: 1 }];
        let report = Report { command: vec![markup()], hosts: vec![markup()], rails, ..Report::new(1) };
        let page = Findings { report, ..Findings::default() }.to_page();
        assert!(!page.contains("<b>"));
        assert_eq!(page.matches("&lt;/title&gt;&lt;b&gt;R&amp;D").count(), 4);
    }

    #[test]
    fn the_last_cell_of_a_large_job_names_only_ranks_that_exist() {
        let matrix = vec![Pair { from: 297, to: 300, messages: 1, bytes: 0 }];
        let page =
            Findings { report: Report { matrix, ..Report::new(301) }, ..Findings::default() }.to_page();
        assert!(page.contains("<title>ranks 297–299 to rank 300: 0 B in 1 message</title>"));
    }
}
