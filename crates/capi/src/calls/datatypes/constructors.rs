//! The calls that give a datatype.

use ferry_datatype::{
    Basic, Constructor, Counts, Darray, Datatype, Distribution, F90, Order, Subarray, TypeClass,
};

use crate::prelude::*;

pub fn type_contiguous(count: usize, old: &Object<Type>, large: bool) -> Result<Type> {
    build(Constructor::Contiguous { count, old: old.layout.clone() }, large)
}

pub fn type_vector(
    count: usize,
    length: usize,
    stride: i64,
    old: &Object<Type>,
    large: bool,
) -> Result<Type> {
    build(Constructor::Vector { count, length, stride: stride as isize, old: old.layout.clone() }, large)
}

pub fn type_create_hvector(
    count: usize,
    length: usize,
    stride: i64,
    old: &Object<Type>,
    large: bool,
) -> Result<Type> {
    build(Constructor::Hvector { count, length, stride: stride as isize, old: old.layout.clone() }, large)
}

pub fn type_indexed(lengths: &[usize], at: &[i64], old: &Object<Type>, large: bool) -> Result<Type> {
    let (lengths, displacements) = (lengths.into(), signed(at));
    build(Constructor::Indexed { lengths, displacements, old: old.layout.clone() }, large)
}

pub fn type_create_hindexed(lengths: &[usize], at: &[i64], old: &Object<Type>, large: bool) -> Result<Type> {
    let (lengths, displacements) = (lengths.into(), signed(at));
    build(Constructor::Hindexed { lengths, displacements, old: old.layout.clone() }, large)
}

pub fn type_create_indexed_block(length: usize, at: &[i64], old: &Object<Type>, large: bool) -> Result<Type> {
    build(Constructor::IndexedBlock { length, displacements: signed(at), old: old.layout.clone() }, large)
}

pub fn type_create_hindexed_block(
    length: usize,
    at: &[i64],
    old: &Object<Type>,
    large: bool,
) -> Result<Type> {
    build(Constructor::HindexedBlock { length, displacements: signed(at), old: old.layout.clone() }, large)
}

pub fn type_create_struct(
    lengths: &[usize],
    at: &[i64],
    types: &[&Object<Type>],
    large: bool,
) -> Result<Type> {
    let types = types.iter().map(|member| member.layout.clone()).collect();
    build(Constructor::Struct { lengths: lengths.into(), displacements: signed(at), types }, large)
}

pub fn type_create_subarray(
    sizes: &[i64],
    subsizes: &[i64],
    starts: &[i64],
    order: i32,
    old: &Object<Type>,
    large: bool,
) -> Result<Type> {
    let array = Subarray {
        sizes: naturals("array_of_sizes", sizes)?,
        subsizes: naturals("array_of_subsizes", subsizes)?,
        starts: naturals("array_of_starts", starts)?,
        order: storage_order(order)?,
    };
    build(Constructor::Subarray { array, old: old.layout.clone() }, large)
}

pub fn type_create_darray(
    size: usize,
    rank: usize,
    gsizes: &[i64],
    distribs: &[i32],
    dargs: &[i32],
    psizes: &[i32],
    order: i32,
    old: &Object<Type>,
    large: bool,
    caller: &Abi,
) -> Result<Type> {
    let dimensions = (0..gsizes.len()).map(|at| distribution(at, distribs[at], dargs[at], caller));
    let (distributions, dargs) = dimensions.collect::<Result<_>>()?;
    let (gsizes, psizes) = (naturals("array_of_gsizes", gsizes)?, naturals("array_of_psizes", psizes)?);
    let array = Darray { size, rank, gsizes, distributions, dargs, psizes, order: storage_order(order)? };
    build(Constructor::Darray { array, old: old.layout.clone() }, large)
}

pub fn type_create_resized(old: &Object<Type>, lb: i64, extent: i64, large: bool) -> Result<Type> {
    let (lower_bound, extent) = (lb as isize, extent as isize);
    build(Constructor::Resized { lower_bound, extent, old: old.layout.clone() }, large)
}

