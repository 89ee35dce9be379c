//! Random nested datatypes against a naive type map.

mod model;

use fastrand::Rng;
use ferry_datatype::{Basic, Datatype, Region};
use model::{Map, random_type};

/// Runs `check(rng, datatype, count, the map of that many items)` on seeded cases.
fn for_random_types(check: impl Fn(&mut Rng, &Datatype, usize, &Map)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    for seed in (0..1000).map(Seed) {
        let mut rng = Rng::with_seed(seed.0);
        let datatype = random_type(&mut rng, 1 + seed.0 as usize % 4);
        let count = if datatype.size() < 40 { rng.usize(1..150) } else { rng.usize(1..6) };
        check(&mut rng, &datatype, count, &Map::of(&datatype).times(count));
    }
}

/// Random memory that covers a map's data and a margin.
struct Memory {
    bytes: Vec<u8>,
    origin: isize,
}

impl Memory {
    fn new(rng: &mut Rng, map: &Map) -> Memory {
        let mut bytes = vec![0; map.data().len() + 64];
        rng.fill(&mut bytes);
        Memory { bytes, origin: 32 - map.data().start }
    }

    fn region(&mut self, count: usize, datatype: &Datatype) -> Region {
        // SAFETY: the bytes cover the type map, and each test is done with the region before it reads them.
        unsafe { Region::new(self.bytes.as_mut_ptr().wrapping_offset(self.origin), count, datatype) }
    }

    fn gather(&self, map: &Map) -> Vec<u8> {
        map.bytes().iter().map(|at| self.bytes[(at + self.origin) as usize]).collect()
    }

    fn scattered(&self, map: &Map, packed: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        map.bytes().iter().zip(packed).for_each(|(at, byte)| bytes[(at + self.origin) as usize] = *byte);
        bytes
    }
}

