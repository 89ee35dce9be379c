//! Precedence, spellings and errors.

use std::path::{Path, PathBuf};

use ferry_settings::Transport::{Shm, Tcp, Verbs};
use ferry_settings::{Error, Limits, Origin, Rendezvous, Settings, WARNED_VARIABLE, table};

fn load(variables: &[(&str, &str)]) -> Result<Settings, Error> {
    Settings::from_sources(variables.iter().copied(), None)
}

fn file(name: &str, text: impl AsRef<[u8]>) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    path
}

fn load_file(name: &str, text: impl AsRef<[u8]>) -> Result<Settings, Error> {
    load(&[("FERRY_SETTINGS_FILE", file(name, text).to_str().unwrap())])
}

#[test]
fn environment_beats_user_beats_site() {
    let site = file("site.toml", "eager_limit = 1\nsegment_limit = 1000\nwrite_threshold = 3\n");
    let user = file("home/.config/ferry/settings.toml", "segment_limit = 2000\n[shm]\neager_limit = 2\n");
    let home = user.ancestors().nth(3).unwrap().to_str().unwrap();
    let variables = [("HOME", home), ("FERRY_EAGER_LIMIT", "4"), ("FERRY_TCP_EAGER_LIMIT", "5")];
    let settings = Settings::from_sources(variables, Some(&site)).unwrap();
    let limits = settings.limits(Shm);
    assert_eq!((limits.eager_limit, limits.segment_limit, limits.write_threshold), (4, 2000, 3));
    assert_eq!(settings.limits(Tcp).eager_limit, 5);
    let origin = Origin::File { path: site, line: 3, key: "write_threshold".into() };
    assert_eq!(settings.get(&table::WRITE_THRESHOLD, Some(Shm)).1, origin);

    let forwarded = settings.forwarded().into_iter().filter_map(|(name, value)| Some((name, value?)));
    let variables = variables[1..].iter().map(|&(name, value)| (name.into(), value.into()));
    let copy = Settings::from_sources(forwarded.chain(variables), None).unwrap();
    assert_eq!([copy.limits(Shm), copy.limits(Tcp)], [limits, settings.limits(Tcp)]);
}

#[test]
fn untidy_file_reads_like_a_clean_one() {
    let text = "\u{feff}# mine\r\n\r\n\tTransports = ['TCP', \"shm\"]\r\nFERRY_RENDEZVOUS='Copy' # why\r\n\
                [TCP]\r\neager-limit = 65_536\r\nrails = \"eth0, Ib1\"";
    let settings = load_file("untidy.toml", text).unwrap();
    assert!(settings.warnings().is_empty());
    assert_eq!(settings.transports(), Some(vec![Shm, Tcp]));
    assert_eq!(settings.limits(Tcp).eager_limit, 65536);
    assert_eq!(settings.limits(Shm).rendezvous, Rendezvous::Copy);
    assert_eq!(settings.rails(Tcp).unwrap(), ["eth0", "Ib1"]);
    assert_eq!(settings.rails(Verbs), None);
}

#[test]
fn limits_yield_to_each_other() {
    let shm = |name, value| {
        let limits = load(&[(name, value)]).unwrap().limits(Shm);
        (limits.rendezvous_prefix, limits.eager_limit, limits.segment_limit)
    };
    let Limits { rendezvous_prefix, eager_limit, segment_limit, .. } = load(&[]).unwrap().limits(Shm);
    assert_eq!(shm("FERRY_EAGER_LIMIT", ""), (rendezvous_prefix, eager_limit, segment_limit));
    assert_eq!(shm("FERRY_EAGER_LIMIT", "100"), (100, 100, segment_limit));
    assert_eq!(shm("FERRY_EAGER_LIMIT", "1G"), (rendezvous_prefix, 1 << 30, 1 << 30));
    assert_eq!(shm("FERRY_SEGMENT_LIMIT", "0"), (0, 0, 0));
    assert_eq!(load(&[("FERRY_MAX_TRANSFER", "0")]).unwrap().limits(Shm).max_transfer, 1);
    assert_eq!(shm("FERRY_RENDEZVOUS_PREFIX", "64k"), (eager_limit, eager_limit, segment_limit));
    assert!(load(&[("FERRY_RENDEZVOUS_PREFIX", "64k"), ("FERRY_TRANSPORTS", "tcp")]).is_ok());
    assert!(load(&[("FERRY_RENDEZVOUS_PREFIX", "64k"), ("FERRY_TRANSPORTS", "shm")]).is_err());
}

