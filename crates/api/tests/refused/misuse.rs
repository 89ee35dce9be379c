//! What must not compile. `.ci/tiers/rust` checks that each marked line gives that error, and that no other line does.

use ferry::{Comm, Result, Strided};

pub fn read_an_owned_buffer(world: Comm, space: Vec<u8>) -> u8 {
    let _receiving = world.from(0).start_receive_into(space);
    space[0] // E0382
}

pub fn free_an_owned_buffer(world: Comm, data: Vec<u8>) {
    std::mem::forget(world.start_all_reduce(data, ferry::op::Sum));
    drop(data); // E0382
}

pub fn pass_a_borrow_as_an_owned_buffer(world: Comm) {
    let mut space = [0u8];
    std::mem::forget(world.from(0).start_receive_into(Strided::new_mut(&mut space, 1))); // E0597
}

pub fn read_a_lent_buffer(world: Comm, mut space: u8) -> Result<u8> {
    ferry::scope(|scope| {
        std::mem::forget(scope.receive_into(world.from(0), &mut space)?);
        Ok(space) // E0503
    })
}

pub fn write_a_lent_buffer(world: Comm, mut data: Vec<u8>) -> Result<()> {
    ferry::scope(|scope| {
        std::mem::forget(scope.send(world.to(0), &data)?);
        data.clear(); // E0502
        Ok(())
    })
}

pub fn free_a_lent_buffer(world: Comm) -> Result<()> {
    ferry::scope(|scope| {
        let mut space = vec![0u8];
        std::mem::forget(scope.receive_into(world.from(0), &mut space)?); // E0597
        Ok(())
    })
}

pub fn receive_twice_into_one_buffer(world: Comm, mut space: u8) -> Result<()> {
    ferry::scope(|scope| {
        scope.receive_into(world.from(0), &mut space)?;
        scope.receive_into(world.from(1), &mut space)?; // E0499
        Ok(())
    })
}

pub fn copy_a_view_that_writes(cells: &mut [u8]) {
    let view = Strided::new_mut(cells, 2);
    drop((view.columns(..1), view.columns(..1))); // E0382
}

pub fn use_a_window_within_its_fence(mut window: ferry::Window<u8>) -> Result<()> {
    let epoch = window.fence()?;
    window.free()?; // E0505
    epoch.close()
}

pub fn receive_into_what_is_shared(world: Comm, mut shared: std::sync::Arc<[u8]>, data: &[u8]) {
    let _ = world.from(0).receive_into(&mut shared); // E0277
    let _ = world.from(0).receive_into(&mut Strided::new(data, 1)); // E0277
}

pub fn receive_an_address(world: Comm) {
    let _ = world.from(0).receive::<&'static u8>(); // E0277
}

#[derive(Clone, Copy, ferry::Element)]
pub struct HasAnAddress(&'static u8); // E0277
