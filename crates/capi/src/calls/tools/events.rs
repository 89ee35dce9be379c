//! Events and their sources. The standard lets a library offer none, and Ferry does so: a callback would cost every
//! message a test. So no index, name or handle is valid.

use std::convert::Infallible;

use super::{count_of, index_of, item_at, no_such_handle, tools};
use crate::prelude::*;

const NONE: &[Infallible] = &[];

type Text = &'static str;

pub fn t_source_get_num() -> Result<usize> {
    count_of(NONE)
}

pub fn t_source_get_info(index: i32) -> Result<(Text, Text, i32, i64, i64, Hints)> {
    refuse_index(index)
}

pub fn t_source_get_timestamp(index: i32) -> Result<i64> {
    refuse_index(index)
}

pub fn t_event_get_num() -> Result<usize> {
    count_of(NONE)
}

pub fn t_event_get_index(_name: &str) -> Result<usize> {
    index_of(NONE, |event| match *event {})
}

#[allow(clippy::type_complexity, reason = "the standard fixes the outputs")]
pub fn t_event_get_info(
    index: i32,
    _room: i32,
) -> Result<(Text, i32, Vec<Held<Type>>, Vec<i64>, i32, Handle, Hints, Text, i32)> {
    refuse_index(index)
}

pub fn t_event_handle_alloc(index: i32, _object: Buffer, _info: &Hints) -> Result<Handle> {
    refuse_index(index)
}

pub fn t_event_handle_set_info(_registration: Handle, _info: &Hints) -> Result<()> {
    refuse_handle()
}

pub fn t_event_handle_get_info(_registration: Handle) -> Result<Hints> {
    refuse_handle()
}

pub fn t_event_handle_free(_registration: Handle, _state: Address, _callback: Callback) -> Result<()> {
    refuse_handle()
}

pub fn t_event_register_callback(
    _registration: Handle,
    _safety: i32,
    _info: &Hints,
    _state: Address,
    _callback: Callback,
) -> Result<()> {
    refuse_handle()
}

pub fn t_event_callback_set_info(_registration: Handle, _safety: i32, _info: &Hints) -> Result<()> {
    refuse_handle()
}

pub fn t_event_callback_get_info(_registration: Handle, _safety: i32) -> Result<Hints> {
    refuse_handle()
}

pub fn t_event_set_dropped_handler(_registration: Handle, _callback: Callback) -> Result<()> {
    refuse_handle()
}

pub fn t_event_read(_instance: Handle, _element: i32, _buffer: Buffer) -> Result<()> {
    refuse_handle()
}

pub fn t_event_copy(_instance: Handle, _buffer: Buffer) -> Result<()> {
    refuse_handle()
}

pub fn t_event_get_timestamp(_instance: Handle) -> Result<i64> {
    refuse_handle()
}

pub fn t_event_get_source(_instance: Handle) -> Result<i32> {
    refuse_handle()
}

fn refuse_index<T>(index: i32) -> Result<T> {
    match *item_at(NONE, index)? {}
}

fn refuse_handle<T>() -> Result<T> {
    tools().and(Err(no_such_handle()))
}
