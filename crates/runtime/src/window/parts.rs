//! Every rank's part of a window, from which an endpoint is made when its target is first touched.

use ferry_collective::Series;

use super::bounds::Bounds;
use super::control::Slot;
use super::endpoint::Route;

/// Sizes and units take constant memory if they are regular. Addresses are kept only for the ranks of this host, since
/// messages and RDMA name offsets.
pub(super) struct Parts {
    sizes: Series,
    units: Series,
    is_dynamic: bool,
    /// The ranks that share this rank's segment, and the address of each one's part and the route to it, by slot.
    local_ranks: Series,
    bases: Series,
    routes: Series,
}

impl Parts {
    /// Takes all the parts, and the ranks that share the segment with their routes.
    pub fn new(parts: &[Bounds], local_ranks: &[u32], routes: &[Route]) -> Self {
        Self {
            sizes: parts.iter().map(|part| part.size).collect(),
            units: parts.iter().map(|part| part.unit).collect(),
            is_dynamic: parts[0].is_dynamic,
            local_ranks: local_ranks.iter().map(|rank| *rank as usize).collect(),
            bases: local_ranks.iter().map(|rank| parts[*rank as usize].base).collect(),
            routes: routes.iter().map(|route| *route as usize).collect(),
        }
    }

    /// A rank's part, the first route to it, and its slot if it has one.
    pub fn of(&self, rank: u32) -> (Bounds, Route, Option<Slot>) {
        let index = rank as usize;
        let slot = Some(self.local_ranks.count_below(index))
            .filter(|slot| *slot < self.local_ranks.len() && self.local_ranks.at(*slot) == index);
        let (base, route) = slot.map_or((0, Route::Remote), |slot| (self.bases.at(slot), self.route(slot)));
        let (size, unit) = (self.sizes.at(index), self.units.at(index));
        (Bounds { rank, base, size, unit, is_dynamic: self.is_dynamic }, route, slot.map(|slot| slot as Slot))
    }

    pub fn first_with_memory(&self) -> Option<u32> {
        self.sizes.iter().position(|size| size > 0).map(|rank| rank as u32)
    }

    /// The ranks whose parts this process can load and store, ascending.
    pub fn mapped_ranks(&self) -> impl Iterator<Item = u32> {
        let slots = (0..self.routes.len()).filter(|slot| self.route(*slot) == Route::Mapped);
        slots.map(|slot| self.local_ranks.at(slot) as u32)
    }

    fn route(&self, slot: usize) -> Route {
        [Route::Mapped, Route::Cma, Route::Remote][self.routes.at(slot)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regular_parts_of_many_ranks_take_constant_memory() {
        let sizes: [fn(u32) -> usize; 4] = [
            |_| 4096,
            |rank| if rank == 0 { 8 } else { 0 },
            |rank| if rank < 777 { 808 } else { 800 },
            |rank| if rank % 16 == 0 { 1 << 30 } else { 0 },
        ];
        let hosts: [Vec<u32>; 2] = [(300..400).collect(), (3..100_000).step_by(1000).collect()];
        for (size, local_ranks) in sizes.into_iter().flat_map(|size| hosts.iter().map(move |it| (size, it))) {
            // The addresses on other hosts are as scattered as a program's own are.
            let slot = |rank| local_ranks.binary_search(&rank).ok();
            let base = |rank| slot(rank).map_or((rank as usize).pow(3), |slot| (slot + 1) << 30);
            let part = |rank| Bounds { rank, base: base(rank), size: size(rank), unit: 8, is_dynamic: false };
            let parts =
                Parts::new(&Vec::from_iter((0..100_000).map(part)), local_ranks, &[Route::Mapped; 100]);

            let all = [&parts.sizes, &parts.units, &parts.local_ranks, &parts.bases, &parts.routes];
            assert!(all.map(Series::heap_bytes).iter().sum::<usize>() <= 256);
            assert!(parts.mapped_ranks().eq(local_ranks.iter().copied()));
            for rank in 0..100_000 {
                let (bounds, route, found) = parts.of(rank);
                assert_eq!((bounds.size, bounds.unit, found.map(usize::from)), (size(rank), 8, slot(rank)));
                let expected = found.map_or((0, Route::Remote), |_| (base(rank), Route::Mapped));
                assert_eq!((bounds.base, route), expected);
            }
        }
    }
}
