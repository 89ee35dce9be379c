//! Making communicators that have a topology, and asking them for it.

use std::collections::BTreeMap;

use ferry_datatype::Operation;

use super::graph::{Adjacency, Edge, Graph};
use super::grid::{Axis, Grid};
use super::neighbours::{Neighbours, Topology};
use crate::{Comm, Error, ErrorClass, Group, Result};

impl Comm {
    pub fn neighbours(&self) -> Result<Neighbours> {
        let missing = || lacks("a topology", "MPI_Cart_create or MPI_Dist_graph_create_adjacent");
        Ok(self.topology().ok_or_else(missing)?.neighbours(self.rank()))
    }

    /// How many of the ranks a grid of these axes would take.
    pub fn grid_size(&self, axes: &[Axis]) -> Result<u32> {
        if let Some(at) = axes.iter().position(|axis| axis.len == 0) {
            return Err(Error::new(
                ErrorClass::Dims,
                format!("dims[{at}] is 0; fill it in with MPI_Dims_create"),
            ));
        }
        self.fit(axes.iter().try_fold(1usize, |size, axis| size.checked_mul(axis.len)))
    }

    /// Makes a grid. Ranks past the grid's size get `None`.
    pub fn create_grid(&self, axes: Vec<Axis>) -> Result<Option<Comm>> {
        self.lay_out(self.grid_size(&axes)?, Topology::Grid(Grid { axes }))
    }

    pub fn grid(&self) -> Result<&Grid> {
        match self.topology().map(|topology| &**topology) {
            Some(Topology::Grid(grid)) => Ok(grid),
            _ => Err(lacks("a Cartesian topology", "MPI_Cart_create")),
        }
    }

    /// Makes a grid of the ranks that differ from this one only along the kept axes.
    pub fn subgrid(&self, keep: &[bool]) -> Result<Comm> {
        let grid = self.grid()?;
        let (mut members, mut rank) = (vec![0], 0);
        for ((axis, at), keep) in grid.axes.iter().zip(grid.coordinates(self.rank())).zip(keep) {
            let steps = if *keep { 0..axis.len } else { at..at + 1 };
            rank = rank * steps.len() + at - steps.start;
            members = members
                .iter()
                .flat_map(|before| steps.clone().map(move |step| before * axis.len + step))
                .collect();
        }
        let group: Group = members.iter().map(|member| self.group().peer(*member as u32)).collect();
        let axes = grid.axes.iter().zip(keep).filter(|(_, keep)| **keep).map(|(axis, _)| *axis).collect();
        self.barrier()?;
        let context = self.next_context_for(&group, 0);
        let comm = Comm::new(self.runtime(), context, group, rank as u32)?;
        Ok(comm.with_topology(Some(Topology::Grid(Grid { axes }).into())))
    }

    /// Checks a graph against this communicator.
    pub fn check_graph(&self, ends: &[usize], edges: &[i32]) -> Result<Graph> {
        let nodes = self.fit(Some(ends.len()))?;
        if let Some(at) = ends.windows(2).position(|pair| pair[0] > pair[1]) {
            let message =
                format!("index[{}] is less than the entry before it; each is a running total", at + 1);
            return Err(Error::new(ErrorClass::Arg, message));
        }
        let check = |(at, edge): (usize, &i32)| {
            let refuse = || {
                Error::new(
                    ErrorClass::Rank,
                    format!("edges[{at}] is {edge}, but the graph has {nodes} nodes"),
                )
            };
            u32::try_from(*edge).ok().filter(|edge| *edge < nodes).ok_or_else(refuse)
        };
        Ok(Graph { ends: ends.into(), edges: edges.iter().enumerate().map(check).collect::<Result<_>>()? })
    }

    /// Makes a graph that every rank knows whole. Ranks past its size get `None`.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Comm>> {
        self.lay_out(graph.ends.len() as u32, Topology::Graph(graph))
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology().map(|topology| &**topology) {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(lacks("a graph topology", "MPI_Graph_create")),
        }
    }

    /// Makes a distributed graph, for which each rank gives its own edges.
    pub fn create_adjacent(&self, adjacency: Adjacency) -> Result<Comm> {
        self.require_intra()?;
        Ok(self.lay_out(self.size(), Topology::Distributed(adjacency))?.expect("every rank is in it"))
    }

    /// Makes a distributed graph, for which any rank gives any edges, each with the rank that it starts from.
    pub fn create_distributed(&self, edges: &[(u32, Edge)], weighted: bool) -> Result<Comm> {
        self.require_intra()?;
        let mut messages = BTreeMap::<u32, Vec<u8>>::new();
        for &(from, Edge { rank: to, weight }) in edges {
            for (receiver, words) in [(from, [0, to, weight]), (to, [1, from, weight])] {
                messages.entry(receiver).or_default().extend(words.map(u32::to_le_bytes).as_flattened());
            }
        }
        // A rank with no edges to give cannot always say whether the others' have weights.
        let [unweighted] = self.allreduce_words([(!weighted).into()], Operation::Max)?;
        let mut adjacency = Adjacency { weighted: unweighted == 0, ..Adjacency::default() };
        for words in self.deliver_bytes(&messages)?.as_chunks::<4>().0.as_chunks::<3>().0 {
            let [incoming, rank, weight] = words.map(u32::from_le_bytes);
            if incoming == 1 { &mut adjacency.sources } else { &mut adjacency.destinations }
                .push(Edge { rank, weight });
        }
        self.create_adjacent(adjacency)
    }

    pub fn adjacency(&self) -> Result<&Adjacency> {
        match self.topology().map(|topology| &**topology) {
            Some(Topology::Distributed(adjacency)) => Ok(adjacency),
            _ => Err(lacks("a distributed graph topology", "MPI_Dist_graph_create_adjacent")),
        }
    }

    /// Makes a communicator of the first `size` ranks.
    fn lay_out(&self, size: u32, topology: Topology) -> Result<Option<Comm>> {
        let group = if size == self.size() {
            self.group().clone()
        } else {
            Group::from_iter(self.group().peers().take(size as usize))
        };
        self.barrier()?;
        let context = self.next_context(0);
        let comm = (self.rank() < size)
            .then(|| Comm::new(self.runtime(), context, group, self.rank()))
            .transpose()?;
        Ok(comm.map(|comm| comm.with_topology(Some(topology.into()))))
    }

    /// Refuses a topology of more nodes than there are ranks. `None` is more than can be counted.
    fn fit(&self, nodes: Option<usize>) -> Result<u32> {
        self.require_intra()?;
        let shown = nodes.map_or("too many".into(), |nodes| nodes.to_string());
        let refuse = || {
            Error::new(
                ErrorClass::Arg,
                format!("the topology has {shown} nodes, and the communicator only {}", self.size()),
            )
        };
        nodes.filter(|nodes| *nodes <= self.size() as usize).map(|nodes| nodes as u32).ok_or_else(refuse)
    }
}

fn lacks(what: &str, maker: &str) -> Error {
    Error::new(ErrorClass::Topology, format!("the communicator does not have {what}; use one from {maker}"))
}
