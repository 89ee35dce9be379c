//! The C functions that a row stands for.

use crate::kinds::{self, Shape, WIDENING};
use crate::table::{Direction, Function, Parameter};

pub struct Signature {
    /// Without `MPI_`.
    pub name: String,
    /// Whether it begins with `MPIX_` instead.
    pub is_extension: bool,
    pub form: Form,
    pub large: bool,
    pub returns: &'static str,
    pub parameters: Vec<CParameter>,
}

pub struct CParameter {
    pub name: &'static str,
    /// As in a cast: `const int []`.
    pub c_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent,
}

impl Function {
    pub fn signatures(&self) -> Vec<Signature> {
        let forms: &[Form] = if self.is("forms") {
            &[Form::Blocking, Form::Immediate, Form::Persistent]
        } else {
            &[Form::Blocking]
        };
        let widths: &[bool] = if self.has_large_form() { &[false, true] } else { &[false] };
        forms.iter().flat_map(|&form| widths.iter().map(move |&large| self.signature(form, large))).collect()
    }

    fn has_large_form(&self) -> bool {
        let mut types = self.parameters.iter().flat_map(|parameter| parameter.kind.c_types());
        types.any(|c_type| WIDENING.iter().any(|(word, ..)| c_type.contains(word)))
    }

    fn signature(&self, form: Form, large: bool) -> Signature {
        let mut parameters: Vec<_> = self.parameters.iter().flat_map(|p| p.c_parameters(large)).collect();
        if form == Form::Persistent {
            parameters.push(CParameter { name: "info", c_type: "MPI_Info".into() });
        }
        if form != Form::Blocking {
            parameters.push(CParameter { name: "request", c_type: "MPI_Request *".into() });
        }
        let stem = match form {
            Form::Blocking => self.name.into(),
            Form::Immediate => format!("I{}", self.name.to_lowercase()),
            Form::Persistent => format!("{}_init", self.name),
        };
        let returns = self
            .returns
            .map_or("int", |name| kinds::find(name).and_then(|kind| kind.c_types().next()).unwrap_or(name));
        let name = if large { stem + "_c" } else { stem };
        Signature { name, is_extension: self.is("extension"), form, large, returns, parameters }
    }
}

impl Signature {
    /// `MPI` or `PMPI`, with the `X` of an extension.
    pub fn prefix(&self, usual: &str) -> String {
        format!("{usual}{}", if self.is_extension { "X" } else { "" })
    }

    /// The name that a program calls.
    pub fn c_name(&self) -> String {
        format!("{}_{}", self.prefix("MPI"), self.name)
    }
}

impl Parameter {
    pub fn c_parameters(&self, large: bool) -> impl Iterator<Item = CParameter> {
        self.names.iter().zip(self.kind.c_types()).map(move |(&name, c_type)| {
            let c_type = WIDENING.iter().fold(self.decorate(c_type), |c_type, &(word, usual, wide)| {
                c_type.replace(word, if large { wide } else { usual })
            });
            CParameter { name, c_type }
        })
    }

    fn decorate(&self, c_type: &str) -> String {
        let input = self.direction == Direction::In;
        match self.kind.shape {
            Shape::Verbatim if self.is_array() && self.kind.name.starts_with("word") => format!("{c_type}[]"),
            Shape::Verbatim | Shape::Ignored if input => c_type.into(),
            Shape::Verbatim | Shape::Ignored => c_type.trim_start_matches("const ").into(),
            Shape::Status if input => format!("const {c_type} *"),
            Shape::Status => format!("{c_type} *"),
            _ if self.is_array() && input => format!("const {c_type} []"),
            _ if self.is_array() => format!("{c_type} []"),
            _ if input => c_type.into(),
            _ => format!("{c_type} *"),
        }
    }
}

impl CParameter {
    pub fn is_pointer(&self) -> bool {
        self.c_type.contains(['*', '['])
    }

    /// The type without `const` and one level of indirection.
    pub fn base_type(&self) -> &str {
        let c_type = self.c_type.trim_start_matches("const ");
        c_type.strip_suffix("[]").or(c_type.strip_suffix('*')).unwrap_or(c_type).trim_end()
    }

    pub fn declaration(&self) -> String {
        let (before, after) = self.c_type.split_at(self.c_type.find('[').unwrap_or(self.c_type.len()));
        let space = if before.ends_with(['*', ' ']) { "" } else { " " };
        format!("{before}{space}{}{after}", self.name)
    }
}
