//! What rank 0 does about a proven deadlock.

use std::io::Write;

use ferry_bootstrap::frame;
use ferry_protocol::{MESSAGE_OVERHEAD, Offer, PeerId};

use super::Policy;
use super::account::{Account, What};
use super::advice::{SEND_FIX, advise};
use super::site::Lines;
use super::table::{Table, size};
use crate::Runtime;

/// The awaited sends that buffering would end.
#[derive(Default)]
struct Candidates {
    fitting: Vec<Offer>,
    /// One that its receiver has no room for: the receiver, and the send's size.
    too_large: Option<(PeerId, usize)>,
}

impl Runtime {
    pub(crate) fn judge(&self, mut bytes: &[u8]) {
        let mut accounts: Vec<Account> = std::iter::from_fn(|| frame::decode(&mut bytes).ok()?).collect();
        accounts.sort_by_key(|account| account.rank);
        let (policy, Candidates { fitting, too_large }) =
            (self.platform().diagnosis.policy, candidates(&accounts));
        let packets = accounts.iter().fold(0, |sum: u64, account| sum.wrapping_add(account.packets));
        let earlier_rescue = *self.platform().diagnosis.rescued_at();
        // A rescue that moved nothing would move nothing again.
        if policy == Policy::Buffer && !fitting.is_empty() && earlier_rescue != Some(packets) {
            if earlier_rescue.is_none() {
                say(&self.warning(&accounts));
            }
            *self.platform().diagnosis.rescued_at() = Some(packets);
            let mut state = self.lock();
            state.engine.rescue(fitting);
            return self.notify_waiters(&mut state);
        }
        let report = self.report(&accounts, too_large, !fitting.is_empty());
        if policy == Policy::Report {
            return say(&format!("{report}\nThe job is left waiting, since FERRY_ON_DEADLOCK is report."));
        }
        self.abort(1, &report);
    }

    fn warning(&self, accounts: &[Account]) -> String {
        format!(
            "warning: found a deadlock that buffering may end.\n\n{}\n\
             From now on, Ferry buffers standard sends of any size, within FERRY_UNEXPECTED_BUDGET.\n\
             That costs a copy, and the program may hang with larger messages or another MPI.\n\
             Fix: {SEND_FIX}.",
            self.table(accounts).0
        )
    }

    fn report(&self, accounts: &[Account], too_large: Option<(PeerId, usize)>, could_buffer: bool) -> String {
        let ((table, has_lines), mut advice) = (self.table(accounts), advise(accounts));
        let diagnosis = &self.platform().diagnosis;
        match too_large {
            _ if diagnosis.strict && advice.blames_sends => {
                advice.causes.push("With --strict (FERRY_STRICT), Ferry buffers nothing.".into())
            }
            Some((receiver, bytes)) if !diagnosis.strict && !could_buffer => {
                let spare = size(accounts[receiver as usize].spare);
                advice.causes.push(format!(
                    "Ferry cannot buffer {}: rank {receiver} has {spare} left of FERRY_UNEXPECTED_BUDGET.",
                    size(bytes)
                ));
                advice.fix += "; or raise FERRY_UNEXPECTED_BUDGET";
            }
            _ if could_buffer && advice.blames_sends && diagnosis.policy != Policy::Buffer => {
                advice.causes.push("FERRY_ON_DEADLOCK=buffer would buffer these sends and go on.".into())
            }
            _ => {}
        }
        if !has_lines {
            advice.causes.push("For source lines, compile with -g and have addr2line installed.".into());
        }
        let (causes, fix) = (advice.causes.join("\n"), advice.fix);
        format!("found a deadlock. No rank can ever go on.\n\n{table}\n{causes}\nFix: {fix}.")
    }

    /// Also tells whether it has any source line.
    fn table(&self, accounts: &[Account]) -> (String, bool) {
        let lines =
            Lines::find(accounts.iter().flat_map(|it| &it.waits).filter_map(|wait| wait.site.as_ref()));
        (
            Table::of_waits(&accounts.iter().collect::<Vec<_>>(), self.size(), &lines, false).text(),
            !lines.is_empty(),
        )
    }
}

/// In one write, so that other ranks' output does not come between the lines.
pub(super) fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("ferry: {text}\n").as_bytes());
}

fn candidates(accounts: &[Account]) -> Candidates {
    let mut spare: Vec<_> = accounts.iter().map(|account| account.spare).collect();
    let mut found = Candidates::default();
    for (sender, need) in accounts.iter().flat_map(|it| it.needs().map(|(_, need)| (it.rank, need))) {
        let What::Send { to, bytes, offer: Some(send), .. } = need.what else { continue };
        // Buffering a message for a rank that has finished would only hide its loss.
        let Some(receiver) = accounts.get(to as usize).filter(|receiver| !receiver.is_parting()) else {
            continue;
        };
        let mut offers = receiver.unreceived.iter().filter(|it| it.from == sender).filter_map(|it| it.offer);
        let cost = offers.find(|(id, _)| *id == send).map_or(bytes + MESSAGE_OVERHEAD, |(_, cost)| cost);
        match spare[to as usize].checked_sub(cost) {
            Some(left) => {
                spare[to as usize] = left;
                found.fitting.push(Offer { sender, receiver: to, send });
            }
            None => found.too_large = found.too_large.or(Some((to, bytes))),
        }
    }
    found
}
