mod timing;

use mpi::traits::{Communicator, Destination, Source};

fn main() {
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    let (is_first, other) = (world.rank() == 0, world.process_at_rank(1 - world.rank()));
    timing::measure(is_first, |data, space| {
        if is_first {
            other.send(data);
        }
        other.receive_into_with_tag(space, 0);
        if !is_first {
            other.send(data);
        }
    });
}
