//! The memory that a rank spends on messages whose receives are not yet posted.
//!
//! Part of the budget is *held* by such messages, and part is *promised* to peers as credit, which lets
//! them send without asking. The two together never exceed it. The runtime may let the budget grow, up to a
//! *ceiling*.

/// What a message is charged beyond its payload: its table entry, and its place in the indexes.
pub const MESSAGE_OVERHEAD: usize = 96;

/// More credit than this does not make a sender faster: it is several times what a link has in flight.
const WIDEST_WINDOW: usize = 2 << 20;

/// The credit that every rank of a job has with every other from the start, given the least of their budgets.
pub fn opening_credit(budget: usize, ranks: usize) -> usize {
    // It cannot be recalled from a peer that never connects, so all of it together is a small share.
    let share = (budget / 8 / ranks).min(WIDEST_WINDOW);
    if share < MESSAGE_OVERHEAD { 0 } else { share }
}

pub struct Budget {
    total: usize,
    ceiling: usize,
    has_grown: bool,
    held: usize,
    peak: usize,
    promised: usize,
    /// The part of `promised` that belongs to peers with no account yet.
    dormant: usize,
    accounts: usize,
    recalls_out: usize,
}

/// One peer's credit with this rank, including what it has spent on packets still on their way.
pub struct Account {
    credit: usize,
    /// What the credit is topped up to. It widens with demand.
    window: usize,
    recalled: bool,
}

impl Budget {
    /// `dormant` is the sum of all peers' opening credit.
    pub fn new(total: usize, dormant: usize) -> Self {
        Self {
            total,
            ceiling: total,
            has_grown: false,
            held: 0,
            peak: 0,
            promised: dormant,
            dormant,
            accounts: 0,
            recalls_out: 0,
        }
    }

    pub fn open_account(&mut self, opening: usize) -> Account {
        self.dormant -= opening;
        self.accounts += 1;
        Account { credit: opening, window: opening, recalled: false }
    }

    /// Takes a lost peer's credit back. `was_counted` is false when it is lost again.
    pub fn close_account(&mut self, account: &mut Account, was_counted: bool) {
        self.promised -= account.credit;
        self.recalls_out -= usize::from(account.recalled);
        self.accounts -= usize::from(was_counted);
        *account = Account { credit: 0, window: 0, recalled: false };
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn set_ceiling(&mut self, ceiling: usize) {
        self.ceiling = ceiling.max(self.total);
    }

    pub fn can_grow(&self) -> bool {
        self.total < self.ceiling
    }

    /// Takes one step of growth, or more if `cost` needs it, within the ceiling.
    pub fn grow(&mut self, cost: usize) {
        let needed = (self.held + self.promised).saturating_add(cost);
        // The receiver may only be late, and a flood fills whatever it is given. So the first step is the smaller.
        let step = if self.has_grown { self.total } else { self.total / 2 };
        self.total = self.total.saturating_add(step).max(needed).min(self.ceiling);
        self.has_grown = true;
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn peak(&self) -> usize {
        self.peak
    }

    pub fn room(&self) -> usize {
        self.total.saturating_sub(self.held + self.promised)
    }

    /// The room that there would be at the ceiling, if all credit were recalled.
    pub fn spare(&self) -> usize {
        self.ceiling.saturating_sub(self.held + self.dormant)
    }

    /// Whether `cost` would fit at the ceiling, if nothing else were held and all credit were recalled.
    pub fn could_ever_hold(&self, cost: usize) -> bool {
        cost <= self.ceiling.saturating_sub(self.dormant)
    }

    /// Takes `cost` from a peer's credit; `false` if it has not that much.
    #[inline]
    pub fn spend(&mut self, account: &mut Account, cost: usize) -> bool {
        let Some(left) = account.credit.checked_sub(cost) else { return false };
        account.credit = left;
        self.promised -= cost;
        true
    }

    pub fn hold(&mut self, cost: usize) {
        self.held += cost;
        self.peak = self.peak.max(self.held);
    }

    pub fn release(&mut self, cost: usize) {
        self.held -= cost;
    }

    /// Widens a peer's window, to `wanted` if its share allows, and gives the credit that refills it.
    pub fn top_up(&mut self, account: &mut Account, wanted: usize) -> Option<usize> {
        let share = (self.total / 2 / self.accounts.max(1)).min(WIDEST_WINDOW);
        account.window = wanted.max(2 * account.window).min(share);
        let amount = account.window.saturating_sub(account.credit);
        // Half of the room always stays free for fetching what could not be sent on credit.
        if account.recalled || amount < MESSAGE_OVERHEAD.max(account.window / 4) || amount > self.room() / 2 {
            return None;
        }
        account.credit += amount;
        self.promised += amount;
        Some(amount)
    }

    /// The credit that a round of recalls could bring back; none while the last round is still out.
    pub fn recallable(&self) -> usize {
        if self.recalls_out > 0 { 0 } else { self.promised - self.dormant }
    }

    /// Whether peers that have gone quiet keep so much credit that busy ones may go short.
    pub fn is_hoarded(&self) -> bool {
        self.recallable() > self.total / 2
    }

    /// Marks a peer as recalled, if it has anything to give back, and tells whether it has.
    pub fn recall(&mut self, account: &mut Account) -> bool {
        account.recalled = account.credit > 0;
        self.recalls_out += usize::from(account.recalled);
        account.recalled
    }

    /// Takes a peer's answer to a recall; `false` if none was due or it is too much.
    pub fn refund(&mut self, account: &mut Account, amount: usize) -> bool {
        if !account.recalled || !self.spend(account, amount) {
            return false;
        }
        *account = Account { credit: account.credit, window: 0, recalled: false };
        self.recalls_out -= 1;
        true
    }
}

impl Account {
    #[inline]
    pub fn is_low(&self) -> bool {
        self.credit <= self.window / 2
    }

    pub fn is_recalled(&self) -> bool {
        self.recalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_widens_with_demand_up_to_a_fair_share() {
        let mut budget = Budget::new(1 << 20, 0);
        let mut busy = budget.open_account(0);
        let _quiet = [0; 3].map(|opening| budget.open_account(opening));
        let mut grants = Vec::new();
        for _ in 0..4 {
            let amount = budget.top_up(&mut busy, 32 << 10).unwrap();
            assert!(budget.spend(&mut busy, amount));
            grants.push(amount >> 10);
        }
        assert_eq!(grants, [32, 64, 128, 128]);
    }

    #[test]
    fn a_recall_frees_the_room_and_blocks_grants_until_answered() {
        let mut budget = Budget::new(8000, 1000);
        let mut account = budget.open_account(1000);
        assert!(!budget.refund(&mut account, 1), "no recall is out");
        assert!(budget.recall(&mut account));
        assert_eq!((budget.room(), budget.top_up(&mut account, 2000)), (7000, None));
        assert!(!budget.refund(&mut account, 1001));
        assert!(budget.refund(&mut account, 1000));
        assert_eq!((budget.room(), budget.top_up(&mut account, 2000)), (8000, Some(2000)));
    }
}
