//! Collectives among the neighbours of a topology.

use super::launch;
use crate::prelude::*;

type Listed<'a> = WithLength<'a, Vec<Data>>;
type Launched = Result<Option<Request>>;

pub fn neighbor_allgather(send: Data, receive: Data, comm: &Object<Communicator>, form: Form) -> Launched {
    let neighbours = comm.neighbours()?;
    let receive = receive.blocks(neighbours.sources.len())?;
    launch(comm, form, neighbours.exchange(|_| send.region(), |at| receive.get(at)))
}

pub fn neighbor_allgatherv(send: Data, receive: Listed, comm: &Object<Communicator>, form: Form) -> Launched {
    neighbor_alltoallv(&|count| Ok(vec![send; count]), receive, comm, form)
}

pub fn neighbor_alltoall(send: Data, receive: Data, comm: &Object<Communicator>, form: Form) -> Launched {
    let neighbours = comm.neighbours()?;
    let (send, receive) =
        (send.blocks(neighbours.destinations.len())?, receive.blocks(neighbours.sources.len())?);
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
