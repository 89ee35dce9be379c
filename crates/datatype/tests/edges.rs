//! Known values, limits and bad input.

use ferry_datatype::{
    Basic, Combiner, Constructor, Counts, Darray, Datatype, Distribution, Error, F90, Integer, MAX_DEPTH,
    Order, Region, Subarray, TypeClass,
};

const BYTE: &Datatype = Basic::Byte.datatype();
const DOUBLE: &Datatype = Basic::Double.datatype();

fn runs(datatype: &Datatype, offset: usize, len: usize) -> Vec<(usize, usize)> {
    let mut runs = Vec::new();
    // SAFETY: the region is never packed or unpacked.
    let region = unsafe { Region::new(std::ptr::null_mut(), 1, datatype) };
    region.for_each_run(offset, len, |at, len| runs.push((at.addr(), len)));
    runs
}

fn encoded(datatype: &Datatype) -> Vec<u8> {
    let mut bytes = Vec::new();
    datatype.encode(&mut bytes);
    bytes
}

#[test]
fn pairs_have_the_layout_of_c_structs() {
    use Basic::*;
    for (pair, size, extent) in
        [(FloatInt, 8, 8), (DoubleInt, 12, 16), (ShortInt, 6, 8), (LongDoubleInt, 20, 32)]
    {
        assert_eq!((pair.datatype().size(), pair.datatype().extent()), (size, extent));
    }
    assert_eq!(runs(ShortInt.datatype(), 0, 6), [(0, 2), (4, 4)]);
    assert_eq!((Basic::pair(Double, Int), Basic::pair(Int, Double)), (Some(DoubleInt), None));
}

#[test]
fn each_marker_sets_one_bound_and_sticks() {
    let bounds = |blocks: &[(isize, &Datatype)]| {
        let one = Datatype::structure(blocks.iter().map(|&(at, old)| (1, at, old.clone()))).unwrap();
        let two = Datatype::contiguous(2, &one).unwrap();
        [one.lower_bound(), one.upper_bound(), two.lower_bound(), two.upper_bound()]
    };
    let (lb, int, ub) = (Basic::Lb.datatype(), Basic::Int.datatype(), Basic::Ub.datatype());
    assert_eq!(bounds(&[(-3, lb), (0, int), (6, ub)]), [-3, 6, -3, 15]);
    assert_eq!(bounds(&[(4, int), (0, lb)]), [0, 8, 0, 16]);
    assert_eq!(bounds(&[(4, int), (5, ub)]), [4, 5, 4, 6]);
}

#[test]
fn a_billion_blocks_take_constant_memory() {
    let vector = Datatype::vector(1_000_000_000, 1, 2, DOUBLE).unwrap();
    let nested = Datatype::vector(1_000_000, 1, 3, &vector).unwrap();
    assert_eq!(runs(&vector, 7_999_999_990, 10), [(15_999_999_974, 2), (15_999_999_984, 8)]);
    assert_eq!(runs(&nested, nested.size() - 1, 1), [(nested.extent() as usize - 1, 1)]);
    assert!(encoded(&nested).len() < 200);
}

#[test]
fn a_type_used_twice_at_each_level_stays_small() {
    let mut datatype = Datatype::vector(2, 1, 2, BYTE).unwrap();
    for _ in 0..50 {
        let second = datatype.extent() + 1;
        datatype = Datatype::structure([(1, 0, datatype.clone()), (1, second, datatype)]).unwrap();
    }
    assert_eq!(Datatype::decode(&encoded(&datatype)).unwrap().size(), 1 << 51);
    assert_eq!(datatype.external_layout().unwrap().extent(), datatype.extent());
}

#[test]
fn the_deepest_type_works_and_a_deeper_one_is_refused() {
    let deepen = |old: &Datatype| Datatype::structure([(1, 0, Basic::Char.into()), (1, 2, old.clone())]);
    let deepest = (0..MAX_DEPTH).fold(BYTE.clone(), |old, _| deepen(&old).unwrap());
    assert_eq!(deepen(&deepest), Err(Error::TooDeep));
    let decoded = Datatype::decode(&encoded(&deepest)).unwrap();
    assert_eq!(runs(&decoded, MAX_DEPTH, 1), [(2 * MAX_DEPTH, 1)]);
    assert_eq!(deepest.to_external32(&[0; MAX_DEPTH + 1], &mut [0; MAX_DEPTH + 1]).unwrap().1, MAX_DEPTH + 1);
    assert_eq!(deepest.external_layout().unwrap().extent(), deepest.extent());
}