#[test]
fn bad_values_name_the_setting() {
    for (name, value) in [
        ("FERRY_EAGER_LIMIT", "lots"),
        ("FERRY_TCP_SEGMENT_LIMIT", "-1"),
        ("FERRY_TRANSPORTS", "shm,udp"),
        ("FERRY_TRANSPORTS", ","),
        ("FERRY_RENDEZVOUS", "push"),
        ("FERRY_RENDEZVOUS_PREFIX", "1GiB"),
        ("FERRY_SHM_RENDEZVOUS_PREFIX", "64KiB"),
    ] {
        let error = load(&[(name, value)]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(value), "{error}");
    }
}

#[test]
fn bad_files_name_the_line() {
    for text in ["\neager_limit = 64k", "\neager_limit = 1.5", "eager_limit = 1\nEAGER_LIMIT = 2"] {
        let error = load_file("bad.toml", text).unwrap_err().to_string();
        assert!(error.contains("bad.toml, line 2"), "{error}");
    }
    assert!(
        load(&[("FERRY_SETTINGS_FILE", "/no/such.toml")]).unwrap_err().to_string().contains("/no/such.toml")
    );
}

#[test]
fn unknown_names_warn_once_with_the_nearest() {
    for (name, nearest) in [
        ("FERRY_EAGR_LIMIT", "FERRY_EAGER_LIMIT"),
        ("FERRY_EAGER", "FERRY_EAGER_LIMIT"),
        ("FERRY_TCP_RAIL", "FERRY_TCP_RAILS"),
        ("FERRY_TCP_UNEXPECTED_BUDGET", "FERRY_UNEXPECTED_BUDGET"),
    ] {
        let settings = load(&[(name, "1"), ("FERRY_RANK", "0"), ("FERRY_JOB_NAME", "x")]).unwrap();
        let [warning] = settings.warnings() else { panic!("{:?}", settings.warnings()) };
        assert!(warning.starts_with(name) && warning.ends_with(nearest), "{warning}");
        assert!(load(&[(name, "1"), (WARNED_VARIABLE, warning)]).unwrap().warnings().is_empty());
    }
}

#[test]
fn a_comment_may_be_in_any_encoding() {
    assert_eq!(load_file("latin.toml", b"# st\xf8rre\neager_limit = 7").unwrap().limits(Shm).eager_limit, 7);
}

#[test]
fn files_past_the_limit_and_devices_are_refused() {
    let comment = |length| "#".repeat(length);
    assert!(load_file("full.toml", comment(256 << 10)).is_ok());
    assert!(load_file("large.toml", comment((256 << 10) + 1)).unwrap_err().to_string().contains("256 KiB"));
    assert!(load(&[("FERRY_SETTINGS_FILE", "/dev/zero")]).unwrap_err().to_string().contains("regular file"));
    assert!(load(&[("FERRY_SETTINGS_FILE", "/dev/null")]).is_ok());
}

#[test]
fn thousands_of_unknown_names_give_a_few_warnings() {
    let keys: String = (0..2000).map(|number| format!("key_{number} = 1\n")).collect();
    let settings =
        load_file("many.toml", format!("{keys}{} = 1\neager_limit = 7", "a".repeat(200_000))).unwrap();
    assert_eq!(settings.limits(Shm).eager_limit, 7);
    assert!(settings.warnings().concat().len() < 2000 && settings.warnings()[5].starts_with("1996 more"));
}

#[test]
fn settings_with_no_effect_are_named() {
    for name in ["FERRY_SHM_RAILS", "FERRY_TCP_WRITE_THRESHOLD", "FERRY_OFI_WRITE_THRESHOLD"] {
        assert!(load(&[(name, "1")]).unwrap().warnings()[0].starts_with(&format!("{name} is ignored")));
    }
    for (name, value, other, useless_on, useful_on) in [
        ("FERRY_RAILS", "eth0", ("", ""), Shm, Tcp),
        ("FERRY_TCP_EAGER_LIMIT", "1", ("", ""), Shm, Tcp),
        ("FERRY_WRITE_THRESHOLD", "1", ("", ""), Tcp, Shm),
        ("FERRY_WRITE_THRESHOLD", "1", ("FERRY_SHM_RENDEZVOUS", "copy"), Shm, Verbs),
        ("FERRY_REGISTRATION_CACHE", "0", ("", ""), Tcp, Verbs),
        ("FERRY_VERBS_MTU", "1024", ("", ""), Tcp, Verbs),
    ] {
        let settings = load(&[(name, value), other]).unwrap();
        let names_it =
            |open| settings.without_effect(&[open]).iter().any(|warning| warning.starts_with(name));
        assert!(names_it(useless_on) && !names_it(useful_on), "{name}");
    }
    let strict =
        load(&[("FERRY_STRICT", "on"), ("FERRY_UNEXPECTED_BUDGET", "1M"), ("FERRY_ON_DEADLOCK", "report")]);
    assert_eq!(strict.unwrap().without_effect(&[Shm]).len(), 2);
    assert!(load_file("rails.toml", "rails = 'eth0'").unwrap().without_effect(&[Shm]).is_empty());
}
