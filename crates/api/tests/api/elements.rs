use ferry::{Comm, Element, ErrorKind, Result, Strided};

use crate::{Cell, assert_fails, cell};

#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Pair<T>(T, T);

/// Rust puts `wide` first.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Reordered {
    narrow: u16,
    wide: u32,
    other: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C, packed)]
struct Tight(u8, u64);

#[derive(Clone, Copy, Debug, PartialEq, Element)]
enum Only {
    One = -7,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C, align(64))]
struct Aligned<const N: usize>([u8; N]);

/// Gives the bytes that one element takes.
fn round_trip<T: Element + PartialEq + std::fmt::Debug>(world: &Comm, value: T) -> Result<usize> {
    world.to(0).buffered().send(&[value; 3][..])?;
    let (arrived, status) = world.from(0).receive_vec::<T>()?;
    assert_eq!(arrived, [value; 3]);
    Ok(status.bytes() / 3)
}

#[ferry::test(ranks = 1)]
fn elements_travel_whole_and_without_padding(world: Comm) -> Result<()> {
    assert_eq!(round_trip(&world, cell(3))?, 10);
    assert_eq!(round_trip(&world, Pair(Pair(1i8, -2), Pair(3, 4)))?, 4);
    assert_eq!(round_trip(&world, Reordered { narrow: 1, wide: 2, other: 3 })?, 8);
    assert_eq!(round_trip(&world, Tight(1, u64::MAX))?, 9);
    assert_eq!(round_trip(&world, Only::One)?, 4);
    assert_eq!(round_trip(&world, Aligned([9; 3]))?, 3);
    assert_eq!(round_trip(&world, ('é', [true, false], 1u128 << 100))?, 22);
    world.to(0).buffered().send(&())?;
    assert_eq!(world.from(0).receive::<()>()?.1.bytes(), 0);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn a_mismatch_names_both_types(world: Comm) -> Result<()> {
    let (to, from) = (world.to(0).buffered(), world.from(0));
    to.send(&1.0f64)?;
    assert_fails(from.receive::<i32>(), ErrorKind::TypeMismatch, &["gave f64", "expects i32"]);
    to.send(&1u8)?;
    assert_fails(from.receive_into(&mut false), ErrorKind::TypeMismatch, &["gave u8", "expects bool"]);
    to.send(&Tight(1, 2))?;
    assert_fails(from.receive_vec::<Cell>(), ErrorKind::TypeMismatch, &["gave Tight", "Cell"]);
    to.send(&Pair(1f32, 2.0))?;
    assert_fails(
        from.start_receive_vec::<Pair<u32>>()?.wait(),
        ErrorKind::TypeMismatch,
        &["Pair with", "Pair<u32>"],
    );
    to.send(&ferry::encode("text")?)?;
    assert_fails(from.receive_vec::<u8>(), ErrorKind::TypeMismatch, &["an encoded value", "u8"]);
    assert_eq!(from.try_probe()?, None);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn lengths_are_checked(world: Comm) -> Result<()> {
    let (to, from, mut space) = (world.to(0).buffered(), world.from(0), vec![cell(0); 3]);
    to.send(&[cell(1); 4])?;
    assert_fails(from.receive_into(&mut space), ErrorKind::LengthMismatch, &["40 bytes"]);
    to.send(&[cell(1); 2])?;
    assert_eq!(
        (from.receive_into(&mut space)?.count::<Cell>()?, space),
        (2, vec![cell(1), cell(1), cell(0)])
    );
    let mut array = [true; 3];
    to.send(&false)?;
    assert_eq!((from.receive_into(&mut array)?.count::<bool>()?, array), (1, [false, true, true]));
    to.send(&[1u8; 5])?;
    assert_fails(from.receive_vec::<[u8; 2]>(), ErrorKind::LengthMismatch, &["no whole number"]);
    to.send(&[0u64; 0])?;
    assert_fails(from.receive::<u64>(), ErrorKind::LengthMismatch, &["less than one"]);
    assert_fails(world.from(None).receive::<u64>(), ErrorKind::LengthMismatch, &["nobody"]);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn views_touch_only_their_own_elements(world: Comm) -> Result<()> {
    fn check<T: Element + PartialEq + std::fmt::Debug>(world: &Comm, make: fn(usize) -> T) -> Result<()> {
        let mut cells: Vec<_> = (0..12).map(make).collect();
        let (left, right) = Strided::new_mut(&mut cells, 4).split_at_column(2);
        let (data, mut space) = (left.rows(1..), right.columns(1..));
        assert_eq!(data.row(1), [make(8), make(9)]);
        world.to(0).send_receive(&data.columns(1..), world.from(0), &mut space)?;
        assert_eq!(cells, [0, 1, 2, 5, 4, 5, 6, 9, 8, 9, 10, 11].map(make));
        Ok(())
    }
    check(&world, |number| number as u16).and_then(|()| check(&world, cell))
}

#[test]
#[should_panic = "outside the view"]
fn a_view_cannot_grow() {
    Strided::new(&[0; 6], 3).columns(..1).columns(..=1);
}

#[test]
fn only_the_encoded_type_decodes() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    enum Tree {
        Leaf(String),
        Fork(Vec<Tree>),
    }
    let tree = Tree::Fork(vec![Tree::Leaf("é".into()), Tree::Fork(Vec::new())]);
    let encoded = ferry::encode(&tree).unwrap();
    assert_eq!(ferry::decode::<Tree>(&encoded).unwrap(), tree);
    assert_fails(ferry::decode::<u8>(&encoded), ErrorKind::InvalidValue, &["u8", "left over"]);
    assert_fails(ferry::decode::<Tree>(&encoded[..3]), ErrorKind::InvalidValue, &["Tree"]);
}
