//! Collectives among the neighbours of a topology. A buffer that serves no neighbour is not checked, and may be null.

use ferry_datatype::Region;
use ferry_runtime::Blocks;

use super::launch;
use crate::prelude::*;

type Listed<'a> = WithLength<'a, Vec<Data>>;
type Launched = Result<Option<Request>>;

pub fn neighbor_allgather(
    send: Later<Data>,
    receive: Later<Data>,
    comm: &Object<Communicator>,
    form: Form,
) -> Launched {
    let neighbours = comm.neighbours()?;
    let send = if neighbours.destinations.is_empty() { Region::EMPTY } else { send()?.region() };
    let receive = blocks(receive, neighbours.sources.len())?;
    launch(comm, form, neighbours.exchange(|_| send.clone(), |at| receive.get(at)))
}

pub fn neighbor_allgatherv(
    send: Later<Data>,
    receive: Listed,
    comm: &Object<Communicator>,
    form: Form,
) -> Launched {
    neighbor_alltoallv(&|count| (0..count).map(|_| send()).collect(), receive, comm, form)
}

pub fn neighbor_alltoall(
    send: Later<Data>,
    receive: Later<Data>,
    comm: &Object<Communicator>,
    form: Form,
) -> Launched {
    let neighbours = comm.neighbours()?;
    let send = blocks(send, neighbours.destinations.len())?;
    let receive = blocks(receive, neighbours.sources.len())?;
    launch(comm, form, neighbours.exchange(|at| send.get(at), |at| receive.get(at)))
}

pub fn neighbor_alltoallv(
    send: Listed,
    receive: Listed,
    comm: &Object<Communicator>,
    form: Form,
) -> Launched {
    let neighbours = comm.neighbours()?;
    let (send, receive) = (send(neighbours.destinations.len())?, receive(neighbours.sources.len())?);
    launch(comm, form, neighbours.exchange(|at| send[at].region(), |at| receive[at].region()))
}

pub fn neighbor_alltoallw(
    send: Listed,
    receive: Listed,
    comm: &Object<Communicator>,
    form: Form,
) -> Launched {
    neighbor_alltoallv(send, receive, comm, form)
}

fn blocks(first: Later<Data>, neighbours: usize) -> Result<Blocks> {
    if neighbours == 0 { Ok(Blocks::empty()) } else { first()?.blocks(neighbours) }
}
