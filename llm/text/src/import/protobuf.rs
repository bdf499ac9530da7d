//! As much of Protocol Buffers' wire format as SentencePiece's files need.

/// A message's fields with their numbers. Where one is repeated, the last is its value.
#[derive(Default)]
pub struct Message<'a>(Vec<(u64, Field<'a>)>);

enum Field<'a> {
    Integer(u64),
    /// A string, a message or a number of fixed width.
    Bytes(&'a [u8]),
}

impl<'a> Message<'a> {
    /// `None` if the bytes are cut short or are no message.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes)?;
            let field = match key & 7 {
                0 => Field::Integer(varint(&mut bytes)?),
                1 => Field::Bytes(bytes.split_off(..8)?),
                2 => {
                    let len = usize::try_from(varint(&mut bytes)?).ok()?;
                    Field::Bytes(bytes.split_off(..len)?)
                }
                5 => Field::Bytes(bytes.split_off(..4)?),
                _ => return None,
            };
            fields.push((key >> 3, field));
        }
        Some(Self(fields))
    }

    pub fn integer(&self, number: u64) -> Option<u64> {
        self.0.iter().rev().find_map(|field| match *field {
            (own, Field::Integer(integer)) if own == number => Some(integer),
            _ => None,
        })
    }

    pub fn repeated(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |field| match *field {
            (own, Field::Bytes(bytes)) if own == number => Some(bytes),
            _ => None,
        })
    }

    pub fn bytes(&self, number: u64) -> Option<&'a [u8]> {
        self.repeated(number).last()
    }
}

/// Seven bits a byte, lowest first, with the top bit set in all but the last.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |high, &byte| high << 7 | u64::from(byte & 0x7F)))
}
