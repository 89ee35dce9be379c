//! Revocation, agreement and shrinking, while processes die at any step and the news of it comes at any later one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use ferry_protocol::{Action, Members, Name, Recovery, Vote};

const CONTEXT: u64 = 2;
/// Every survivor agrees twice in `CONTEXT`, the second time to shrink it, and once more among those that are left.
const AGREEMENTS: usize = 3;

/// Something that may happen next.
#[derive(Clone, Copy)]
enum Event {
    Revoke(usize),
    Agree(usize),
    /// Carries out one action, so that a death may fall between any two.
    Act(usize),
    Deliver {
        from: usize,
        to: usize,
    },
    Notice {
        dead: usize,
        to: usize,
    },
}

struct Process {
    recovery: Recovery,
    is_alive: bool,
    is_revoked: bool,
    actions: VecDeque<Action>,
    decisions: Vec<Vote>,
    /// How many agreements it has joined.
    joined: usize,
    /// The longest chain of the first agreement's messages that has reached it.
    depth: usize,
}

/// The messages from one process to another, each with its depth.
type Wire = VecDeque<(usize, Vec<u8>)>;

struct World {
    processes: Vec<Process>,
    wires: BTreeMap<(usize, usize), Wire>,
    events: Vec<Event>,
    random: Rng,
    steps: usize,
    /// The depth at which each process made its first decision.
    first_depths: Vec<usize>,
}

/// Names count down, as a group's may.
fn name(rank: usize) -> Name {
    5000 - 3 * rank as u64
}

fn rank(name: Name) -> usize {
    (5000 - name as usize) / 3
}

fn bits(rank: usize, round: usize) -> u64 {
    !(1 << ((rank + round) % 64))
}

impl World {
    /// `kills` has the step and the rank of each death. With no `revoker`, nothing is revoked.
    fn run(ranks: usize, seed: u64, revoker: Option<usize>, kills: &[(usize, usize)]) -> Self {
        let process = |rank| {
            let (is_revoked, actions, decisions, joined, depth) = Default::default();
            Process {
                recovery: Recovery::new(name(rank), true),
                is_alive: true,
                is_revoked,
                actions,
                decisions,
                joined,
                depth,
            }
        };
        let events = (0..ranks).map(Event::Agree).chain(revoker.map(Event::Revoke)).collect();
        let (processes, random) = ((0..ranks).map(process).collect(), Rng::with_seed(seed));
        let mut world =
            Self { processes, wires: BTreeMap::new(), events, random, steps: 0, first_depths: Vec::new() };
        // Half of the runs favour the latest events, so that some messages and news are held up for long.
        let is_skewed = seed % 2 == 1;
        while !world.events.is_empty() {
            let now = world.steps;
            kills.iter().filter(|(step, _)| *step == now).for_each(|(_, victim)| world.kill(*victim));
            let count = world.events.len();
            let least = if is_skewed && world.random.u8(..8) > 0 { count.saturating_sub(3) } else { 0 };
            let event = world.events.swap_remove(world.random.usize(least..count));
            world.handle(event);
            world.steps += 1;
        }
        world
    }

    fn kill(&mut self, dead: usize) {
        if std::mem::take(&mut self.processes[dead].is_alive) {
            self.events.extend((0..self.processes.len()).map(|to| Event::Notice { dead, to }));
        }
    }

    fn handle(&mut self, event: Event) {
        let (Event::Revoke(at)
        | Event::Agree(at)
        | Event::Act(at)
        | Event::Deliver { to: at, .. }
        | Event::Notice { to: at, .. }) = event;
        let (everyone, process) = ((0..self.processes.len()).map(name), &mut self.processes[at]);
        if !process.is_alive {
            return;
        }
        match event {
            Event::Revoke(_) => process.recovery.revoke(CONTEXT, everyone.collect()),
            Event::Agree(_) => {
                let (round, left_out) = (process.joined, process.decisions.get(1).map(|vote| &vote.dead));
                let members = Members::from_iter(
                    everyone.filter(|name| left_out.is_none_or(|dead| !dead.contains(name))),
                );
                let id = if round < 2 { (CONTEXT, round as u64) } else { (CONTEXT + 2, 0) };
                process.joined += 1;
                process.recovery.agree(id, members, Vote { bits: bits(at, round), ..Vote::default() });
            }
            Event::Deliver { from, to } => {
                let (depth, bytes) = self.wires.get_mut(&(from, to)).unwrap().pop_front().unwrap();
                process.depth = process.depth.max(depth + 1);
                process.recovery.hear(name(from), &bytes).unwrap();
            }
            Event::Notice { dead, .. } => _ = process.recovery.bury(name(dead)),
            Event::Act(_) => match process.actions.pop_front().unwrap() {
                Action::Send(to, bytes) => {
                    let depth = if process.decisions.is_empty() { process.depth } else { 0 };
                    self.wires.entry((at, rank(to))).or_default().push_back((depth, bytes));
                    self.events.push(Event::Deliver { from: at, to: rank(to) });
                }
                Action::Revoke(context) => process.is_revoked = context == CONTEXT,
                Action::Decide(_, vote) => {
                    self.first_depths.extend(process.decisions.is_empty().then_some(process.depth));
                    vote.dead.iter().for_each(|name| _ = process.recovery.bury(*name));
                    process.decisions.push(vote);
                    self.events.extend((process.joined < AGREEMENTS).then_some(Event::Agree(at)));
                }
            },
        }
        while let Some(action) = process.recovery.next_action() {
            process.actions.push_back(action);
            self.events.push(Event::Act(at));
        }
    }