pub fn type_dup(old: &Object<Type>) -> Result<Held<Type>> {
    let duplicate = Object::create(build(Constructor::Dup { old: old.layout.clone() }, false)?)?;
    if old.is_committed() {
        duplicate.commit();
    }
    old.copy_attributes_to(&duplicate)?;
    Ok(duplicate)
}

pub fn type_create_f90_integer(range: i32) -> Result<Held<Type>> {
    Type::f90(F90::Integer { range })
}

pub fn type_create_f90_real(p: i32, r: i32) -> Result<Held<Type>> {
    Type::f90(F90::Real { precision: defined(p), range: defined(r) })
}

pub fn type_create_f90_complex(p: i32, r: i32) -> Result<Held<Type>> {
    Type::f90(F90::Complex { precision: defined(p), range: defined(r) })
}

pub fn type_match_size(typeclass: i32, size: i32) -> Result<Held<Type>> {
    let class = match typeclass {
        abi::TYPECLASS_INTEGER => TypeClass::Integer,
        abi::TYPECLASS_REAL => TypeClass::Real,
        abi::TYPECLASS_COMPLEX => TypeClass::Complex,
        _ => fail!(ERR_ARG, "typeclass is {typeclass}; use MPI_TYPECLASS_INTEGER, _REAL or _COMPLEX"),
    };
    match class.with_size(size as usize).and_then(Type::named) {
        Some(datatype) => Ok(datatype),
        None => fail!(ERR_ARG, "size is {size}, but no type of that class has that many bytes"),
    }
}

pub fn type_get_value_index(value: &Object<Type>, index: &Object<Type>) -> Result<Option<Held<Type>>> {
    let basics = value.layout.as_predefined().zip(index.layout.as_predefined());
    Ok(basics.and_then(|(value, index)| Basic::pair(value, index)).and_then(Type::named))
}

fn build(constructor: Constructor, large: bool) -> Result<Type> {
    Ok(Type::new(Datatype::new(constructor, if large { Counts::Large } else { Counts::Int })?))
}

fn signed(displacements: &[i64]) -> Vec<isize> {
    displacements.iter().map(|&displacement| displacement as isize).collect()
}

fn naturals(name: &str, numbers: &[impl Copy + Into<i64>]) -> Result<Vec<usize>> {
    let natural = |(at, number): (usize, i64)| match usize::try_from(number) {
        Ok(number) => Ok(number),
        Err(_) => fail!(ERR_ARG, "{name}[{at}] is {number}, but must be at least 0"),
    };
    numbers.iter().map(|&number| number.into()).enumerate().map(natural).collect()
}

fn defined(number: i32) -> Option<i32> {
    (number != abi::UNDEFINED).then_some(number)
}

fn storage_order(order: i32) -> Result<Order> {
    match order {
        abi::ORDER_C => Ok(Order::C),
        abi::ORDER_FORTRAN => Ok(Order::Fortran),
        _ => fail!(ERR_ARG, "order is {order}; use MPI_ORDER_C or MPI_ORDER_FORTRAN"),
    }
}

fn distribution(at: usize, distrib: i32, darg: i32, caller: &Abi) -> Result<(Distribution, Option<usize>)> {
    let distribution = match distrib {
        abi::DISTRIBUTE_NONE => Distribution::None,
        abi::DISTRIBUTE_BLOCK => Distribution::Block,
        abi::DISTRIBUTE_CYCLIC => Distribution::Cyclic,
        _ => {
            fail!(ERR_ARG, "array_of_distribs[{at}] is {distrib}; use MPI_DISTRIBUTE_NONE, _BLOCK or _CYCLIC")
        }
    };
    // The standard ABI's value is a valid length in the others, so it cannot be converted.
    let default = darg == caller.constants.distribute_dflt_darg;
    if darg < 0 && !default && distribution != Distribution::None {
        fail!(ERR_ARG, "array_of_dargs[{at}] is {darg}; use a positive length or MPI_DISTRIBUTE_DFLT_DARG");
    }
    Ok((distribution, usize::try_from(darg).ok().filter(|_| !default)))
}
