//! How metadata values are encoded: a type id, then the value.

use super::cursor::Cursor;
use crate::error::{Fault, damaged};
use crate::limits::{MAX_ARRAY_DEPTH, MAX_ARRAY_LEN, MAX_ARRAYS, MAX_STRING_BYTES};
use crate::{Array, Value};

const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// Defines the readers and writers from the list of numeric types and their ids.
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
            cursor.arrays += 1;
            if cursor.arrays > MAX_ARRAYS {
                return damaged!("the file has more than {MAX_ARRAYS} arrays");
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

        pub(super) fn write_value(out: &mut Vec<u8>, value: &Value) {
            match value {
                $(Value::$variant(number) => write_id(out, $id).extend(number.to_le_bytes()),)*
                Value::Bool(flag) => write_id(out, BOOL).push(u8::from(*flag)),
                Value::String(text) => write_string(write_id(out, STRING), text),
                Value::Array(array) => write_array(write_id(out, ARRAY), array),
            }
        }

        fn write_array(out: &mut Vec<u8>, array: &Array) {
            let id = match array {
                $(Array::$variant(_) => $id,)*
                Array::Bool(_) => BOOL,
                Array::String(_) => STRING,
                Array::Array(_) => ARRAY,
            };
            write_id(out, id).extend((array.len() as u64).to_le_bytes());
            match array {
                $(Array::$variant(list) => out.extend(list.iter().flat_map(|number| number.to_le_bytes())),)*
                Array::Bool(list) => out.extend(list.iter().copied().map(u8::from)),
                Array::String(list) => list.iter().for_each(|text| write_string(out, text)),
                Array::Array(list) => list.iter().for_each(|inner| write_array(out, inner)),
            }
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

fn write_id(out: &mut Vec<u8>, id: u32) -> &mut Vec<u8> {
    out.extend(id.to_le_bytes());
    out
}

pub(super) fn write_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}
