//! Times packing and reduction on one core: `cargo run --release -p ferry-datatype --example speed`.

use std::hint::black_box;
use std::time::Instant;

use ferry_datatype::{Basic, Constructor, Counts, Datatype, Error, Kernel, Operation, Region};

const PACKED: usize = 64 << 10;

fn main() -> Result<(), Error> {
    let (mut memory, mut packed) = (vec![0u8; 8 * PACKED], vec![0u8; PACKED]);
    for (name, datatype) in layouts()? {
        let count = PACKED / datatype.size();
        assert!(datatype.span(count)?.end as usize <= memory.len());
        // SAFETY: the memory covers the span, and only the region uses it.
        let region = unsafe { Region::new(memory.as_mut_ptr(), count, &datatype) };
        let packed = &mut packed[..region.len()];
        report(&format!("pack 64 KiB, {name}"), || region.pack(0, black_box(&mut *packed)));
        report(&format!("unpack 64 KiB, {name}"), || region.unpack(0, black_box(packed)));
    }
    for (operation, basic) in [
        (Operation::Sum, Basic::Double),
        (Operation::Max, Basic::Float),
        (Operation::Min, Basic::Long),
        (Operation::Land, Basic::Int),
        (Operation::Sum, Basic::Char),
        (Operation::Prod, Basic::CDoubleComplex),
        (Operation::MaxLoc, Basic::DoubleInt),
    ] {
        let (kernel, len) =
            (Kernel::find(operation, basic.datatype())?, PACKED / basic.size() * basic.size());
        let name = format!("{} on 64 KiB of {}", operation.name(), basic.name());
        report(&name, || kernel.reduce(black_box(&memory[..len]), &mut packed[..len]));
    }
    report("find a kernel", || {
        black_box(Kernel::find(black_box(Operation::Sum), black_box(Basic::Double.datatype())).ok());
    });
    Ok(())
}

fn layouts() -> Result<Vec<(String, Datatype)>, Error> {
    let mut layouts = vec![("contiguous".into(), Basic::Byte.into())];
    for size in [1, 4, 8, 16, 24, 64, 256] {
        let vector = Datatype::vector(PACKED / size, size, 2 * size as isize, Basic::Byte.datatype())?;
        layouts.push((format!("blocks of {size}, stride {}", 2 * size), vector));
    }
    let members = [(1, 0, Basic::Int.into()), (3, 8, Basic::Double.into()), (1, 40, Basic::Int.into())];
    layouts.push(("structs with gaps".into(), Datatype::structure(members)?));
    let displacements = (0..PACKED as isize / 8).map(|index| 3 * index + fastrand::isize(0..3)).collect();
    let scattered = Constructor::IndexedBlock { length: 1, displacements, old: Basic::Double.into() };
    layouts.push(("scattered doubles".into(), Datatype::new(scattered, Counts::Int)?));
    Ok(layouts)
}

/// Prints the best of several rounds.
fn report(name: &str, mut work: impl FnMut()) {
    const REPEATS: u32 = 200;
    let round = |_| {
        let start = Instant::now();
        (0..REPEATS).for_each(|_| work());
        start.elapsed().as_secs_f64() / f64::from(REPEATS)
    };
    println!("{name:50} {:8.3} µs", 1e6 * (0..10).map(round).fold(f64::MAX, f64::min));
}
