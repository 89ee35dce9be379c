use std::path::{Path, PathBuf};

use ferry::{Comm, ErrorKind, Result, Strided};

use crate::{Cell, LARGE, assert_fails, cell, executor};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

#[ferry::test(ranks = 3)]
fn blocks_are_joined_into_one_array(world: Comm) -> Result<()> {
    let (path, rank) = (scratch("blocks"), world.rank());
    let whole: Vec<_> = (0..24).map(cell).collect();
    let mut file = world.create_file(&path)?;
    file.view_block::<Cell, 2>(5, [4, 6], [0..4, 2 * rank..2 * rank + 2])?;
    file.together_at(0).write(&Strided::new(&whole, 6).columns(2 * rank..2 * rank + 2))?;
    file.view_all()?;
    file.sync()?;
    assert_eq!(
        file.at(5).start_read_into(vec![cell(9); 25])?.wait()?,
        ([&whole[..], &[cell(9)]].concat(), 24)
    );
    assert_eq!(std::fs::read(path).unwrap()[15..25], [&[1], &1f64.to_ne_bytes()[..], &[1]].concat());
    file.close()
}

#[ferry::test]
fn accesses_go_on_in_the_background(world: Comm) -> Result<()> {
    let (mut file, rank) = (world.create_file(scratch("background"))?, world.rank());
    drop(file.at((rank * LARGE) as u64).start_write(vec![rank as u8 + 1; LARGE])?);
    file.sync()?;
    let reading = file.together_at(LARGE as u64 / 2).start_read_into(vec![0u8; LARGE])?;
    assert!(executor().block_on(reading)?.0 == [vec![1; LARGE / 2], vec![2; LARGE / 2]].concat());
    let mut column = [0u8; 4];
    file.at(LARGE as u64 - 1).read_into(&mut Strided::new_mut(&mut column, 2).columns(..1))?;
    assert_eq!(column, [1, 0, 2, 0]);
    Ok(())
}

#[ferry::test]
fn bad_files_and_bad_bytes_are_refused(world: Comm) -> Result<()> {
    assert_fails(world.open_file(scratch("absent")), ErrorKind::NotFound, &["absent"]);
    let mut file = world.create_file(scratch("bad"))?;
    file.together_at(0).write(&[1u8, 2, 3])?;
    assert_fails(
        file.view_block::<u8, 2>(0, [2, 2], [0..1, 1..3]),
        ErrorKind::InvalidArgument,
        &["not within"],
    );
    assert_fails(
        file.together_at(u64::MAX * world.rank() as u64).write(&1u8),
        ErrorKind::InvalidArgument,
        &[],
    );
    file.close()?;

    let file = world.open_file(scratch("bad"))?;
    assert_fails(file.at(0).read_into(&mut [false; 3][..]), ErrorKind::InvalidValue, &["element 1"]);
    assert_fails(file.at(0).read_into(&mut 0u32), ErrorKind::LengthMismatch, &["ends within a u32"]);
    assert_fails(file.at(0).write(&0u8), ErrorKind::PermissionDenied, &[]);
    Ok(())
}
