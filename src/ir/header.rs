//! Numbers and layouts that Rust and CUDA share. Rust defines them, and NVRTC gets them as headers.

/// A file of device code: a kernel's source, or a header.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub name: &'static str,
    pub text: fn() -> String,
}

/// Defines constants, enums and structs, and the [`Source`] of a header that declares them in C++.
///
/// The first line names that static and its file. Each name is spelled alike in both languages.
/// - A constant becomes an `int` or a `double`.
/// - An enum becomes a namespace, whose members convert to integers and have the type `Kind`.
/// - Each field of a struct is followed by `as` and its C++ type. The header asserts all sizes.
macro_rules! shared {
    ($header:ident = $file:literal; $($items:tt)*) => {
        shared!(@[$header $file] [] $($items)*);
    };
    (@[$header:ident $file:literal] [$($text:expr,)*]) => {
        pub(crate) static $header: $crate::ir::Source = $crate::ir::Source {
            name: $file,
            text: || ["#pragma once".to_owned(), $($text),*].join("\n"),
        };
    };
    (@$header:tt [$($text:expr,)*]
        $(#[$doc:meta])* $vis:vis const $name:ident: $type:ty = $value:expr; $($rest:tt)*
    ) => {
        $(#[$doc])* $vis const $name: $type = $value;

        shared!(@$header [
            $($text,)*
            format!("constexpr auto {} = {:?};", stringify!($name), $name),
        ] $($rest)*);
    };
    (@$header:tt [$($text:expr,)*]
        $(#[$doc:meta])* $vis:vis enum $name:ident {
            $($(#[$variant_doc:meta])* $variant:ident $(= $value:expr)?,)*
        } $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $vis enum $name {
            $($(#[$variant_doc])* $variant $(= $value)?,)*
        }

        shared!(@$header [
            $($text,)*
            format!("namespace {} {{ enum Kind : unsigned {{", stringify!($name)),
            $(format!("{} = {},", stringify!($variant), $name::$variant as u32),)*
            "}; }".to_owned(),
        ] $($rest)*);
    };
    (@$header:tt [$($text:expr,)*]
        $(#[$doc:meta])* $vis:vis struct $name:ident {
            $($(#[$field_doc:meta])* $field_vis:vis $field:ident: $type:ty as $device_type:literal,)*
        } $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_doc])* $field_vis $field: $type,)*
        }

        shared!(@$header [
            $($text,)*
            format!("struct __align__({}) {} {{", align_of::<$name>(), stringify!($name)),
            $(format!(
                "using {0}_type = {1}; {0}_type {0}; static_assert(sizeof({0}_type) == {2});",
                stringify!($field), $device_type, size_of::<$type>()
            ),)*
            format!("}}; static_assert(sizeof({}) == {});", stringify!($name), size_of::<$name>()),
        ] $($rest)*);
    };
}
pub(crate) use shared;
