//! How metadata values are encoded: a type id, then the value.

use super::cursor::Cursor;
use crate::error::{Fault, damaged};
use crate::{Array, Value};

const MAX_STRING_BYTES: usize = 1 << 28;
const MAX_ARRAY_LEN: usize = 1 << 26;
const MAX_ARRAY_DEPTH: usize = 8;

const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// Defines the readers from the list of numeric types and their ids.
macro_rules! encodings {
    ($($id:literal => $variant:ident($number:ty),)*) => {
        pub(super) fn read_value(cursor: &mut Cursor) -> Result<Value, Fault> {
            Ok(match cursor.u32()? {
                $($id => Value::$variant(<$number>::from_le_bytes(cursor.array()?)),)*
                BOOL => Value::Bool(cursor.take(1)? != [0]),
                STRING => Value::String(cursor.string(MAX_STRING_BYTES)?.into_owned()),
                ARRAY => Value::Array(read_array(cursor, 1)?),
                id => return damaged!("unknown value type {id}"),
            })
        }

        /// Lists grow only as their bytes are found, so a false length allocates nothing.
        fn read_array(cursor: &mut Cursor, depth: usize) -> Result<Array, Fault> {
            if depth > MAX_ARRAY_DEPTH {
                return damaged!("arrays are nested more than {MAX_ARRAY_DEPTH} deep");
            }
            let (id, len) = (cursor.u32()?, cursor.count("array length", MAX_ARRAY_LEN)?);
            Ok(match id {
                $($id => {
                    let (numbers, _) = cursor.take(len * size_of::<$number>())?.as_chunks();
                    Array::$variant(numbers.iter().copied().map(<$number>::from_le_bytes).collect())
                })*
                BOOL => Array::Bool(cursor.take(len)?.iter().map(|&byte| byte != 0).collect()),
                STRING => Array::String((0..len).map(|_| cursor.string(MAX_STRING_BYTES)).collect::<Result<_, _>>()?),
                ARRAY => Array::Array((0..len).map(|_| read_array(cursor, depth + 1)).collect::<Result<_, _>>()?),
                id => return damaged!("unknown array element type {id}"),
            })
        }
    };
}

encodings! {
    0 => U8(u8),
    1 => I8(i8),
    2 => U16(u16),
    3 => I16(i16),
    4 => U32(u32),
    5 => I32(i32),
    6 => F32(f32),
    10 => U64(u64),
    11 => I64(i64),
    12 => F64(f64),
}
