//! What to change, where the figures call for it.

use crate::text::{bytes, count, ranks, several};
use crate::{Findings, Report, Traffic};

/// Timings of a shorter job say more about its start than about its work.
const LEAST_SECONDS: f64 = 1.0;
/// The share of a job's time from which waiting is worth a remark.
const MUCH_WAITING: f64 = 0.25;
/// Below this, no network would have made a difference.
const MUCH_TRAFFIC: u64 = 64 << 20;
/// Messages a second from each rank, and their mean size, at which their fixed cost begins to show.
const HIGH_RATE: f64 = 100_000.0;
const TINY: u64 = 256;

impl Findings {
    pub fn advice(&self) -> Vec<String> {
        if self.is_strict {
            return vec!["With --strict every send waits. Run without it for the usual figures.".into()];
        }
        let report = &self.report;
        [stalls(report), slow_network(report), self.uneven_work(), self.crowding(), tiny_messages(report)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn uneven_work(&self) -> Option<String> {
        let late = self.timing.late.as_ref().filter(|_| self.report.seconds >= LEAST_SECONDS)?;
        Some(format!("The work is uneven. Give {} less of it.", ranks(&late.ranks)))
    }

    fn crowding(&self) -> Option<String> {
        let waits_much = self.report.seconds >= LEAST_SECONDS && self.report.waiting_share() >= MUCH_WAITING;
        (self.is_crowded && waits_much && self.timing.late.is_none()).then(|| {
            "Ranks outnumber processors, so they wait for their turns. Start fewer on each host.".into()
        })
    }
}

fn stalls(report: &Report) -> Option<String> {
    (report.unexpected.budget_stalls > 0).then(|| {
        format!(
            "{} had to wait for room at the receiver. Post receives earlier, or raise FERRY_UNEXPECTED_BUDGET.",
            several(report.unexpected.budget_stalls, "send")
        )
    })
}

fn slow_network(report: &Report) -> Option<String> {
    let (_, sent) = total(report, |row| row.transport == "tcp");
    let fix = match report.hosts.len() {
        1 => "within one host. Shared memory is faster: add shm to FERRY_TRANSPORTS",
        _ => {
            "rather than RDMA. If the hosts have RDMA adapters, `ferry info` on each says why they were not used"
        }
    };
    (sent >= MUCH_TRAFFIC).then(|| format!("{} went by TCP {fix}.", bytes(sent)))
}

fn tiny_messages(report: &Report) -> Option<String> {
    let (messages, sent) = total(report, |row| row.purpose == ferry_protocol::Purpose::PointToPoint.name());
    let rate = messages as f64 / f64::from(report.ranks) / report.seconds;
    (report.seconds >= LEAST_SECONDS && rate >= HIGH_RATE && sent / messages < TINY).then(|| {
        format!(
            "Each rank sent {} messages a second, of {} on average. Fewer and larger ones would cost less.",
            count(rate as u64),
            bytes(sent / messages)
        )
    })
}

/// Messages and bytes.
fn total(report: &Report, is_wanted: impl Fn(&&Traffic) -> bool) -> (u64, u64) {
    report.traffic.iter().filter(is_wanted).fold((0, 0), |sum, row| (sum.0 + row.messages, sum.1 + row.bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::late::Late;
    use crate::{Wait, Waiting};

    /// Of a healthy job of ten seconds, after one change.
    fn advice_after(change: impl FnOnce(&mut Findings)) -> String {
        let [purpose, transport, protocol] = ["point_to_point", "shm", "eager"].map(String::from);
        let traffic = vec![Traffic { purpose, transport, protocol, messages: 1 << 20, bytes: 1 << 30 }];
        let report = Report { seconds: 10.0, hosts: vec!["a".into()], traffic, ..Report::new(2) };
        let mut findings = Findings { report, ..Findings::default() };
        change(&mut findings);
        findings.advice().join("\n")
    }

    fn waits(least: f64, most: f64) -> Waiting {
        let (least, most) = (Wait { rank: 1, seconds: least }, Wait { rank: 0, seconds: most });
        Waiting { total_seconds: least.seconds + most.seconds, least, most }
    }

    #[test]
    fn a_healthy_job_gets_none() {
        assert_eq!(advice_after(|_| {}), "");
        assert_eq!(advice_after(|it| it.is_crowded = true), "");
        assert_eq!(advice_after(|it| it.report.waiting = waits(4.0, 5.0)), "");
        assert_eq!(advice_after(|it| it.report.traffic.clear()), "");
    }

    #[test]
    fn each_trouble_gets_its_fix() {
        let tcp = |it: &mut Findings| it.report.traffic[0].transport = "tcp".into();
        assert!(
            advice_after(|it| it.report.unexpected.budget_stalls = 1).contains("FERRY_UNEXPECTED_BUDGET")
        );
        let strict = advice_after(|it| (it.is_strict, it.report.unexpected.budget_stalls) = (true, 1));
        assert!(strict.contains("--strict") && !strict.contains("FERRY_UNEXPECTED_BUDGET"));
        assert!(advice_after(tcp).contains("add shm"));
        let between_hosts = advice_after(|it| {
            tcp(it);
            it.report.hosts.push("b".into());
        });
        assert!(between_hosts.contains("ferry info"));
        let late = Late { ranks: vec![1], ..Late::default() };
        assert!(advice_after(|it| it.timing.late = Some(late)).contains("Give rank 1 less"));
        assert!(
            advice_after(|it| (it.is_crowded, it.report.waiting) = (true, waits(5.0, 5.0))).contains("fewer")
        );
        assert!(advice_after(|it| it.report.traffic[0].messages = 1 << 24).contains("64 B on average"));
    }
}
