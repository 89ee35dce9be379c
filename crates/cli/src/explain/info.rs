//! `ferry info`: the transports, their devices, and the settings in force.

use std::ffi::OsString;

use anyhow::{Result, bail};
use ferry_report::text::columns;
use ferry_settings::{Origin, Setting, Settings, Transport, Value, table};
use ferry_transport::Survey;
use serde_json::json;

use super::Surveys;
use crate::{VERSION, show, sys};

const USAGE: &str = "Usage: ferry info [--json]";

/// Rises when a key of the JSON goes or changes its meaning.
const SCHEMA: u32 = 1;

/// One setting, for one transport or for the whole job.
struct Entry {
    transport: Option<Transport>,
    value: Value,
    /// What was asked for, where another limit or the transport itself overrules it.
    overruled: Option<Value>,
    origin: Origin,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let render = match arguments {
        [] => as_text,
        [flag] if flag == "--json" => as_json,
        [flag] if flag == "--help" || flag == "-h" => return show(USAGE),
        _ => bail!("the only flag is --json. {USAGE}"),
    };
    let (settings, surveys) = super::look_around()?;
    show(render(&settings, &surveys).trim_end())
}

fn as_text(settings: &Settings, surveys: &Surveys) -> String {
    let mut text = format!("{VERSION} on {}\n\nTransports\n", sys::host_name());
    for (transport, survey) in surveys {
        text += &match survey {
            Ok(survey) => {
                format!("  {transport:5}  usable{}\n", if survey.is_rdma { ", with RDMA" } else { "" })
            }
            Err(cause) => format!("  {transport:5}  not usable: {cause}\n"),
        };
        for device in survey.iter().flat_map(|survey| &survey.devices) {
            let verdict = if device.is_usable { "" } else { " is not used" };
            text += &format!("{:11}{}{verdict}: {}\n", "", device.name, device.detail);
        }
    }
    let mut rows = vec![["setting", "value", "from"].map(String::from)];
    for setting in table::ALL {
        let entries = entries(setting, settings, surveys);
        let (values, origins) =
            (by_transport(&entries, Entry::describe), by_transport(&entries, Entry::source));
        rows.push([setting.variable(None), values, origins]);
    }
    format!("{text}\nSettings\n{}", columns(&rows, 3))
}

fn as_json(settings: &Settings, surveys: &Surveys) -> String {
    let transports = surveys.iter().map(|(transport, survey)| {
        let devices = survey.iter().flat_map(|survey| &survey.devices);
        let devices =
            devices.map(|it| json!({ "name": it.name, "usable": it.is_usable, "detail": it.detail }));
        json!({
            "name": transport.name(),
            "usable": survey.is_ok(),
            "reason": survey.as_ref().err().map(ToString::to_string),
            "rdma": survey.as_ref().is_ok_and(|survey| survey.is_rdma),
            "devices": devices.collect::<Vec<_>>(),
        })
    });
    let values = table::ALL.iter().flat_map(|setting| {
        entries(setting, settings, surveys).into_iter().map(|entry| {
            json!({
                "name": setting.name,
                "variable": setting.variable(entry.transport),
                "transport": entry.transport.map(Transport::name),
                "value": typed(&entry.value),
                "source": entry.source(),
            })
        })
    });
    let info = json!({
        "schema": SCHEMA,
        "version": env!("CARGO_PKG_VERSION"),
        "host": sys::host_name(),
        "transports": transports.collect::<Vec<_>>(),
        "settings": values.collect::<Vec<_>>(),
    });
    format!("{info:#}")
}

fn entries(setting: &Setting, settings: &Settings, surveys: &Surveys) -> Vec<Entry> {
    let entry = |transport, survey: Option<&Survey>| {
        let (given, origin) = settings.get(setting, transport);
        let value = survey.and_then(|survey| opened_with(setting, survey));
        let value = value.unwrap_or_else(|| settings.in_force(setting, transport));
        let overruled = (given != value && origin != Origin::Default).then_some(given);
        Entry { transport, value, overruled, origin }
    };
    match setting.transports() {
        [] => vec![entry(None, None)],
        _ => {
            surveys.iter().map(|(transport, survey)| entry(Some(*transport), survey.as_ref().ok())).collect()
        }
    }
}

/// The sizes that a transport may lower to fit its buffers or its devices.
fn opened_with(setting: &Setting, Survey { limits, .. }: &Survey) -> Option<Value> {
    let sizes = [
        (&table::EAGER_LIMIT, limits.eager),
        (&table::RENDEZVOUS_PREFIX, limits.prefix),
        (&table::MAX_TRANSFER, limits.max_transfer),
    ];
    sizes.into_iter().find(|(sized, _)| sized.name == setting.name).map(|(_, size)| Value::Size(size))
}

/// One text if the transports agree, and otherwise each text after the transports that have it.
fn by_transport(entries: &[Entry], text: fn(&Entry) -> String) -> String {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for entry in entries {
        let (text, name) = (text(entry), entry.transport.map_or("", Transport::name));
        match groups.iter_mut().find(|(shared, _)| *shared == text) {
            Some((_, names)) => names.push(name),
            None => groups.push((text, vec![name])),
        }
    }
    match &groups[..] {
        [(only, _)] => only.clone(),
        _ => groups
            .iter()
            .map(|(text, names)| format!("{} {text}", names.join(",")))
            .collect::<Vec<_>>()
            .join("; "),
    }
}

fn typed(value: &Value) -> serde_json::Value {
    match value {
        Value::Unset => json!(null),
        Value::Switch(on) => json!(on),
        Value::List(names) => json!(names),
        other => other.number().map_or_else(|| json!(other.to_string()), |number| json!(number)),
    }
}

impl Entry {
    fn describe(&self) -> String {
        match (&self.value, &self.overruled) {
            (Value::Unset, _) => "unset".into(),
            (value, Some(given)) => format!("{value} (lowered from {given})"),
            (value, None) => value.to_string(),
        }
    }

    fn source(&self) -> String {
        match &self.origin {
            Origin::Default => "default".into(),
            Origin::Environment { variable } => variable.clone(),
            Origin::File { path, line, .. } => format!("{}:{line}", path.display()),
            Origin::Forwarded { .. } => "a file of mpiexec's".into(),
        }
    }
}
