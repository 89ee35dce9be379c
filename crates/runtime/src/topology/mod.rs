//! Who a communicator's ranks count as their neighbours. Ferry never reorders ranks to suit a topology.

mod dimensions;
mod graph;
mod grid;

pub use dimensions::balanced_dimensions;
pub use graph::{Adjacency, Edge, Graph};
pub use grid::{Axis, Grid};

use ferry_datatype::Region;

use crate::{Call, Comm, Error, ErrorClass, Group, Result};

#[derive(Debug)]
pub enum Topology {
    Grid(Grid),
    Graph(Graph),
    Distributed(Adjacency),
}

/// In the order of a neighbourhood collective's blocks. `None` lies past the edge of a grid.
pub struct Neighbours {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
    on_grid: bool,
}

impl Comm {
    pub fn neighbours(&self) -> Result<Neighbours> {
        let ranks = |edges: &[Edge]| edges.iter().map(Edge::neighbour).collect();
        let both_ways =
            |ranks: Vec<_>, on_grid| Neighbours { sources: ranks.clone(), destinations: ranks, on_grid };
        Ok(match self.topology().map(|topology| &**topology) {
            Some(Topology::Grid(grid)) => both_ways(grid.neighbours(self.rank()), true),
            Some(Topology::Graph(graph)) => {
                both_ways(graph.neighbours(self.rank()).iter().copied().map(Some).collect(), false)
            }
            Some(Topology::Distributed(edges)) => Neighbours {
                sources: ranks(&edges.sources),
                destinations: ranks(&edges.destinations),
                on_grid: false,
            },
            None => return Err(lacks("a topology", "MPI_Cart_create or MPI_Dist_graph_create_adjacent")),
        })
    }

    /// A communicator of the first `size` ranks.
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

impl Neighbours {
    /// Sends block `i` of `send` to destination `i`, and receives block `i` of `receive` from source `i`.
    pub fn exchange(&self, send: impl Fn(usize) -> Region, receive: impl Fn(usize) -> Region) -> Call {
        // What goes down an axis arrives from above. That matters where one rank is on both sides.
        let order = |at: usize| at ^ usize::from(self.on_grid);
        let receives = (0..self.sources.len())
            .map(order)
            .filter_map(|at| Some((self.sources[at]? as usize, receive(at))));
        let sends =
            self.destinations.iter().enumerate().filter_map(|(at, to)| Some(((*to)? as usize, send(at))));
        Call::Neighbours { sends: sends.collect(), receives: receives.collect() }
    }
}

fn lacks(what: &str, maker: &str) -> Error {
    Error::new(ErrorClass::Topology, format!("the communicator does not have {what}; use one from {maker}"))
}