    fn check(&self, case: &str) {
        let survivors: Vec<_> = self.processes.iter().filter(|it| it.is_alive).collect();
        let Some(first) = survivors.first() else { return };
        for survivor in &survivors {
            assert_eq!(survivor.decisions.len(), AGREEMENTS, "{case}: it hangs");
            assert_eq!(survivor.decisions, first.decisions, "{case}: they disagree");
            assert!(!survivor.recovery.owes_decision(), "{case}: it can never leave");
            assert_eq!(survivor.is_revoked, first.is_revoked, "{case}: only some are revoked");
        }
        let mut left_out = BTreeSet::new();
        for (round, decision) in first.decisions.iter().enumerate() {
            let mut could_clear = 0;
            for (at, process) in
                self.processes.iter().enumerate().filter(|(at, _)| !left_out.contains(&name(*at)))
            {
                let has_voted = process.joined > round;
                could_clear |= if has_voted { !bits(at, round) } else { 0 };
                if decision.dead.contains(&name(at)) {
                    assert!(!process.is_alive, "{case}: rank {at} is said to be dead");
                } else {
                    assert!(
                        has_voted && decision.bits & !bits(at, round) == 0,
                        "{case}: rank {at} was passed over"
                    );
                }
            }
            assert_eq!(!decision.bits & !could_clear, 0, "{case}: a bit that nobody cleared");
            if round == 1 {
                left_out.clone_from(&decision.dead);
            }
        }
    }
}

#[test]
fn any_rank_may_die_at_any_step() {
    for (ranks, seed) in [(2, 0), (3, 1), (6, 2), (6, 3), (11, 4)] {
        let steps = World::run(ranks, seed, Some(1), &[]).steps;
        for (step, victim) in (0..steps).flat_map(|step| (0..ranks.min(7)).map(move |victim| (step, victim)))
        {
            let world = World::run(ranks, seed, Some(1), &[(step, victim)]);
            world.check(&format!("{ranks} ranks, seed {seed}, rank {victim} at step {step}"));
            assert!(victim == 1 || world.processes[1].is_revoked);
        }
    }
}

#[test]
fn many_ranks_may_die_while_the_rest_recover() {
    let sizes = (0..4000).map(|seed| 2 + seed % 23).chain([100, 257, 341, 1024, 1024, 1024]);
    for (seed, ranks) in (0..).zip(sizes) {
        let random = &mut Rng::with_seed(seed);
        let (first, spread) = (random.usize(..30 * ranks), random.usize(1..8 * ranks));
        // The roots and their children matter most.
        let victim = |random: &mut Rng, nth| if random.bool() { nth } else { random.usize(..ranks) };
        let kills: Vec<_> = (0..random.usize(1..ranks.min(12)))
            .map(|nth| (first + random.usize(..spread), victim(random, nth)))
            .collect();
        World::run(ranks, seed, Some(random.usize(..ranks)), &kills).check(&format!("seed {seed}"));
    }
}

#[test]
fn with_no_death_an_agreement_takes_twice_the_trees_height_and_leaves_nothing() {
    for (ranks, height) in [(1, 0), (5, 1), (85, 3), (1024, 5)] {
        let world = World::run(ranks, 0, None, &[]);
        world.check("no death");
        assert_eq!(world.first_depths.iter().max(), Some(&(2 * height)), "{ranks} ranks");
        assert!(world.processes.iter().all(|it| it.recovery.agreements_kept() == 0 && !it.is_revoked));
    }
}