fn pieces(rng: &mut Rng, len: usize) -> Vec<std::ops::Range<usize>> {
    let mut cuts: Vec<usize> = (0..rng.u8(..12)).map(|_| rng.usize(..=len)).chain([0, len]).collect();
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The displacement of each of some packed bytes, by way of the runs.
fn visited(datatype: &Datatype, count: usize, range: std::ops::Range<usize>) -> Vec<isize> {
    let mut bytes = Vec::new();
    // SAFETY: the region is never packed or unpacked.
    let region = unsafe { Region::new(std::ptr::null_mut(), count, datatype) };
    region.for_each_run(range.start, range.len(), |at, len| {
        assert!(len > 0 && bytes.last() != Some(&(at as isize).wrapping_sub(1)), "runs must be maximal");
        bytes.extend(at as isize..at as isize + len as isize);
    });
    bytes
}

#[test]
fn sizes_and_bounds_match() {
    for_random_types(|_, datatype, count, all| {
        let map = Map::of(datatype);
        assert_eq!(datatype.size(), map.bytes().len());
        assert_eq!((datatype.lower_bound(), datatype.extent()), (map.lower_bound(), map.extent()));
        assert_eq!(datatype.true_lower_bound(), map.data().start);
        assert_eq!(datatype.true_extent(), map.data().len() as isize);
        assert_eq!(datatype.span(count), Ok(all.data()));
    });
}

#[test]
fn packing_resumes_at_any_byte() {
    for_random_types(|rng, datatype, count, map| {
        let mut memory = Memory::new(rng, map);
        let expected = memory.gather(map);
        let region = memory.region(count, datatype);
        assert_eq!(region.to_vec(), expected);
        for piece in pieces(rng, region.len()) {
            let mut packed = vec![0xee; piece.len() + 32];
            region.pack(piece.start, &mut packed[..piece.len()]);
            assert_eq!(packed, [&expected[piece], &[0xee; 32]].concat());
        }
    });
}

#[test]
fn unpacking_resumes_at_any_byte_and_spares_the_gaps() {
    for_random_types(|rng, datatype, count, map| {
        let mut memory = Memory::new(rng, map);
        // Entries that overlap get the same bytes, since they may be stored in any order.
        let packed = Memory::new(rng, map).gather(map);
        let expected = memory.scattered(map, &packed);
        let region = memory.region(count, datatype);
        pieces(rng, packed.len()).into_iter().for_each(|piece| region.unpack(piece.start, &packed[piece]));
        assert!(memory.bytes == expected);
    });
}

#[test]
fn runs_cover_any_range() {
    for_random_types(|rng, datatype, count, map| {
        let bytes = map.bytes();
        for piece in pieces(rng, bytes.len()) {
            assert_eq!(visited(datatype, count, piece.clone()), bytes[piece]);
        }
    });
}

#[test]
fn regions_copy_between_layouts() {
    for_random_types(|rng, datatype, count, map| {
        let (other, other_count) = (random_type(rng, 2), rng.usize(..20));
        let other_map = Map::of(&other).times(other_count);
        if other_map.overlaps() {
            return;
        }
        let (mut source, mut target) = (Memory::new(rng, map), Memory::new(rng, &other_map));
        let expected = target.scattered(&other_map, &source.gather(map));
        let copied = target.region(other_count, &other).copy_from(&source.region(count, datatype));
        assert_eq!(copied, (count * datatype.size()).min(other_count * other.size()));
        assert!(target.bytes == expected);
    });
}

#[test]
fn elements_are_counted_in_any_prefix() {
    for_random_types(|_, datatype, _, map| {
        let mut bytes = 0;
        for (index, (basic, _)) in map.entries.iter().enumerate() {
            assert_eq!(datatype.elements_in(bytes), Some(index));
            assert_eq!(datatype.bytes_of_elements(index), Some(bytes));
            assert_eq!(datatype.elements_in(bytes + 1), (basic.size() == 1).then_some(index + 1));
            bytes += basic.size();
        }
    });
}

#[test]
fn external32_converts_element_by_element() {
    for_random_types(|rng, datatype, count, map| {
        let (mut packed, mut expected) = (Vec::new(), Vec::new());
        for &(basic, _) in &map.entries {
            let mut external: Vec<u8> = (0..basic.external_size()).map(|_| rng.u8(1..0x70)).collect();
            if basic == Basic::LongDouble {
                external[9..].fill(0);
            }
            let mut native = vec![0; basic.size()];
            basic.datatype().from_external32(&external, &mut native).unwrap();
            packed.extend(native);
            expected.extend(external);
        }
        assert_eq!(count * datatype.external_size(), expected.len());
        assert_eq!(datatype.external_layout().unwrap().size(), datatype.external_size());
        let (mut external, mut back) = (vec![0; expected.len()], vec![0; packed.len()]);
        assert_eq!(datatype.to_external32(&packed, &mut external), Ok((packed.len(), expected.len())));
        assert_eq!(datatype.from_external32(&external, &mut back), Ok((expected.len(), packed.len())));
        assert!(external == expected && back == packed);
    });
}

#[test]
fn an_encoding_keeps_the_layout() {
    for_random_types(|_, datatype, count, map| {
        let mut encoded = Vec::new();
        datatype.encode(&mut encoded);
        let decoded = Datatype::decode(&encoded).unwrap();
        assert_eq!(decoded.element(), datatype.element().or(Some(Basic::Packed)));
        assert_eq!(decoded.span(count), Ok(map.data()));
        assert_eq!(visited(&decoded, count, 0..count * decoded.size()), map.bytes());
    });
}

#[test]
fn a_damaged_encoding_is_refused_or_stays_within_its_span() {
    for_random_types(|rng, datatype, _, _| {
        let mut encoded = Vec::new();
        datatype.encode(&mut encoded);
        for _ in 0..8 {
            let mut damaged = encoded.clone();
            damaged[rng.usize(..encoded.len())] = rng.choice([0, 1, 2, 3, 0x7f, 0x80, 0xff]).unwrap();
            if rng.u8(..8) == 0 {
                damaged.truncate(rng.usize(..encoded.len()));
            }
            let Ok(decoded) = Datatype::decode(&damaged) else { continue };
            let (span, size) = (decoded.span(1).unwrap(), decoded.size());
            for range in [0..size.min(100), size.saturating_sub(100)..size] {
                assert!(visited(&decoded, 1, range).iter().all(|at| span.contains(at)));
            }
        }
    });
}