#[test]
fn an_extent_covers_the_padding_of_its_items() {
    let hvector = |count, length, stride, old| {
        Datatype::new(Constructor::Hvector { count, length, stride, old }, Counts::Int).unwrap()
    };
    let odd = hvector(3, 4, 25, Basic::Int.into());
    let nested = hvector(2, 3, 4 * odd.extent() + 1, odd.clone());
    assert_eq!((odd.extent(), nested.true_extent(), nested.extent()), (68, 475, 480));
}

#[test]
fn overflow_is_an_error() {
    let huge = Datatype::contiguous(1 << 59, DOUBLE).unwrap();
    for result in [
        Datatype::contiguous(2, &huge),
        Datatype::contiguous(usize::MAX, BYTE),
        Datatype::vector(2, 1, isize::MAX, DOUBLE),
        Datatype::vector(2, 1, 0, &huge),
        Datatype::resized(1, isize::MAX, BYTE),
        Datatype::structure([(1, isize::MAX, BYTE.clone())]),
        Datatype::structure([(1, isize::MAX, Basic::Lb.into()), (1, -9, BYTE.clone())]),
        Datatype::structure([(1, isize::MIN, BYTE.clone()), (1, 1, BYTE.clone())]),
        Datatype::structure([(1, 0, huge.clone()), (1, 0, huge.clone())]),
    ] {
        assert_eq!(result, Err(Error::Overflow));
    }
    assert_eq!((huge.packed_size(1), huge.packed_size(2)), (Ok(1 << 62), Err(Error::Overflow)));
}

#[test]
fn extreme_arguments_give_a_usable_type_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut types =
        [Basic::Byte, Basic::Double, Basic::ShortInt, Basic::Lb, Basic::Ub].map(Datatype::from).to_vec();
    for _ in 0..30_000 {
        let Ok(datatype) = Datatype::new(extreme_constructor(&mut random, &types), Counts::Large) else {
            continue;
        };
        assert_eq!(datatype.upper_bound() - datatype.lower_bound(), datatype.extent());
        assert_eq!(
            datatype.elements_in(datatype.size()).and_then(|it| datatype.bytes_of_elements(it)),
            Some(datatype.size())
        );
        assert_eq!(
            datatype.external_layout().map_or(datatype.external_size(), |it| it.size()),
            datatype.external_size()
        );
        assert_eq!(
            Datatype::decode(&encoded(&datatype)).map_or(datatype.size(), |it| it.size()),
            datatype.size()
        );
        let tail = datatype.size().min(9);
        assert_eq!(
            runs(&datatype, datatype.size() - tail, tail).iter().map(|run| run.1).sum::<usize>(),
            tail
        );
        types.truncate(5 + random.usize(..40));
        types.push(datatype);
    }
}

fn extreme_constructor(random: &mut fastrand::Rng, types: &[Datatype]) -> Constructor {
    let [a, b, c, d] = [(); 4].map(|()| match random.u8(..5) {
        0 => isize::MAX as usize - random.usize(..20),
        1 => 1 << random.u8(..63),
        _ => random.usize(..4),
    });
    let [x, y] = [c, d].map(|n| if random.bool() { n as isize } else { !n as isize });
    let [old, other] = [(); 2].map(|()| types[random.usize(..types.len())].clone());
    let (lengths, displacements, order) = (vec![a, b], vec![x, y], Order::C);
    match random.u8(..7) {
        0 => Constructor::Vector { count: a, length: b, stride: x, old },
        1 => Constructor::Hvector { count: a, length: b, stride: x, old },
        2 => Constructor::Indexed { lengths, displacements, old },
        3 => Constructor::Struct { lengths, displacements, types: vec![old, other] },
        4 => Constructor::Resized { lower_bound: x, extent: y, old },
        5 => {
            let array = Subarray { sizes: lengths, subsizes: vec![c, b / 2], starts: vec![d, b / 2], order };
            Constructor::Subarray { array, old }
        }
        _ => {
            let distributions = vec![Distribution::Cyclic, Distribution::Block];
            let (size, dargs, psizes) = (d.wrapping_mul(2), vec![Some(c), None], vec![d, 2]);
            let array = Darray { size, rank: d / 2, gsizes: lengths, distributions, dargs, psizes, order };
            Constructor::Darray { array, old }
        }
    }
}

