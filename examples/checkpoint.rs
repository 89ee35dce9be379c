//! Ranks save their blocks of one field to one file, and then restore it cut up another way.
//!
//!     cargo run --example checkpoint -- field.bin

use std::ops::Range;

use ferry::{Axis, Grid, Result};

const SHAPE: [usize; 2] = [60, 90];
/// Where the field starts in the file.
const HEADER_BYTES: u64 = 64;

#[derive(Clone, Copy, Default, ferry::Element)]
struct Header {
    step: u64,
    shape: [usize; 2],
}

fn main() -> Result<()> {
    ferry::run_on(4, |world| {
        let path = std::env::args_os().nth(1).ok_or("name a file to write")?;

        let block = block_of(&world.grid([Axis::BOUNDED; 2])?, SHAPE);
        let mut file = world.create_file(&path)?;
        if world.rank() == 0 {
            file.at(0).write(&Header { step: 1000, shape: SHAPE })?;
        }
        file.view_block::<f64, 2>(HEADER_BYTES, SHAPE, block.clone())?;
        file.together_at(0).write(&field(block))?;
        file.close()?;

        let (mut file, mut header) = (world.open_file(&path)?, Header::default());
        file.together_at(0).read_into(&mut header)?;
        let strip = block_of(&world.grid([Axis::BOUNDED.with_len(1), Axis::BOUNDED])?, header.shape);
        let mut restored = vec![0.0; strip[0].len() * strip[1].len()];
        file.view_block::<f64, 2>(HEADER_BYTES, header.shape, strip.clone())?;
        file.together_at(0).read_into(&mut restored)?;

        assert_eq!(restored, field(strip));
        if world.rank() == 0 {
            println!("step {} was restored from {} bytes", header.step, file.size()?);
        }
        Ok(file.close()?)
    })
}

fn block_of(grid: &Grid<2>, shape: [usize; 2]) -> [Range<usize>; 2] {
    let (at, ranks) = (grid.coordinates(), grid.shape());
    [0, 1].map(|axis| shape[axis] * at[axis] / ranks[axis]..shape[axis] * (at[axis] + 1) / ranks[axis])
}

fn field([rows, columns]: [Range<usize>; 2]) -> Vec<f64> {
    rows.flat_map(|row| columns.clone().map(move |column| (row * SHAPE[1] + column) as f64)).collect()
}
