//! The manual's table says what the code declares.

use ferry_settings::table::{self, Scope, Setting};
use ferry_settings::{Kind, Transport};

#[test]
fn manual_lists_every_setting_as_declared() {
    let manual = include_str!("../../../docs/settings.md");
    let listed: Vec<_> = manual.lines().filter(|line| line.starts_with("| `FERRY_")).collect();
    let declared: Vec<_> = table::ALL.iter().map(|setting| row(setting)).collect();
    assert!(listed == declared, "the table in docs/settings.md should be:\n{}", declared.join("\n"));
}

#[test]
fn every_default_is_of_its_kind() {
    for setting in table::ALL {
        let defaults = match &setting.scope {
            Scope::Job(text) => std::slice::from_ref(text),
            Scope::Transport(texts) => texts,
        };
        assert!(defaults.iter().all(|text| setting.kind.parse(text).is_some()), "{}", setting.name);
    }
}

fn row(setting: &Setting) -> String {
    let shown = |text: &str| if text.is_empty() { "unset".to_owned() } else { format!("`{text}`") };
    let default = match setting.scope {
        Scope::Job(text) => shown(text),
        Scope::Transport(texts) if texts == [texts[0]; 4] => shown(texts[0]),
        Scope::Transport(texts) => {
            Transport::ALL.map(|t| format!("{t} {}", shown(texts[t as usize]))).join(", ")
        }
    };
    let kind = if matches!(setting.kind, Kind::Size) { "a size".into() } else { setting.kind.describe() };
    let per_transport = if setting.transports().is_empty() { "no" } else { "yes" };
    format!("| `{}` | {kind} | {default} | {per_transport} | {} |", setting.variable(None), setting.help)
}
