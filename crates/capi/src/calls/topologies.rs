//! Cartesian, graph and distributed graph topologies.

use ferry_runtime::{Adjacency, Axis, Comm, Edge, Graph, Topology, balanced_dimensions};

use crate::prelude::*;

/// `None` is `MPI_UNWEIGHTED`.
type Weights = Option<Vec<usize>>;

pub fn topo_test(comm: &Object<Communicator>) -> Result<Option<i32>> {
    Ok(comm.topology().map(|topology| match **topology {
        Topology::Grid(_) => abi::CART,
        Topology::Graph(_) => abi::GRAPH,
        Topology::Distributed(_) => abi::DIST_GRAPH,
    }))
}

pub fn dims_create(nodes: usize, dims: &[i32]) -> Result<Vec<usize>> {
    if let Some(at) = dims.iter().position(|len| *len < 0) {
        fail!(ERR_DIMS, "dims[{at}] is {}; give a length, or 0 to have one chosen", dims[at]);
    }
    Ok(balanced_dimensions(nodes, &dims.iter().map(|len| *len as usize).collect::<Vec<_>>())?)
}

pub fn cart_create(
    comm: &Object<Communicator>,
    dims: &[usize],
    periods: &[bool],
    _reorder: bool,
) -> Result<Option<Held<Communicator>>> {
    comm.child_if_any(comm.create_grid(axes(dims, periods))?)
}

pub fn cart_map(comm: &Object<Communicator>, dims: &[usize], periods: &[bool]) -> Result<Option<u32>> {
    Ok((comm.rank() < comm.grid_size(&axes(dims, periods))?).then(|| comm.rank()))
}

pub fn cart_sub(comm: &Object<Communicator>, keep: WithLength<Vec<bool>>) -> Result<Held<Communicator>> {
    comm.child(comm.subgrid(&keep(comm.grid()?.axes.len())?)?)
}

pub fn cartdim_get(comm: &Object<Communicator>) -> Result<usize> {
    Ok(comm.grid()?.axes.len())
}

pub fn cart_get(comm: &Object<Communicator>, room: usize) -> Result<(Vec<usize>, Vec<bool>, Vec<usize>)> {
    let (dims, periods) = comm.grid()?.axes.iter().map(|axis| (axis.len, axis.periodic)).unzip();
    Ok((dims, periods, cart_coords(comm, comm.rank(), room)?))
}

pub fn cart_rank(comm: &Object<Communicator>, coords: WithLength<Vec<i32>>) -> Result<u32> {
    let grid = comm.grid()?;
    Ok(grid.rank_at(&coords(grid.axes.len())?)?)
}

pub fn cart_coords(comm: &Object<Communicator>, rank: u32, room: usize) -> Result<Vec<usize>> {
    let coords = comm.grid()?.coordinates(rank);
    if room < coords.len() {
        fail!(ERR_ARG, "maxdims is {room}, but the grid has {} dimensions", coords.len());
    }
    Ok(coords)
}

pub fn cart_shift(comm: &Object<Communicator>, direction: usize, steps: i32) -> Result<(i32, i32)> {
    let grid = comm.grid()?;
    if direction >= grid.axes.len() {
        fail!(ERR_ARG, "direction is {direction}, but the grid has {} dimensions", grid.axes.len());
    }
    let step = |steps| grid.step(comm.rank(), direction, steps).map_or(abi::PROC_NULL, |rank| rank as i32);
    Ok((step(-i64::from(steps)), step(steps.into())))
}

pub fn graph_create(
    comm: &Object<Communicator>,
    ends: &[usize],
    edges: WithLength<Vec<i32>>,
    _reorder: bool,
) -> Result<Option<Held<Communicator>>> {
    comm.child_if_any(comm.create_graph(graph(comm, ends, edges)?)?)
}

pub fn graph_map(
    comm: &Object<Communicator>,
    ends: &[usize],
    edges: WithLength<Vec<i32>>,
) -> Result<Option<u32>> {
    Ok(((comm.rank() as usize) < graph(comm, ends, edges)?.ends.len()).then(|| comm.rank()))
}

pub fn graphdims_get(comm: &Object<Communicator>) -> Result<(usize, usize)> {
    Ok((comm.graph()?.ends.len(), comm.graph()?.edges.len()))
}

pub fn graph_get(comm: &Object<Communicator>, _: usize, _: usize) -> Result<(Vec<usize>, Vec<u32>)> {
    Ok((comm.graph()?.ends.clone(), comm.graph()?.edges.clone()))
}

