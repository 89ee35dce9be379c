//! Gives a datatype's constructor and its arguments back.

use ferry_datatype::{Combiner, Counts, Distribution, Integer, Order};

use crate::prelude::*;

/// Integers, addresses, large counts and datatypes.
type Arguments = (Vec<i64>, Vec<isize>, Vec<i64>, Vec<Held<Type>>);

/// As [`Arguments`], without the large counts.
type SmallArguments = (Vec<i64>, Vec<isize>, Vec<Held<Type>>);

pub fn type_get_envelope(datatype: &Object<Type>) -> Result<(usize, usize, usize, i32)> {
    refuse_large(datatype, "MPI_Type_get_envelope_c")?;
    let (integers, addresses, _, types, combiner) = type_get_envelope_c(datatype)?;
    Ok((integers, addresses, types, combiner))
}

pub fn type_get_envelope_c(datatype: &Object<Type>) -> Result<(usize, usize, usize, usize, i32)> {
    let all = datatype.layout.contents();
    Ok((
        all.integers.len(),
        all.addresses.len(),
        all.large_counts.len(),
        all.types.len(),
        combiner(all.combiner),
    ))
}

pub fn type_get_contents(
    datatype: &Object<Type>,
    max_integers: usize,
    max_addresses: usize,
    max_datatypes: usize,
    caller: &Abi,
) -> Result<SmallArguments> {
    refuse_large(datatype, "MPI_Type_get_contents_c")?;
    let (integers, addresses, _, types) =
        type_get_contents_c(datatype, max_integers, max_addresses, 0, max_datatypes, caller)?;
    Ok((integers, addresses, types))
}

pub fn type_get_contents_c(
    datatype: &Object<Type>,
    max_integers: usize,
    max_addresses: usize,
    max_large_counts: usize,
    max_datatypes: usize,
    caller: &Abi,
) -> Result<Arguments> {
    let contents = datatype.layout.contents();
    if contents.combiner == Combiner::Named {
        fail!(ERR_TYPE, "datatype is {:?}, which is predefined and has no contents", datatype.layout);
    }
    for (name, room, needed) in [
        ("max_integers", max_integers, contents.integers.len()),
        ("max_addresses", max_addresses, contents.addresses.len()),
        ("max_large_counts", max_large_counts, contents.large_counts.len()),
        ("max_datatypes", max_datatypes, contents.types.len()),
    ] {
        if room < needed {
            fail!(ERR_ARG, "{name} is {room}, but the datatype's envelope asks for {needed}");
        }
    }
    let types = contents.types.iter().map(Type::object_for).collect::<Result<_>>()?;
    Ok((
        contents.integers.into_iter().map(|it| integer(it, caller)).collect(),
        contents.addresses,
        contents.large_counts,
        types,
    ))
}

fn refuse_large(datatype: &Object<Type>, instead: &str) -> Result<()> {
    if datatype.layout.counts() == Counts::Large {
        fail!(ERR_TYPE, "datatype was made by a large-count constructor; use {instead}");
    }
    Ok(())
}

fn combiner(combiner: Combiner) -> i32 {
    match combiner {
        Combiner::Named => abi::COMBINER_NAMED,
        Combiner::Dup => abi::COMBINER_DUP,
        Combiner::Contiguous => abi::COMBINER_CONTIGUOUS,
        Combiner::Vector => abi::COMBINER_VECTOR,
        Combiner::Hvector => abi::COMBINER_HVECTOR,
        Combiner::Indexed => abi::COMBINER_INDEXED,
        Combiner::Hindexed => abi::COMBINER_HINDEXED,
        Combiner::IndexedBlock => abi::COMBINER_INDEXED_BLOCK,
        Combiner::HindexedBlock => abi::COMBINER_HINDEXED_BLOCK,
        Combiner::Struct => abi::COMBINER_STRUCT,
        Combiner::Subarray => abi::COMBINER_SUBARRAY,
        Combiner::Darray => abi::COMBINER_DARRAY,
        Combiner::F90Real => abi::COMBINER_F90_REAL,
        Combiner::F90Complex => abi::COMBINER_F90_COMPLEX,
        Combiner::F90Integer => abi::COMBINER_F90_INTEGER,
        Combiner::Resized => abi::COMBINER_RESIZED,
    }
}

fn integer(integer: Integer, caller: &Abi) -> i64 {
    let own = &caller.constants;
    let constant = match integer {
        Integer::Value(value) => return value,
        Integer::Order(Order::C) => own.order_c,
        Integer::Order(Order::Fortran) => own.order_fortran,
        Integer::Distribution(Distribution::None) => own.distribute_none,
        Integer::Distribution(Distribution::Block) => own.distribute_block,
        Integer::Distribution(Distribution::Cyclic) => own.distribute_cyclic,
        Integer::DefaultDarg => own.distribute_dflt_darg,
        Integer::Undefined => abi::UNDEFINED,
    };
    constant.into()
}
