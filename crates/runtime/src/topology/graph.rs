//! Graphs: whole on every rank, or distributed so that each knows only its own edges.

use std::collections::BTreeMap;

use ferry_datatype::Operation;

use super::{Topology, lacks};
use crate::{Comm, Error, ErrorClass, Result};

#[derive(Debug)]
pub struct Graph {
    /// For each node, how many edges it and the earlier nodes have.
    pub ends: Vec<usize>,
    pub edges: Vec<u32>,
}

#[derive(Debug, Default)]
pub struct Adjacency {
    pub sources: Vec<Edge>,
    pub destinations: Vec<Edge>,
    pub weighted: bool,
}

/// The rank at the other end, and the weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub rank: u32,
    pub weight: u32,
}

impl Edge {
    /// The rank of an edge that leads nowhere, as one past the end of a grid does.
    pub const NOBODY: u32 = u32::MAX;

    pub fn neighbour(&self) -> Option<u32> {
        (self.rank != Self::NOBODY).then_some(self.rank)
    }
}

impl Comm {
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

    /// Ranks past the graph's size get `None`.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Comm>> {
        self.lay_out(graph.ends.len() as u32, Topology::Graph(graph))
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology().map(|topology| &**topology) {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(lacks("a graph topology", "MPI_Graph_create")),
        }
    }

    /// Each rank gives its own edges.
    pub fn create_adjacent(&self, adjacency: Adjacency) -> Result<Comm> {
        self.require_intra()?;
        Ok(self.lay_out(self.size(), Topology::Distributed(adjacency))?.expect("every rank is in it"))
    }

    /// Any rank gives any edges, each with the rank that it starts from.
    pub fn create_distributed(&self, edges: &[(u32, Edge)], weighted: bool) -> Result<Comm> {
        self.require_intra()?;
        let mut letters = BTreeMap::<u32, Vec<u8>>::new();
        for &(from, Edge { rank: to, weight }) in edges {
            for (reader, words) in [(from, [0, to, weight]), (to, [1, from, weight])] {
                letters.entry(reader).or_default().extend(words.map(u32::to_le_bytes).as_flattened());
            }
        }
        // A rank with no edges to give cannot always say whether the others' have weights.
        let [unweighted] = self.allreduce_words([(!weighted).into()], Operation::Max)?;
        let mut adjacency = Adjacency { weighted: unweighted == 0, ..Adjacency::default() };
        for words in self.deliver_bytes(&letters)?.as_chunks::<4>().0.as_chunks::<3>().0 {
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
}

impl Graph {
    pub fn neighbours(&self, rank: u32) -> &[u32] {
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.edges[start..self.ends[rank as usize]]
    }
}
