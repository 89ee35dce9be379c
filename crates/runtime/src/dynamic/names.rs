//! Published names. The launcher keeps them, unless the user has named a directory that several jobs share.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ferry_bootstrap::wire::Service;
use ferry_bootstrap::{JobKey, proof};
use ferry_settings::table;

use super::launcher::ask_launcher;
use crate::{Error, ErrorClass, Result, Runtime};

/// The name service.
pub struct Names<'a>(&'a Runtime);

impl<'a> Names<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        Self(runtime)
    }

    /// Publishes a port under a name, in place of whatever that stood for.
    pub fn publish(&self, service: &str, port: &str) -> Result<()> {
        let Some(file) = self.file_for(service) else {
            let request = Service::Publish { name: service.into(), port: port.into() };
            return ask_launcher(self.0, request, ErrorClass::Service).map(drop);
        };
        // A reader sees all of it or nothing.
        let draft = file.with_extension(format!("{:x}", self.0.contexts().mint()));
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

    pub fn unpublish(&self, service: &str, port: &str) -> Result<()> {
        let Some(file) = self.file_for(service) else {
            let request = Service::Unpublish { name: service.into(), port: port.into() };
            return ask_launcher(self.0, request, ErrorClass::Service).map(drop);
        };
        if read(&file, service, ErrorClass::Service)? != port {
            let message = format!("service_name {service:?} is published for another port");
            return Err(Error::new(ErrorClass::Service, message));
        }
        fs::remove_file(&file).map_err(|error| unusable(ErrorClass::Service, &file, &error))
    }

    pub fn look_up(&self, service: &str) -> Result<String> {
        match self.file_for(service) {
            Some(file) => read(&file, service, ErrorClass::Name),
            None => ask_launcher(self.0, Service::LookUp { name: service.into() }, ErrorClass::Name),
        }
    }

    /// The file for a name, if names are kept in a directory. A name may hold any character, so it is hashed.
    fn file_for(&self, service: &str) -> Option<PathBuf> {
        let directory = self.0.settings().value(&table::NAME_DIRECTORY);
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
