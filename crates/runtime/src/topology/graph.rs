//! Graphs: whole on every rank, or distributed so that each knows only its own edges.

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

impl Graph {
    pub fn neighbours(&self, rank: u32) -> &[u32] {
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.edges[start..self.ends[rank as usize]]
    }
}
