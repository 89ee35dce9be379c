mod timing;

fn main() -> ferry::Result<()> {
    ferry::run(|world| {
        let (is_first, other) = (world.rank() == 0, 1 - world.rank());
        timing::measure(is_first, |data, space| {
            if is_first {
                world.to(other).send(data).unwrap();
            }
            world.from(other).receive_into(space).unwrap();
            if !is_first {
                world.to(other).send(data).unwrap();
            }
        });
        Ok(())
    })
}
