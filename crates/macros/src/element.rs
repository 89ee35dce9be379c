//! `#[derive(Element)]`. What it writes for packing and unpacking is safe code. Only `IS_PLAIN` is trusted.

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{Attribute, Data, DataEnum, DeriveInput, Error, Fields, Ident, Meta, Result, parse_quote};

const INTEGERS: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize"];

/// What differs between a struct's implementation and an enum's.
struct Parts {
    /// Numbers that tell it from another type of the same name.
    traits: Vec<TokenStream>,
    packed_size: TokenStream,
    is_plain: TokenStream,
    pack: TokenStream,
    unpack: TokenStream,
    checks: TokenStream,
}

pub fn derive(mut item: DeriveInput) -> Result<TokenStream> {
    let name = &item.ident;
    let Parts { traits, packed_size, is_plain, pack, unpack, checks } = match &item.data {
        Data::Struct(data) => of_struct(&data.fields),
        Data::Enum(data) => of_enum(name, data, &item.attrs)?,
        Data::Union(_) => return Err(Error::new_spanned(name, "a union cannot be an Element; use a struct")),
    };
    let parameters: Vec<_> = item.generics.type_params().map(|parameter| parameter.ident.clone()).collect();
    for parameter in parameters {
        item.generics.make_where_clause().predicates.push(parse_quote!(#parameter: ::ferry::Element));
    }
    let ((generics, arguments, bounds), text) = (item.generics.split_for_impl(), name.to_string());
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #generics ::ferry::Element for #name #arguments #bounds {
            const FINGERPRINT: ::core::primitive::u32 = ::ferry::__private::fingerprint(#text, &[#(#traits),*]);
            const PACKED_SIZE: ::core::primitive::usize = #packed_size;
            const IS_PLAIN: ::core::primitive::bool = #is_plain;

            #[inline]
            fn pack(self, __bytes: &mut ::std::vec::Vec<::core::primitive::u8>) {
                #pack
            }

            #[inline]
            fn unpack(__bytes: &mut &[::core::primitive::u8]) -> ::core::option::Option<Self> {
                #unpack
            }
        }
        ::ferry::__name_element!(#text);
        #checks
    })
}

fn of_struct(fields: &Fields) -> Parts {
    let members: Vec<_> = fields.members().collect();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let sizes: Vec<_> = types.iter().map(|ty| quote!(<#ty as ::ferry::Element>::PACKED_SIZE)).collect();
    let names = members.iter().map(|member| quote!(#member).to_string());
    Parts {
        traits: (names.zip(&types))
            .map(|(name, ty)| {
                quote!(::ferry::__private::fingerprint(#name, &[
                    <#ty as ::ferry::Element>::FINGERPRINT,
                    <#ty as ::ferry::Element>::PACKED_SIZE as ::core::primitive::u32,
                ]))
            })
            .collect(),
        packed_size: quote!(0 #(+ #sizes)*),
        is_plain: quote! {
            ::ferry::__private::lies_packed::<Self>(&[
                #((::core::mem::offset_of!(Self, #members), #sizes, <#types as ::ferry::Element>::IS_PLAIN)),*
            ])
        },
        pack: quote!(#(<#types as ::ferry::Element>::pack(self.#members, __bytes);)*),
        unpack: quote! {
            ::core::option::Option::Some(Self { #(#members: <#types as ::ferry::Element>::unpack(__bytes)?),* })
        },
        checks: TokenStream::new(),
    }
}

fn of_enum(name: &Ident, data: &DataEnum, attributes: &[Attribute]) -> Result<Parts> {
    if data.variants.is_empty() || data.variants.iter().any(|it| !matches!(it.fields, Fields::Unit)) {
        let advice =
            "only an enum of variants with no fields can be an Element; send this with `ferry::encode`";
        return Err(Error::new_spanned(name, advice));
    }
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let integer = representation(attributes).unwrap_or_else(|| format_ident!("i32"));
    let integer = quote!(::core::primitive::#integer);
    let mark = |variant: &&Ident| {
        let text = variant.to_string();
        quote!(::ferry::__private::fingerprint(#text, &[Self::#variant as ::core::primitive::u32]))
    };
    Ok(Parts {
        traits: variants
            .iter()
            .map(mark)
            .chain([quote!(<#integer as ::ferry::Element>::FINGERPRINT)])
            .collect(),
        packed_size: quote!(<#integer as ::ferry::Element>::PACKED_SIZE),
        is_plain: quote!(false),
        pack: quote!(::ferry::Element::pack(self as #integer, __bytes)),
        unpack: quote! {
            match <#integer as ::ferry::Element>::unpack(__bytes)? {
                #(__number if __number == Self::#variants as #integer => ::core::option::Option::Some(Self::#variants),)*
                _ => ::core::option::Option::None,
            }
        },
        checks: quote! {
            const _: () = ::core::assert!(
                #(#name::#variants as #integer as ::core::primitive::i128 == #name::#variants as ::core::primitive::i128)&&*,
                "a discriminant does not fit in i32; give the enum a #[repr] that it fits",
            );
        },
    })
}

/// The integer type in `#[repr(..)]`.
fn representation(attributes: &[Attribute]) -> Option<Ident> {
    let lists = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("repr") => Some(list.tokens.clone()),
        _ => None,
    });
    lists.flatten().find_map(|token| match token {
        TokenTree::Ident(word) if INTEGERS.iter().any(|integer| word == integer) => Some(word),
        _ => None,
    })
}
