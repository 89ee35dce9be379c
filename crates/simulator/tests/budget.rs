//! Stalls on the budget, its growth, and the job's one warning.

use std::sync::atomic::Ordering::Relaxed;

use ferry_protocol::{Envelope, Label, MESSAGE_OVERHEAD, Op, Outcome, Pattern, PeerId, SendMode};
use ferry_simulator::{Conditions, Simulation};

const LEN: usize = 1000;
const COST: usize = LEN + MESSAGE_OVERHEAD;

fn with_budget(ranks: u32, budget: usize) -> Simulation {
    let mut simulation = Simulation::new(&Conditions { ranks, budget, delay: 5, ..Conditions::default() }, 1);
    (0..).zip(&mut simulation.engines).for_each(|(rank, engine)| engine.join_waves(rank, ranks));
    simulation
}

/// Sends to rank 0, and lets all that can happen do so.
fn send(simulation: &mut Simulation, source: PeerId, count: usize) -> Vec<Op> {
    let label = Label { envelope: Envelope { context: 0, source, tag: 0 }, fingerprint: 0 };
    let engine = &mut simulation.engines[source as usize];
    let sends = (0..count).map(|_| engine.send(0, label, vec![0; LEN].into(), SendMode::Standard)).collect();
    simulation.settle();
    sends
}

fn receive(simulation: &mut Simulation, source: PeerId) {
    simulation.engines[0].receive(Pattern::new(0, Some(source), None), vec![0; LEN].into());
    simulation.settle();
}

#[test]
fn the_budget_grows_by_half_and_then_doubles_up_to_its_ceiling() {
    let mut simulation = with_budget(2, 10 * COST);
    send(&mut simulation, 1, 100);
    assert!(simulation.engines[0].is_at_rest() && !simulation.engines[0].grow_budget());
    simulation.engines[0].set_budget_ceiling(50 * COST);
    for total in [15, 30, 50] {
        assert!(!simulation.engines[0].is_at_rest() && simulation.engines[0].grow_budget());
        simulation.settle();
        assert_eq!(simulation.engines[0].budget(), total * COST);
    }
    let receiver = &mut simulation.engines[0];
    assert!(receiver.is_at_rest() && !receiver.grow_budget());
    assert!((49 * COST..=50 * COST).contains(&receiver.peak_unexpected_bytes()));
}

#[test]
fn a_send_larger_than_the_budget_is_a_stall_that_one_step_ends() {
    let mut simulation = with_budget(2, 10);
    let sends = send(&mut simulation, 1, 1);
    let receiver = &mut simulation.engines[0];
    assert!(receiver.stall_flag().load(Relaxed) && receiver.stall().is_some());
    receiver.set_budget_ceiling(usize::MAX);
    assert!(receiver.grow_budget());
    simulation.settle();
    assert_eq!(simulation.engines[1].outcome(sends[0]), Some(Outcome::Sent));
    assert!(simulation.engines[0].stall().is_none() && !simulation.engines[0].stall_flag().load(Relaxed));
}

#[test]
fn only_taking_a_stalled_senders_messages_eases_the_stall() {
    let mut simulation = with_budget(3, 10 * COST);
    send(&mut simulation, 1, 30);
    let first = simulation.engines[0].stall().unwrap();
    assert_eq!(simulation.engines[0].stalled_senders(), [1].into());
    for _ in 0..5 {
        send(&mut simulation, 2, 1);
        receive(&mut simulation, 2);
        assert!(!simulation.engines[0].stall().unwrap().has_eased_since(&first));
    }
    receive(&mut simulation, 1);
    send(&mut simulation, 1, 1);
    assert!(simulation.engines[0].stall().unwrap().has_eased_since(&first));
}

#[test]
fn stalled_sends_can_be_cancelled_in_any_order() {
    let mut simulation = with_budget(2, 0);
    let mut sends = send(&mut simulation, 1, 500);
    fastrand::Rng::with_seed(1).shuffle(&mut sends);
    let kept = sends.pop().unwrap();
    sends.iter().for_each(|send| simulation.engines[1].cancel(*send));
    simulation.settle();
    assert!(sends.iter().all(|send| simulation.engines[1].outcome(*send) == Some(Outcome::Cancelled)));
    receive(&mut simulation, 1);
    assert_eq!(simulation.engines[1].outcome(kept), Some(Outcome::Sent));
    assert!(simulation.engines[0].stall().is_none());
}

#[test]
fn rank_0_gets_one_of_many_warnings() {
    let mut simulation = with_budget(30, 0);
    let warnings: Vec<_> =
        (0..30).map(|rank| format!("a warning from rank {rank}, too long for one packet")).collect();
    for ranks in [7..30, 0..7] {
        ranks.clone().for_each(|rank| simulation.engines[rank].warn_once(&warnings[rank]));
        simulation.settle();
        let heard: Vec<_> =
            simulation.engines.iter_mut().filter_map(|engine| engine.take_warning()).collect();
        assert_eq!(heard.len(), usize::from(ranks.start == 7));
        assert!(heard.iter().all(|warning| warnings.contains(warning)));
    }
}
