//! The three kinds of topology, and the neighbours that each gives a rank.

use ferry_collective::Call;
use ferry_datatype::Region;

use super::graph::{Adjacency, Edge, Graph};
use super::grid::Grid;

#[derive(Debug)]
pub enum Topology {
    Grid(Grid),
    Graph(Graph),
    Distributed(Adjacency),
}

/// A rank's neighbours, in the order of a neighbourhood collective's blocks. `None` lies past the edge of a grid.
pub struct Neighbours {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
    on_grid: bool,
}

impl Topology {
    pub(super) fn neighbours(&self, rank: u32) -> Neighbours {
        let ranks = |edges: &[Edge]| edges.iter().map(Edge::neighbour).collect();
        let both_ways =
            |ranks: Vec<_>, on_grid| Neighbours { sources: ranks.clone(), destinations: ranks, on_grid };
        match self {
            Self::Grid(grid) => both_ways(grid.neighbours(rank), true),
            Self::Graph(graph) => {
                both_ways(graph.neighbours(rank).iter().copied().map(Some).collect(), false)
            }
            Self::Distributed(edges) => Neighbours {
                sources: ranks(&edges.sources),
                destinations: ranks(&edges.destinations),
                on_grid: false,
            },
        }
    }
}

impl Neighbours {
    /// Sends block `i` of `send` to destination `i`, and receives block `i` of `receive` from source `i`.
    pub fn exchange(&self, send: impl Fn(usize) -> Region, receive: impl Fn(usize) -> Region) -> Call {
        let receives = self.arrivals().map(|(from, at)| (from, receive(at)));
        let sends =
            self.destinations.iter().enumerate().filter_map(|(at, to)| Some(((*to)? as usize, send(at))));
        Call::Neighbours { sends: sends.collect(), receives: receives.collect() }
    }

    /// The block of each of an exchange's sends, and of each of its receives.
    pub(crate) fn blocks(&self) -> (Vec<usize>, Vec<usize>) {
        let sends = (0..self.destinations.len()).filter(|at| self.destinations[*at].is_some());
        (sends.collect(), self.arrivals().map(|(_, at)| at).collect())
    }

    /// Each source with its block, in the order in which their messages match.
    fn arrivals(&self) -> impl Iterator<Item = (usize, usize)> {
        // What goes down an axis arrives from above. That matters where one rank is on both sides.
        let order = (0..self.sources.len()).map(|at| at ^ usize::from(self.on_grid));
        order.filter_map(|at| Some((self.sources[at]? as usize, at)))
    }
}
