//! Groups.

use ferry_runtime::{Group, Likeness};

use crate::prelude::*;
use crate::process::runtime;

pub fn group_size(group: &Object<ProcessGroup>) -> Result<u32> {
    Ok(group.size())
}

pub fn group_rank(group: &Object<ProcessGroup>) -> Result<Option<u32>> {
    Ok(group.rank_of(runtime()?.rank()))
}

pub fn group_translate_ranks(
    from: &Object<ProcessGroup>,
    ranks: &[i32],
    to: &Object<ProcessGroup>,
) -> Result<Vec<i32>> {
    let translate = |rank: &i32| match *rank {
        abi::PROC_NULL => Ok(abi::PROC_NULL),
        rank => Ok(to
            .rank_of(from.peer(from.check_rank(rank.into())?))
            .map_or(abi::UNDEFINED, |rank| rank as i32)),
    };
    ranks.iter().map(translate).collect()
}

pub fn group_compare(one: &Object<ProcessGroup>, other: &Object<ProcessGroup>) -> Result<i32> {
    Ok(match one.compare(other) {
        Likeness::Identical => abi::IDENT,
        Likeness::Similar => abi::SIMILAR,
        Likeness::Unequal => abi::UNEQUAL,
    })
}

pub fn group_union(one: &Object<ProcessGroup>, other: &Object<ProcessGroup>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(
        one.union(other),
        if one.size() == 0 { &other.session_buffer } else { &one.session_buffer },
    )
}

pub fn group_intersection(
    one: &Object<ProcessGroup>,
    other: &Object<ProcessGroup>,
) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(one.intersection(other), &one.session_buffer)
}

pub fn group_difference(
    one: &Object<ProcessGroup>,
    other: &Object<ProcessGroup>,
) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(one.difference(other), &one.session_buffer)
}

pub fn group_incl(group: &Object<ProcessGroup>, ranks: &[i32]) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(listed(group, ranks)?, &group.session_buffer)
}

pub fn group_excl(group: &Object<ProcessGroup>, ranks: &[i32]) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(group.difference(&listed(group, ranks)?), &group.session_buffer)
}

pub fn group_range_incl(group: &Object<ProcessGroup>, ranges: &[[i32; 3]]) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(ranged(group, ranges)?, &group.session_buffer)
}

pub fn group_range_excl(group: &Object<ProcessGroup>, ranges: &[[i32; 3]]) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(group.difference(&ranged(group, ranges)?), &group.session_buffer)
}

pub fn group_free(_: &Object<ProcessGroup>) -> Result<()> {
    Ok(())
}

fn listed(group: &Group, ranks: &[i32]) -> Result<Group> {
    Ok(group.select(ranks.iter().copied().map(i64::from))?)
}

fn ranged(group: &Group, ranges: &[[i32; 3]]) -> Result<Group> {
    let ranges: Vec<[i64; 3]> = ranges.iter().map(|range| range.map(i64::from)).collect();
    for (at, [first, last, stride]) in ranges.iter().enumerate() {
        if *stride == 0 || (last - first) * stride < 0 {
            fail!(ERR_ARG, "ranges[{at}] cannot get from {first} to {last} in steps of {stride}");
        }
    }
    let expand = |[first, last, stride]: [i64; 3]| {
        (0..=(last - first) / stride).map(move |step| first + step * stride)
    };
    Ok(group.select(ranges.into_iter().flat_map(expand))?)
}