#[test]
fn a_copy_that_memory_cannot_hold_is_an_error() {
    let (mut byte, repeated) = (0, Datatype::vector(1 << 60, 1, 0, BYTE).unwrap());
    // SAFETY: every element is that one byte.
    let region = unsafe { Region::new(&raw mut byte, 1, &repeated) };
    assert_eq!(region.try_to_vec(), Err(Error::NoMemory(1 << 60)));
}

#[test]
fn every_block_size_packs() {
    let mut memory: Vec<u8> = (0..2000).map(|i| (i % 251) as u8).collect();
    for size in 0..140 {
        let expected: Vec<u8> = memory.chunks(150).take(11).flat_map(|row| &row[..size]).copied().collect();
        let vector = Datatype::vector(11, size, 150, BYTE).unwrap();
        // SAFETY: the memory covers eleven rows.
        let region = unsafe { Region::new(memory.as_mut_ptr(), 1, &vector) };
        drop(vector);
        assert_eq!(region.to_vec(), expected);
    }
}

#[test]
#[should_panic(expected = "end past a region of 4 bytes")]
fn a_region_checks_its_bounds() {
    let mut memory = [0; 8];
    // SAFETY: the memory outlives the region.
    unsafe { Region::bytes(memory.as_mut_ptr(), 4) }.unpack(2, &[1; 3]);
}

#[test]
fn external32_has_the_standard_bytes() {
    let convert = |basic: Basic, native: &[u8], external: &[u8]| {
        let (mut out, mut back) = (vec![0; external.len()], vec![0xee; native.len()]);
        basic.datatype().to_external32(native, &mut out).unwrap();
        basic.datatype().from_external32(external, &mut back).unwrap();
        assert_eq!((&out[..], &back[..]), (external, native), "{basic:?}");
    };
    convert(Basic::Long, &(-2i64).to_le_bytes(), &[0xff, 0xff, 0xff, 0xfe]);
    convert(Basic::UnsignedLong, &0xffff_fffe_u64.to_le_bytes(), &[0xff, 0xff, 0xff, 0xfe]);
    convert(Basic::Wchar, &[0xac, 0x20, 0, 0], &[0x20, 0xac]);
    convert(Basic::Complex, &[1, 2, 3, 4, 5, 6, 7, 8], &[4, 3, 2, 1, 8, 7, 6, 5]);
    convert(Basic::ShortInt, &[1, 2, 3, 4, 5, 6], &[2, 1, 6, 5, 4, 3]);
    let quad: u128 = 0x3fff_8000 << 96;
    let native = if cfg!(target_arch = "x86_64") { 0x3fff_c000 << 48 } else { quad };
    convert(Basic::LongDouble, &native.to_le_bytes(), &quad.to_be_bytes());
}

#[test]
fn contents_follow_the_form_of_the_call() {
    let call =
        Constructor::Hindexed { lengths: vec![1, 2], displacements: vec![-8, 16], old: DOUBLE.clone() };
    let (int, large) =
        (Datatype::new(call.clone(), Counts::Int).unwrap(), Datatype::new(call, Counts::Large).unwrap());
    let (int, large) = (int.contents(), large.contents());
    assert_eq!((int.combiner, int.types), (Combiner::Hindexed, std::slice::from_ref(DOUBLE)));
    assert_eq!((int.integers, int.addresses), ([2, 1, 2].map(Integer::Value).to_vec(), vec![-8, 16]));
    assert_eq!(
        (large.integers.len(), large.addresses.len(), large.large_counts),
        (0, 0, vec![2, 1, 2, -8, 16])
    );
}

#[test]
fn fortran_kinds_are_the_smallest_that_suffice() {
    let element = |kind| Datatype::f90(kind).ok()?.element();
    assert_eq!(element(F90::Real { precision: Some(6), range: Some(38) }), Some(Basic::Real8));
    assert_eq!(element(F90::Complex { precision: Some(30), range: None }), Some(Basic::Complex32));
    assert_eq!(element(F90::Real { precision: None, range: None }), None);
    assert_eq!(
        (element(F90::Integer { range: 9 }), element(F90::Integer { range: 39 })),
        (Some(Basic::Integer4), None)
    );
    assert_eq!((TypeClass::Real.with_size(8), TypeClass::Real.with_size(3)), (Some(Basic::Real8), None));
}
