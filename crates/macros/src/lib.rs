//! Internal to Ferry: no stable interface. `ferry-mpi` re-exports these macros, and documents them.

mod element;
mod ranked_test;

use proc_macro::TokenStream;
use syn::parse::Parser;

#[proc_macro_derive(Element)]
pub fn derive_element(item: TokenStream) -> TokenStream {
    syn::parse(item).and_then(element::derive).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expand = |item: syn::parse::ParseStream<'_>| ranked_test::expand(arguments.into(), item);
    expand.parse(item).unwrap_or_else(syn::Error::into_compile_error).into()
}