pub fn graph_neighbors_count(comm: &Object<Communicator>, rank: u32) -> Result<usize> {
    Ok(comm.graph()?.neighbours(rank).len())
}

pub fn graph_neighbors(comm: &Object<Communicator>, rank: u32, _: usize) -> Result<Vec<u32>> {
    Ok(comm.graph()?.neighbours(rank).to_vec())
}

pub fn dist_graph_create(
    comm: &Object<Communicator>,
    sources: &[i32],
    degrees: &[usize],
    destinations: WithLength<Vec<i32>>,
    weights: WithLength<Weights>,
    _: &Hints,
    _reorder: bool,
) -> Result<Held<Communicator>> {
    let count = degrees.iter().sum();
    let (sources, weights) = (edges(comm, "sources", sources, &None)?, weights(count)?);
    let starts =
        sources.iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source.rank, *degree));
    let all: Vec<_> = starts.zip(edges(comm, "destinations", &destinations(count)?, &weights)?).collect();
    comm.child(comm.create_distributed(&all, weights.is_some())?)
}

pub fn dist_graph_create_adjacent(
    comm: &Object<Communicator>,
    sources: &[i32],
    source_weights: Weights,
    destinations: &[i32],
    destination_weights: Weights,
    _: &Hints,
    _reorder: bool,
) -> Result<Held<Communicator>> {
    comm.child(comm.create_adjacent(Adjacency {
        sources: open_edges(comm, "sources", sources, &source_weights)?,
        destinations: open_edges(comm, "destinations", destinations, &destination_weights)?,
        weighted: source_weights.is_some() || destination_weights.is_some(),
    })?)
}

pub fn dist_graph_neighbors_count(comm: &Object<Communicator>) -> Result<(usize, usize, bool)> {
    let adjacency = comm.adjacency()?;
    Ok((adjacency.sources.len(), adjacency.destinations.len(), adjacency.weighted))
}

#[allow(clippy::type_complexity, reason = "the standard fixes the outputs")]
pub fn dist_graph_neighbors(
    comm: &Object<Communicator>,
    _: usize,
    _: usize,
) -> Result<(Vec<i32>, Vec<u32>, Vec<i32>, Vec<u32>)> {
    let Adjacency { sources, destinations, weighted } = comm.adjacency()?;
    let ranks = |edges: &[Edge]| {
        edges.iter().map(|edge| edge.neighbour().map_or(abi::PROC_NULL, |rank| rank as i32)).collect()
    };
    let weights = |edges: &[Edge]| edges.iter().filter(|_| *weighted).map(|edge| edge.weight).collect();
    Ok((ranks(sources), weights(sources), ranks(destinations), weights(destinations)))
}

fn axes(dims: &[usize], periods: &[bool]) -> Vec<Axis> {
    dims.iter().zip(periods).map(|(&len, &periodic)| Axis { len, periodic }).collect()
}

fn graph(comm: &Comm, ends: &[usize], edges: WithLength<Vec<i32>>) -> Result<Graph> {
    Ok(comm.check_graph(ends, &edges(ends.last().copied().unwrap_or(0))?)?)
}

/// As [`edges`], where a rank may be `MPI_PROC_NULL`.
fn open_edges(comm: &Comm, name: &str, ranks: &[i32], weights: &Weights) -> Result<Vec<Edge>> {
    let stand_ins: Vec<_> = ranks.iter().map(|&rank| if rank == abi::PROC_NULL { 0 } else { rank }).collect();
    let open =
        |(edge, &rank)| if rank == abi::PROC_NULL { Edge { rank: Edge::NOBODY, ..edge } } else { edge };
    Ok(edges(comm, name, &stand_ins, weights)?.into_iter().zip(ranks).map(open).collect())
}

fn edges(comm: &Comm, name: &str, ranks: &[i32], weights: &Weights) -> Result<Vec<Edge>> {
    let edge = |(at, rank): (usize, &i32)| match u32::try_from(*rank) {
        Ok(rank) if rank < comm.size() => {
            Ok(Edge { rank, weight: weights.as_ref().map_or(1, |all| all[at] as u32) })
        }
        _ => {
            fail!(ERR_RANK, "{name}[{at}] is {rank}, but the communicator has ranks 0 to {}", comm.size() - 1)
        }
    };
    ranks.iter().enumerate().map(edge).collect()
}
