//! Converting between the program's types and the types that are written to disk or sent.
//!
//! postcard encodes by position, so a field that is added to a type changes its bytes. Each version
//! of a format therefore has types of its own, declared with [`layouts!`]. A change to one of the
//! program's types then stops the conversion from compiling, and cannot change the format unseen.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How one version of a format lays out a value.
pub(crate) trait Layout: Serialize + DeserializeOwned {
    /// The program's type.
    type Value;

    fn pack(value: &Self::Value) -> Self;

    fn unpack(self) -> Self::Value;
}

/// Declares layouts that have the same fields or variants as the program's types.
///
/// ```text
/// layouts! {
///     struct Dirent for mirror::Dirent { parent: Uuid, name: Vec<u8> }
///     enum Item for pending::Item { Name(name: Dirent), Everything }
/// }
/// ```
macro_rules! layouts {
    () => {};
    (
        $(#[$doc:meta])*
        struct $name:ident for $($value:ident)::+ { $($field:ident: $layout:ty),* $(,)? }
        $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Debug, serde::Serialize, serde::Deserialize)]
        pub(crate) struct $name { $($field: $layout),* }

        impl $crate::schema::Layout for $name {
            type Value = $($value)::+;

            fn pack(value: &Self::Value) -> Self {
                $name { $($field: $crate::schema::Layout::pack(&value.$field)),* }
            }

            fn unpack(self) -> Self::Value {
                $($value)::+ { $($field: $crate::schema::Layout::unpack(self.$field)),* }
            }
        }

        $crate::schema::layouts!($($rest)*);
    };
    (
        $(#[$doc:meta])*
        enum $name:ident for $value:ty {
            $($variant:ident $(($($field:ident: $layout:ty),*))?),* $(,)?
        }
        $($rest:tt)*
    ) => {
        $(#[$doc])*
        #[derive(Debug, serde::Serialize, serde::Deserialize)]
        pub(crate) enum $name { $($variant $(($($layout),*))?),* }

        impl $crate::schema::Layout for $name {
            type Value = $value;

            fn pack(value: &Self::Value) -> Self {
                type Value = $value;
                match value {
                    $(Value::$variant $(($($field),*))? => {
                        $name::$variant $(($($crate::schema::Layout::pack($field)),*))?
                    })*
                }
            }

            fn unpack(self) -> Self::Value {
                type Value = $value;
                match self {
                    $($name::$variant $(($($field),*))? => {
                        Value::$variant $(($($crate::schema::Layout::unpack($field)),*))?
                    })*
                }
            }
        }

        $crate::schema::layouts!($($rest)*);
    };
}

pub(crate) use layouts;

/// These types are not ours, and their encoding is fixed.
macro_rules! their_own_layouts {
    ($($plain:ty),*) => {$(
        impl Layout for $plain {
            type Value = Self;

            fn pack(value: &Self) -> Self {
                value.clone()
            }

            fn unpack(self) -> Self {
                self
            }
        }
    )*};
}

their_own_layouts!((), bool, u8, u32, u64, u128, usize, i32, i64, f64, NonZeroU64);
their_own_layouts!(String, OsString, PathBuf, uuid::Uuid, serde_bytes::ByteBuf);
their_own_layouts!(Range<u64>, RangeInclusive<u32>, BTreeMap<Vec<u8>, Vec<u8>>);

macro_rules! collections {
    ($($collection:ident),*) => {$(
        impl<L: Layout> Layout for $collection<L> {
            type Value = $collection<L::Value>;

            fn pack(values: &Self::Value) -> Self {
                values.iter().map(L::pack).collect()
            }

            fn unpack(self) -> Self::Value {
                self.into_iter().map(L::unpack).collect()
            }
        }
    )*};
}

collections!(Vec, VecDeque);

impl<L: Layout> Layout for Option<L> {
    type Value = Option<L::Value>;

    fn pack(value: &Self::Value) -> Self {
        value.as_ref().map(L::pack)
    }

    fn unpack(self) -> Self::Value {
        self.map(L::unpack)
    }
}

impl<A: Layout, B: Layout> Layout for (A, B) {
    type Value = (A::Value, B::Value);

    fn pack((a, b): &Self::Value) -> Self {
        (A::pack(a), B::pack(b))
    }

    fn unpack(self) -> Self::Value {
        (self.0.unpack(), self.1.unpack())
    }
}
