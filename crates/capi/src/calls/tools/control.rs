//! Control variables: each setting, under the name that it has in the environment.

use std::sync::LazyLock;

use ferry_settings::{Kind as Form, Setting, Transport, Value, table};

use super::{count_of, index_of, item_at, load, no_such_handle, store, tools};
use crate::prelude::*;
use crate::process;

pub(super) static VARIABLES: LazyLock<Vec<Variable>> = LazyLock::new(|| {
    table::every_name().map(|(setting, transport)| Variable { setting, transport }).collect()
});

/// The room in a text, with its terminator.
const TEXT_ROOM: usize = 4096;
/// What a number reads as while it has no value.
const UNSET: u64 = u64::MAX;
/// A variable's enumeration has this handle, plus the variable's index.
const FIRST_ENUMERATION: Handle = 1 << 12;

pub(super) struct Variable {
    setting: &'static Setting,
    transport: Option<Transport>,
}

/// How a value lies in the tool's buffer.
enum Layout {
    Number,
    /// The place of one of these words.
    Word(&'static [&'static str]),
    Text,
}

pub fn t_cvar_get_num() -> Result<usize> {
    count_of(&VARIABLES)
}

pub fn t_cvar_get_index(name: &str) -> Result<usize> {
    index_of(&VARIABLES, |variable| variable.name() == name)
}

#[allow(clippy::type_complexity, reason = "the standard fixes the outputs")]
pub fn t_cvar_get_info(index: i32) -> Result<(String, i32, Held<Type>, Handle, &'static str, i32, i32)> {
    let variable = item_at(&VARIABLES, index)?;
    let (datatype, enumeration) = match variable.layout() {
        Layout::Number => (abi::UNSIGNED_LONG_LONG, abi::T_ENUM_NULL),
        Layout::Word(_) => (abi::INT, FIRST_ENUMERATION + Handle::from(index)),
        Layout::Text => (abi::CHAR, abi::T_ENUM_NULL),
    };
    let verbosity =
        if variable.transport.is_some() { abi::T_VERBOSITY_TUNER_BASIC } else { abi::T_VERBOSITY_USER_BASIC };
    let (datatype, help) = (Object::predefined(datatype), variable.setting.help);
    Ok((variable.name(), verbosity, datatype, enumeration, help, abi::T_BIND_NO_OBJECT, abi::T_SCOPE_ALL_EQ))
}

pub fn t_cvar_handle_alloc(index: i32, _object: Buffer) -> Result<(Handle, usize)> {
    let variable = item_at(&VARIABLES, index)?;
    let mut tools = tools()?;
    let handle = tools.new_handle();
    tools.controls.insert(handle, variable);
    Ok((handle, if let Layout::Text = variable.layout() { TEXT_ROOM } else { 1 }))
}

pub fn t_cvar_handle_free(handle: Handle) -> Result<Handle> {
    tools()?.controls.remove(&handle).map(|_| abi::T_CVAR_HANDLE_NULL).ok_or_else(no_such_handle)
}

pub fn t_cvar_read(handle: Handle, buffer: Buffer) -> Result<()> {
    let variable = Variable::of(handle)?;
    // A name for all transports reads as the first one's value.
    let transport = variable.transport.or(variable.setting.transports().first().copied());
    let value = process::settings()?.in_force(variable.setting, transport);
    let text = value.to_string();
    match variable.layout() {
        Layout::Number => store(buffer, &value.number().map_or(UNSET, |number| number as u64).to_ne_bytes()),
        Layout::Word(words) => {
            let place =
                words.iter().position(|word| *word == text).map_or(abi::UNDEFINED, |place| place as i32);
            store(buffer, &place.to_ne_bytes())
        }
        Layout::Text => store(buffer, &[&text.as_bytes()[..text.len().min(TEXT_ROOM - 1)], b"\0"].concat()),
    }
}

pub fn t_cvar_write(handle: Handle, buffer: Buffer) -> Result<()> {
    let variable = Variable::of(handle)?;
    let text = match variable.layout() {
        Layout::Number => match u64::from_ne_bytes(load(buffer)?) {
            UNSET => Value::Unset.to_string(),
            number => number.to_string(),
        },
        Layout::Word(words) => word_at(words, i32::from_ne_bytes(load(buffer)?), abi::T_ERR_INVALID)?.into(),
        Layout::Text => buffer.string()?,
    };
    // Like `--set`, a name for all transports outranks what the environment says for each.
    let each = variable.setting.transports().iter().filter(|_| variable.transport.is_none());
    let cleared = each.map(|transport| (variable.setting.variable(Some(*transport)), String::new()));
    process::change_settings(cleared.chain([(variable.name(), text)]))
}

pub fn t_enum_get_info(enumeration: Handle) -> Result<(usize, &'static str)> {
    words_of(enumeration).map(|(name, words)| (words.len(), name))
}

pub fn t_enum_get_item(enumeration: Handle, index: i32) -> Result<(i32, &'static str)> {
    Ok((index, word_at(words_of(enumeration)?.1, index, abi::T_ERR_INVALID_INDEX)?))
}

impl Variable {
    fn of(handle: Handle) -> Result<&'static Self> {
        tools()?.controls.get(&handle).copied().ok_or_else(no_such_handle)
    }

    fn name(&self) -> String {
        self.setting.variable(self.transport)
    }

    fn layout(&self) -> Layout {
        match self.setting.kind {
            Form::Size | Form::Count | Form::Code(_) => Layout::Number,
            Form::Switch => Layout::Word(&["off", "on"]),
            Form::Choice(words) => Layout::Word(words),
            Form::Choices(_) | Form::Names | Form::Text | Form::SwitchOrFile(_) => Layout::Text,
        }
    }
}

fn words_of(enumeration: Handle) -> Result<(&'static str, &'static [&'static str])> {
    count_of(&VARIABLES)?;
    let variable = VARIABLES.get(enumeration.wrapping_sub(FIRST_ENUMERATION) as usize);
    match variable.map(|variable| (variable.setting.name, variable.layout())) {
        Some((name, Layout::Word(words))) => Ok((name, words)),
        _ => Err(no_such_handle()),
    }
}

fn word_at(words: &[&'static str], index: i32, class: i32) -> Result<&'static str> {
    words.get(index as usize).copied().ok_or_else(|| Error::new(class, format!("there is no item {index}")))
}
