//! Converts integer constants and error codes between an ABI and the canonical values.

use super::{Abi, ERR_LASTCODE, Family};
use crate::error::{join_code, split_code};

/// Stands for a number that means nothing in the caller's ABI, but would as a canonical value.
const MEANINGLESS: i32 = i32::MIN;

impl Abi {
    pub fn import_value(&self, family: Family, value: i32) -> i32 {
        match family {
            _ if !self.is_converted => value,
            Family::ErrorCode => self.import_code(value),
            _ => convert(family, value, self.families[family as usize].iter().map(|&(to, from)| (from, to))),
        }
    }

    pub fn export_value(&self, family: Family, value: i32) -> i32 {
        match family {
            _ if !self.is_converted => value,
            Family::ErrorCode => self.export_code(value),
            _ => convert(family, value, self.families[family as usize].iter().copied()),
        }
    }

    /// The program's own codes follow `MPI_ERR_LASTCODE` in every ABI.
    fn import_code(&self, code: i32) -> i32 {
        let ((serial, class), last) = (split_code(code), self.constants.err_lastcode);
        match self.classes().find(|(_, own)| *own == class) {
            _ if code >= last => (code - last).saturating_add(ERR_LASTCODE),
            Some((canonical, _)) => join_code(serial, canonical),
            None if code >= ERR_LASTCODE || self.classes().any(|(it, _)| it == class) => MEANINGLESS,
            None => code,
        }
    }

    fn export_code(&self, code: i32) -> i32 {
        let ((serial, class), last) = (split_code(code), self.constants.err_lastcode);
        match self.classes().find(|(canonical, _)| *canonical == class) {
            _ if code >= ERR_LASTCODE => (code - ERR_LASTCODE).saturating_add(last),
            // An ABI with no room for serial numbers gets the bare class.
            Some((_, own)) => Some(join_code(serial, own)).filter(|code| *code < last).unwrap_or(own),
            None => code,
        }
    }

    fn classes(&self) -> impl Iterator<Item = (i32, i32)> {
        self.families[Family::ErrorCode as usize].iter().copied()
    }
}

/// Any other number stays as it is, for the body to use or to refuse.
fn convert(family: Family, value: i32, mut pairs: impl Iterator<Item = (i32, i32)> + Clone) -> i32 {
    if matches!(family, Family::Assertion | Family::AccessMode) {
        let (known, converted) = pairs.fold((0, 0), |(known, converted), (from, to)| {
            (known | from, if value & from == 0 { converted } else { converted | to })
        });
        return if value & !known == 0 { converted } else { converted | MEANINGLESS };
    }
    match pairs.clone().find(|(from, _)| *from == value) {
        Some((_, to)) => to,
        None if pairs.any(|(_, to)| to == value) => MEANINGLESS,
        None => value,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{self, ALL, CLASSES, MPICH, OPEN_MPI};
    use crate::error::{Error, class_of};

    #[test]
    fn a_code_keeps_its_class_in_every_abi() {
        for (abi, class) in ALL.iter().flat_map(|abi| CLASSES[1..].iter().map(move |class| (abi, class))) {
            let code = abi.export_value(Family::ErrorCode, Error::new(class.value, "".into()).to_code(""));
            assert!(code > 0 && code <= abi.constants.err_lastcode.max(1100), "{}", class.name);
            let found = class_of(abi.import_value(Family::ErrorCode, code));
            let lacks_it = **abi == OPEN_MPI && class.value == abi::ERR_ERRHANDLER;
            assert_eq!(
                found,
                Some(if lacks_it { abi::ERR_ARG } else { class.value }),
                "{} in the {}",
                class.name,
                abi.name
            );
        }
    }

    #[test]
    fn a_number_that_only_another_abi_knows_is_refused() {
        assert_eq!(MPICH.import_value(Family::LockType, 235), abi::LOCK_SHARED);
        assert_eq!(MPICH.import_value(Family::LockType, abi::LOCK_SHARED), MEANINGLESS);
        assert_eq!(MPICH.import_value(Family::Peer, 7), 7);
        assert_eq!(MPICH.import_value(Family::AccessMode, 1 | 8), abi::MODE_CREATE | abi::MODE_RDWR);
        assert_eq!(class_of(MPICH.import_value(Family::ErrorCode, ERR_LASTCODE + 1)), None);
    }
}
