//! Published names. The launcher keeps them, unless the user has named a directory that several jobs share.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ferry_bootstrap::wire::Service;
use ferry_bootstrap::{JobKey, proof};
use ferry_settings::table;

use crate::{Error, ErrorClass, Result, Runtime};

impl Runtime {
    /// It replaces whatever the name stood for.
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        let Some(file) = self.file_for(service) else {
            let request = Service::Publish { name: service.into(), port: port.into() };
            return self.ask_launcher(request, ErrorClass::Service).map(drop);
        };
        // A reader sees all of it or nothing.
        let draft = file.with_extension(format!("{:x}", self.contexts().mint()));
        let write = || {
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&draft)?
                .write_all(port.as_bytes())?;
            fs::rename(&draft, &file)
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&draft);
            unusable(ErrorClass::Service, &file, &error)
        })
    }

    pub fn unpublish_name(&self, service: &str, port: &str) -> Result<()> {
        let Some(file) = self.file_for(service) else {
            let request = Service::Unpublish { name: service.into(), port: port.into() };
            return self.ask_launcher(request, ErrorClass::Service).map(drop);
        };
        if read(&file, service, ErrorClass::Service)? != port {
            let message = format!("service_name {service:?} is published for another port");
            return Err(Error::new(ErrorClass::Service, message));
        }
        fs::remove_file(&file).map_err(|error| unusable(ErrorClass::Service, &file, &error))
    }

    pub fn look_up_name(&self, service: &str) -> Result<String> {
        match self.file_for(service) {
            Some(file) => read(&file, service, ErrorClass::Name),
            None => self.ask_launcher(Service::LookUp { name: service.into() }, ErrorClass::Name),
        }
    }

    /// A service's name may hold any character, so the file's is a hash of it.
    fn file_for(&self, service: &str) -> Option<PathBuf> {
        let directory = self.settings().value(&table::NAME_DIRECTORY);
        let hash = proof::job_name(&proof::derive(&JobKey::default(), service.as_bytes()));
        Some(Path::new(directory.text().filter(|text| !text.is_empty())?).join(format!("ferry-name-{hash}")))
    }
}

fn read(file: &Path, service: &str, class: ErrorClass) -> Result<String> {
    fs::read_to_string(file).map_err(|error| match error.kind() {
        ErrorKind::NotFound if file.parent().is_some_and(Path::is_dir) => {
            Error::new(class, format!("service_name {service:?} is not published"))
        }
        _ => unusable(class, file, &error),
    })
}

fn unusable(class: ErrorClass, file: &Path, error: &io::Error) -> Error {
    Error::new(class, format!("cannot use {}: {error}; check FERRY_NAME_DIRECTORY", file.display()))
}
