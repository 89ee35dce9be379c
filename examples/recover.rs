//! Heat spreading over a plate, in a job that outlives the death of any rank at any instant.
//!
//!     FERRY_FAULT_TOLERANCE=on cargo run --example recover [STEPS [RANK STEP]]
//!
//! `RANK` dies at `STEP`, or kill any rank from outside. Each rank keeps a checkpoint of its own band of rows and of a
//! neighbour's. After a death the survivors share the checkpoint's rows out again, and repeat the steps since then.

use std::f64::consts::PI;
use std::ops::Range;

use ferry::op::{Max, Min};
use ferry::{Comm, Result};

/// The temperature is zero on the ring of cells just outside the plate.
const WIDTH: usize = 96;
const HEIGHT: usize = 120;
/// In cells squared a step.
const DIFFUSIVITY: f64 = 0.2;
/// The steps between checkpoints.
const INTERVAL: usize = 100;
/// The plate starts as a sum of waves, each with so many half periods across and down.
const WAVES: [(f64, f64); 3] = [(1.0, 1.0), (3.0, 2.0), (2.0, 5.0)];
/// Of the peak temperature. One step too many or too few is far more.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, ferry::Element)]
struct Row {
    /// From 1.
    number: usize,
    cells: [f64; WIDTH + 2],
}

#[derive(Default)]
struct Checkpoint {
    step: usize,
    rows: Vec<Row>,
}

fn main() -> Result<()> {
    ferry::run_on(4, |mut comm| {
        let numbers: Vec<usize> = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
        let (steps, fatal_step) = match numbers[..] {
            _ if comm.size() > HEIGHT => return Err(format!("use at most {HEIGHT} ranks").into()),
            [] => (2000, None),
            [steps] => (steps, None),
            [steps, rank, step] => (steps, (rank == comm.rank()).then_some(step)),
            _ => return Err("the arguments are [STEPS [RANK STEP]]".into()),
        };
        let (mut checkpoint, mut intact) = (Checkpoint::default(), None);
        loop {
            let attempt =
                intact.take().map_or_else(|| restore(&comm, &checkpoint), Ok).and_then(|(step, band)| {
                    let end = steps.min(step + INTERVAL);
                    let band = simulate(&comm, band, step..end, fatal_step)?;
                    let is_right = end < steps || compare_with_exact(&comm, &band, end)?;
                    Ok((save(&comm, &band, end)?, band, is_right))
                });
            match &attempt {
                // Others may be waiting for this rank, and know of no death.
                Err(error) if error.calls_for_recovery() => comm.revoke(),
                Err(error) => return Err(error.clone().into()),
                Ok(_) => {}
            }
            // All keep the new checkpoint, or all keep the old one.
            if !matches!(comm.agree(attempt.is_ok().into()), Ok(1)) {
                comm = comm.shrink()?;
                continue;
            }
            let (saved, band, is_right) = attempt?;
            if saved.step == steps {
                return if is_right { Ok(()) } else { Err("the result is wrong".into()) };
            }
            (intact, checkpoint) = (Some((saved.step, band)), saved);
        }
    })
}

fn rows_of(rank: usize, ranks: usize) -> Range<usize> {
    1 + HEIGHT * rank / ranks..1 + HEIGHT * (rank + 1) / ranks
}

/// Each wave keeps its shape, and shrinks by its own factor at every step.
fn exact(number: usize, step: usize) -> Row {
    let wave = |(across, down): (f64, f64), x: usize| {
        let (a, b) = (across * PI / (WIDTH + 1) as f64, down * PI / (HEIGHT + 1) as f64);
        let factor = 1.0 - DIFFUSIVITY * (4.0 - 2.0 * a.cos() - 2.0 * b.cos());
        factor.powf(step as f64) * (a * x as f64).sin() * (b * number as f64).sin()
    };
    let cell = |x| if (1..=WIDTH).contains(&x) { WAVES.iter().map(|it| wave(*it, x)).sum() } else { 0.0 };
    Row { number, cells: std::array::from_fn(cell) }
}

fn simulate(
    comm: &Comm,
    mut band: Vec<Row>,
    steps: Range<usize>,
    fatal_step: Option<usize>,
) -> Result<Vec<Row>> {
    let (below, above) = (comm.rank().checked_sub(1), Some(comm.rank() + 1).filter(|it| *it < comm.size()));
    for step in steps {
        if Some(step) == fatal_step {
            std::process::exit(9);
        }
        let (mut previous, mut last) = ([0.0; WIDTH + 2], [0.0; WIDTH + 2]);
        ferry::scope(|scope| {
            scope.receive_into(comm.from(below), &mut previous[..])?;
            scope.receive_into(comm.from(above), &mut last[..])?;
            scope.send(comm.to(below), &band[0].cells[..])?;
            scope.send(comm.to(above), &band[band.len() - 1].cells[..])?;
            Ok(())
        })?;
        for y in 0..band.len() {
            let (now, next) = (band[y].cells, band.get(y + 1).map_or(last, |row| row.cells));
            for x in 1..=WIDTH {
                band[y].cells[x] +=
                    DIFFUSIVITY * (now[x - 1] + now[x + 1] + previous[x] + next[x] - 4.0 * now[x]);
            }
            previous = now;
        }
    }
    Ok(band)
}

/// This rank's band, and that of the rank before it in a ring.
fn save(comm: &Comm, band: &[Row], step: usize) -> Result<Checkpoint> {
    let (rank, ranks) = (comm.rank(), comm.size());
    let sending = comm.to((rank + 1) % ranks).tag(1).start_send(band.to_vec())?;
    let (mut rows, _) = comm.from((rank + ranks - 1) % ranks).tag(1).receive_vec()?;
    rows.extend(sending.wait()?);
    Ok(Checkpoint { step, rows })
}

/// A step, and this rank's band at it. That is the start if some row has lost both of its copies.
fn restore(comm: &Comm, checkpoint: &Checkpoint) -> Result<(usize, Vec<Row>)> {
    let share =
        |rank| checkpoint.rows.iter().filter(move |row| rows_of(rank, comm.size()).contains(&row.number));
    let shares: Vec<Vec<Row>> = (0..comm.size()).map(|rank| share(rank).copied().collect()).collect();
    let (mut band, own) = (comm.all_to_all_vecs(&shares)?.concat(), rows_of(comm.rank(), comm.size()));
    band.sort_by_key(|row| row.number);
    band.dedup_by_key(|row| row.number);
    let step = comm.all_reduce(&if band.len() == own.len() { checkpoint.step } else { 0 }, Min)?;
    if comm.rank() == 0 {
        println!("{} ranks go on from step {step}", comm.size());
    }
    Ok((step, if step == 0 { own.map(|number| exact(number, 0)).collect() } else { band }))
}

fn compare_with_exact(comm: &Comm, band: &[Row], step: usize) -> Result<bool> {
    let pairs = band.iter().flat_map(|row| row.cells.into_iter().zip(exact(row.number, step).cells));
    let own = pairs.fold([0.0; 2], |[error, peak]: [f64; 2], (found, exact)| {
        [error.max((found - exact).abs().min(f64::INFINITY)), peak.max(exact.abs())]
    });
    let [error, peak] = comm.all_reduce(&own, Max)?;
    let is_right = error <= TOLERANCE * peak;
    if comm.rank() == 0 {
        let verdict = if is_right { "correct" } else { "WRONG" };
        println!("largest error after {step} steps: {:.1e} of the peak: {verdict}", error / peak);
    }
    Ok(is_right)
}
