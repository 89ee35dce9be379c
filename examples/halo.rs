//! Conway's Life on a torus that is cut into a block for each rank. Neighbours trade halos before each step.
//!
//!     cargo run --example halo

use ferry::op::Sum;
use ferry::{Axis, Grid, Result, Strided};

/// A block's side, without its halo and with it.
const SIDE: usize = 8;
const WIDTH: usize = SIDE + 2;
const STEPS: usize = 40;
/// It moves one cell down and to the right every four steps.
const GLIDER: [[usize; 2]; 5] = [[0, 1], [1, 2], [2, 0], [2, 1], [2, 2]];

fn main() -> Result<()> {
    ferry::run_on(4, |world| {
        let grid = world.grid([Axis::PERIODIC; 2])?;
        let mut cells = glider(&grid, 0);
        for _ in 0..STEPS {
            // Whole rows go second, and so carry the corners.
            exchange(&grid, 1, &mut cells)?;
            exchange(&grid, 0, &mut cells)?;
            cells = block(|row, column| lives(&cells, row, column));
        }
        assert_eq!(cells, glider(&grid, STEPS / 4));
        if let Some(alive) =
            world.reduce(0, &cells.iter().map(|cell| usize::from(*cell)).sum::<usize>(), Sum)?
        {
            println!("{alive} cells glided {} places on {:?} blocks", STEPS / 4, grid.shape());
        }
        Ok(())
    })
}

fn exchange(grid: &Grid<2>, axis: usize, cells: &mut [u8]) -> Result<()> {
    let cut = [Strided::split_at_row, Strided::split_at_column][axis];
    let (mut halo_before, rest) = cut(Strided::new_mut(cells, WIDTH), 1);
    let (first, rest) = cut(rest, 1);
    let (last, mut halo_after) = cut(cut(rest, SIDE - 2).1, 1);
    let [before, after] = [-1, 1].map(|step| grid.neighbour(axis, step));
    ferry::scope(|scope| {
        scope.receive_into(grid.from(before).tag(1), &mut halo_before)?;
        scope.receive_into(grid.from(after).tag(2), &mut halo_after)?;
        scope.send(grid.to(after).tag(1), &last)?;
        scope.send(grid.to(before).tag(2), &first)?;
        Ok(())
    })
}

fn lives(cells: &[u8], row: usize, column: usize) -> bool {
    let nearby: u8 = (row - 1..=row + 1).flat_map(|row| &cells[row * WIDTH + column - 1..][..3]).sum();
    nearby == 3 || nearby == 4 && cells[row * WIDTH + column] == 1
}

/// This rank's block of a world that holds one glider.
fn glider(grid: &Grid<2>, moved: usize) -> Vec<u8> {
    let alive = GLIDER.map(|cell| [0, 1].map(|axis| (cell[axis] + moved) % (grid.shape()[axis] * SIDE)));
    let [top, left] = grid.coordinates().map(|at| at * SIDE);
    block(|row, column| alive.contains(&[top + row - 1, left + column - 1]))
}

/// A block with an empty halo.
fn block(is_alive: impl Fn(usize, usize) -> bool) -> Vec<u8> {
    let cell =
        |row, column| (1..=SIDE).contains(&row) && (1..=SIDE).contains(&column) && is_alive(row, column);
    (0..WIDTH * WIDTH).map(|at| cell(at / WIDTH, at % WIDTH).into()).collect()
}
