//! The report as one page, which loads nothing.

use ferry_protocol::Protocol;
use html_escape::encode_text;

use crate::text::{bytes, count, several, time};
use crate::{Findings, Pair, Report, Timing};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("timeline.js");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

const CALLS_SHOWN: usize = 200;
const RANKS_SHOWN: usize = 32;
const TIME_KEY: &str = "<span class=key><i class=outside></i>outside MPI<i class=waiting></i>waiting<i class=moving></i>moving data</span>";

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
        let verdict = each(self.verdict(), |it| format!("<p>{}</p>", encode_text(&it)));
        let advice = each(self.advice(), |it| format!("<p class=advice>{}</p>", encode_text(&it)));
        let facts =
            each(report.facts(), |[name, fact]| format!("<dt>{name}</dt><dd>{}</dd>", encode_text(&fact)));
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=Content-Security-Policy content=\"{POLICY}\">\n\
             <title>Ferry report: {command}</title>\n<style>\n{STYLE}</style>\n\
             <h1>Ferry report</h1>\n<p><code>{command}</code></p>\n<p class=note>{}: {hosts}</p>\n\
             <div class=verdict>\n{verdict}</div>\n{advice}{}{}{}<main>\n{}{}{}{}</main>\n<dl>\n{facts}</dl>\n</html>\n",
            report.job(),
            section("Calls", &self.timing.call_figure()),
            section("Balance", &self.timing.balance_bars()),
            section("Timeline", &self.timing.timeline_figure()),
            section("Bytes from rank to rank", &report.matrix_figure()),
            section("Sizes by protocol", &report.size_bars()),
            section("Messages", &table(&report.traffic_rows(), 3)),
            section("Rails", &table(&report.rail_rows(), 3)),
        )
    }
}

impl Timing {
    fn call_figure(&self) -> String {
        let notes = each(self.call_notes(CALLS_SHOWN), |note| format!("<p class=note>{note}</p>"));
        format!("<div class=calls tabindex=0>\n{}</div>\n{notes}", table(&self.call_rows(CALLS_SHOWN), 2))
    }

    fn balance_bars(&self) -> String {
        let longest = self.balance.iter().map(|it| it.seconds).fold(f64::MIN_POSITIVE, f64::max);
        let rows = each(self.notable_ranks(RANKS_SHOWN), |it| {
            let parts = [
                ("outside", it.outside_seconds),
                ("waiting", it.waiting_seconds),
                ("moving", it.moving_seconds()),
            ];
            let bars = each(parts, |(class, seconds)| {
                format!("<i class={class} style=\"width:{:.2}%\"></i>", 100.0 * seconds / longest)
            });
            let figures = each(parts, |(_, seconds)| format!("<td class=figure>{}", time(seconds)));
            let is_late = self.late.as_ref().is_some_and(|late| late.ranks.contains(&it.rank));
            let class = if is_late { " class=late" } else { "" };
            format!("<tr{class}><td class=figure>{}<td class=bars><div>{bars}</div>{figures}", it.rank)
        });
        let note = each(self.balance_note(RANKS_SHOWN), |note| format!("<p class=note>{note}</p>"));
        format!(
            "<table class=balance>\n<tr><th class=figure>rank<th>{TIME_KEY}<th class=figure>outside MPI\
             <th class=figure>waiting<th class=figure>moving data\n{rows}</table>\n{note}"
        )
    }

    fn timeline_figure(&self) -> String {
        // No name can end the element, or open a comment in it.
        let data = serde_json::to_string(&self.timeline).expect("plain data").replace('<', "\\u003c");
        let left_out = match self.timeline.tracks_left_out {
            0 => String::new(),
            tracks => format!(" Not shown: {}.", several(tracks as u64, "track")),
        };
        format!(
            "<p class=controls><button id=closer>Zoom in</button> <button id=further>Zoom out</button> \
             <button id=whole>Whole job</button> {TIME_KEY}</p>\n\
             <canvas id=timeline tabindex=0 role=img aria-label=\"Each rank's time in MPI\"></canvas>\n\
             <p class=note id=pointed>Turn the wheel to zoom, drag to move, and point at a call for its line.</p>\n\
             <p class=note>A column's height is the share of its time. In a long job, neighbouring calls are merged; \
             <code>--trace</code> keeps each.{left_out}</p>\n\
             <script type=application/json id=tracks>{data}</script>\n<script>\n{SCRIPT}</script>\n"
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
        let mut rank = crate::Rank::spending(0, 1.0, &[("MPI_Send", &markup(), 0.5)]);
        rank.profile.threads[0].push(crate::Span::default());
        let page = Findings { report, timing: Timing::of(1, &[rank]), ..Findings::default() }.to_page();
        assert!(!page.contains("<b>"));
        assert_eq!(page.matches("&lt;/title&gt;&lt;b&gt;R&amp;D").count(), 5);
        assert!(page.contains(r"MPI_Send at \u003c/title>\u003cb>R&D"));
    }

    #[test]
    fn the_last_cell_of_a_large_job_names_only_ranks_that_exist() {
        let matrix = vec![Pair { from: 297, to: 300, messages: 1, bytes: 0 }];
        let page =
            Findings { report: Report { matrix, ..Report::new(301) }, ..Findings::default() }.to_page();
        assert!(page.contains("<title>ranks 297–299 to rank 300: 0 B in 1 message</title>"));
    }
}
