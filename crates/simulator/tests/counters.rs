//! The engine's counters, and the journeys that `ferry explain` foretells, against what the link really carries.

use ferry_protocol::{
    Direct, Envelope, Journey, Label, MAX_RAILS, Method, Pattern, Purpose, SendMode, Tally,
};
use ferry_simulator::{Bytes, Conditions, Simulation};

const LABEL: Label = Label { envelope: Envelope { context: 2, source: 0, tag: 0 }, fingerprint: 0 };

#[test]
fn a_message_travels_as_foretold_and_is_counted_once() {
    let directs =
        [Direct::default(), Direct::WRITE, Direct::EITHER, Direct { split: true, ..Direct::EITHER }];
    for (direct, rails) in directs.into_iter().flat_map(|direct| [(direct, 1), (direct, 3)]) {
        for (seed, len) in [0, 1, 256, 257, 2048, 2049, 8191, 8192, 50_000].into_iter().enumerate() {
            let conditions = Conditions { direct, rails, delay: 3, refusals: 0.3, ..Conditions::default() };
            let mut simulation = Simulation::new(&conditions, seed as u64);
            simulation.engines.iter_mut().for_each(|engine| engine.set_counting(true));
            simulation.engines[1].receive(Pattern::new(2, None, None), Bytes::from(vec![0; len]));
            simulation.engines[0].send(1, LABEL, Bytes::from(vec![1; len]), SendMode::Standard);
            simulation.settle();

            let journey = Journey::new(len, &conditions.limits, rails, direct);
            let carried = simulation.traffic();
            let mut foretold = [journey.prefix, 0, journey.senders_share];
            foretold[journey.method as usize] += len - journey.prefix - journey.senders_share;
            assert_eq!([carried.copied, carried.read, carried.written], foretold, "{len} bytes, {journey:?}");

            let counters =
                simulation.engines.iter_mut().map(|it| it.peer_counters().1.next().unwrap().1.clone());
            let counters: Vec<_> = counters.collect();
            let sent = counters[0].sent(Purpose::PointToPoint, journey.protocol);
            assert_eq!(sent, Tally { messages: 1, bytes: len as u64 });
            let moved =
                |method, rail| counters.iter().map(|it| it.moved(method, rail) as usize).sum::<usize>();
            let by_method =
                Method::ALL.map(|method| (0..MAX_RAILS).map(|rail| moved(method, rail)).sum::<usize>());
            let by_rail =
                std::array::from_fn(|rail| Method::ALL.map(|method| moved(method, rail)).iter().sum());
            assert_eq!((by_method, by_rail), (foretold, carried.by_rail));
        }
    }
}
