//! `#[ferry::test]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Expr, Ident, Result, Token, Visibility, parse_quote};

pub fn expand(arguments: TokenStream, item: ParseStream<'_>) -> Result<TokenStream> {
    let (mut ranks, mut timeout): (Expr, Expr) = (parse_quote!(2), parse_quote!(120));
    let options = syn::meta::parser(|option| {
        let value = match option.path.get_ident() {
            Some(name) if name == "ranks" => &mut ranks,
            Some(name) if name == "timeout" => &mut timeout,
            _ => return Err(option.error("expected `ranks = N` or `timeout = SECONDS`")),
        };
        *value = option.value()?.parse()?;
        Ok(())
    });
    options.parse2(arguments)?;

    let (attributes, visibility) = (Attribute::parse_outer(item)?, item.parse::<Visibility>()?);
    let advice = "expected `fn name(world: Comm)`; to await, start an executor within it";
    item.parse::<Token![fn]>().map_err(|error| Error::new(error.span(), advice))?;
    let (name, rest) = (item.parse::<Ident>()?, item.parse::<TokenStream>()?);
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        #visibility fn #name() {
            fn #name #rest
            let path = ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name));
            ::ferry::__private::test(path, #ranks, #timeout, #name)
        }
    })
}
