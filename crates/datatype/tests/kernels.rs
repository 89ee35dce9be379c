//! Every operation on every predefined type, against arithmetic on small integers, which every format holds exactly.

use fastrand::Rng;
use ferry_datatype::{Basic, Class, Datatype, Error, Kernel, Operation};

/// A number; or a complex number's parts; or a value and its index.
type Element = (i64, i64);

fn expected(operation: Operation, class: Class, a: Element, b: Element) -> Option<Element> {
    use Operation::*;
    let unsigned = matches!(class, Class::Unsigned | Class::Byte);
    let integer = unsigned || class == Class::Signed;
    let real = integer || matches!(class, Class::Real | Class::Bfloat | Class::LongDouble);
    let number = real || matches!(class, Class::Complex | Class::LongDoubleComplex);
    let logical = integer || class == Class::Logical;
    // An unsigned type reads a negative number as a large one.
    let rank = |n: &Element| if unsigned { i128::from(n.0 as u64) } else { i128::from(n.0) };
    Some(match (operation, class) {
        (Replace, _) => a,
        (NoOp, _) => b,
        (Sum, _) if number => (a.0 + b.0, a.1 + b.1),
        (Prod, _) if number => (a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0),
        (Min, _) if real => std::cmp::min_by_key(a, b, rank),
        (Max, _) if real => std::cmp::max_by_key(a, b, rank),
        (Band, _) if integer => (a.0 & b.0, 0),
        (Bor, _) if integer => (a.0 | b.0, 0),
        (Bxor, _) if integer => (a.0 ^ b.0, 0),
        (Land, _) if logical => ((a.0 != 0 && b.0 != 0).into(), 0),
        (Lor, _) if logical => ((a.0 != 0 || b.0 != 0).into(), 0),
        (Lxor, _) if logical => (((a.0 != 0) != (b.0 != 0)).into(), 0),
        (MinLoc | MaxLoc, Class::Pair(value, _)) if value.class() == Class::Complex => return None,
        (MinLoc, Class::Pair(..)) => a.min(b),
        (MaxLoc, Class::Pair(..)) => std::cmp::min_by_key(a, b, |n| (-n.0, n.1)),
        _ => return None,
    })
}

fn random(rng: &mut Rng, class: Class) -> Element {
    // No floating-point factor is zero, so no product is a negative zero.
    let mut nonzero = || rng.choice([-3, -2, -1, 1, 2, 3]).unwrap();
    match class {
        Class::Complex | Class::LongDoubleComplex | Class::Pair(..) => (nonzero(), nonzero()),
        Class::Real | Class::Bfloat | Class::LongDouble => (nonzero(), 0),
        _ => (rng.i64(-3..4), 0),
    }
}

fn bytes(class: Class, size: usize, (n, second): Element) -> Vec<u8> {
    let both = |a: (Class, usize), b: (Class, usize)| {
        [bytes(a.0, a.1, (n, 0)), bytes(b.0, b.1, (second, 0))].concat()
    };
    match class {
        Class::Pair(value, index) => both((value.class(), value.size()), (index.class(), index.size())),
        Class::Complex => both((Class::Real, size / 2), (Class::Real, size / 2)),
        Class::LongDoubleComplex => both((Class::LongDouble, 16), (Class::LongDouble, 16)),
        Class::LongDouble => {
            let mut native = vec![0; 16];
            Basic::LongDouble.datatype().from_external32(&ieee(n, 16).to_be_bytes(), &mut native).unwrap();
            native
        }
        Class::Real => ieee(n, size).to_le_bytes()[..size].to_vec(),
        Class::Bfloat => ieee(n, 4).to_le_bytes()[2..4].to_vec(),
        _ => i128::from(n).to_le_bytes()[..size].to_vec(),
    }
}

fn ieee(n: i64, size: usize) -> u128 {
    let Some(exponent) = n.unsigned_abs().checked_ilog2() else { return 0 };
    let exponent_bits = [5, 8, 11, 15][size.ilog2() as usize - 1];
    let fraction_bits = 8 * size as u32 - 1 - exponent_bits;
    let fraction = (u128::from(n.unsigned_abs()) - (1 << exponent)) << (fraction_bits - exponent);
    let biased = u128::from(exponent + (1 << (exponent_bits - 1)) - 1);
    u128::from(n < 0) << (8 * size - 1) | biased << fraction_bits | fraction
}

#[test]
fn every_operation_on_every_type() {
    let mut rng = Rng::with_seed(1);
    for basic in Basic::ALL.into_iter().filter(|basic| basic.size() > 0) {
        for operation in Operation::ALL {
            let class = basic.class();
            let kernel = Kernel::find(operation, basic.datatype());
            if expected(operation, class, (0, 0), (0, 0)).is_none() {
                assert_eq!(kernel.unwrap_err(), Error::Unsuited(operation, basic));
                continue;
            }
            for count in [0, 1, 7, 64, 139] {
                // A leading byte misaligns the elements, and a trailing one shows an overrun.
                let mut buffers = [vec![9], vec![9], vec![9]];
                for _ in 0..count {
                    let (a, b) = (random(&mut rng, class), random(&mut rng, class));
                    for (buffer, n) in
                        buffers.iter_mut().zip([a, b, expected(operation, class, a, b).unwrap()])
                    {
                        buffer.extend(bytes(class, basic.size(), n));
                    }
                }
                buffers.iter_mut().for_each(|buffer| buffer.push(9));
                for out in 0..3 {
                    let mut work = [buffers[0].clone(), buffers[1].clone(), vec![9; buffers[0].len()]];
                    let at = work.each_mut().map(|buffer| buffer[1..].as_mut_ptr());
                    // SAFETY: each buffer holds `count` elements after its first byte.
                    unsafe { kernel.as_ref().unwrap().combine(at[0], at[1], at[out], count * basic.size()) };
                    assert_eq!(
                        work[out], buffers[2],
                        "{operation:?} on {count} of {basic:?}, into buffer {out}"
                    );
                }
            }
        }
    }
}

#[test]
fn derived_types_need_one_element_type() {
    let column = Datatype::vector(2, 1, 3, Basic::Int16.datatype()).unwrap();
    let uniform =
        Datatype::structure([(1, 0, column.clone()), (0, 0, Basic::Float.into()), (1, 9, Basic::Ub.into())]);
    let mut sums = [1, 0, 0xff, 0];
    Kernel::find(Operation::Sum, &uniform.unwrap()).unwrap().reduce(&[2, 0, 1, 0], &mut sums);
    assert_eq!(sums, [3, 0, 0, 1]);

    let mixed =
        Datatype::structure([(1, 0, column.clone()), (1, 8, Basic::Float.into()), (1, 12, column)]).unwrap();
    assert_eq!(Kernel::find(Operation::Sum, &mixed).unwrap_err(), Error::Mixed(Operation::Sum));
    assert_eq!(Kernel::find(Operation::Replace, &mixed).unwrap().element_size(), 1);
}
