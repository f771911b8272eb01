//! The values that every datatype is made of.

macro_rules! primitives {
    (
        scalars { $($scalar:ident = $name:literal, $size:literal, $align:literal, $external:literal;)* }
        pairs { $($pair:ident = $pair_name:literal, $value:ident, $index:ident;)* }
    ) => {
        /// A kind of value. The pairs are a value and its index, laid out as a C struct, for
        /// [`MinLoc`](crate::Operator::MinLoc) and [`MaxLoc`](crate::Operator::MaxLoc).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Primitive {
            $(#[doc = concat!("One ", $name, ", of size ", $size, ".")] $scalar,)*
            $(#[doc = concat!("The pair ", $pair_name, ".")] $pair,)*
        }

        impl Primitive {
            /// Every primitive.
            pub const ALL: &[Primitive] = &[$(Self::$scalar,)* $(Self::$pair,)*];

            /// A name for messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$scalar => $name,)*
                    $(Self::$pair => $pair_name,)*
                }
            }

            /// The bytes that one value packs to. A pair's padding does not count.
            #[inline]
            pub const fn size(self) -> usize {
                const SIZES: &[u8] = &[$($size,)* $(Primitive::$value.scalar().0 + Primitive::$index.scalar().0,)*];
                SIZES[self as usize] as usize
            }

            /// The value and the index, if this is a pair.
            pub const fn pair(self) -> Option<(Primitive, Primitive)> {
                match self {
                    $(Self::$pair => Some((Self::$value, Self::$index)),)*
                    _ => None,
                }
            }

            /// Size, alignment and size in external32; zeros for a pair.
            const fn scalar(self) -> (u8, u8, u8) {
                match self {
                    $(Self::$scalar => ($size, $align, $external),)*
                    _ => (0, 0, 0),
                }
            }
        }
    };
}

// The order is part of the serialised form and of the signature: add at the end of `pairs`, or raise
// the version in serial.rs.
primitives! {
    scalars {
        Byte = "byte", 1, 1, 1;
        Char = "character", 1, 1, 1;
        WideChar = "wide character", 4, 4, 2;
        I8 = "int8", 1, 1, 1;
        I16 = "int16", 2, 2, 2;
        I32 = "int32", 4, 4, 4;
        I64 = "int64", 8, 8, 8;
        I128 = "int128", 16, 16, 16;
        U8 = "uint8", 1, 1, 1;
        U16 = "uint16", 2, 2, 2;
        U32 = "uint32", 4, 4, 4;
        U64 = "uint64", 8, 8, 8;
        U128 = "uint128", 16, 16, 16;
        Long = "long", 8, 8, 4;
        UnsignedLong = "unsigned long", 8, 8, 4;
        F16 = "float16", 2, 2, 2;
        F32 = "float32", 4, 4, 4;
        F64 = "float64", 8, 8, 8;
        F128 = "float128", 16, 16, 16;
        LongDouble = "long double", 16, 16, 16;
        ComplexF16 = "complex float16", 4, 2, 4;
        ComplexF32 = "complex float32", 8, 4, 8;
        ComplexF64 = "complex float64", 16, 8, 16;
        ComplexF128 = "complex float128", 32, 16, 32;
        ComplexLongDouble = "complex long double", 32, 16, 32;
        Bool = "bool", 1, 1, 1;
        Bool16 = "logical16", 2, 2, 2;
        Bool32 = "logical32", 4, 4, 4;
        Bool64 = "logical64", 8, 8, 8;
        Bool128 = "logical128", 16, 16, 16;
    }
    pairs {
        I16I32 = "(int16, int32)", I16, I32;
        I32I32 = "(int32, int32)", I32, I32;
        LongI32 = "(long, int32)", Long, I32;
        F32I32 = "(float32, int32)", F32, I32;
        F64I32 = "(float64, int32)", F64, I32;
        LongDoubleI32 = "(long double, int32)", LongDouble, I32;
        F32F32 = "(float32, float32)", F32, F32;
        F64F64 = "(float64, float64)", F64, F64;
    }
}

impl Primitive {
    pub(crate) const fn align(self) -> usize {
        match self.pair() {
            Some((value, index)) if value.align() > index.align() => value.align(),
            Some((_, index)) => index.align(),
            None => self.scalar().1 as usize,
        }
    }

    pub(crate) const fn external_size(self) -> usize {
        match self.pair() {
            Some((value, index)) => value.external_size() + index.external_size(),
            None => self.scalar().2 as usize,
        }
    }

    /// Where the last part of the value starts in memory, and its size.
    pub(crate) const fn last_part(self) -> (usize, usize) {
        match self.pair() {
            Some((value, index)) => (value.size().next_multiple_of(index.align()), index.size()),
            None => (0, self.size()),
        }
    }
}
